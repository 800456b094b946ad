//! Finds packages that uv held at an old version, because the best version needs a package with no wheel. pip
//! would build that package from source, so the image would differ from pip's result.

use itertools::Itertools;

use crate::model::python::Pylock;
use crate::net::ClientError;

pub struct HeldBack {
    pub name: String,
    pub best: String,
    pub chosen: String,
    /// The package that `best` needs, and that is published only as source code.
    pub source_only: String,
}

/// `log` has each version that uv tried. `attempt` resolves with one more requirement,
/// and returns the failure.
pub fn held_back(pylock: &Pylock, log: &str, attempt: impl Fn(&str) -> Option<ClientError>) -> Vec<HeldBack> {
    let tried =
        log.lines().filter_map(|line| line.split_once("Selecting: ")?.1.split(' ').next()?.split_once("=="));
    let tried = tried.into_group_map();
    let check = |name: String| {
        let versions = tried.get(name.as_str())?;
        let (best, chosen) = (versions.first()?.to_string(), versions.last()?.to_string());
        if best == chosen {
            return None;
        }
        let ClientError(log) = attempt(&format!("{name}=={best}"))?;
        Some(HeldBack { source_only: source_only(&log).first()?.to_string(), name, best, chosen })
    };
    pylock.names().into_iter().filter_map(check).collect()
}

/// The packages that have no wheel, according to uv's error message.
pub fn source_only(log: &str) -> Vec<&str> {
    log.split("Wheels are required for `").skip(1).filter_map(|rest| rest.split('`').next()).collect()
}
