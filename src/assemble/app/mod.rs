//! `--app`: builds the full image's layers, then keeps only the files that one program loads.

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
use super::system::linker::{self, elf_at};
use super::system::minimal;
use crate::cache::Check;
use crate::model::{App, FORWARD_FOLDER, FORWARDERS, ForwardedLibrary, Forwarding, GLIBC, ImagePath, Plan};
use crate::net::{BuildCache, Network, NotInImage};
use crate::oci::{Encoding, Kind, LayerWriter, Node, RootFs, Tree, Versions};
use crate::sources::{OwnFiles, linker_files};
use crate::util::{report, text};
use layers::SymbolVersions;

/// These libraries are loaded at run time, though no program links to them.
const RUN_TIME_LIBRARIES: [(&str, &[&str]); 2] = [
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

/// The files of an `--app` image, each with the reason for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct AppReport {
    pub files: Vec<AppFile>,
    /// The driver's libraries that the app is linked to.
    pub from_host: BTreeSet<String>,
    /// The missing libraries of files that the entry point does not load at its start.
    pub missing: BTreeSet<MissingLibrary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AppFile {
    pub path: String,
    pub size: u64,
    pub why: String,
}

pub fn stack(builder: &Builder, plan: &Plan, app: &App) -> Result<(Stack, AppReport)> {
    // An app's image from `--cache-from` has records of the full layers, but only the files that it needed.
    match pick(builder, &builder.network.cache.metadata_only(), plan, app) {
        Err(error) if error.is::<NotInImage>() => {
            report::note("The image of --cache-from lacks files that the app needs now.");
            pick(builder, builder.network.cache, plan, app)
        }
        picked => picked,
    }
}

/// `cache` serves the full image's layers.
fn pick(builder: &Builder, cache: &BuildCache, plan: &Plan, app: &App) -> Result<(Stack, AppReport)> {
    let own = app.from.map(|input| builder.app_layer(plan, app, input)).transpose()?;
    let own_nodes = own.as_ref().and_then(|own| own.layer.as_ref()).map_or(&[][..], |layer| &layer.nodes);
    let network = Network { cache, ..builder.network };
    let whole = stack_of(&Builder { network, on_layer: &|_, _| {}, ..*builder }, plan)?;
    let mut root = RootFs::new(builder.network.cache, &whole.layers, linker_files(&whole.installed));
    root.tree.apply(own_nodes);
    let tree = &root.tree;

    let given = match own {
        Some(_) => own_nodes.iter().map(|(path, node)| (path, node)).collect(),
        None => built_files(plan, app, &whole, tree)?,
    };
    let own_binaries = given.iter().filter_map(|(path, node)| Some((*path, node.elf.as_deref()?)));
    let own_libraries = own_binaries.clone().filter(|(_, elf)| elf.shared && !elf.is_program);
    // A link stub in the linker's cache would be loaded in place of the driver.
    let own_folders = own_libraries.map(|(path, _)| path.parent()).filter(|folder| folder.name() != b"stubs");
    let own_folders = own_folders.map(|folder| format!("/{folder}"));
    let folders = own_folders.chain(linker::search_folders(&root, plan)?).unique().collect_vec();
    let mut resolver = LibraryResolver::new(tree, &app.loads, whole.variable("LD_LIBRARY_PATH"), &folders)?;

    let program = entry_point(plan, &whole, tree)?;
    resolver.add(&program, "the entry point");
    refuse_missing(&resolver, plan)?;
    let loaded_at_start = resolver.files.keys().copied().collect_vec();
    own_binaries.for_each(|(path, _)| resolver.add(path, "given by --app"));
    if own.is_none() {
        given.iter().for_each(|(path, _)| resolver.add(path, "given by --app"));
    }
    add_run_time_files(&mut resolver, app, &whole, tree, &program)?;
    plan.forwarding.iter().for_each(|forwarding| add_forwarding(&mut resolver, forwarding, tree));
    let with_data = packages::add_listed(&mut resolver, builder, plan, app, &whole)?;
    let packages = packages::add_licences(&mut resolver, plan, &whole, tree, &with_data)?;

    // The layers of the recipe's `files` are kept entirely.
    let copied = whole.roles.iter().positions(|(role, _)| matches!(role, LayerRole::Copy(_))).collect_vec();
    let mut highest_layer = BTreeMap::new();
    for (index, layer) in whole.layers.iter().enumerate() {
        highest_layer.extend(layer.nodes.iter().map(|(path, _)| (path, index)));
    }
    let mut picked = BTreeMap::<usize, BTreeSet<&ImagePath>>::new();
    for &path in resolver.files.keys().filter(|path| !own_nodes.iter().any(|(own, _)| own == **path)) {
        if let Some(&index) = highest_layer.get(path).filter(|index| !copied.contains(index)) {
            picked.entry(index).or_default().insert(path);
        }
    }
    let excerpts = picked.par_iter().map(|(&index, files)| {
        Ok((index, builder.excerpt(plan, &whole.layers[index], &whole.roles[index].0.name(), files)?))
    });

    let mut stack = Stack { env: whole.env.clone(), ..Stack::default() };
    stack.notes.warnings = whole.notes.warnings.clone();
    let mut defined = SymbolVersions::new();
    let excerpts = excerpts.collect::<Result<Vec<_>>>()?.into_iter();
    // Steps run after `files` are copied, and may replace them.
    let (of_steps, others): (Vec<_>, _) =
        excerpts.partition(|(index, _)| matches!(whole.roles[*index].0, LayerRole::Step(..)));
    let role_of = |index: usize| LayerRole::AppExcerpt(Box::new(whole.roles[index].0.clone()));
    for (index, built) in others {
        defined.extend(stack.push_built(role_of(index), built));
    }
    check_versions(builder, plan, app, &loaded_at_start, &resolver, &defined)?;
    for index in copied {
        let (role, cached) = whole.roles[index].clone();
        ensure!(builder.network.cache.holds(&whole.layers[index], &role.name(), Check::Stamp), NotInImage);
        (builder.on_layer)(&whole.layers[index], &role.name());
        stack.push(role, whole.layers[index].clone(), cached);
    }
    for (index, built) in of_steps {
        stack.push_built(role_of(index), built);
    }
    let report = report(&resolver, app, &given, tree);
    own.iter().for_each(|own| stack.push_built(LayerRole::Copy(app.to.clone()), own.clone()));

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    for package in packages {
        package.record_for_scanners(&mut writer)?;
    }
    let root = RootFs::new(builder.network.cache, &stack.layers, BTreeMap::new());
    minimal::write(&mut writer, root, &resolver.links, &folders, &plan.settings)?;
    stack.push_generated(builder, LayerRole::AppSettings, writer.finish()?)?;
    Ok((stack, report))
}

/// The program that steps have made, or all that its folder holds.
fn built_files<'a>(
    plan: &Plan,
    app: &App,
    whole: &Stack,
    tree: &'a Tree,
) -> Result<Vec<(&'a ImagePath, &'a Node)>> {
    let outputs = whole.layers_of(|role| matches!(role, LayerRole::Step(..))).flat_map(|layer| &layer.nodes);
    let programs = outputs.filter(|(_, node)| node.elf.as_ref().is_some_and(|elf| elf.is_program));
    let programs = BTreeSet::from_iter(programs.map(|(path, _)| format!("/{path}")));
    let made = if programs.is_empty() { "no program".into() } else { text::listed(&programs) };
    let Some((real, node)) = tree.open(&app.to) else {
        bail!("the image has no /{} to keep as its app; the steps made {made}", app.to);
    };
    ensure!(
        node.meta.kind != Kind::Dir || plan.settings.entrypoint != Some(vec![format!("/{}", app.to)]),
        "the app /{} is a folder, so name its program in `entrypoint`; the steps made {made}",
        app.to
    );
    Ok(std::iter::once((real, node)).chain(tree.below(real)).collect())
}

/// Finds the file that the engine will start.
fn entry_point(plan: &Plan, whole: &Stack, tree: &Tree) -> Result<ImagePath> {
    let command = plan.settings.entrypoint.iter().flatten().next();
    let command = command.context("--app needs an `entrypoint` that is not empty")?;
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
    let Some(elf) = elf_at(tree, &path) else {
        bail!(
            "the entry point {command} is not a compiled program, and an --app image has no shell to run it"
        );
    };
    let platform = plan.platform;
    ensure!(elf.platform() == Some(platform), "the entry point {command} is not compiled for {platform}");
    Ok(path)
}

fn refuse_missing(resolver: &LibraryResolver, plan: &Plan) -> Result<()> {
    ensure!(
        resolver.missing.is_empty(),
        "the program would not start: neither CUDA {} nor the base ({}) has\n{}\
         Put such a library in a folder with the program and give --app that folder, add its package to \
         `packages` in a recipe, or use the CUDA version that the program was built with",
        plan.version,
        plan.system.name,
        resolver.missing.iter().map(|missing| format!("  {missing}\n")).join("")
    );
    Ok(())
}

fn add_run_time_files(
    resolver: &mut LibraryResolver,
    app: &App,
    whole: &Stack,
    tree: &Tree,
    program: &ImagePath,
) -> Result<()> {
    for (component, layer) in whole.toolkit_layers().filter(|(component, _)| app.opens.contains(*component)) {
        let libraries = layer.nodes.iter().filter(|(_, node)| node.elf.is_some());
        for path in libraries.filter_map(|(real, _)| resolver.cached_as(real)).collect_vec() {
            resolver.add(&path, &format!("part of {component}, which was asked for"));
        }
    }
    if let Some(elf) = elf_at(tree, program).filter(|elf| elf.interpreter.is_some()) {
        for (why, names) in RUN_TIME_LIBRARIES {
            names.iter().for_each(|name| resolver.add_library(name, elf, why));
        }
    }
    for (why, paths) in SYSTEM_FILES {
        paths.iter().for_each(|path| resolver.add(&ImagePath::lexical(path), why));
    }
    Ok(())
}

/// Keeps every forwarder, since all are preloaded, and the newer libraries for the old ones that the app has.
fn add_forwarding(resolver: &mut LibraryResolver, forwarding: &Forwarding, tree: &Tree) {
    let is_kept = |library: &&ForwardedLibrary| {
        let name = format!("lib{}.so", library.prefix);
        resolver.files.keys().any(|path| path.name().starts_with(name.as_bytes()))
    };
    let folders = forwarding.forwarded().filter(is_kept).flat_map(|library| forwarding.folders_of(library));
    for folder in folders.map(String::as_str).chain([FORWARDERS]).collect_vec() {
        let folder = ImagePath::lexical(&format!("{FORWARD_FOLDER}/{folder}"));
        let files = tree.below(&folder).filter(|(_, node)| node.meta.kind != Kind::Dir);
        files.for_each(|(path, _)| resolver.add(path, "serves the newer cards of `architectures`"));
    }
}

/// A program from a newer system than the base names symbol versions that the base lacks.
fn check_versions(
    builder: &Builder,
    plan: &Plan,
    app: &App,
    loaded_at_start: &[&ImagePath],
    resolver: &LibraryResolver,
    defined: &SymbolVersions,
) -> Result<()> {
    // Steps compile against the image's own versions.
    let Some(input) = app.from else { return Ok(()) };
    let listing = OwnFiles::list_planned(plan, input, builder.store)?;
    let mut files = Vec::new();
    for (inside, _) in listing.entries().filter(|(_, meta)| matches!(meta.kind, Kind::File { .. })) {
        files.push((app.to.join(inside.as_bytes())?, listing.on_disk(inside)));
    }
    for (path, library) in &app.libraries {
        files.push((path.clone(), plan.path_of(*library)?.to_owned()));
    }
    for (path, file) in files.iter().filter(|(path, _)| loaded_at_start.contains(&path)) {
        for (version, library) in Versions::of_file(file)?.needed {
            let provider = defined.iter().find(|(file, _)| Some(&file) == resolver.found.get(&library));
            if provider.is_some_and(|(_, versions)| !versions.is_empty() && !versions.contains(&version)) {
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

/// The app's own files share one row, however many they are.
fn report(resolver: &LibraryResolver, app: &App, given: &[(&ImagePath, &Node)], tree: &Tree) -> AppReport {
    let is_given =
        |path: &ImagePath| path.strip_prefix(&app.to).is_some() && !app.libraries.contains_key(path);
    let size = given.iter().filter(|(path, _)| is_given(path)).map(|(_, node)| node.meta.size()).sum();
    let mut files = vec![AppFile { path: format!("/{}", app.to), size, why: "given by --app".into() }];
    for (path, why) in resolver.files.iter().filter(|(path, _)| !is_given(path)) {
        let size = tree.open(path).map_or(0, |(_, node)| node.meta.size());
        let place =
            if app.libraries.contains_key(*path) { ", from its search path on this machine" } else { "" };
        files.push(AppFile { path: format!("/{path}"), size, why: format!("{why}{place}") });
    }
    AppReport { files, from_host: resolver.from_host.clone(), missing: resolver.missing.clone() }
}
