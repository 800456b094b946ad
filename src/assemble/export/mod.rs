//! The toolkit of a built image, as a plain folder.

mod activate;
mod new_folder;
mod unpack;

pub use activate::Environment;
pub use new_folder::NewFolder;
pub use unpack::unpack;
