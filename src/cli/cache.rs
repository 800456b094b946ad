use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use itertools::Itertools;
use serde_json::json;

use super::globals::Globals;
use super::terminal::{print, print_json};
use crate::cache::{CacheFile, CacheFileKind, Limits, Store};
use crate::ops::cache::{self, Tally};
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what the cache holds (the default)
    Show,
    /// Read every file and compare it with its hash
    Check {
        /// Remove damaged files, so that the next build fetches or makes them again
        #[arg(long)]
        repair: bool,
    },
    /// Remove unfinished files and whatever is over a limit; waits for running builds
    Prune(Prune),
}

#[derive(clap::Args)]
struct Prune {
    /// Remove the least recently used files until this much is left, such as 20GB
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Remove the files that were last used longer ago than this, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Remove everything
    #[arg(long, conflicts_with_all = ["max_size", "older_than"])]
    all: bool,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} in {}", text::bytes(self.bytes), text::counted(self.files, "file"))?;
        match self.linked_bytes {
            0 => Ok(()),
            linked => write!(f, " ({} shared with layouts)", text::bytes(linked)),
        }
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let store = globals.config().store()?;
    match args.action.unwrap_or(Action::Show) {
        Action::Show => show(&store, globals),
        Action::Check { repair } => check(&store, repair, globals),
        Action::Prune(options) => prune(&store, &options, globals),
    }
}

fn show(store: &Store, globals: &Globals) -> Result<()> {
    let items = store.items()?;
    let (folder, total) = (std::path::absolute(globals.config().cache_dir()?)?, Tally::of(&items));
    let last_used = |items: &[CacheFile]| {
        items.first().map(|item| humantime::format_rfc3339_seconds(item.last_used).to_string())
    };
    let by_kind = items.into_iter().into_group_map_by(|item| item.kind);
    let kinds: Vec<(CacheFileKind, _)> = by_kind.into_iter().sorted_by_key(|(kind, _)| *kind).collect();
    if globals.json {
        let kinds = kinds.iter().map(|(kind, items)| {
            let Tally { files, bytes, .. } = Tally::of(items);
            json!({ "kind": kind, "files": files, "bytes": bytes, "last_used": last_used(items) })
        });
        let kinds = kinds.collect_vec();
        return print_json(&json!({ "path": folder.to_string_lossy(), "total": total, "kinds": kinds }));
    }
    print(format_args!("{}: {total}", folder.display()))?;
    if kinds.is_empty() {
        return Ok(());
    }
    let rows = kinds.iter().map(|(kind, items)| {
        let size = text::bytes(Tally::of(items).bytes).to_string();
        let name = format!("{kind:?}").to_lowercase();
        [name, items.len().to_string(), size, last_used(items).unwrap_or_default()]
    });
    print(format_args!("\n{}", text::table(["KIND", "FILES", "SIZE", "LAST USED"], rows)))
}

fn check(store: &Store, repair: bool, globals: &Globals) -> Result<()> {
    let (checked, paths) = cache::check(store, repair)?;
    if globals.json {
        let damaged = paths.iter().map(|path| path.to_string_lossy()).collect_vec();
        print_json(&json!({ "checked": checked, "damaged": damaged, "repaired": repair }))?;
    } else {
        for path in &paths {
            print(format_args!("{} {}", if repair { "removed" } else { "damaged" }, path.display()))?;
        }
        print(format_args!("checked {checked}: {} damaged", paths.len()))?;
    }
    ensure!(
        repair || paths.is_empty(),
        "the cache holds damaged files; `cudaimg cache check --repair` removes them"
    );
    Ok(())
}

fn prune(store: &Store, options: &Prune, globals: &Globals) -> Result<()> {
    let Prune { max_size, older_than, all, dry_run } = *options;
    let limits = Limits { max_size: max_size.map(|size| size.0), max_age: older_than };
    let (kept, removed) = cache::prune(store, (!all).then_some(limits), dry_run)?;
    if globals.json {
        return print_json(&json!({ "removed": removed, "kept": kept, "dry_run": dry_run }));
    }
    print(format_args!("{} {removed}, leaving {kept}", if dry_run { "would remove" } else { "removed" }))
}
