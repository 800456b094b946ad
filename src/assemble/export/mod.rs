//! The toolkit of a built image, as a plain folder.

mod environment;
mod new_folder;
mod unpack;

pub use environment::Environment;
pub use new_folder::NewFolder;
pub use unpack::unpack;
