//! Compiles samples here, and runs them on each kind of card in a Kubernetes cluster.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::config::Config;
use super::names::{Subject, in_registry};
use super::push;
use super::session::Session;
use super::test::Test;
use crate::gputest::{Cluster, ClusterChoice, ClusterRun, Suite, TestReport};
use crate::model::{LayerForm, Reference};
use crate::oci::{self, Image};
use crate::util::{Exit, report};

const TAG_DIGITS: usize = 12;

pub struct TestInCluster {
    /// The test whose runner compiles the samples on this machine.
    pub test: Test,
    pub cluster: ClusterChoice,
    /// The repository that the test image is pushed to.
    pub registry: String,
    pub start_limit: Duration,
}

impl TestInCluster {
    pub fn run(self, config: &Config) -> Result<TestReport> {
        let Self { mut test, cluster, registry, start_limit } = self;
        test.check()?;
        let repository = in_registry(&registry)?;
        ensure!(
            repository.digest.is_none(),
            Exit::Usage("--registry names where the test image goes; leave out the digest".to_owned())
        );
        let cluster = Cluster::open(cluster)?;
        let session = Session::open(config)?;
        // Logging in first reports a wrong password before anything is compiled.
        drop(session.registry.start_push(std::slice::from_ref(&repository), &session.store)?);

        let (suite, image) = match saved_test_image(&session, &test.target.name)? {
            Some((suite, image)) => (test.choose_samples(suite)?, image),
            None => {
                let runner = &*session.open_runner(test.runner)?;
                let target = test.target.load(&session, runner, LayerForm::Blob)?;
                let suite = test.compile(&session, runner, &target, &cluster.cards())?;
                let image = test.test_image(&session, runner, &target, &suite)?;
                (suite, image)
            }
        };
        if suite.runs_without_display().next().is_none() {
            report::note("No Job is started, since no sample is left that a pod can run.");
            return Ok(cluster.nothing_to_run(&suite));
        }
        let settings = image.variant(&image.manifests()?[0])?.config;
        let env = settings.config().iter().flat_map(|config| config.env()).flatten();
        let preloaded =
            env.filter_map(|variable| variable.strip_prefix("LD_PRELOAD=")).flat_map(|list| list.split(':'));
        let run = ClusterRun {
            preloaded: preloaded.map(str::to_owned).collect(),
            cluster: &cluster,
            suite: &suite,
            image: &push_test_image(&session, &image, repository)?,
            platform: settings.architecture().to_string().parse()?,
            user: settings.config().as_ref().and_then(|config| config.user().as_deref()),
            time_limit: test.time_limit,
            start_limit,
            allow_wrong_results: test.gpus.allow_wrong_results,
        };
        run.run()
    }
}

/// Opens `name` if it is a saved test image, which needs no local runner.
fn saved_test_image(session: &Session, name: &str) -> Result<Option<(Suite, Image)>> {
    let Subject::Image(name) = Subject::parse(name)? else { return Ok(None) };
    let image = session.open_image(&name)?;
    let [only] = &image.manifests()?[..] else { return Ok(None) };
    let labels = image.variant(only)?.config.labels_of_config().cloned().into_iter().flatten().collect();
    let Some(suite) = Suite::carried_by(&labels)? else { return Ok(None) };
    ensure!(
        suite.has_shell,
        "{name} was saved by cudaimg 0.1.0, and lacks the shell that a pod needs; save it again with `cudaimg test -o`"
    );
    Ok(Some((suite, image)))
}

/// Pushes the image, and returns its name by digest. A unique tag protects it from garbage collection.
fn push_test_image(session: &Session, image: &Image, mut name: Reference) -> Result<Reference> {
    let digest = oci::digest_of(&image.root)?;
    name.tag.get_or_insert_with(|| format!("cudaimg-test-{:.TAG_DIGITS$}", digest.to_string()));
    let upload = session.registry.start_push(std::slice::from_ref(&name), &session.store)?;
    push::finish(session, upload, image, false)?;
    report::note(format_args!("Pushed the test image as {name}"));
    Ok(Reference { tag: None, digest: Some(digest), ..name })
}
