use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use sha2::Digest;

/// A folder with its own home and cache, in which `cudaimg` sees nothing of the developer's.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a copy of `tests/data/0.1.0`.
    pub fn with_released_files() -> Self {
        let (sandbox, data) = (Self::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/0.1.0"));
        for file in walkdir::WalkDir::new(&data).into_iter().map(|file| file.unwrap().into_path()) {
            if let Ok(content) = std::fs::read(&file) {
                sandbox.write(file.strip_prefix(&data).unwrap(), content);
            }
        }
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// `cudaimg` with arguments split as a shell would. Its PATH is the sandbox's `bin`, so it
    /// finds no pip or apt, and its proxy is a closed port, so it reaches nothing but loopback.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cudaimg"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path()).env_clear();
        command.env("HOME", self.path("home")).env("CUDAIMG_CACHE", self.path("cache"));
        command
            .env("PATH", self.path("bin"))
            .env("DOCKER_HOST", format!("unix://{}", self.path("no.sock").display()));
        // Whether the sandbox works depends on the machine.
        command.env("CUDAIMG_RUNNER", "engine");
        command.env("ALL_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "localhost,127.0.0.0/8,::1");
        command
    }

    /// As `command`, after a line of shell such as `umask 077`. Any user may run it.
    pub fn command_after(&self, prelude: &str, arguments: &str) -> Command {
        let plain = self.command(arguments);
        // The target folder may lie in a home that is closed to others, so the shell gets it opened.
        let program = std::fs::File::open(plain.get_program()).unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{prelude}; exec /proc/self/fd/0 \"$@\""), "sh"]).args(plain.get_args());
        shell.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.current_dir(self.0.path()).stdin(program);
        shell
    }

    /// Runs `cudaimg`, which must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments)).exits(0)
    }

    /// Runs `cudaimg`, which must exit with status 1.
    #[track_caller]
    pub fn fails(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments)).exits(1)
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    let output = command.output();
    let Output { status, stdout, stderr } =
        output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    let ran = Ran { status: status.code(), stdout: text(&stdout), stderr: text(&stderr) };
    assert!(!ran.stderr.contains("panicked at"), "{command:?} panicked:\n{}", ran.stderr);
    ran
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "{text:?} is not in\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(sha2::Sha256::digest(bytes))
}
