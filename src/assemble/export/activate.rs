//! The `activate` script and the Lmod modulefile of an exported toolkit.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::model::Plan;
use crate::util::Exit;

/// Search paths split at `:` and `;`, and nvcc passes its own path to a shell in double quotes.
const UNUSABLE: [char; 6] = [':', ';', '$', '`', '"', '\\'];

/// The variables that point at a toolkit in `home`.
pub struct Environment {
    home: String,
}

impl Environment {
    pub const SCRIPT: &str = "activate";
    pub const MODULES: &str = "modulefiles";

    pub fn at(home: &Path) -> Result<Self> {
        let text = home.to_str().with_context(|| format!("{home:?} is not UTF-8; choose another folder"))?;
        if let Some(c) = text.chars().find(|c| c.is_control() || UNUSABLE.contains(c)) {
            bail!(Exit::Usage(format!(
                "a toolkit cannot work in {text:?}, because of the {c:?}; choose another folder"
            )));
        }
        Ok(Self { home: text.to_owned() })
    }

    /// Writes both files into `dir`, which holds the toolkit and will be renamed to `home`.
    /// Returns the modulefile's path relative to `dir`.
    pub fn write(&self, dir: &Path, plan: &Plan) -> Result<PathBuf> {
        let lib = plan.platform.cuda_lib();
        let searched = [
            ("PATH", "bin".to_owned()),
            ("LD_LIBRARY_PATH", lib.to_owned()),
            ("LIBRARY_PATH", format!("{lib}/stubs")),
            ("PKG_CONFIG_PATH", "pkgconfig".to_owned()),
        ];
        let searched = searched.into_iter().filter(|(_, folder)| dir.join(folder).is_dir()).collect_vec();
        let (home, version) = (&self.home, &plan.version);

        // `at` has refused every character that a shell or Lua treats specially between double quotes.
        let mut script = format!(
            "# CUDA {version}. Read this into sh, bash or zsh with `. ./activate`.\n\
             if [ ! -d \"{home}\" ]; then\n  \
               echo \"this toolkit was exported to {home} and has moved; export it again\" >&2\n  \
               return 1\n\
             fi\n"
        );
        let mut module = format!("whatis(\"CUDA {version}, exported by cudaimg\")\nfamily(\"cuda\")\n");
        for name in ["CUDA_HOME", "CUDA_PATH"] {
            script += &format!("export {name}=\"{home}\"\n");
            module += &format!("setenv(\"{name}\", \"{home}\")\n");
        }
        for (name, folder) in searched {
            script += &format!("export {name}=\"$CUDA_HOME/{folder}${{{name}:+:${name}}}\"\n");
            module += &format!("prepend_path(\"{name}\", \"{home}/{folder}\")\n");
        }

        let modules = Path::new(Self::MODULES).join("cuda");
        let modulefile = modules.join(format!("{}.lua", version.series()));
        fs_err::create_dir_all(dir.join(modules))?;
        fs_err::write(dir.join(&modulefile), module)?;
        fs_err::write(dir.join(Self::SCRIPT), script)?;
        self.relocate(dir, plan)?;
        Ok(modulefile)
    }

    /// The launchers and pkg-config files that the recipe writes name the toolkit's place in an image.
    fn relocate(&self, dir: &Path, plan: &Plan) -> Result<()> {
        // A shell and pkg-config both escape with a backslash.
        let is_plain = |c: char| !c.is_ascii() || c.is_alphanumeric() || "/._-".contains(c);
        let escape = |c| (!is_plain(c)).then_some('\\').into_iter().chain([c]);
        let home: String = self.home.chars().flat_map(escape).collect();
        for file in &plan.toolkit.layout(plan.toolkit.source).write {
            let path = dir.join(&file.path);
            if std::fs::read(&path).is_ok_and(|found| found == file.text.as_bytes()) {
                fs_err::write(path, file.text.replace(&plan.root(), &home))?;
            }
        }
        Ok(())
    }
}
