//! A system in which the user's commands run, with compilers that are reproducible and cached.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::architectures::Targets;
use super::stand_ins::{self, CACHE_FOLDER, LAUNCHER};
use crate::assemble::builder::Builder;
use crate::assemble::environment;
use crate::assemble::executor::{Capture, Executor, Step};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::{ImagePath, LayerForm, LinkTarget, Plan, Sha256};
use crate::net::{BuildCache, Network};
use crate::oci::{Encoding, Entry, Kind, Layer, LayerWriter, Meta, Visit};
use crate::util::pattern;

/// Everything that cudaimg adds for a step lies here, and none of it is captured.
const OWN_FOLDER: &str = "cudaimg";
pub const SOURCE: &str = "/cudaimg/src";
pub const DESTDIR: &str = "/cudaimg/out";
/// One compiler of a large PyTorch extension takes about this much memory.
const BYTES_PER_JOB: u64 = 4 << 30;
/// Raise this number whenever the same step would give other files.
pub const TOOLCHAIN_FORMAT: u32 = 2;

pub struct Toolchain<'a> {
    outer: &'a Builder<'a>,
    cache: BuildCache,
    form: LayerForm,
    /// The plan of the image, which names the cards to compile for.
    image: &'a Plan,
    /// The plan of the system: a builder's, or the image's own.
    plan: &'a Plan,
    pub stack: Stack,
}

/// Commands for bash, which start in `SOURCE`.
pub struct Script<'a> {
    /// The name in messages, such as "step `server`". Scripts of one name and recipe share a compiler cache.
    pub name: String,
    pub run: &'a str,
    /// Variables, which may refer to the system's own.
    pub env: &'a BTreeMap<String, String>,
    pub network: bool,
    /// The layer from `Toolchain::source`.
    pub source: Option<&'a Layer>,
    /// Whether the result is every change to the system, in place of what `$DESTDIR` holds.
    pub keeps_changes: bool,
}

impl<'a> Toolchain<'a> {
    /// Assembles a builder with `stack_of`. None of its layers is pushed, or compressed unless the runner needs that.
    pub fn of_builder(
        outer: &'a Builder<'a>,
        image: &'a Plan,
        builder: &'a Plan,
        stack_of: fn(&Builder, &Plan) -> Result<Stack>,
    ) -> Result<Self> {
        let cache = BuildCache::new(outer.store);
        let mut toolchain = Self { cache, plan: builder, ..Self::of_image(outer, image, Stack::default())? };
        toolchain.stack = stack_of(&toolchain.builder(), &Plan { form: toolchain.form, ..builder.clone() })?;
        Ok(toolchain)
    }

    pub fn of_image(outer: &'a Builder<'a>, image: &'a Plan, stack: Stack) -> Result<Self> {
        let (cache, form) = (outer.network.cache.clone(), Executor::open(outer)?.layer_form());
        Ok(Self { outer, cache, form, image, plan: image, stack })
    }

    /// Adds a layer to the system through `push`, which gets what it needs to write one.
    pub fn extend(&mut self, push: impl FnOnce(&mut Stack, &Builder, &Plan) -> Result<()>) -> Result<()> {
        let mut stack = std::mem::take(&mut self.stack);
        push(&mut stack, &self.builder(), &Plan { form: self.form, ..self.plan.clone() })?;
        self.stack = stack;
        Ok(())
    }

    /// Makes the layer of a script's working folder. `read` gives the entries, relative to that folder.
    pub fn source(&self, read: impl FnOnce(Visit) -> Result<()>) -> Result<Layer> {
        let (folder, mut writer) = (ImagePath::new(SOURCE)?, self.writer()?);
        read(&mut |entry| {
            ensure!(
                !entry.path.is_root() || entry.meta.kind == Kind::Dir,
                "`from` must be a folder or an archive"
            );
            writer.add(Entry { path: folder.join(entry.path.as_bytes())?, ..entry })
        })?;
        writer.finish()
    }

    /// Passes the result to `visit`, sorted. The paths in `$DESTDIR` are relative to that folder.
    pub fn run(&self, script: &Script, visit: Visit) -> Result<()> {
        let has = |path: &str| self.stack.tree.open(&ImagePath::lexical(path)).is_some();
        ensure!(
            has("/bin/bash"),
            "{} needs bash, which the base {} lacks",
            script.name,
            self.plan.system.name
        );
        ensure!(
            !has(OWN_FOLDER),
            "{} needs the folder /{OWN_FOLDER} for itself; put your files elsewhere",
            script.name
        );
        let (tools, builder) = (self.tools(script)?, self.builder());
        let command = ["/bin/sh", LAUNCHER, "/bin/bash", "-e", "-o", "pipefail", "-c", script.run, "run"];
        let step = Step {
            name: script.name.clone(),
            platform: self.plan.platform,
            root: self.stack.layers.iter().collect(),
            inputs: script.source.into_iter().chain([&tools]).collect(),
            command: command.map(str::to_owned).into(),
            env: self.variables(script).with_context(|| format!("in {}", script.name))?,
            folder: SOURCE,
            capture: if script.keeps_changes { Capture::Changes } else { Capture::Folder(DESTDIR) },
            network: script.network,
            kept: self.compiler_cache(script)?.map(|folder| (folder, CACHE_FOLDER)),
        };
        Executor::open(&builder)?.run(&step, &mut |mut entry| {
            if entry.path.parts().next() == Some(OWN_FOLDER.as_bytes()) {
                ensure!(
                    script.keeps_changes || entry.meta.kind == Kind::Dir,
                    "{} would ship /{}, since its install prefix is one of the step's own folders; give a prefix \
                     such as /usr/local, which `make install` and CMake put below $DESTDIR by themselves",
                    script.name,
                    entry.path
                );
                return Ok(());
            }
            // `ln -s $DESTDIR/a $DESTDIR/b` means a link to /a.
            if let Kind::Symlink(target) = &mut entry.meta.kind
                && let Some(inside) =
                    target.0.strip_prefix(DESTDIR.as_bytes()).filter(|rest| rest.starts_with(b"/"))
            {
                *target = LinkTarget::new(inside);
            }
            visit(entry)
        })
    }

    fn builder(&self) -> Builder<'_> {
        let network = Network { cache: &self.cache, ..self.outer.network };
        Builder { network, form: self.form, on_layer: &|_, _| {}, ..*self.outer }
    }

    fn writer(&self) -> Result<LayerWriter<'_>> {
        LayerWriter::new(
            self.outer.store,
            Encoding { form: self.form, ..Encoding::of(self.plan) },
            &self.stack.tree,
        )
    }

    fn tools(&self, script: &Script) -> Result<Layer> {
        // ccache notices a changed header, but not a new one that hides another of the same name.
        pattern!(HEADER = r"(?i)\.(h|hh|hpp|hxx|h\+\+|cuh|inc|inl|ipp|tpp|def)$|/include/");
        let paths = script.source.iter().flat_map(|layer| &layer.nodes).map(|(path, _)| path.to_string());
        let headers = paths.filter(|path| HEADER.is_match(path)).collect_vec();
        let is_software = |role: &LayerRole| !matches!(role, LayerRole::Settings | LayerRole::LinkerCache);
        let software = self.stack.layers_of(is_software).map(|layer| layer.diff_id).collect_vec();
        let cache_key = Sha256::of_json(&(TOOLCHAIN_FORMAT, software, headers))?;

        let mut writer = self.writer()?;
        writer.add_bodiless(ImagePath::new(SOURCE)?, Meta::dir())?;
        stand_ins::write(&mut writer, self.image, &self.stack.tree, !script.keeps_changes, cache_key)?;
        writer.finish()
    }

    fn variables(&self, script: &Script) -> Result<BTreeMap<String, String>> {
        let cores = std::thread::available_parallelism()?.get() as u64;
        let memory = rustix::system::sysinfo();
        let jobs = (memory.totalram * u64::from(memory.mem_unit) / BYTES_PER_JOB).clamp(1, cores);
        let defaults = [
            ("SOURCE_DATE_EPOCH", self.plan.epoch.to_string()),
            ("PYTHONHASHSEED", "0".into()),
            ("DEBIAN_FRONTEND", "noninteractive".into()),
            ("CMAKE_BUILD_PARALLEL_LEVEL", cores.to_string()),
            ("MAX_JOBS", jobs.to_string()),
            // Sources are unpacked just before they are compiled, and ccache distrusts such new files.
            ("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime".into()),
            ("CCACHE_NOINODECACHE", "1".into()),
        ];
        // In the image, `make install` must install there.
        let destination = (!script.keeps_changes).then(|| ("DESTDIR", DESTDIR.to_owned()));
        let defaults = defaults.into_iter().chain(Targets::of(self.image).variables()).chain(destination);
        let mut variables = BTreeMap::from_iter(defaults.map(|(name, value)| (name.to_owned(), value)));
        variables.extend(self.stack.env.clone());
        // A step has no driver, so the stubs serve the linker and the programs that the step runs.
        let stubs =
            self.stack.variable("LIBRARY_PATH").split(':').filter(|folder| folder.ends_with("/stubs"));
        let library_path = std::iter::once(self.stack.variable("LD_LIBRARY_PATH")).chain(stubs).join(":");
        variables.insert("LD_LIBRARY_PATH".into(), library_path);
        Ok(environment::extended(variables.into_iter().collect(), script.env)?.into_iter().collect())
    }

    /// Each recipe has its own cache, so that no project's command can change another's objects.
    fn compiler_cache(&self, script: &Script) -> Result<Option<PathBuf>> {
        let recipe = self.image.locations.recipe.as_ref().and_then(|loaded| loaded.path.as_ref());
        let Some(recipe) = recipe.filter(|_| !self.image.reruns_steps && !script.network) else {
            return Ok(None);
        };
        let recipe = fs_err::canonicalize(recipe)?;
        let key = Sha256::of_json(&(recipe.as_os_str().as_encoded_bytes(), &script.name))?;
        self.outer.store.compiler_cache(key).map(Some)
    }
}
