//! The options of `test --runner kubernetes`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::gputest::{ClusterChoice, NodeLabel};
use crate::ops::test::Test;
use crate::ops::test_in_cluster::TestInCluster;
use crate::runner::RunnerKind;
use crate::util::Exit;

const DEFAULT_START_SECONDS: u32 = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum TestRunner {
    Local(RunnerKind),
    Kubernetes,
}

#[derive(clap::Args)]
#[command(next_help_heading = "With --runner kubernetes")]
pub struct ClusterOptions {
    /// Where to push the test image, for the nodes to pull
    #[arg(long, value_name = "REGISTRY/REPOSITORY")]
    registry: Option<String>,
    /// kubectl's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of the Jobs [default: the context's]
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Use only nodes with these labels; of several values for one key, any will do
    #[arg(long, value_delimiter = ',', value_name = "KEY=VALUE")]
    nodes: Vec<NodeLabel>,
    /// A patch for each Job, in YAML or JSON, as `kubectl patch` takes
    #[arg(long, value_name = "FILE")]
    job_patch: Option<PathBuf>,
    /// How long a Job may wait for a card and for its image [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    start_timeout: Option<u32>,
}

impl ClusterOptions {
    pub fn ensure_unused(&self) -> Result<()> {
        let given = [
            ("--registry", self.registry.is_some()),
            ("--context", self.context.is_some()),
            ("--namespace", self.namespace.is_some()),
            ("--nodes", !self.nodes.is_empty()),
            ("--job-patch", self.job_patch.is_some()),
            ("--start-timeout", self.start_timeout.is_some()),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((option, _)) => Err(Exit::Usage(format!("{option} needs --runner kubernetes")).into()),
            None => Ok(()),
        }
    }

    pub fn into_cluster_test(self, mut test: Test) -> Result<TestInCluster> {
        let Self { registry, context, namespace, nodes, job_patch, start_timeout } = self;
        ensure!(
            test.gpus.gpus.is_none() && test.gpus.attach.is_none() && !test.compile_only,
            Exit::Usage("--gpus, --attach and --compile-only are for this machine; in a cluster, choose cards with --nodes".to_owned())
        );
        ensure!(
            !test.gpus.original_libraries,
            Exit::Usage("a cluster forwards calls only with --architectures, so leave that out in place of --original-libraries".to_owned())
        );
        let registry = registry.context(Exit::Usage(
            "--runner kubernetes needs --registry REGISTRY/REPOSITORY, where you can push and the nodes can pull".to_owned(),
        ))?;
        // `--runner` is taken by `kubernetes`, so only the variable can choose the runner that compiles.
        test.runner =
            std::env::var("CUDAIMG_RUNNER").ok().and_then(|name| RunnerKind::from_str(&name, true).ok());
        Ok(TestInCluster {
            test,
            cluster: ClusterChoice { context, namespace, nodes, job_patch },
            registry,
            start_limit: Duration::from_secs(start_timeout.unwrap_or(DEFAULT_START_SECONDS).into()),
        })
    }
}

impl TestRunner {
    pub fn local(self) -> Option<RunnerKind> {
        match self {
            Self::Local(kind) => Some(kind),
            Self::Kubernetes => None,
        }
    }
}

impl ValueEnum for TestRunner {
    fn value_variants<'a>() -> &'a [Self] {
        use RunnerKind::{Apptainer, Engine, Sandbox};
        &[Self::Local(Engine), Self::Local(Sandbox), Self::Local(Apptainer), Self::Kubernetes]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Local(kind) => kind.to_possible_value(),
            Self::Kubernetes => {
                Some(PossibleValue::new("kubernetes").help("A Job for each kind of card, through kubectl"))
            }
        }
    }
}
