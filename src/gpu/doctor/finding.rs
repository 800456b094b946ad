use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The ID is a stable name for scripts; docs/troubleshooting.md lists them all.
    pub id: &'static str,
    pub level: Level,
    pub text: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Note,
    Warning,
    /// The machine has no GPU or no engine; nothing is broken.
    Missing,
    Problem,
}

impl Finding {
    pub fn new(id: &'static str, level: Level, text: impl Into<String>) -> Self {
        Self { id, level, text: text.into(), remedy: None }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl Level {
    /// A fault that rules out one card is only a warning if another card works.
    pub(super) fn problem_unless(has_alternative: bool) -> Self {
        if has_alternative { Self::Warning } else { Self::Problem }
    }
}

/// Asserts the findings' IDs and levels, and that one of their messages contains `text`.
#[cfg(test)]
#[track_caller]
pub fn assert_found(findings: &[Finding], expected: &[(&str, Level)], text: &str) {
    let found: Vec<_> = findings.iter().map(|finding| (finding.id, finding.level)).collect();
    assert_eq!(found, expected, "{findings:#?}");
    assert!(format!("{findings:?}").contains(text), "{text:?} is not in {findings:#?}");
}
