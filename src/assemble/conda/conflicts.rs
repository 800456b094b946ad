//! Conda's layers are built apart. This makes them add up to what conda, and then pip, would leave.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;

use crate::assemble::builder::{Builder, BuiltLayer};
use crate::model::{Conda, ImagePath, Plan};
use crate::oci::{Kind, Node};
use crate::sources::PackageLayer;
use crate::sources::conda::{CondaPackages, InstalledConda, distribution_of};

type Built = BuiltLayer<Vec<InstalledConda>>;

/// Lowest first.
pub struct InstalledLayers(pub Vec<(PackageLayer, Built)>);

impl InstalledLayers {
    /// Moves the facts about each package out of the layers.
    pub fn in_link_order(&mut self, conda: &Conda) -> Vec<InstalledConda> {
        let all = self.0.iter_mut().flat_map(|(_, built)| std::mem::take(&mut built.detail));
        let mut by_name: HashMap<_, _> = all.map(|package| (package.name.clone(), package)).collect();
        conda.link_order().into_iter().filter_map(|pin| by_name.remove(&pin.name)).collect()
    }

    pub fn settle(
        &mut self,
        builder: &Builder,
        plan: &Plan,
        conda: &Conda,
        installed: &[InstalledConda],
    ) -> Result<()> {
        let removed = removed_by_pip(plan, conda, installed);
        for (layer, built) in &mut self.0 {
            if nodes(built).any(|(path, _)| removed.contains(path)) {
                let own =
                    installed.iter().filter(|package| layer.pins.iter().any(|pin| pin.name == package.name));
                let files = own.flat_map(|package| &package.files).map(|(path, _)| path);
                let records =
                    nodes(built).map(|(path, _)| path).filter(|path| path.parent().name() == b"conda-meta");
                layer.only =
                    Some(files.chain(records).filter(|path| !removed.contains(path)).cloned().collect());
                *built = builder.package_layer::<CondaPackages>(plan, layer, &[])?;
            }
        }
        self.follow_links(builder, plan)?;
        if let Some(layer) = self.correction(conda, installed, &removed) {
            let built = builder.package_layer::<CondaPackages>(plan, &layer, &[])?;
            self.0.push((layer, built));
        }
        Ok(())
    }

    /// A layer with a folder where another has a link would hide that link, so it is built again on top of it.
    fn follow_links(&mut self, builder: &Builder, plan: &Plan) -> Result<()> {
        let all = self.0.iter().flat_map(|(_, built)| nodes(built));
        let links = all.filter(|(_, node)| matches!(node.meta.kind, Kind::Symlink(_)));
        let links: HashSet<_> = links.map(|(path, _)| path.clone()).collect();
        let hides_link = |(_, built): &mut (_, Built)| {
            nodes(built).any(|(path, node)| node.meta.kind == Kind::Dir && links.contains(path))
        };
        for (layer, _) in self.0.extract_if(.., hides_link).collect_vec() {
            let lower = self.0.iter().filter_map(|(_, built)| built.layer.clone()).collect_vec();
            let built = builder.package_layer::<CondaPackages>(plan, &layer, &lower)?;
            self.0.push((layer, built));
        }
        Ok(())
    }

    /// The layer to put on top where packages have different files at one path. The one that conda links last wins.
    fn correction(
        &self,
        conda: &Conda,
        installed: &[InstalledConda],
        removed: &HashSet<&ImagePath>,
    ) -> Option<PackageLayer> {
        // An upper layer hides a lower one, and within a layer the first file at a path stays.
        let from_top = self.0.iter().rev().flat_map(|(layer, _)| &layer.pins);
        let depths: HashMap<_, _> = from_top.map(|pin| pin.name.as_str()).zip(0_usize..).collect();
        let mut claims = BTreeMap::<&ImagePath, Vec<(&str, u32)>>::new();
        for package in installed {
            for (path, checksum) in package.files.iter().filter(|(path, _)| !removed.contains(path)) {
                claims.entry(path).or_default().push((&package.name, *checksum));
            }
        }
        let (mut paths, mut winners) = (BTreeSet::new(), HashSet::new());
        for (path, claimants) in claims {
            let (shown, winner) = (claimants.iter().min_by_key(|(name, _)| depths[name])?, claimants.last()?);
            // A package that lists no checksums may differ from any other.
            if shown.0 != winner.0 && (shown.1 != winner.1 || winner.1 == 0) {
                paths.insert(path.clone());
                winners.insert(winner.0);
            }
        }
        let pins = conda.link_order().into_iter().rev().filter(|pin| winners.contains(pin.name.as_str()));
        (!paths.is_empty()).then(|| PackageLayer {
            name: "conda-overlaps".into(),
            pins: pins.cloned().collect(),
            only: Some(paths),
        })
    }
}

/// The modules of the packages that wheels replace, which pip would uninstall first.
fn removed_by_pip<'a>(plan: &Plan, conda: &Conda, installed: &'a [InstalledConda]) -> HashSet<&'a ImagePath> {
    let (Some(python), Some(site_packages)) = (&plan.python, conda.site_packages()) else {
        return HashSet::new();
    };
    let is_replaced = |package: &&InstalledConda| {
        let names = package.files.iter().filter_map(|(path, _)| distribution_of(path)).map(|(name, _)| name);
        package.name != "python"
            && names.dedup().any(|name| {
                python.wheel(&name).is_some() || python.sources.iter().any(|source| source.build.name == name)
            })
    };
    let (replaced, kept): (Vec<_>, Vec<_>) = installed.iter().partition(is_replaced);
    let files = |packages: Vec<&'a InstalledConda>| {
        packages.into_iter().flat_map(|package| &package.files).map(|(path, _)| path)
    };
    let mut removed: HashSet<_> =
        files(replaced).filter(|path| path.strip_prefix(&site_packages).is_some()).collect();
    for path in files(kept) {
        removed.remove(path);
    }
    removed
}

fn nodes(built: &Built) -> impl Iterator<Item = &(ImagePath, Node)> {
    built.layer.iter().flat_map(|layer| &layer.nodes)
}
