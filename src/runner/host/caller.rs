//! Runs a job as the user who started cudaimg.

use anyhow::Result;
use itertools::Itertools;
use rustix::process;

use crate::runner::job::Job;
use crate::runner::job::files::Files;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";

#[derive(Default)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    name: Option<String>,
}

impl Caller {
    pub fn of_this_process() -> Result<Self> {
        Ok(Self {
            uid: process::geteuid().as_raw(),
            gid: process::getegid().as_raw(),
            groups: process::getgroups()?.iter().map(|group| group.as_raw()).collect(),
            name: ["USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok()),
        })
    }

    /// Whether `become_user` will read the image's accounts. A mounted `/etc/passwd` is the host's, and stays as it is.
    pub fn needs_account(&self, job: &Job) -> bool {
        job.user.is_none()
            && self.uid != 0
            && ![PASSWD, GROUP].into_iter().any(|path| job.has_mount_over(path))
    }

    /// Makes the caller the job's user if it has none, and adds an account, since `whoami`, `ssh` and Python look for one.
    /// `read` returns the text of a file in the image, or an empty string.
    pub fn become_user(
        &self,
        job: &mut Job,
        has_terminal: bool,
        read: &dyn Fn(&str) -> String,
    ) -> Result<()> {
        let Self { uid, gid, .. } = *self;
        let own_name = self.name.as_ref().filter(|_| job.user.is_none());
        let mut name = job.env.get("USER").or(own_name).cloned();
        if self.needs_account(job) {
            let home = job.variable("HOME").filter(|home| is_field(home)).map_or("/", String::as_str);
            let (own, files) = self.accounts(name.as_deref(), home, &read(PASSWD), &read(GROUP))?;
            job.archives.push(files.tar()?);
            name = Some(own);
        }
        job.user.get_or_insert(format!("{uid}:{gid}"));
        if let Some(name) = name {
            job.env.entry("USER".into()).or_insert(name);
        }
        if has_terminal {
            job.env.entry("TERM".into()).or_insert("xterm-256color".into());
        }
        Ok(())
    }

    /// The account takes the place of one with the same uid, such as Ubuntu's 1000.
    fn accounts(&self, name: Option<&str>, home: &str, passwd: &str, group: &str) -> Result<(String, Files)> {
        let Self { uid, gid, .. } = *self;
        let has_id = |line: &str, id: u32| line.split(':').nth(2) == Some(&id.to_string());
        let mut users = passwd.lines().filter(|line| !has_id(line, uid)).map(str::to_owned).collect_vec();
        let mut groups = group.lines().map(str::to_owned).collect_vec();
        let is_free =
            |name: &str, lines: &[String]| lines.iter().all(|line| line.split(':').next() != Some(name));

        let name = name.filter(|name| is_field(name) && is_free(name, &users));
        let name = name.map_or_else(|| format!("user{uid}"), str::to_owned);
        users.push(format!("{name}:x:{uid}:{gid}::{home}:/bin/sh"));
        for &id in std::iter::once(&gid).chain(&self.groups) {
            if !groups.iter().any(|line| has_id(line, id)) {
                let own = id == gid && is_free(&name, &groups);
                groups.push(if own { format!("{name}:x:{id}:") } else { format!("group{id}:x:{id}:") });
            }
        }
        let mut files = Files::default();
        files.add(PASSWD, users.join("\n") + "\n", false)?;
        files.add(GROUP, groups.join("\n") + "\n", false)?;
        Ok((name, files))
    }
}

fn is_field(text: &str) -> bool {
    !text.is_empty() && !text.contains([':', '\n'])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::job::LoadedImage;

    fn accounts(name: Option<&str>) -> [String; 2] {
        let caller = Caller { uid: 1000, gid: 1000, groups: vec![44, 1000, 2000], name: None };
        let passwd = "root:x:0:0::/root:/bin/sh\nubuntu:x:1000:1000::/home/ubuntu:/bin/sh";
        let (_, files) = caller.accounts(name, "/tmp", passwd, "video:x:44:\n").unwrap();
        [PASSWD, GROUP].map(|path| String::from_utf8(files.get(path).unwrap().to_vec()).unwrap())
    }

    #[test]
    fn the_caller_gets_the_only_account_of_that_uid_and_name() {
        let [passwd, group] = accounts(Some("ada"));
        assert_eq!(passwd, "root:x:0:0::/root:/bin/sh\nada:x:1000:1000::/tmp:/bin/sh\n");
        assert_eq!(group, "video:x:44:\nada:x:1000:\ngroup2000:x:2000:\n");
        for name in [None, Some("root"), Some("a:b"), Some("a\nb"), Some("")] {
            assert!(accounts(name)[0].ends_with("\nuser1000:x:1000:1000::/tmp:/bin/sh\n"), "{name:?}");
        }
    }

    #[test]
    fn the_hosts_own_accounts_are_never_written_to() {
        let (caller, image) = (Caller { uid: 1000, ..Caller::default() }, LoadedImage::blank());
        for (target, written) in [("/etc", 0), ("/etc/passwd", 0), ("/etc/pass", 1)] {
            let mut job = Job::new(&image);
            job.bind("/etc".as_ref(), target, false);
            caller.become_user(&mut job, false, &|_| String::new()).unwrap();
            assert_eq!(job.archives.len(), written, "{target}");
        }
    }
}
