//! Reads the files of an origin. Entries are sorted and normalised, and the first one is the root.

use anyhow::{Context, Result};

use super::own_files::{Exclude, OwnFiles};
use super::remote::{read_archive, remote_download};
use crate::model::{ImagePath, Lock, Origin, OwnPath, PinnedOrigin, PinnedRemote, Plan, Remote, Shape};
use crate::net::Network;
use crate::oci::{Body, Entry, Meta, Visit, tarball};

pub fn read_origin(plan: &Plan, origin: &PinnedOrigin, network: Network, visit: Visit) -> Result<()> {
    match origin {
        PinnedOrigin::Local(local) => OwnFiles::list_planned(plan, *local, network.store)?.read(visit),
        PinnedOrigin::Remote(pinned) => read_remote(pinned, plan.remote_of(&pinned.pin), network, visit),
    }
}

/// Reads a source like `read_origin`, while a lock is being made.
pub fn read_unplanned(origin: &Origin, lock: &Lock, network: Network, visit: Visit) -> Result<()> {
    match origin {
        Origin::Path(own) => {
            let source = OwnPath { is_source: true, ..own.clone() };
            OwnFiles::list(&source, "", None, network.store)?.listing.read(visit)
        }
        Origin::Remote(origin) => {
            let pinned = PinnedRemote::of(origin, lock);
            let pinned = pinned.with_context(|| format!("the lock does not pin {}", origin.remote))?;
            read_remote(&pinned, Some(&origin.remote), network, visit)
        }
    }
}

fn read_remote(pinned: &PinnedRemote, remote: Option<&Remote>, network: Network, visit: Visit) -> Result<()> {
    let PinnedRemote { pin, shape, exclude } = pinned;
    let exclude = Exclude::new(exclude)?;
    let file = network.fetcher.fetch(&[remote_download(pin, remote)])?.remove(0);
    let mut visit = |entry: Entry| {
        if entry.path.prefixes().any(|path| exclude.matches(&path)) { Ok(()) } else { visit(entry) }
    };
    let root = Entry { path: ImagePath::default(), meta: Meta::dir(), body: Body::Empty };
    match shape {
        Shape::File { name, executable } => {
            if !name.is_root() {
                visit(root)?;
            }
            let mut content = fs_err::File::open(file)?;
            let meta = Meta::file(content.metadata()?.len(), *executable);
            visit(Entry { path: name.clone(), meta, body: Body::Plain(&mut content) })
        }
        Shape::Archive { strip } => {
            let read = read_archive(&file, *strip, network.store, &mut visit);
            read.with_context(|| format!("cannot unpack {} (`unpack = false` keeps it as it is)", pin.name))
        }
        Shape::Git | Shape::Output => visit(root).and_then(|()| tarball::read_plain(&file, &mut visit)),
    }
}
