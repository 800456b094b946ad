//! Lets a container draw on this machine's X server.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::hostname::machine_name;
use crate::runner::job::Job;
use crate::util::Exit;

const SOCKETS: &str = "/tmp/.X11-unix";
const COOKIE: &str = "/tmp/.Xauthority";
const OFFLOAD: [(&str, &str); 2] =
    [("__NV_PRIME_RENDER_OFFLOAD", "1"), ("__GLX_VENDOR_LIBRARY_NAME", "nvidia")];

pub struct Display {
    name: String,
    cookie: Option<PathBuf>,
    hostname: String,
    /// The screen belongs to another GPU, as on an Optimus laptop.
    offload: bool,
}

impl Display {
    pub fn of_this_session(offload: bool) -> Result<Self> {
        let Some(name) = env::var("DISPLAY").ok().filter(|name| !name.is_empty()) else {
            bail!(Exit::NotTried("there is no X display: DISPLAY is not set".to_owned()));
        };
        let in_home = || Some(dirs::home_dir()?.join(".Xauthority"));
        let cookie =
            env::var_os("XAUTHORITY").map(PathBuf::from).or_else(in_home).filter(|file| file.is_file());
        let display = Self { name: name.clone(), cookie, hostname: machine_name(), offload };
        if display.is_local() && !Path::new(SOCKETS).is_dir() {
            bail!(Exit::NotTried(format!("DISPLAY is {name}, but no X server has a socket in {SOCKETS}")));
        }
        Ok(display)
    }

    pub fn share(&self, job: &mut Job) {
        job.set("DISPLAY", &self.name);
        match self.network() {
            Some(network) => job.network = Some(network.to_owned()),
            None => job.bind(Path::new(SOCKETS), SOCKETS, true),
        }
        if let Some(cookie) = &self.cookie {
            job.bind(cookie, COOKIE, true);
            job.set("XAUTHORITY", COOKIE);
            // X looks up a cookie by host name.
            job.hostname = Some(self.hostname.clone());
        }
        // X clients pass their images through shared memory.
        job.ipc = Some("host".to_owned());
        for (name, value) in OFFLOAD {
            // The caller's own values, as `prime-run` sets them, take precedence.
            let value = env::var(name).ok().or(self.offload.then(|| value.to_owned()));
            value.into_iter().for_each(|value| job.set(name, value));
        }
    }

    /// A forwarded display, such as the `localhost:10` of `ssh -X`, needs the host's network.
    pub fn network(&self) -> Option<&'static str> {
        (!self.is_local()).then_some("host")
    }

    fn is_local(&self) -> bool {
        self.name.starts_with(':') || self.name.starts_with("unix:")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::job::LoadedImage;

    fn shared<'a>(image: &'a LoadedImage, name: &str, offload: bool) -> Job<'a> {
        let (cookie, mut job) = (Some("/run/user/1000/xauth".into()), Job::new(image));
        Display { name: name.into(), cookie, hostname: "laptop".into(), offload }.share(&mut job);
        job
    }

    #[test]
    fn an_optimus_laptop_gets_the_socket_the_cookie_and_offload() {
        let image = LoadedImage::blank();
        let job = shared(&image, ":0", true);
        let targets: Vec<_> = job.mounts.iter().map(|mount| &mount.target).collect();
        assert_eq!(targets, [SOCKETS, COOKIE]);
        assert_eq!(job.hostname.as_deref(), Some("laptop"));
        assert_eq!(job.env["__NV_PRIME_RENDER_OFFLOAD"], "1");
        assert_eq!(job.env["__GLX_VENDOR_LIBRARY_NAME"], "nvidia");
    }

    #[test]
    fn a_forwarded_display_needs_the_hosts_network() {
        let image = LoadedImage::blank();
        let job = shared(&image, "localhost:10.0", false);
        assert_eq!(job.network.as_deref(), Some("host"));
        assert!(!job.env.contains_key("__NV_PRIME_RENDER_OFFLOAD"));
    }
}
