//! The environment of NVIDIA's own images, which the container toolkit and Kubernetes rely on.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use oci_spec::image::ImageConfiguration;

use crate::model::variables::{Reference, substitute};
use crate::model::{Forwarding, ImagePath, Plan, Platform, TF32_VARIABLE, VENV};
use crate::oci::Tree;
use crate::util::nearest;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_DEPTH: usize = 6;

/// Merges the base's variables, then the toolkit's and conda's, then the recipe's.
pub fn of(
    plan: &Plan,
    base: Option<&ImageConfiguration>,
    tree: &Tree,
    activation: &BTreeMap<String, String>,
) -> Result<Vec<(String, String)>> {
    let inherited = base.and_then(|base| base.config().as_ref()?.env().as_ref());
    let mut env = Environment(vec![("PATH".into(), DEFAULT_PATH.into())]);
    for (name, value) in inherited.into_iter().flatten().filter_map(|pair| pair.split_once('=')) {
        env.set(name, value);
    }

    let native = format!("/usr/local/cuda/{}", plan.platform.cuda_lib());
    let real = |path: &str| tree.open(&ImagePath::lexical(path)).map(|(real, _)| real);
    // GKE mounts the driver under /usr/local/nvidia, with no container toolkit to announce it.
    let mut libraries = vec!["/usr/local/nvidia/lib", "/usr/local/nvidia/lib64", &native];
    let lib32 = real("usr/local/cuda/lib");
    if lib32.is_some() && lib32 != real(&native) {
        libraries.push("/usr/local/cuda/lib");
    }
    if plan.conda.is_some() {
        // The toolkit's links come first on PATH, since the environment may have only a part of nvcc.
        env.prepend("PATH", &[&format!("{VENV}/bin")]);
        env.set("CONDA_PREFIX", VENV);
        env.set("CONDA_DEFAULT_ENV", VENV);
    }
    env.prepend("PATH", &["/usr/local/nvidia/bin", "/usr/local/cuda/bin"]);
    env.prepend("LD_LIBRARY_PATH", &libraries);
    let stubs = [format!("{native}/stubs"), "/usr/local/cuda/lib/stubs".to_owned()];
    let stubs = stubs.iter().filter_map(|folder| Some((folder.as_str(), real(folder)?)));
    env.prepend("LIBRARY_PATH", &stubs.unique_by(|(_, real)| *real).map(|(folder, _)| folder).collect_vec());

    // PyTorch and CuPy would otherwise derive the toolkit's folder from nvcc on PATH, which may be a launcher.
    for name in ["CUDA_HOME", "CUDA_PATH"] {
        env.set(name, "/usr/local/cuda");
    }
    env.set("CUDA_VERSION", &plan.version.to_string());
    env.set("NVIDIA_REQUIRE_CUDA", &format!("cuda>={}", plan.support.cuda_min));
    env.set("NVIDIA_VISIBLE_DEVICES", "all");
    let compat32 = if plan.platform == Platform::I386 { ",compat32" } else { "" };
    env.set("NVIDIA_DRIVER_CAPABILITIES", &format!("compute,utility{compat32}"));

    // A package's idea of the toolkit's folder would hide the rest of the toolkit.
    for (name, value) in
        activation.iter().filter(|(name, _)| !["CUDA_HOME", "CUDA_PATH"].contains(&name.as_str()))
    {
        if name.ends_with("PATH") && env.get(name).is_some() {
            let is_new = |folder: &&str| !env.get(name).unwrap_or_default().split(':').contains(folder);
            env.prepend(name, &value.split(':').filter(is_new).collect_vec());
        } else {
            env.set(name, value);
        }
    }
    if plan.python.is_some() && plan.conda.is_none() {
        env.prepend("PATH", &[&format!("{VENV}/bin")]);
        env.set("VIRTUAL_ENV", VENV);
    }

    if plan.forwarding.as_ref().is_some_and(Forwarding::turns_off_tf32) {
        env.set(TF32_VARIABLE, "0");
    }

    let mut env = Environment(extended(env.0, &plan.settings.env)?);
    // A recipe's own search paths must not bring the old libraries back.
    for (name, entries) in plan.forwarding.iter().flat_map(Forwarding::search_paths) {
        env.prepend(name, &entries.iter().map(String::as_str).collect_vec());
    }
    Ok(env.0)
}

/// Adds the user's own variables, with their references filled in.
pub fn extended(env: Vec<(String, String)>, own: &BTreeMap<String, String>) -> Result<Vec<(String, String)>> {
    let mut env = Environment(env);
    let expander = Expander { image: &env, recipe: own, expanded: RefCell::default() };
    let own = own.keys().map(|name| Ok((name, expander.value_of(name, 0)?)));
    let own = own.collect::<Result<Vec<_>>>()?;
    own.iter().for_each(|(name, value)| env.set(name, value));
    Ok(env.0)
}

struct Environment(Vec<(String, String)>);

impl Environment {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    fn set(&mut self, name: &str, value: &str) {
        match self.0.iter_mut().find(|(other, _)| other == name) {
            Some((_, old)) => *old = value.to_owned(),
            None => self.0.push((name.to_owned(), value.to_owned())),
        }
    }

    fn prepend(&mut self, name: &str, folders: &[&str]) {
        let old = self.get(name).unwrap_or_default().split(':');
        let joined =
            folders.iter().copied().chain(old).filter(|folder| !folder.is_empty()).unique().join(":");
        if !joined.is_empty() {
            self.set(name, &joined);
        }
    }
}

/// Fills in the references in a recipe's `env`: with the image's values, or else with the recipe's other ones.
struct Expander<'a> {
    image: &'a Environment,
    recipe: &'a BTreeMap<String, String>,
    /// Each variable is expanded once, however often the others use it.
    expanded: RefCell<BTreeMap<String, String>>,
}

impl Expander<'_> {
    fn value_of(&self, variable: &str, depth: usize) -> Result<String> {
        ensure!(depth < MAX_DEPTH, "the variables use each other in a circle, or more than {MAX_DEPTH} deep");
        if let Some(known) = self.expanded.borrow().get(variable) {
            return Ok(known.clone());
        }
        let value = &self.recipe[variable];
        let is_unset_self = |part: &str| {
            self.image.get(variable).is_none()
                && [format!("${variable}"), format!("${{{variable}}}")].iter().any(|own| own == part)
        };
        if is_unset_self(value) {
            return self.unknown(variable, variable);
        }
        // In `PYTHONPATH = "/app:$PYTHONPATH"`, an empty part would mean the working folder.
        let value = value.split(':').filter(|part| !is_unset_self(part)).join(":");
        let value = self.expand(variable, &value, depth).with_context(|| format!("cannot set {variable}"))?;
        self.expanded.borrow_mut().insert(variable.to_owned(), value.clone());
        Ok(value)
    }

    fn expand(&self, variable: &str, text: &str, depth: usize) -> Result<String> {
        let lookup = |name: &str| match self.image.get(name) {
            Some(value) => Ok(Some(value.to_owned())),
            None if name != variable && self.recipe.contains_key(name) => {
                self.value_of(name, depth + 1).map(Some)
            }
            None => Ok(None),
        };
        let non_empty = |name: &str| anyhow::Ok(lookup(name)?.filter(|value| !value.is_empty()));
        substitute(text, &|reference| {
            Ok(Some(match reference {
                Reference::Dollar => "$".to_owned(),
                Reference::Value(name) => match lookup(name)? {
                    None if name != variable => self.unknown(variable, name)?,
                    value => value.unwrap_or_default(),
                },
                Reference::OrElse(name, _) if let Some(value) = non_empty(name)? => value,
                Reference::IfSet(name, _) if non_empty(name)?.is_none() => String::new(),
                Reference::OrElse(_, text) | Reference::IfSet(_, text) => {
                    self.expand(variable, text, depth)?
                }
            }))
        })
    }

    fn unknown(&self, variable: &str, name: &str) -> Result<String> {
        let hint = match nearest::nearest(name, self.image.0.iter().map(|(name, _)| name.as_str())) {
            Some(near) => format!("did you mean ${near}?"),
            None => {
                "write its value, pass it with `cudaimg run -e NAME`, or write `$$` for a dollar sign".into()
            }
        };
        bail!("{variable} in `env` uses ${name}, which neither the base nor the toolkit sets; {hint}")
    }
}
