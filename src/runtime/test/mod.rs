//! `cudaimg test`: checks an image, compiles samples in it, and runs them.

mod compile_error;
mod execute;
mod frameworks;
mod image_checks;
mod results;
mod suite;
mod test_image;

pub use compile_error::cause;
pub use execute::TestRun;
pub use image_checks::ImageChecks;
pub use results::{Outcome, TestReport, one_line};
pub use suite::Suite;
