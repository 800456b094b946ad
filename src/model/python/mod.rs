//! Python packages: what a recipe asks for, and which wheels suit an image.

mod fit;
mod hash;
mod indexes;
mod line;
mod location;
mod locked;
mod metadata;
mod needs;
mod project_lines;
mod pylock;
mod pyproject;
mod request;
mod requirements;
mod syntax;
mod target;
mod uv_lock;
mod uv_lock_check;
mod wheel_name;
mod workspace;

pub use fit::check_fit;
pub use indexes::{Indexes, path_of};
pub use line::{UNNAMED, locate};
pub use location::{SourceLocation, SourcePlace};
pub use locked::{HEADER, LockedPackages, LockedSource, build_wheels, interpreter_of};
pub use metadata::{Headers, PackageFacts, PackageList, ProjectMetadata};
pub use needs::{compiling_packages, loaded_components, system_package_of};
pub use pylock::{Offer, OfferedFile, Pylock, check_python};
pub use pyproject::{PYPROJECT, Pyproject};
pub use request::{LocalWheel, PythonInput, PythonRequest};
pub use requirements::{Required, Requirements};
pub use syntax::{Requirement, package_name, requirement, short_digest};
pub use target::{PythonTarget, machine, markers};
pub use wheel_name::WheelName;
