//! Messages and progress. Only the reporter, which `cli` installs, prints.

use std::fmt::Display;
use std::sync::OnceLock;

use indicatif::ProgressBar;

/// Any thread may call these methods. A task ends when its bar is dropped.
pub trait Reporter: Sync {
    fn note(&self, message: &dyn Display);
    fn warn(&self, message: &dyn Display);
    /// A task that counts bytes.
    fn progress(&self, task: String, total: Option<u64>) -> ProgressBar;
    /// A task whose length is not known. The bar's message shows after the task.
    fn busy(&self, task: String) -> ProgressBar;
    /// Whether a person is there to answer.
    fn can_ask(&self) -> bool;
    /// Asks a question, whose answer is no unless the person says yes.
    fn ask(&self, question: &str) -> bool;
    /// The width of the output in characters, if it is limited.
    fn width(&self) -> Option<usize>;
}

static REPORTER: OnceLock<&dyn Reporter> = OnceLock::new();

/// Only the first call has an effect. Earlier messages are dropped.
pub fn install(reporter: &'static dyn Reporter) {
    REPORTER.get_or_init(|| reporter);
}

pub fn note(message: impl Display) {
    REPORTER.get().inspect(|reporter| reporter.note(&message));
}

pub fn warn(message: impl Display) {
    REPORTER.get().inspect(|reporter| reporter.warn(&message));
}

pub fn progress(verb: &str, name: &str, total: Option<u64>) -> ProgressBar {
    let task = format!("{verb} {name}");
    REPORTER.get().map_or_else(ProgressBar::hidden, |reporter| reporter.progress(task, total))
}

pub fn busy(task: String) -> ProgressBar {
    REPORTER.get().map_or_else(ProgressBar::hidden, |reporter| reporter.busy(task))
}

pub fn can_ask() -> bool {
    REPORTER.get().is_some_and(|reporter| reporter.can_ask())
}

pub fn ask(question: &str) -> bool {
    REPORTER.get().is_some_and(|reporter| reporter.ask(question))
}

pub fn width() -> Option<usize> {
    REPORTER.get()?.width()
}
