//! Translates the names that NVIDIA's images and other tools give a toolkit into a `cudaimg build` command.

use itertools::Itertools;

use super::catalog;
use super::flavor::Flavor;
use super::schema::Recipe;
use crate::model::version::Version;

/// The last path component of each known repository, in any registry.
const REPOSITORIES: [&str; 5] = ["cuda", "cudagl", "cuda-arm64", "l4t-cuda", "cudaimg"];

/// A parsed name such as `nvidia/cuda:12.4.1-cudnn-devel-ubuntu22.04`, `cuda-12.4`, `cu124` or `12`.
pub struct NvidiaTag {
    /// `None` for the newest.
    pub version: Option<Version>,
    /// The words after the version.
    words: Vec<String>,
    has_gl: bool,
}

impl NvidiaTag {
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let image = name.split('@').next()?.rsplit('/').next()?;
        let (repository, tag) = match image.split_once(':') {
            Some((repository, tag)) => (repository, tag),
            None if name.contains("nvidia/") => (image, "latest"),
            None if name.contains('/') => return None,
            None => ("cuda", image),
        };
        let mut words = tag.trim_start_matches("cuda").trim_start_matches(['-', '_', 'v']).split('-');
        let version = match words.next()? {
            "latest" => None,
            number => Some(version(number)?),
        };
        let words = words.map(String::from).collect();
        REPOSITORIES.contains(&repository).then_some(Self { version, words, has_gl: repository == "cudagl" })
    }

    /// The matching shipped version; for a major version alone, the newest.
    pub fn series(&self) -> Option<Version> {
        catalog::versions().into_iter().rfind(|series| match &self.version {
            Some(requested) if self.has_minor() => series.series() == requested.series(),
            requested => requested.as_ref().is_none_or(|requested| requested.major() == series.major()),
        })
    }

    /// Says how to build the same image. `recipe` is the shipped recipe of `series`.
    pub fn advice(&self, series: &Version, recipe: &Recipe) -> String {
        let mut advice = match (&self.version, &recipe.version) {
            (Some(major), _) if !self.has_minor() => {
                let all = catalog::versions().into_iter().filter(|other| other.major() == major.major());
                format!("CUDA {major} has the recipes {}", all.format(", "))
            }
            (Some(requested), Some(pinned)) if !pinned.starts_with(requested) => {
                format!("The recipe is {series}, which holds {pinned} and not {requested}")
            }
            _ => format!("The recipe is {series}"),
        };
        if let Some(system) = self.word_starting(&["rocky", "ubi", "centos", "oracle", "amzn", "suse", "azl"])
        {
            advice += &format!("; it has its own base, since no package can be added to {system}");
        }
        let options = self.options(series, recipe).into_iter().map(|option| format!(" {option}")).join("");
        // The shipped lock pins only some releases of cuDNN's wheels.
        let needs_lock = options.contains("cudnn=") && !recipe.component["cudnn"].wheels.is_empty();
        let lock = if needs_lock { format!("\n  cudaimg lock {series}{options}") } else { String::new() };
        format!("{advice}. To build the image:{lock}\n  cudaimg build {series}{options} --load")
    }

    fn options(&self, series: &Version, recipe: &Recipe) -> Vec<String> {
        let named = self.words.iter().find_map(|word| Flavor::named(word));
        let flavor = named.unwrap_or(Flavor::Devel);
        let offers = |name: &str| {
            let addon = recipe.component.get(name);
            addon.is_some_and(|addon| addon.since.as_ref().is_none_or(|since| series >= since))
        };
        let cudnn = self.word_starting(&["cudnn"]).filter(|_| offers("cudnn")).map(|word| {
            let release = word.trim_start_matches("cudnn").parse::<Version>();
            release.map_or("cudnn".to_owned(), |release| format!("cudnn={release}"))
        });
        // NVIDIA's images have NCCL from `runtime` up.
        let nccl = (named > Some(Flavor::Base) && offers("nccl")).then(|| "nccl".to_owned());
        let addons = [cudnn, nccl, self.has_gl.then(|| "gl".to_owned())].into_iter().flatten().join(",");
        let options = [
            (flavor != Flavor::Devel).then(|| format!("--flavor {}", flavor.name())),
            self.ubuntu().map(|base| format!("--base {base}")),
            (!addons.is_empty()).then(|| format!("--with {addons}")),
        ];
        options.into_iter().flatten().collect()
    }

    /// A shipped base, or else the official image.
    fn ubuntu(&self) -> Option<String> {
        let base = self.word_starting(&["ubuntu"])?;
        let release: Version = base.trim_start_matches("ubuntu").parse().ok()?;
        let is_shipped = catalog::shipped_file(&format!("bases/{base}.toml")).is_some();
        Some(if is_shipped { base.clone() } else { format!("ubuntu:{release}") })
    }

    fn word_starting(&self, starts: &[&str]) -> Option<&String> {
        self.words.iter().find(|word| starts.iter().any(|start| word.starts_with(start)))
    }

    fn has_minor(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.to_string().contains('.'))
    }
}

/// PyTorch writes 12.4 as `cu124`.
fn version(word: &str) -> Option<Version> {
    match word.strip_prefix("cu").and_then(|digits| digits.parse::<u32>().ok()) {
        Some(number) => format!("{}.{}", number / 10, number % 10).parse().ok(),
        None => word.trim_end_matches(".x").parse().ok(),
    }
}
