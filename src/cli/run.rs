use std::process::ExitCode;

use anyhow::Result;

use super::globals::Globals;
use super::target::{GpuOptions, RunnerOption, TargetArgs};
use crate::ops::run::{Launch, Run};
use crate::runner::{EnvOption, Mount, Ports, RunOptions, ipc_mode, shm_size};

#[derive(clap::Args)]
pub struct Args {
    /// Start with an empty home [default: the project's own, which lasts]
    #[arg(long)]
    clean: bool,
    /// Be this user of the image, such as root for apt-get install [default: you]
    #[arg(long, short, value_name = "USER[:GROUP]", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    #[command(flatten)]
    launch: LaunchOptions,
    #[command(flatten)]
    target: TargetArgs,
    /// What to run [default: the image's command, a shell]
    #[arg(last = true, help_heading = "Arguments")]
    command: Vec<String>,
}

/// The options that `run` and `each` share.
#[derive(clap::Args)]
pub struct LaunchOptions {
    /// Show a path in the container: PATH, SOURCE:TARGET[:ro], or Docker's type=…,source=…,target=…
    #[arg(long, short = 'v', alias = "volume", value_name = "MOUNT")]
    mount: Vec<Mount>,
    /// Set a variable; NAME alone passes on your own value
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<EnvOption>,
    /// The container's network, such as `none` or `host` [default: the engine's own, or else host]
    #[arg(long, alias = "net", value_name = "NAME")]
    network: Option<String>,
    /// Publish a port: 8888:8888, or 127.0.0.1:8080:80/tcp
    #[arg(long, short, value_name = "PORTS")]
    publish: Vec<Ports>,
    /// `host` shares this machine's IPC and /dev/shm [default: private]
    #[arg(long, value_name = "MODE", value_parser = ipc_mode)]
    ipc: Option<String>,
    /// The size of /dev/shm, such as 8g [default: half of the memory]
    #[arg(long, value_name = "SIZE", value_parser = shm_size)]
    shm_size: Option<u64>,
    /// Join this machine's Multi-Process Service
    #[arg(long)]
    mps: bool,
    /// Pass on the X display and the driver's OpenGL libraries; implies `--with gl`
    #[arg(long)]
    display: bool,
    #[command(flatten)]
    runner: RunnerOption,
    #[command(flatten)]
    gpus: GpuOptions,
}

impl LaunchOptions {
    pub fn into_launch(self, command: Vec<String>) -> Launch {
        let Self { mount, env, network, publish, ipc, shm_size, mps, display, runner, gpus } = self;
        let ports = publish.into_iter().flat_map(|Ports(ports)| ports).collect();
        let options = RunOptions { mounts: mount, env, network, ports, ipc, shm_size };
        Launch { gpus: gpus.into(), runner: runner.runner, command, options, mps, display }
    }
}

pub fn run(Args { clean, user, launch, target, command }: Args, globals: &Globals) -> Result<ExitCode> {
    let run = Run { target: target.into(), launch: launch.into_launch(command), clean, user };
    run.run(&globals.config()).map(exit_code)
}

pub fn exit_code(status: i64) -> ExitCode {
    u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from)
}
