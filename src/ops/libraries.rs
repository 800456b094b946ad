//! Chooses the libraries that `run`, `each` and `test` use on the attached cards.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::gpus::GpuChoice;
use super::session::Session;
use crate::assemble::forwarding_mounts;
use crate::gpu::{self, Card, Driver};
use crate::model::{CONDA_LIBRARIES_LABEL, ForwardTarget, Version, recipe};
use crate::runner::{CardLibraries, Forwarders, ImageToolkit, Job, LoadedImage, MountedForwarders, Runner};
use crate::util::report;

/// Every base of a toolkit that is forwarded has at least this glibc, so an image is not asked for it.
const COMMON_GLIBC: &str = "2.17";
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct LibraryChoice<'a> {
    pub session: &'a Session,
    pub runner: &'a dyn Runner,
    pub options: &'a GpuChoice,
    pub driver: &'a Driver,
    pub image: &'a LoadedImage,
    pub toolkit: &'a ImageToolkit,
}

impl LibraryChoice<'_> {
    /// Tells the user what is forwarded or blocked. If forwarding fails, the toolkit's own libraries stay.
    pub fn on(&self, cards: &[Card]) -> CardLibraries {
        let Self { toolkit, image, options, .. } = self;
        let forwarders = self.forwarders(cards).unwrap_or_else(|error| {
            report::warn(format_args!("calls are not forwarded to newer libraries: {error:#}"));
            Forwarders::None
        });
        let preloaded = forwarders.preloaded(image);
        if preloaded.is_empty() {
            cards.iter().filter_map(|card| toolkit.caveat(card, self.driver)).for_each(report::warn);
        }
        let blocked = toolkit.blocked_on(cards, options.allow_wrong_results).unless_forwarded(&preloaded);
        blocked.announce();
        CardLibraries { forwarders, blocked }
    }

    fn forwarders(&self, cards: &[Card]) -> Result<Forwarders> {
        let Self { toolkit: ImageToolkit { version, support, .. }, image, options, .. } = self;
        let capabilities = cards.iter().filter_map(|card| card.capability.as_ref()).collect_vec();
        let is_newer = |card: &&Card| card.capability.as_ref().is_some_and(|cc| support.needs_ptx(cc));
        let newer = cards.iter().filter(is_newer).map(|card| &card.name).unique().join(", ");
        if options.original_libraries || options.allow_wrong_results {
            return Ok(Forwarders::None);
        } else if newer.is_empty() {
            return Ok(if capabilities.is_empty() { Forwarders::OfImage } else { Forwarders::None });
        }
        let announce = |what: &str| {
            report::note(format_args!(
                "{newer} is newer than CUDA {}, so {what}; --original-libraries keeps the old ones",
                version.series()
            ));
        };
        if !Forwarders::OfImage.preloaded(image).is_empty() {
            announce("the image forwards calls to newer libraries");
            return Ok(Forwarders::OfImage);
        }
        let target = ForwardTarget::find(version, support, image.platform, capabilities);
        let planned =
            target.map(|target| target.plan(version, |component| self.has(component))).transpose()?;
        let Some((target, forwarding)) = target.zip(planned.flatten()) else { return Ok(Forwarders::None) };
        self.check(target, cards)?;
        announce(&format!(
            "calls to {} go to the libraries of CUDA {}",
            forwarding.names(),
            target.release.series()
        ));
        let mounts = forwarding_mounts(&forwarding, self.session.network())?;
        Ok(Forwarders::Mounted(Box::new(MountedForwarders {
            forwarding,
            mounts,
            _store: self.session.store.clone(),
        })))
    }

    /// NVIDIA's own images list no components, and name their cuDNN in a variable.
    fn has(&self, component: &str) -> bool {
        match &self.toolkit.components[..] {
            [] => component != "cudnn" || self.image.env.contains_key("CUDNN_VERSION"),
            components => {
                let of_conda =
                    self.image.labels.get(CONDA_LIBRARIES_LABEL).into_iter().flat_map(|list| list.split(','));
                components.iter().map(String::as_str).chain(of_conda).contains(&component)
            }
        }
    }

    fn check(&self, target: &ForwardTarget, cards: &[Card]) -> Result<()> {
        ensure!(
            self.runner.sees_host_files(),
            "an engine that is reached over the network cannot mount them; give --architectures"
        );
        let support = recipe::load(&target.release.series())?.support;
        for card in cards {
            let fit = gpu::fit(&support, card, self.driver);
            ensure!(
                fit.runs(),
                "for CUDA {}, {}",
                target.release.series(),
                fit.explain(&support, card, self.driver)
            );
        }
        if target.glibc > COMMON_GLIBC.parse()? {
            target.check_glibc(&self.glibc().context("the image's `getconf` does not tell its glibc")?)?;
        }
        Ok(())
    }

    fn glibc(&self) -> Result<Version> {
        let job = Job::isolated(self.image, ["getconf", "GNU_LIBC_VERSION"].map(String::from).into(), "/");
        let output = self.runner.run(&job, TIME_LIMIT, None)?.output;
        output.split_whitespace().last().unwrap_or_default().parse()
    }
}
