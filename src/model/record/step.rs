//! A recipe's step, with its inputs pinned.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::origin::PinnedOrigin;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedStep {
    pub name: String,
    /// The name of the record's builder that the step runs in. `None` means the image itself.
    pub builder: Option<String>,
    pub from: Option<PinnedOrigin>,
    pub run: String,
    pub env: BTreeMap<String, String>,
    pub network: bool,
    pub ship: bool,
}
