use serde::{Deserialize, Serialize};

use super::catalogue::CatalogueEntry;

/// A compile script exits with this status to skip its sample, and prints the reason last.
pub const UNAVAILABLE: i64 = 77;

/// The user's folders are staged below this folder.
pub const USER_FOLDER: &str = "user/";
const FRAMEWORK_FOLDER: &str = "python/";

/// Describes how to compile, run and judge one program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub name: String,
    /// The sample is compiled and run in this subfolder of the staged folder.
    pub folder: String,
    /// The script runs under `sh -ec`. `ARCH_FLAGS` holds nvcc's flags, and `SM` a number such as `90`.
    pub compile: String,
    /// The file in `folder` that the script makes.
    pub program: String,
    pub arguments: Vec<String>,
    pub runs_kernel: bool,
    pub needs_display: bool,
    pub(super) expected: Expected,
}

/// Regular expressions over one sample's output. `verdict.rs` adds those that apply to every sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expected {
    pub pass: Vec<String>,
    pub fail: Vec<String>,
    /// The exit status that means "not run".
    pub waived_status: Option<i64>,
}

impl Sample {
    /// Whether the sample is the user's own, which may read any file and may run no kernel.
    pub fn is_users(&self) -> bool {
        self.folder.starts_with(USER_FOLDER)
    }

    /// Whether the sample may read more of an image than the libraries that it is linked to.
    pub fn reads_any_file(&self) -> bool {
        self.is_users() || self.folder.starts_with(FRAMEWORK_FOLDER)
    }

    /// Describes a Python framework's computation. The program must not have the framework's name, or Python
    /// would import the program in its place.
    pub fn of_framework(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            folder: format!("{FRAMEWORK_FOLDER}{name}"),
            program: "check".to_owned(),
            arguments: vec![name.to_owned(), "compute".to_owned()],
            runs_kernel: true,
            expected: Expected { pass: vec!["PASSED".to_owned()], ..Expected::default() },
            ..Self::default()
        }
    }

    /// Describes a sample of the catalogue. The script first checks for the headers that the sample needs.
    pub(super) fn listed(listed: &CatalogueEntry, folder: String, build: &str) -> Self {
        let require =
            |file: String, why: String| format!("[ -e \"{file}\" ] || {{ {}; }}\n", unavailable(&why));
        let mut compile = "cuda=${CUDA_HOME:-/usr/local/cuda}\n".to_owned();
        for header in &listed.headers {
            let component = header.trim_end_matches(".h");
            compile += &require(format!("$cuda/include/{header}"), format!("the image has no {component}"));
        }
        if listed.gl {
            compile +=
                &require("/usr/include/GL/glut.h".into(), "the image was built without --with gl".into());
        }
        Self {
            name: listed.name.clone(),
            folder,
            compile: compile + build,
            program: listed.name.clone(),
            arguments: listed.arguments.clone(),
            runs_kernel: listed.kernel.unwrap_or(true),
            needs_display: listed.display,
            expected: Expected::default(),
        }
    }
}

/// Returns the shell commands that skip a sample. `why` must contain no quote.
pub fn unavailable(why: &str) -> String {
    format!("echo \"{why}\"; exit {UNAVAILABLE}")
}
