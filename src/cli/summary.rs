//! The summary of a build, as text and as JSON.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{next, push};
use crate::assemble::{AppReport, BuildReport, LayerReport};
use crate::model::Plan;
use crate::ops::build::{BuildOutcome, Destinations};
use crate::util::report;
use crate::util::text::{self, listed};

const EULA: &str = "https://docs.nvidia.com/cuda/eula/";
/// If more files than this are included for the same reason, such as time zones, they share one row.
const MAX_FILES_FOR_ONE_REASON: usize = 20;

pub fn show(recipe: &str, outcome: &BuildOutcome, to: &Destinations) {
    let BuildOutcome { resolved, built, names, pushed, took } = outcome;
    pushed.iter().for_each(push::summarize);
    resolved.plans.iter().zip(&built.reports).for_each(|(plan, report)| summarize_platform(plan, report));
    report::note(format_args!("Built {} in {:.1} s.", names.join(", "), took.as_secs_f32()));
    if !to.load && !to.push && to.output.is_none() {
        report::note("No image was written; --load, --push or -o would do that.");
    }
    let name = if to.load && to.tags.is_empty() { resolved.name.distinct() } else { &names[0] };
    report::note(format_args!("Next: {}", next::after_build(recipe, name, outcome, to)));
}

pub fn json(BuildOutcome { resolved, built, names, pushed, .. }: &BuildOutcome) -> Value {
    json!({
        "recipe": resolved.recipe,
        "version": resolved.plans[0].version,
        "flavor": resolved.plans[0].flavor,
        "digest": built.image.root.digest(),
        "tags": names,
        "pushed": pushed,
        "platforms": built.reports.iter().map(platform_json).collect_vec(),
    })
}

fn summarize_platform(plan: &Plan, report: &BuildReport) {
    report.app.iter().for_each(summarize_app);
    let layers = &report.layers;
    let total = |size: fn(&LayerReport) -> u64| text::bytes(layers.iter().map(size).sum());
    report::note(format_args!(
        "CUDA {} {} for {}: {} layers ({} cached), {}, {} unpacked",
        plan.version,
        if plan.app.is_some() { "app" } else { plan.flavor.name() },
        report.platform,
        layers.len(),
        layers.iter().filter(|layer| layer.cached).count(),
        total(|layer| layer.size),
        total(|layer| layer.unpacked_size),
    ));
    let largest = layers.iter().sorted_by_key(|layer| std::cmp::Reverse(layer.size)).take(4);
    let largest = largest.map(|layer| format!("{} {}", layer.name, text::bytes(layer.size)));
    report::note(format_args!("  largest: {}", largest.format(", ")));
    report::note(format_args!("  driver parts left out: {}", listed(&report.notes.driver)));
    let kept = report.licence.as_ref().map(|path| format!("; its text is in {path}"));
    report::note(format_args!("  licence: NVIDIA's CUDA EULA, {EULA}{}", kept.unwrap_or_default()));
    if !report.notes.dangling.is_empty() {
        let links = listed(&report.notes.dangling);
        report::note(format_args!("  links left out, since they lead nowhere: {links}"));
    }
    if !report.notes.left_to_system.is_empty() {
        let libraries = listed(&report.notes.left_to_system);
        report::note(format_args!(
            "  with no base, its libraries need from the system that gets them: {libraries}"
        ));
    }
}

fn summarize_app(app: &AppReport) {
    let by_reason = app.files.iter().into_group_map_by(|file| &file.why);
    let rows = app.files.iter().filter_map(|file| match &by_reason[&file.why][..] {
        many @ [first, ..] if many.len() > MAX_FILES_FOR_ONE_REASON => (first.path == file.path).then(|| {
            let size = many.iter().map(|file| file.size).sum();
            (format!("{} and {} more", file.path, many.len() - 1), size, &file.why)
        }),
        _ => Some((file.path.clone(), file.size, &file.why)),
    });
    let rows = rows.map(|(path, size, why)| [path, text::bytes(size).to_string(), why.clone()]);
    report::note(text::table(["FILE", "SIZE", "WHY"], rows));
    if !app.from_host.is_empty() {
        report::note(format_args!("Left to the host's driver: {}", app.from_host.iter().join(", ")));
    }
    for missing in &app.missing {
        report::warn(format_args!("not found: {missing}, which the entry point does not load at its start"));
    }
}

fn platform_json(report: &BuildReport) -> Value {
    let layer = |layer: &LayerReport| {
        json!({
            "name": layer.name,
            "digest": layer.digest.prefixed(),
            "size": layer.size,
            "unpacked_size": layer.unpacked_size,
            "cached": layer.cached,
        })
    };
    json!({
        "platform": report.platform,
        "digest": report.manifest.digest(),
        "size": report.layers.iter().map(|layer| layer.size).sum::<u64>(),
        "layers": report.layers.iter().map(layer).collect_vec(),
        "driver_parts_left_out": report.notes.driver,
        "links_left_out": report.notes.dangling,
        "unplaced": report.notes.unplaced,
        "left_to_system": report.notes.left_to_system,
        "overlaps": report.notes.overlaps,
        "warnings": report.notes.warnings,
        "licence": report.licence,
        "app": report.app,
    })
}
