//! Feeds an installed toolkit to the packer.

use anyhow::Result;

use super::Packer;
use crate::common::ui;
use crate::plan::Local;
use crate::source::installed;
use crate::store::Store;

pub fn feed(packer: &mut Packer, folder: &Local, store: &Store) -> Result<()> {
    let name = folder.path()?.display().to_string();
    let listing = folder.relist(installed::listing, store)?;
    let progress = ui::progress("reading", &name, Some(listing.size()));
    listing.read(&mut |entry| {
        progress.inc(entry.meta.size());
        packer.add(entry)
    })
}
