//! `cudaimg test`: checks an image, compiles samples in it, and runs them.

mod compile_error;
mod execute;
mod frameworks;
mod image_checks;
mod job_result;
mod junit;
mod results;
mod suite;
mod table;
mod test_image;

pub use compile_error::cause;
pub use execute::TestRun;
pub use image_checks::ImageChecks;
pub use job_result::{JobResult, Verdict};
pub use results::{Outcome, TestReport, TestResult, one_line};
pub use suite::{Suite, command_of, folder_of};
