//! The limit on how far an input may expand, against decompression bombs.

/// NVIDIA's runfiles and wheels unpack to two to four times their size. Deflate allows a factor of 1000 for
/// each level of nesting.
pub const MAX_FACTOR: u64 = 200;
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;

/// The bytes that a file of `size` bytes may unpack to.
pub fn limit(size: u64) -> u64 {
    size.saturating_mul(MAX_FACTOR).max(ALWAYS_ALLOWED_BYTES)
}
