//! Builds images, and writes, loads or pushes them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cache_from;
use super::config::Config;
use super::load::load_image;
use super::names::filled;
use super::push::{Pushed, build_and_push};
use super::session::Session;
use crate::assemble::BuiltImage;
use crate::cache::Check;
use crate::model::Selection;
use crate::oci::{self, Name};
use crate::resolve::Resolved;
use crate::runner::Engine;
use crate::util::{Exit, report};

pub struct Destinations {
    /// The names, with `{version}` and `{flavor}` still to fill in.
    pub tags: Vec<String>,
    pub output: Option<PathBuf>,
    pub load: bool,
    pub push: bool,
    pub attest: bool,
}

/// Builds recipes one after another, for the same destinations.
pub struct Build {
    pub to: Destinations,
    cache_from: Option<String>,
    session: Session,
    engine: Option<Engine>,
}

pub struct BuildOutcome {
    pub resolved: Resolved,
    pub built: BuiltImage,
    pub names: Vec<String>,
    pub pushed: Option<Pushed>,
    pub took: Duration,
}

impl Build {
    /// Checks the destinations first, so that a mistake is reported before any download.
    pub fn start(
        config: &Config,
        to: Destinations,
        cache_from: Option<String>,
        several: bool,
    ) -> Result<Self> {
        ensure!(
            !several || !to.output.as_deref().is_some_and(oci::is_archive_name),
            Exit::Usage("an archive holds one recipe; give -o a folder for several".into())
        );
        ensure!(
            !several || to.tags.iter().all(|tag| tag.contains("{version}")),
            Exit::Usage("several recipes would get one name; put {version} in each -t".into())
        );
        to.output.as_deref().map(oci::check_output).transpose()?;
        let engine = to.load.then(Engine::connect).transpose()?;
        Ok(Self { to, cache_from, session: Session::open(config)?, engine })
    }

    pub fn run(&mut self, recipe: &str, selection: &Selection) -> Result<BuildOutcome> {
        let (started, Self { to, cache_from, session, engine }) = (Instant::now(), self);
        let selection = Selection { output: to.output.clone(), ..selection.clone() };
        let pushes_records = to.push && (to.attest || cache_from.is_some());
        let resolved =
            cache_from::resolve(session, recipe, &selection, cache_from.as_deref(), pushes_records)?;
        resolved.lacking.iter().for_each(report::note);
        let first = &resolved.plans[0];
        let names = match &to.tags[..] {
            [] => vec![resolved.name.plain.clone()],
            tags => tags.iter().map(|tag| filled(tag, &first.version, first.flavor)).collect(),
        };
        let mut names: Vec<_> = Name::parse_all(&names)?.iter().map(Name::familiar).collect();
        let (built, pushed) = if to.push {
            let (built, pushed) = build_and_push(session, &resolved.plans, &names, to.attest)?;
            (built, Some(pushed))
        } else {
            let check = if to.output.is_some() { Check::Hash } else { Check::Stamp };
            (session.assemble(&resolved.plans, check)?, None)
        };
        if let Some(output) = &to.output {
            oci::save(&built.image, &names, output)
                .with_context(|| format!("writing {}", output.display()))?;
        }
        if let Some(engine) = engine {
            names.extend(resolved.name.of_project.clone().filter(|_| to.tags.is_empty()));
            load_image(session, engine, &built.image, resolved.native(), &names)?;
        }
        Ok(BuildOutcome { resolved, built, names, pushed, took: started.elapsed() })
    }
}
