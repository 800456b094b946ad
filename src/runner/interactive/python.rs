//! Lets pip install into the home, on top of the image's own Python packages.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use super::home::Home;
use crate::model::VENV;
use crate::runner::interface::ImageFiles;
use crate::runner::job::Job;
use crate::runner::job::files::Files;
use crate::util::{pattern, printable, report, text};

const MODULE: &str = include_str!("cudaimg_home.py");

/// An image's virtual environment or conda environment.
pub struct PythonEnvironment {
    prefix: String,
    /// The text of `pyvenv.cfg`, which only a virtual environment has.
    settings: String,
}

impl PythonEnvironment {
    pub fn of(job: &Job, image: &dyn ImageFiles) -> Option<Self> {
        let env = &job.image.env;
        let is_on_path = env.get("PATH")?.split(':').any(|folder| folder == format!("{VENV}/bin"));
        let named = env.get("VIRTUAL_ENV").or(env.get("CONDA_PREFIX")).map(String::as_str);
        let prefix = named.or(is_on_path.then_some(VENV))?.to_owned();
        Some(Self { settings: image.read_text(&format!("{prefix}/pyvenv.cfg")), prefix })
    }

    /// Makes `~/.local` the place where pip installs, and where Python looks first.
    pub fn use_home(&self, job: &mut Job) -> Result<()> {
        pattern!(VERSION = r"(?m)^version(?:_info)? *= *(?<series>3\.\d+)");
        let mut files = Files::default();
        let mut add = |path: String, text: &'static str| {
            if job.has_mount_over(&path) { Ok(()) } else { files.add(&path, text, false) }
        };
        if let Some(version) = VERSION.captures(&self.settings) {
            let folder = format!("{}/lib/python{}/site-packages", self.prefix, &version["series"]);
            add(format!("{folder}/cudaimg_home.py"), MODULE)?;
            add(format!("{folder}/_cudaimg_home.pth"), "import cudaimg_home; cudaimg_home.use_home()\n")?;
        } else if self.settings.is_empty() && !job.image.env.contains_key("VIRTUAL_ENV") {
            // Outside a virtual environment, Python and pip support the user's folder by themselves.
            add(format!("{}/pip.conf", self.prefix), "[install]\nuser = true\n")?;
        }
        // A login shell starts with the system's PATH.
        add("/etc/profile.d/home-of-cudaimg.sh".to_owned(), "PATH=$HOME/.local/bin:$PATH\n")?;
        job.archives.push(files.tar()?);
        job.prepend_path("PATH", &format!("{}/.local/bin", job.variable("HOME").map_or("", String::as_str)));
        Ok(())
    }

    /// Keeps the bytecode that Python compiles, unless the image has its own.
    pub fn keep_bytecode(&self, job: &mut Job, home: &Home) -> Result<()> {
        let has_own = self.settings.lines().any(|line| line == "bytecode = true");
        let is_chosen = job.variable("PYTHONPYCACHEPREFIX").is_some();
        if has_own || is_chosen { Ok(()) } else { home.keep_bytecode(job, MODULE) }
    }

    /// Names the packages of the home that the image lacks, or has in another version.
    pub fn report_additions(&self, home: &Home, image: &dyn ImageFiles) {
        let user_base = home.files().join(".local");
        let is_in_image = |path: &PathBuf| {
            let inside = path.strip_prefix(&user_base).map(|inside| Path::new(&self.prefix).join(inside));
            inside.is_ok_and(|inside| image.occupies(&inside).unwrap_or(false))
        };
        let entries =
            |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        let pythons = entries(user_base.join("lib")).filter(is_in_image);
        let found = pythons.flat_map(|python| entries(python.join("site-packages")));
        let (requested, others): (Vec<_>, Vec<_>) = found
            .filter(|path| package_at(path).is_some())
            .partition(|path| path.join("REQUESTED").exists() || path.is_file());
        let names = |paths: Vec<PathBuf>| {
            BTreeSet::from_iter(
                paths.iter().filter(|path| !is_in_image(path)).filter_map(|path| package_at(path)),
            )
        };
        // The user knows the requested packages better than their dependencies.
        let shown = [requested, others].into_iter().map(names).find(|names| !names.is_empty());
        if let Some(names) = shown {
            report::note(format_args!(
                "The home has Python packages that the recipe lacks: {}. --clean starts without them",
                printable(&text::listed(&names))
            ));
        }
    }
}

/// Returns the requirement, such as `six==1.17.0`, that a package's metadata in site-packages stands for.
fn package_at(path: &Path) -> Option<String> {
    let (stem, kind) = path.file_name()?.to_str()?.rsplit_once('.')?;
    match kind {
        "dist-info" | "egg-info" => Some(stem.split('-').take(2).join("==").replace('_', "-")),
        "egg-link" => Some(stem.to_owned()),
        _ => None,
    }
}
