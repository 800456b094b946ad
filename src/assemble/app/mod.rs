//! `--app`: builds the whole image's layers, then keeps only what one program loads from them.

mod layers;
mod packages;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::builder::Builder;
use super::layers::stack_of;
use super::libraries::{LibraryResolver, MissingLibrary};
use super::role::LayerRole;
use super::stack::Stack;
use super::system::{linker, minimal};
use crate::cache::Check;
use crate::model::{App, GLIBC, ImagePath, Plan};
use crate::net::{BuildCache, Network, NotInImage};
use crate::oci::{Encoding, Kind, Layer, LayerWriter, RootFs, Tree, Versions};
use crate::sources::{OwnFiles, linker_files};
use crate::util::report;
use layers::Defined;

/// Libraries that no program names, but whose absence shows only at run time.
const UNNAMED_LIBRARIES: [(&str, &[&str]); 2] = [
    ("needed by the host's driver", GLIBC),
    ("opened at run time by glibc", &["libgcc_s.so.1", "libnss_dns.so.2", "libnss_files.so.2"]),
];
const SYSTEM_FILES: [(&str, &[&str]); 2] = [
    ("TLS roots", &["etc/ssl/certs/ca-certificates.crt", "usr/lib/ssl/cert.pem"]),
    (
        "names the system for scanners and NVIDIA's container toolkit",
        &["etc/os-release", "etc/debian_version"],
    ),
];

/// Why an `--app` image holds what it holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppReport {
    pub files: Vec<AppFile>,
    /// The driver's libraries that the app is linked to.
    pub from_host: BTreeSet<String>,
    /// Needed by files that the entry point does not load at its start.
    pub missing: BTreeSet<MissingLibrary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AppFile {
    pub path: String,
    pub size: u64,
    pub why: String,
}

pub fn stack(builder: &Builder, plan: &Plan, app: &App) -> Result<(Stack, AppReport)> {
    // An earlier app's image has records of the whole layers, but only the files that it needed.
    match pick(builder, &builder.network.cache.metadata_only(), plan, app) {
        Err(error) if error.is::<NotInImage>() => {
            report::note("The image of --cache-from lacks files that the app needs now.");
            pick(builder, builder.network.cache, plan, app)
        }
        picked => picked,
    }
}

/// `cache` is that of the whole image.
fn pick(builder: &Builder, cache: &BuildCache, plan: &Plan, app: &App) -> Result<(Stack, AppReport)> {
    let own = builder.app_layer(plan, app)?;
    let own_nodes = own.layer.as_ref().map_or(&[][..], |layer| &layer.nodes);
    let network = Network { cache, ..builder.network };
    let whole = stack_of(&Builder { network, on_layer: &|_, _| {}, ..*builder }, plan)?;
    let mut root = RootFs::new(builder.network.cache, &whole.layers, linker_files(&whole.installed));
    root.tree.apply(own_nodes);
    let tree = &root.tree;

    let own_binaries =
        own_nodes.iter().filter(|(_, node)| node.elf.is_some()).map(|(path, _)| path).collect_vec();
    let own_libraries = own_nodes
        .iter()
        .filter(|(_, node)| node.elf.as_deref().is_some_and(|elf| elf.shared && !elf.is_program));
    // A link stub in the linker's cache would be loaded in place of the driver.
    let own_folders = own_libraries.map(|(path, _)| path.parent()).filter(|folder| folder.name() != b"stubs");
    let own_folders = own_folders.map(|folder| format!("/{folder}"));
    let folders = own_folders.chain(linker::search_folders(&root, plan)?).unique().collect_vec();
    let mut needs = LibraryResolver::new(tree, &app.loads, whole.variable("LD_LIBRARY_PATH"), &folders)?;

    let program = entry_point(plan, &whole, tree)?;
    needs.add(&program, "the entry point");
    refuse_missing(&needs, plan)?;
    let loaded_at_start = needs.files.keys().copied().collect_vec();
    own_binaries.iter().for_each(|path| needs.add(path, "given by --app"));
    add_unnamed(&mut needs, app, &whole, tree, &program)?;
    let with_data = packages::add_listed(&mut needs, builder, plan, app, &whole)?;
    let packages = packages::add_licences(&mut needs, plan, &whole, tree, &with_data)?;

    // The recipe's `files` stay whole.
    let copied = whole.roles.iter().positions(|(role, _)| matches!(role, LayerRole::Copy(_))).collect_vec();
    let mut picked = BTreeMap::<usize, BTreeSet<&ImagePath>>::new();
    let holders = holders(&whole.layers);
    for &path in needs.files.keys().filter(|path| !own_nodes.iter().any(|(own, _)| own == **path)) {
        if let Some(&index) = holders.get(path).filter(|index| !copied.contains(index)) {
            picked.entry(index).or_default().insert(path);
        }
    }
    let parts = picked.par_iter().map(|(&index, files)| {
        Ok((index, builder.part_of(plan, &whole.layers[index], &whole.roles[index].0.name(), files)?))
    });

    let mut stack = Stack { env: whole.env.clone(), ..Stack::default() };
    stack.notes.warnings = whole.notes.warnings.clone();
    let mut defined = Defined::new();
    for (index, made) in parts.collect::<Result<Vec<_>>>()? {
        defined.extend(stack.push_made(LayerRole::AppExcerpt(Box::new(whole.roles[index].0.clone())), made));
    }
    check_versions(builder, plan, app, &loaded_at_start, &needs, &defined)?;
    for index in copied {
        let (role, cached) = whole.roles[index].clone();
        ensure!(builder.network.cache.holds(&whole.layers[index], &role.name(), Check::Stamp), NotInImage);
        (builder.on_layer)(&whole.layers[index], &role.name());
        stack.push(role, whole.layers[index].clone(), cached);
    }
    let report = report(&needs, app, own.layer.as_ref(), tree);
    stack.push_made(LayerRole::Copy(app.to.clone()), own.clone());

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    for package in packages {
        package.record_for_scanners(&mut writer)?;
    }
    let links = needs.links.iter().map(|(path, &node)| (path, node));
    minimal::write_minimal_state(
        &mut writer,
        RootFs::new(builder.network.cache, &stack.layers, BTreeMap::new()),
        links,
        &folders,
    )?;
    let made = builder.keep_unless_cached(writer.finish()?, &LayerRole::AppSettings)?;
    stack.push_made(LayerRole::AppSettings, made);
    Ok((stack, report))
}

/// The file that the engine will start.
fn entry_point(plan: &Plan, whole: &Stack, tree: &Tree) -> Result<ImagePath> {
    let command = plan
        .settings
        .entrypoint
        .iter()
        .flatten()
        .next()
        .context("--app needs an `entrypoint` that is not empty")?;
    let folders = match command.find('/') {
        Some(0) => "/",
        Some(_) => plan.settings.workdir.as_deref().unwrap_or("/"),
        None => whole.variable("PATH"),
    };
    let mut paths = folders.split(':').map(|folder| ImagePath::lexical(&format!("{folder}/{command}")));
    let path = paths.find(|path| tree.open(path).is_some());
    let path = path.with_context(|| {
        format!("the entry point {command} is not in the image; what --app names is under /app")
    })?;
    let elf = tree.open(&path).and_then(|(_, node)| node.elf.as_deref());
    ensure!(
        elf.is_some(),
        "the entry point {command} is not a compiled program, and an --app image has no shell to run it"
    );
    ensure!(
        elf.and_then(|elf| elf.platform()) == Some(plan.platform),
        "the entry point {command} is not compiled for {}",
        plan.platform
    );
    Ok(path)
}

fn refuse_missing(needs: &LibraryResolver, plan: &Plan) -> Result<()> {
    ensure!(
        needs.missing.is_empty(),
        "the program would not start: neither CUDA {} nor the base ({}) has\n{}\
         Put such a library in a folder with the program and give --app that folder, add its package to \
         `packages` in a recipe, or use the CUDA version that the program was built with",
        plan.version,
        plan.system.name,
        needs.missing.iter().map(|missing| format!("  {missing}\n")).join("")
    );
    Ok(())
}

fn add_unnamed(
    needs: &mut LibraryResolver,
    app: &App,
    whole: &Stack,
    tree: &Tree,
    program: &ImagePath,
) -> Result<()> {
    for (component, layer) in whole.toolkit_layers().filter(|(component, _)| app.opens.contains(*component)) {
        let libraries = layer.nodes.iter().filter(|(_, node)| node.elf.is_some());
        for path in libraries.filter_map(|(real, _)| needs.cached_as(real)).collect_vec() {
            needs.add(&path, &format!("part of {component}, which was asked for"));
        }
    }
    if let Some(elf) =
        tree.open(program).and_then(|(_, node)| node.elf.as_deref()).filter(|elf| elf.interpreter.is_some())
    {
        for (why, names) in UNNAMED_LIBRARIES {
            names.iter().for_each(|name| needs.add_library(name, elf, why));
        }
    }
    for (why, paths) in SYSTEM_FILES {
        paths.iter().try_for_each(|path| ImagePath::new(path).map(|path| needs.add(&path, why)))?;
    }
    Ok(())
}

/// The index of the highest layer that has each path.
fn holders(layers: &[Layer]) -> BTreeMap<&ImagePath, usize> {
    layers
        .iter()
        .enumerate()
        .flat_map(|(index, layer)| layer.nodes.iter().map(move |(path, _)| (path, index)))
        .collect()
}

/// A program from a newer system than the base names symbol versions that the base lacks.
fn check_versions(
    builder: &Builder,
    plan: &Plan,
    app: &App,
    loaded_at_start: &[&ImagePath],
    needs: &LibraryResolver,
    defined: &Defined,
) -> Result<()> {
    let listing = OwnFiles::again(plan, app.from, builder.store)?;
    let mut files = Vec::new();
    for (inside, _) in listing.entries().filter(|(_, meta)| matches!(meta.kind, Kind::File { .. })) {
        files.push((app.to.join(inside.as_bytes())?, listing.on_disk(inside)));
    }
    for (path, library) in &app.libraries {
        files.push((path.clone(), plan.path_of(*library)?.to_owned()));
    }
    for (path, file) in files.iter().filter(|(path, _)| loaded_at_start.contains(&path)) {
        for (version, library) in Versions::of_file(file)?.needed {
            let has = defined.iter().find(|(file, _)| Some(&file) == needs.found.get(&library));
            if has.is_some_and(|(_, has)| !has.is_empty() && !has.contains(&version)) {
                bail!(
                    "the program would not start: /{path} needs {} of {}, which is newer than the image's. \
                     Compile it in the devel image (`cudaimg run`), or choose a newer --base",
                    version.escape_debug(),
                    library.escape_debug()
                );
            }
        }
    }
    Ok(())
}

/// The app's own files take one line, however many they are.
fn report(needs: &LibraryResolver, app: &App, own: Option<&Layer>, tree: &Tree) -> AppReport {
    let is_given =
        |path: &ImagePath| path.strip_prefix(&app.to).is_some() && !app.libraries.contains_key(path);
    let given = own.iter().flat_map(|layer| &layer.nodes).filter(|(path, _)| is_given(path));
    let size = given.map(|(_, node)| node.meta.size()).sum();
    let mut files = vec![AppFile { path: format!("/{}", app.to), size, why: "given by --app".into() }];
    for (path, why) in needs.files.iter().filter(|(path, _)| !is_given(path)) {
        let size = tree.open(path).map_or(0, |(_, node)| node.meta.size());
        let place =
            if app.libraries.contains_key(*path) { ", from its search path on this machine" } else { "" };
        files.push(AppFile { path: format!("/{path}"), size, why: format!("{why}{place}") });
    }
    AppReport { files, from_host: needs.from_host.clone(), missing: needs.missing.clone() }
}
