//! `inspect FILE.run`, as a table.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::terminal::{print, print_json};
use crate::audit::runfile::{Action, Member, RunfilePaths};
use crate::model::Platform;
use crate::util::{report, text};

pub fn run(path: &Path, recipe: Option<&str>, platform: Option<Platform>, json: bool) -> Result<()> {
    let listing = RunfilePaths::read(path, recipe, platform)?;
    let RunfilePaths { recipe, role, paths: members } = &listing;
    if json {
        print_json(&listing)?;
    } else {
        print(text::table(["PATH", "SIZE", "BECOMES"], folded_rows(members)))?;
    }
    let count = |is: fn(&Action) -> bool| members.iter().filter(|member| is(&member.action)).count();
    report::note(format_args!(
        "{role} by the recipe {recipe}: {} placed, {} dropped, {} of the driver, {} with no rule",
        count(|action| matches!(action, Action::Placed { .. })),
        count(|action| matches!(action, Action::Dropped { .. })),
        count(|action| matches!(action, Action::Driver { .. })),
        count(|action| matches!(action, Action::Unplaced { .. })),
    ));
    Ok(())
}

/// A real runfile has tens of thousands of paths, so a folder whose files are all treated alike is one row.
fn folded_rows(members: &[Member]) -> Vec<[String; 3]> {
    let mut actions = HashMap::new();
    for member in members {
        for folder in member.folders() {
            let action = member.folder_action(&member.path[folder.len()..]);
            let shared = actions.entry(folder).or_insert_with(|| action.clone());
            shared.take_if(|shared| Some(&*shared) != action.as_ref());
        }
    }
    let groups = members.iter().chunk_by(|member| {
        let fold = member.folders().find_map(|folder| Some((folder, actions[folder].as_ref()?)));
        fold.ok_or(&member.path)
    });
    let row = |(fold, group): (Result<(&str, &String), _>, Vec<&Member>)| {
        let size = text::bytes(group.iter().map(|member| member.size).sum()).to_string();
        match (fold, &group[..]) {
            (Ok((folder, action)), [_, _, ..]) => {
                [format!("{folder} ({} files)", group.len()), size, action.clone()]
            }
            _ => {
                let size = if group[0].link.is_some() { "link".to_owned() } else { size };
                [group[0].path.clone(), size, group[0].folder_action("").unwrap_or_default()]
            }
        }
    };
    groups.into_iter().map(|(fold, group)| row((fold, group.collect()))).collect()
}
