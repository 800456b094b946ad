//! The faults that keep a machine from running a toolkit, and their remedies.

mod cards;
mod driver;
mod finding;
mod kernel;
mod program;
mod toolkit;

use super::host::Host;
#[cfg(test)]
use finding::assert_found;
pub use finding::{Finding, Level};
pub use program::program_findings;
pub use toolkit::Requirements;

impl Host {
    /// Returns the findings that hold for every toolkit.
    pub fn findings(&self) -> Vec<Finding> {
        [cards::findings(self), driver::findings(self)].concat()
    }
}
