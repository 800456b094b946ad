//! The versions of an image's compilers and libraries, and how those of two images differ.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::model::{Pin, Plan};
use crate::runner::{Job, Runner, Target};
use crate::util::{printable, report};

/// The pins do not name a runfile's libraries or a base image's gcc, so this script asks the image.
const SCRIPT: &str = r#"
exec 2>/dev/null
nvcc --version | sed -n 's/.*release.*V/nvcc /p'
echo "gcc $(gcc -dumpfullversion -dumpversion)"
for file in /usr/local/cuda/lib64/lib*.so.*.*; do
  name=${file##*/}
  [ -L "$file" ] || [ ! -f "$file" ] || echo "${name%%.so.*} ${name#*.so.}"
done"#;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The system packages that most often decide a build.
const PACKAGES: [&str; 5] = ["binutils", "cmake", "libc6", "libstdc++6", "make"];
const LISTED_FIRST: [&str; 5] = ["CUDA", "nvcc", "gcc", "source", "base"];

#[derive(Default)]
pub struct Contents(BTreeMap<String, String>);

#[derive(Serialize)]
pub struct Difference {
    pub name: String,
    pub older: Option<String>,
    pub newer: Option<String>,
}

impl Contents {
    pub fn of(plan: &Plan, runner: &dyn Runner, target: &Target) -> Self {
        let packages = plan.system.pins().filter(|pin| PACKAGES.contains(&pin.name.as_str()));
        let pins = plan.toolkit_pins().chain(plan.conda_pins()).chain(plan.python_pins()).chain(packages);
        let mut versions: BTreeMap<_, _> =
            pins.map(|Pin { name, version, .. }| (name.clone(), version.clone())).collect();
        let answer = run_script(runner, target).unwrap_or_else(|error| {
            report::warn(format_args!("cannot ask {} for its compilers' versions: {error:#}", target.name));
            String::new()
        });
        let answers = answer.lines().filter_map(|line| line.split_whitespace().collect_tuple());
        versions.extend(answers.map(|(name, version)| (printable(name), printable(version))));
        versions.insert("CUDA".into(), plan.version.to_string());
        versions.insert("source".into(), plan.toolkit.source.name().into());
        versions.insert("base".into(), plan.system.name.to_string());
        Self(versions)
    }

    pub fn changes_to(&self, newer: &Self) -> Vec<Difference> {
        let others = self.0.keys().merge(newer.0.keys()).map(String::as_str);
        let compared = LISTED_FIRST.into_iter().chain(others).unique().map(|name| Difference {
            name: name.into(),
            older: self.0.get(name).cloned(),
            newer: newer.0.get(name).cloned(),
        });
        compared.filter(|row| row.older != row.newer).collect()
    }
}

fn run_script(runner: &dyn Runner, target: &Target) -> Result<String> {
    Ok(runner.run(&Job::script(&target.image, SCRIPT, &[], "/work")?, TIME_LIMIT, None)?.output)
}
