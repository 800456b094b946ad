use serde::{Deserialize, Serialize};

use super::catalogue::Listed;

/// The exit status of a compile script that was not tried; its last line says why.
pub const UNAVAILABLE: i64 = 77;

/// Where the users' folders are staged.
pub const USER_FOLDER: &str = "user/";
const FRAMEWORK_FOLDER: &str = "python/";

/// One program, from its source to its verdict.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub name: String,
    /// The folder with all that the sample needs, below the staged folder. The sample is compiled and run there.
    pub folder: String,
    /// A script for `sh -ec`. It reads nvcc's flags from `ARCH_FLAGS`, and `90` for 9.0 from `SM`.
    pub compile: String,
    /// The file in `folder` that the script makes.
    pub program: String,
    pub arguments: Vec<String>,
    pub runs_kernel: bool,
    pub needs_display: bool,
    pub(super) expected: Expected,
}

/// Regular expressions over a sample's output, beside those that hold for every sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expected {
    pub pass: Vec<String>,
    pub fail: Vec<String>,
    /// The exit status that means "not run".
    pub waived_status: Option<i64>,
}

impl Sample {
    /// Of a user's own program nothing is known: not what it reads, nor whether it runs a kernel.
    pub fn is_users(&self) -> bool {
        self.folder.starts_with(USER_FOLDER)
    }

    /// Whether the sample may read more of an image than the libraries that it is linked to.
    pub fn reads_any_file(&self) -> bool {
        self.is_users() || self.folder.starts_with(FRAMEWORK_FOLDER)
    }

    /// The computation of a Python framework. A program of the framework's name would be imported in its place.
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

    /// A listed sample whose script first looks for the headers that it needs.
    pub(super) fn listed(listed: &Listed, folder: String, build: &str) -> Self {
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

/// Ends a compile script as not tried. `why` is our own text, which holds no quote.
pub fn unavailable(why: &str) -> String {
    format!("echo \"{why}\"; exit {UNAVAILABLE}")
}
