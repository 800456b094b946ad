//! Calls the user's `kubectl`, so that their login and context apply.

use std::collections::BTreeMap;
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

/// The message is mostly kubectl's own stderr.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct KubectlError(String);

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub deletion_timestamp: Option<String>,
}

impl Kubectl {
    /// Runs kubectl, and returns its stdout.
    pub fn call(&self, arguments: &[&str], input: &[u8]) -> Result<String, KubectlError> {
        let output = self.output(arguments, input)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Err(KubectlError::from_stderr(&output.stderr))
    }

    /// Runs `kubectl get`, and parses the objects.
    pub fn list<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<Vec<T>, KubectlError> {
        let answer = self.call(&[&["get", "--output=json"], arguments].concat(), &[])?;
        let list: List<T> = serde_json::from_str(&answer)
            .map_err(|why| KubectlError(format!("the answer of `kubectl get` cannot be read: {why}")))?;
        Ok(list.items)
    }

    /// `permission` is a verb and a resource, such as `get pods/log`.
    pub fn can_i(&self, permission: &str) -> Result<bool, KubectlError> {
        let question = permission.replace('/', " --subresource=");
        let arguments: Vec<_> = ["auth", "can-i"].into_iter().chain(question.split(' ')).collect();
        let output = self.output(&arguments, &[])?;
        let is_denied = output.stdout.starts_with(b"no");
        if is_denied || output.status.success() {
            return Ok(!is_denied);
        }
        Err(KubectlError::from_stderr(&output.stderr))
    }

    fn output(&self, arguments: &[&str], input: &[u8]) -> Result<process_control::Output, KubectlError> {
        let run = || {
            let mut stdin = tempfile::tempfile()?;
            stdin.write_all(input)?;
            stdin.rewind()?;
            let mut command = Command::new("kubectl");
            command.args(self.context.iter().map(|name| format!("--context={name}")));
            command.args(self.namespace.iter().map(|name| format!("--namespace={name}")));
            command.args(arguments).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
            // Ctrl-C must not interrupt a call, or a Job could be created after its removal.
            let child = command.process_group(0).spawn()?;
            child.controlled_with_output().time_limit(TIME_LIMIT).terminate_for_timeout().wait()
        };
        run().map_err(KubectlError::not_started)?.ok_or_else(|| {
            KubectlError(format!(
                "kubectl gave no answer within {} s; if it asks for a login, run `kubectl get pods` first",
                TIME_LIMIT.as_secs()
            ))
        })
    }
}

impl KubectlError {
    pub fn is_access_denied(&self) -> bool {
        self.0.contains("(Unauthorized)")
            || self.0.contains("You must be logged in")
            || self.0.contains("forbidden: User ")
    }

    fn not_started(why: io::Error) -> Self {
        Self(format!("kubectl does not start: {why}; install it, and put it on PATH"))
    }

    fn from_stderr(stderr: &[u8]) -> Self {
        // kubectl's log lines, such as `E1229 10:00:00 ...`, only repeat its final message.
        let is_log = |line: &&str| line.get(1..5).is_some_and(|date| date.parse::<u16>().is_ok());
        let text = String::from_utf8_lossy(stderr);
        let lines: Vec<_> = text.lines().filter(|line| !is_log(line)).collect();
        Self(format!("kubectl says: {}", lines.join(" ").replace(char::is_control, " ").trim()))
    }
}
