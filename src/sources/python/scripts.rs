//! The programs of a virtual environment's `bin` folder.

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::model::VENV;
use crate::util::files;

/// The start of a script whose first line the installer replaces.
pub const PLACEHOLDER: &[u8] = b"#!python";

/// The script with its first line replaced.
pub fn with_interpreter(script: &[u8]) -> Vec<u8> {
    [shebang().as_bytes(), script.split_once_str("\n").map_or(b"", |(_, rest)| rest)].concat()
}

/// A program that calls `function` of `module`.
pub fn launcher(module: &str, function: &str) -> String {
    let imported = function.split('.').next().unwrap_or_default();
    format!(
        "{}import sys\nfrom {module} import {imported}\n\nif __name__ == \"__main__\":\n    sys.exit({function}())\n",
        shebang()
    )
}

/// The name and the text of each program that an `entry_points.txt` declares.
pub fn launchers(entry_points: &str) -> Result<Vec<(String, String)>> {
    let (mut launchers, mut section) = (Vec::new(), "");
    let text = files::decode(entry_points.as_bytes());
    let lines = text.lines().map(str::trim);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        if line.starts_with('[') {
            section = line.trim_matches(['[', ']']).trim();
        } else if ["console_scripts", "gui_scripts"].contains(&section) {
            launchers
                .push(parse_entry_point(line).with_context(|| format!("its entry point {line:?} is wrong"))?);
        }
    }
    Ok(launchers)
}

fn parse_entry_point(line: &str) -> Result<(String, String)> {
    let malformed = "it is not NAME = MODULE:FUNCTION";
    let (name, target) = line.split_once('=').context(malformed)?;
    let without_extras = target.split('[').next().unwrap_or_default();
    let (module, function) = without_extras.split_once(':').context(malformed)?;
    let [name, module, function] = [name, module, function].map(str::trim);
    ensure!(!name.contains('/') && !["", ".", ".."].contains(&name), "its program would leave {VENV}/bin");
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    ensure!(module.split('.').chain(function.split('.')).all(is_word), "it names no Python function");
    Ok((name.to_owned(), launcher(module, function)))
}

fn shebang() -> String {
    format!("#!{VENV}/bin/python\n")
}
