use std::fmt::Display;

use anyhow::Result;
use itertools::Itertools;

use super::globals::Globals;
use super::terminal::{print, print_json};
use crate::model::{Flavor, Platform, Selection, SourceKind, Version};
use crate::ops::list::{self, Components, SourceRow, VersionRow};
use crate::util::{report, table, text};

#[derive(clap::Args)]
pub struct Args {
    /// Show this recipe's components instead
    recipe: Option<String>,
    /// The source whose components are shown [default: as for build]
    #[arg(long, ignore_case = true, requires = "recipe")]
    source: Option<SourceKind>,
    /// The platform whose sizes are shown [default: this machine's]
    #[arg(long, requires = "recipe")]
    platform: Option<Platform>,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    match &args.recipe {
        Some(recipe) => list_components(recipe, &args, globals),
        None => list_versions(globals),
    }
}

fn list_versions(globals: &Globals) -> Result<()> {
    let rows = list::versions(&globals.config())?;
    if globals.json {
        return print_json(&rows);
    }
    let heading = ["VERSION", "SOURCES", "GCC/MAX", "DRIVER", "GPUS", "TRIED ON"];
    print(text::table(heading, rows.iter().map(version_cells)))?;
    print(format_args!("\n{}", table::wrapped(&legend(&rows), width())))
}

fn version_cells(row: &VersionRow) -> [String; 6] {
    let support = &row.support;
    let gcc = row.gcc.as_ref().map_or("-".to_owned(), Version::to_string);
    let source_name = |source: &SourceRow| {
        source.source.name().to_owned() + if source.fullest_flavor < Flavor::Devel { "*" } else { "" }
    };
    [
        row.version.to_string(),
        row.sources.iter().map(source_name).join(","),
        support.gcc_max.as_ref().map_or(gcc.clone(), |max| format!("{gcc}/{max}")),
        support.driver_min.to_string(),
        format!("{}-{}", support.cc_min, support.cc_max),
        row.sources.first().map_or("-", |source| source.evidence.label()).to_owned(),
    ]
}

fn legend(rows: &[VersionRow]) -> String {
    let aliases =
        rows.iter().flat_map(|row| row.aliases.iter().map(|alias| format!("`{alias}` is {}", row.recipe)));
    let platforms = rows.iter().flat_map(VersionRow::platforms).unique().filter_map(|platform| {
        let mut recipes = rows.iter().filter(|row| row.platforms().contains(&platform));
        let first = recipes.next()?;
        let last = recipes.next_back().unwrap_or(first);
        Some(format!("{} from {} to {}", platform.oci_arch(), first.recipe, last.recipe))
    });
    format!(
        "Name a version as in 12.4; {}. The first source is the default for devel, and TRIED ON says \
         whether that was tried on NVIDIA's real files, on their content repacked, or on fixtures. A source \
         with * has no nvcc. DRIVER is the oldest that works, and GPUS are compute capabilities. The \
         platforms are {}. --json has the details of each source.",
        aliases.format(", "),
        platforms.format(", ")
    )
}

/// Lists are wrapped even in a pipe, which is usually a pager. Scripts use `--json`.
fn width() -> usize {
    report::width().unwrap_or(80)
}

fn note(message: impl Display) {
    let message = message.to_string();
    report::note(report::width().map(|width| table::wrapped(&message, width)).unwrap_or(message));
}

fn list_components(recipe: &str, args: &Args, globals: &Globals) -> Result<()> {
    let selection =
        Selection { source: args.source, platforms: Vec::from_iter(args.platform), ..Selection::default() };
    let Components { rows, cc_max, narrowings, source, lacking } =
        list::components(&globals.config(), recipe, &selection)?;
    if globals.json {
        return print_json(&rows);
    }
    let lines = rows.into_iter().map(|row| {
        let includes = (!row.includes.is_empty()).then(|| format!(" ({})", row.includes.join(", ")));
        let release = row.release.map(|release| format!(", release {release}"));
        let needs = (!row.needs.is_empty()).then(|| format!("; needs {}", row.needs.join(", ")));
        [
            row.name,
            row.flavor.map_or("--with", Flavor::name).to_owned(),
            row.size.map_or("-".to_owned(), |size| text::bytes(size).to_string()),
            format!("{}-{cc_max}", row.cc_min),
            row.about + &includes.or(release).unwrap_or_default() + &needs.unwrap_or_default(),
        ]
    });
    print(table::table(Some(width()), ["COMPONENT", "FLAVOR", "SIZE", "GPUS", "WHAT IT IS"], lines))?;
    narrowings.iter().for_each(note);
    lacking.iter().for_each(note);
    if source == SourceKind::Runfile {
        note("A runfile is one download; the sizes of its components show once it has been built.");
    }
    Ok(())
}
