//! Git repositories in a sandbox, whose commits are the same in every run.

use std::process::Command;

use super::{Ran, Sandbox, run};

impl Sandbox {
    /// Runs a line of shell in a folder, which becomes a git repository if it is none.
    #[track_caller]
    pub fn in_repository(&self, folder: &str, line: &str) -> String {
        std::fs::create_dir_all(self.path(folder)).unwrap();
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &format!("test -d .git || git init -qb main; {line}")])
            .current_dir(self.path(folder));
        shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            let facts =
                [("NAME", "tests"), ("EMAIL", "tests@example.test"), ("DATE", "2020-01-01T00:00:00Z")];
            shell.envs(facts.map(|(fact, value)| (format!("GIT_{role}_{fact}"), value)));
        }
        run(&mut shell).exits(0).stdout
    }

    /// Commits all changes after running `line`, and returns the commit.
    #[track_caller]
    pub fn commit(&self, folder: &str, line: &str) -> String {
        self.in_repository(
            folder,
            &format!("{line}; git add --ignore-removal .; git commit -qm change; git rev-parse HEAD"),
        )
    }

    /// Runs `cudaimg` with the machine's git, and these further variables.
    pub fn with_git(&self, arguments: &str, variables: &[(&str, &str)]) -> Ran {
        let mut command = self.command(arguments);
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("NO_PROXY", "127.0.0.1");
        run(command.envs(variables.iter().copied()))
    }
}
