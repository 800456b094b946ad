//! Calling the user's `kubectl`, so that their login and context hold.

use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use process_control::{ChildExt, Control};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// kubectl's own `--request-timeout` does not cover a login, and turns off a pod's own credentials.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Kubectl {
    pub context: Option<String>,
    pub namespace: Option<String>,
}

/// Why a call gave no answer, mostly in kubectl's words.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

impl Kubectl {
    /// Runs kubectl, and gives its stdout.
    pub fn call(&self, arguments: &[&str], input: &[u8]) -> Result<String, Refusal> {
        let output = self.output(arguments, input)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Err(Refusal::printed(&output.stderr))
    }

    /// The objects that `kubectl get` finds.
    pub fn list<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<Vec<T>, Refusal> {
        let answer = self.call(&[&["get", "--output=json"], arguments].concat(), &[])?;
        let list: List<T> = serde_json::from_str(&answer)
            .map_err(|why| Refusal(format!("the answer of `kubectl get` cannot be read: {why}")))?;
        Ok(list.items)
    }

    /// `right` is a verb and a resource, such as `get pods/log`.
    pub fn may(&self, right: &str) -> Result<bool, Refusal> {
        let question = right.replace('/', " --subresource=");
        let arguments: Vec<_> = ["auth", "can-i"].into_iter().chain(question.split(' ')).collect();
        let output = self.output(&arguments, &[])?;
        match output.stdout.starts_with(b"no") {
            false if !output.status.success() => Err(Refusal::printed(&output.stderr)),
            is_denied => Ok(!is_denied),
        }
    }

    fn output(&self, arguments: &[&str], input: &[u8]) -> Result<process_control::Output, Refusal> {
        let run = || {
            let mut stdin = tempfile::tempfile()?;
            stdin.write_all(input)?;
            stdin.rewind()?;
            let mut command = Command::new("kubectl");
            command.args(self.context.iter().map(|name| format!("--context={name}")));
            command.args(self.namespace.iter().map(|name| format!("--namespace={name}")));
            command.args(arguments).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
            // Ctrl-C must not cut a call short, or a Job could be made after it was removed.
            let child = command.process_group(0).spawn()?;
            child.controlled_with_output().time_limit(TIME_LIMIT).terminate_for_timeout().wait()
        };
        run().map_err(Refusal::not_started)?.ok_or_else(|| {
            Refusal(format!(
                "kubectl gave no answer within {} s; if it asks for a login, run `kubectl get pods` first",
                TIME_LIMIT.as_secs()
            ))
        })
    }
}

impl Refusal {
    pub fn is_for_a_right(&self) -> bool {
        self.0.contains("(Unauthorized)")
            || self.0.contains("You must be logged in")
            || self.0.contains("forbidden: User ")
    }

    fn not_started(why: io::Error) -> Self {
        Self(format!("kubectl does not start: {why}; install it, and put it on PATH"))
    }

    fn printed(stderr: &[u8]) -> Self {
        // The lines of its log, such as `E1229 10:00:00 ...`, repeat the last one.
        let is_log = |line: &&str| line.get(1..5).is_some_and(|date| date.parse::<u16>().is_ok());
        let text = String::from_utf8_lossy(stderr);
        let lines: Vec<_> = text.lines().filter(|line| !is_log(line)).collect();
        Self(format!("kubectl says: {}", lines.join(" ").replace(char::is_control, " ").trim()))
    }
}
