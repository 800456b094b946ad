//! The user's own runfiles, which `--from` names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::reader::Runfile;
use crate::model::lock::role;
use crate::model::{ImageRequest, Pin, PinSet, Sha256};

/// The `version` of a pin that `lock --from` made.
const LOCAL: &str = "local";

/// Pins the files of `--from`, sorted by role. Patches keep the given order.
pub fn pin_own_runfiles(request: &ImageRequest) -> Result<PinSet> {
    let pin = |path: &PathBuf| {
        let runfile = Runfile::open(path, path.display())?;
        runfile.diagnose(&request.loaded.version)?;
        let file = path.file_name().and_then(|name| name.to_str());
        let file = file.with_context(|| format!("the name of {} is not UTF-8; rename it", path.display()))?;
        let (sha256, size) = Sha256::of_file(path)?;
        anyhow::Ok(Pin { sha256: Some(sha256), size: Some(size), ..Pin::new(runfile.role()?, LOCAL, file) })
    };
    let mut pins: Vec<_> = request.from.iter().map(pin).try_collect()?;
    pins.sort_by_key(|pin| role::ALL.iter().position(|role| *role == pin.name));
    let toolkits = pins.iter().filter(|pin| pin.name == role::TOOLKIT).count();
    ensure!(
        toolkits == 1,
        "--from replaces all the recipe's runfiles, so one must be the toolkit; these are: {}",
        pins.iter().map(|pin| format!("{} ({})", pin.file, pin.name)).join(", ")
    );
    ensure!(pins.iter().map(|pin| &pin.file).all_unique(), "--from names two files of the same name");
    Ok(PinSet::of(pins))
}

/// Whether `lock --from` made the set. Such a set replaces all the recipe's runfiles.
pub fn has_own_runfiles(set: &PinSet) -> bool {
    set.pins.iter().any(|pin| pin.version == LOCAL)
}

/// Pairs each pin with a file of `--from`: by name, else by size, else by order.
pub fn pair_with_pins(given: &[PathBuf], pins: &[Pin]) -> Result<Vec<Option<PathBuf>>> {
    ensure!(
        given.len() <= pins.len(),
        "--from names {} files, but the lock pins {}; `cudaimg lock --from` pins your own",
        given.len(),
        pins.len()
    );
    let criteria: [fn(&Path, &Pin) -> bool; 3] = [
        |path, pin| path.file_name().is_some_and(|name| name == pin.file_name()),
        |path, pin| path.metadata().is_ok_and(|found| Some(found.len()) == pin.size),
        |_, _| true,
    ];
    let mut unpaired = given.to_vec();
    let mut paired = vec![None; pins.len()];
    for fits in criteria {
        for (pin, slot) in pins.iter().zip(&mut paired).filter(|(_, slot)| slot.is_none()) {
            *slot = unpaired.iter().position(|path| fits(path, pin)).map(|index| unpaired.remove(index));
        }
    }
    Ok(paired)
}
