//! What is measured, on which inputs. Scripts run one level below the work folder, beside `../mirror`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::measure::{remove, shell};

#[derive(clap::Args)]
pub struct Setup {
    /// The binary to measure
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_cudaimg"))]
    cudaimg: PathBuf,
    /// Where it works; `bin`, `mirror`, `run` and `kept` in it are replaced
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers"))]
    work: PathBuf,
    /// A shipped recipe [default: current for `sandbox`, else 13.0]
    #[arg(long)]
    recipe: Option<String>,
    /// What `cudaimg fetch RECIPE -o DIR` wrote [default: it is fetched]
    #[arg(long, value_name = "DIR")]
    mirror: Option<PathBuf>,
    /// More options for cudaimg, with absolute paths, such as "--lock FILE"
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    pub options: String,
    /// How often each way is timed
    #[arg(long, default_value_t = 3, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    pub runs: usize,
}

impl Setup {
    pub fn enter(&mut self) -> Result<()> {
        let cudaimg = fs_err::canonicalize(&self.cudaimg).context("name the binary with --cudaimg")?;
        self.mirror = self.mirror.as_ref().map(fs_err::canonicalize).transpose()?;
        fs_err::create_dir_all(self.work.join("bin"))?;
        std::env::set_current_dir(&self.work)?;
        link(&cudaimg, "bin/cudaimg")
    }

    /// Gives the recipe of a section, whose inputs are then in `mirror`. `kept` is empty, and outlasts its runs.
    pub fn prepare(&self, default: &str) -> Result<String> {
        self.prepare_own(self.recipe.as_deref().unwrap_or(default))
    }

    /// The same for a section that is about one recipe.
    pub fn prepare_own(&self, recipe: &str) -> Result<String> {
        self.prepare_several(recipe, &[recipe.to_owned()])?;
        Ok(recipe.to_owned())
    }

    /// The same for several `images`, each a recipe and its options, whose inputs are kept under one name.
    pub fn prepare_several(&self, name: &str, images: &[String]) -> Result<()> {
        let fetched = PathBuf::from(format!("inputs-{name}"));
        if self.mirror.is_none() && !fetched.exists() {
            remove("inputs.new")?;
            for image in images {
                shell(&format!("cudaimg fetch {image} {} -o inputs.new", self.options))?;
            }
            fs_err::rename("inputs.new", &fetched)?;
        }
        link(self.mirror.as_ref().unwrap_or(&fetched), "mirror")?;
        remove("kept")?;
        Ok(fs_err::create_dir("kept")?)
    }

    /// The options with which cudaimg takes its inputs from the folder.
    pub fn on_disk(&self) -> String {
        self.from("../mirror")
    }

    pub fn from(&self, mirror: &str) -> String {
        format!("--offline --mirror {mirror} {}", self.options)
    }

    /// For `--cache-from`, which `--offline` would rule out.
    pub fn online_from(&self, mirror: &str) -> String {
        format!("--mirror {mirror} {}", self.options)
    }
}

/// A script that writes `app.toml`, which copies `main.py` into the image of `recipe`.
pub fn app_on(recipe: &str) -> String {
    format!(
        r#"printf '%s\n' 'extends = "{recipe}"' 'files = [{{ from = "main.py", to = "/app/main.py" }}]' > app.toml
        {EDIT}"#
    )
}

pub const EDIT: &str = r#"echo "print($(date +%s%N))" > main.py"#;

fn link(target: &Path, name: &str) -> Result<()> {
    if Path::new(name).is_symlink() {
        fs_err::remove_file(name)?;
    }
    symlink(target, name).with_context(|| format!("cannot make the link {name} in the work folder"))
}
