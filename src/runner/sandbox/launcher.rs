//! Starts a sandbox from the cudaimg process.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use rustix::process::{getegid, geteuid};

use super::channel::{COLLECTED, Channel};
use super::step::SandboxStep;
use crate::cache::{Scratch, Store};
use crate::runner::daemonless::{Launcher, Process, Spec, Streams};
use crate::runner::host::signals::Tracked;
use crate::runner::step::EndedStep;

/// Each kernel setting is listed with the value that forbids a sandbox, and a value that allows one.
const SETTINGS: [(&str, &str, &str); 3] = [
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
];

pub struct Sandbox(());

impl Sandbox {
    /// Starts an empty sandbox, to find out before any download whether the machine allows one.
    pub fn probe(store: &Store) -> Result<Self> {
        let scratch = store.scratch()?;
        let spec = Spec { scratch: fs_err::canonicalize(&*scratch)?, folder: "/".into(), ..Spec::default() };
        let started = Self(()).start(&spec, Streams([Stdio::null(), Stdio::null(), Stdio::null()]));
        started.map(|_| Self(())).map_err(|error| anyhow!("{error:#}.\n{}", remedy()))
    }
}

impl Launcher for Sandbox {
    fn start(&self, spec: &Spec, streams: Streams) -> Result<Tracked<Process>> {
        Ok(start(spec, streams)?.0)
    }

    fn run_step(&self, spec: &Spec, scratch: Scratch, log: &mut dyn Write) -> Result<Box<dyn EndedStep>> {
        Ok(Box::new(SandboxStep::run(|streams| start(spec, streams), spec, scratch, log)?))
    }

    fn collect(&self, spec: &Spec, _: &Path, into: &mut dyn Write) -> Result<()> {
        let archive = fs_err::File::open(spec.scratch.join(COLLECTED))?;
        Ok(io::copy(&mut io::BufReader::with_capacity(256 << 10, archive), into).map(drop)?)
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("sandbox")
    }
}

fn start(spec: &Spec, streams: Streams) -> Result<(Tracked<Process>, Channel)> {
    let (process, mut channel) = Channel::to_helper(None, spec, streams)?;
    let mut set_up = || {
        channel.await_step()?;
        map_users(&process, spec).context("cannot map this user into a user namespace")?;
        channel.send(spec)?;
        channel.await_step()
    };
    set_up().context("the sandbox does not start")?;
    Ok((process, channel))
}

/// Maps only the caller's uid and gid, unless the caller is root and may map all users.
fn map_users(helper: &Process, spec: &Spec) -> io::Result<()> {
    let write =
        |file: &str, text: &str| std::fs::write(format!("/proc/{}/{file}", helper.pid.as_raw_pid()), text);
    let map_all = |file| {
        let known = std::fs::read_to_string(format!("/proc/self/{file}"))?;
        let same =
            known.split_whitespace().tuples().map(|(first, _, count)| format!("{first} {first} {count}\n"));
        write(file, &same.collect::<String>())
    };
    if spec.privileged && map_all("uid_map").is_ok() {
        return map_all("gid_map");
    }
    write("uid_map", &format!("{} {} 1", spec.uid, geteuid().as_raw()))?;
    // gVisor has no such file. If the write was needed, the next write fails.
    let _ = write("setgroups", "deny");
    write("gid_map", &format!("{} {} 1", spec.gid, getegid().as_raw()))
}

fn remedy() -> String {
    let value = |name: &str| std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    match SETTINGS
        .into_iter()
        .find(|(name, forbids, _)| value(name).is_ok_and(|text| text.trim() == *forbids))
    {
        Some((name, _, allows)) if name.contains("apparmor") => {
            let program = std::env::current_exe().unwrap_or_else(|_| "/usr/local/bin/cudaimg".into());
            format!(
                "AppArmor restricts user namespaces here. Ask the administrator to put\n  \
                 abi <abi/4.0>, profile cudaimg {program:?} flags=(unconfined) {{ userns, }}\n\
                 in /etc/apparmor.d/cudaimg and run `systemctl reload apparmor`, or for `sysctl {name}={allows}`"
            )
        }
        Some((name, _, allows)) => {
            format!("User namespaces are turned off here. Ask the administrator for `sysctl {name}={allows}`")
        }
        None => "It needs user namespaces and overlay mounts in them, which Linux has from 5.11 on. Ask the \
                 administrator to allow them; in a container, they need `--security-opt seccomp=unconfined \
                 --security-opt apparmor=unconfined`"
            .to_owned(),
    }
}
