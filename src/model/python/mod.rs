//! Python packages: what a recipe asks for, and which wheels suit an image.

mod fit;
mod hash;
mod indexes;
mod line;
mod metadata;
mod needs;
mod pylock;
mod request;
mod requirements;
mod syntax;
mod target;
mod wheel_name;

pub use fit::check_fit;
pub use indexes::{Indexes, path_of};
pub use line::locate;
pub use metadata::{Headers, PackageFacts, PackageList};
pub use needs::{compiling_packages, loaded_components, system_package_of};
pub use pylock::{OfferedWheel, Pylock};
pub use request::{LocalWheel, PythonInput, PythonRequest};
pub use requirements::{Required, Requirements, short_digest};
pub use syntax::{Requirement, package_name, requirement};
pub use target::{PythonTarget, machine, markers};
pub use wheel_name::WheelName;

/// The advice for a package that has no wheel.
pub const OWN_WHEEL: &str = "build one with `pip wheel --no-deps`, on the image's platform and Python, and name the .whl \
    file's path among the requirements";
