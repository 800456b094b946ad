//! Paths that several wheels have. The image gets the file that pip would leave there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::order::install_order;
use crate::model::python::markers;
use crate::model::{ImagePath, Platform, Python};
use crate::oci::{Kind, Layer};
use crate::sources::PackageLayer;
use crate::sources::python::{Content, InstalledWheel};

/// The wheel that each installed file comes from.
pub type WheelOwners = BTreeMap<ImagePath, String>;

pub struct Overlaps {
    pub owners: WheelOwners,
    /// The layer to put on top where the stacked wheels show other files than pip would leave.
    pub correction: Option<PackageLayer>,
    /// A message for each pair of wheels that disagree.
    pub notes: Vec<String>,
}

/// The wheels that have each path, lowest layer first.
type Claims<'a> = BTreeMap<&'a ImagePath, Vec<(&'a str, Content)>>;

impl Overlaps {
    /// `layers` are the wheels' layers, lowest first.
    pub fn find(python: &Python, platform: Platform, layers: &[(&Layer, &[InstalledWheel])]) -> Result<Self> {
        let claims = claims_in(layers);
        refuse_file_for_folder(&claims)?;
        let mut owners = WheelOwners::new();
        let mut disputed = Claims::new();
        for (path, claimants) in claims {
            owners.extend(claimants.last().map(|(wheel, _)| (path.clone(), wheel.to_string())));
            if !claimants.iter().map(|(_, content)| content).all_equal() {
                disputed.insert(path, claimants);
            }
        }
        if disputed.is_empty() {
            return Ok(Self { owners, correction: None, notes: Vec::new() });
        }

        let wheels = layers.iter().flat_map(|(_, wheels)| *wheels).collect_vec();
        let order = install_order(&wheels, &markers(&python.version, platform)?);
        let (mut corrected, mut by_pair) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (path, claimants) in &disputed {
            let last_installed =
                order.iter().rev().find_map(|name| claimants.iter().find(|(wheel, _)| wheel == name));
            let Some(&(winner, content)) = last_installed else { continue };
            owners.insert((*path).clone(), winner.to_owned());
            if claimants.last().is_some_and(|(_, shown)| *shown != content) {
                corrected.insert((*path).clone());
            }
            for (loser, _) in claimants.iter().filter(|(_, theirs)| *theirs != content) {
                by_pair.entry((winner, *loser)).or_default().push(*path);
            }
        }

        // Within a layer the first file at a path stays, so the wheel that pip installs last comes first.
        let winners = order.iter().rev().filter(|name| corrected.iter().any(|path| owners[path] == **name));
        let pins = winners.filter_map(|name| python.wheel(name).cloned()).collect_vec();
        let correction =
            (!pins.is_empty()).then(|| PackageLayer { name: "overlaps".into(), pins, only: Some(corrected) });
        let notes = by_pair.into_iter().map(|(pair, paths)| note(python, pair, &paths)).collect();
        Ok(Self { owners, correction, notes })
    }
}

fn claims_in<'a>(layers: &[(&'a Layer, &'a [InstalledWheel])]) -> Claims<'a> {
    let mut claims = Claims::new();
    for (layer, wheels) in layers {
        for wheel in *wheels {
            for (path, content) in &wheel.hidden {
                claims.entry(path).or_default().push((&wheel.name, *content));
            }
        }
        let mut files = layer.nodes.iter().filter(|(_, node)| node.meta.kind != Kind::Dir);
        for wheel in *wheels {
            for (&crc32, (path, node)) in wheel.checksums.iter().zip(&mut files) {
                claims.entry(path).or_default().push((&wheel.name, (node.meta.size(), crc32)));
            }
        }
    }
    claims
}

/// pip also fails where one wheel has a file and another a folder.
fn refuse_file_for_folder(claims: &Claims) -> Result<()> {
    for (path, claimants) in claims.iter().dedup_by(|(a, _), (b, _)| a.parent() == b.parent()) {
        if let Some((file, others)) = path.parent().prefixes().find_map(|above| claims.get_key_value(&above))
        {
            let (has_file, has_folder) = (others[0].0, claimants[0].0);
            bail!(
                "{has_file} has a file at /{file}, where {has_folder} has a folder; \
                 leave one out with `exclude` in `[python]`"
            );
        }
    }
    Ok(())
}

fn note(python: &Python, (winner, loser): (&str, &str), paths: &[&ImagePath]) -> String {
    let first = paths[0].strip_prefix(&python.site_packages());
    let first = first.map_or_else(|| format!("/{}", paths[0]), |inside| inside.to_string());
    let more = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    format!(
        "{winner} and {loser} have different files at {first}{more}. The image has those of {winner}, \
         which pip installs last; `exclude` in `[python]` leaves a package out."
    )
}
