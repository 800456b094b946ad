//! What keeps a machine from running a toolkit, and what to do about it.

mod cards;
mod driver;
mod finding;
mod kernel;
mod toolkit;

use super::host::Host;
#[cfg(test)]
use finding::assert_found;
pub use finding::{Finding, Level};
pub use toolkit::Requirements;

impl Host {
    /// What the files of this machine show, whichever toolkit is meant.
    pub fn findings(&self) -> Vec<Finding> {
        [cards::findings(self), driver::findings(self)].concat()
    }
}
