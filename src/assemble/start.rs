//! Checks that a container of the image can start.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use oci_spec::image::Config;

use super::stack::Stack;
use crate::model::{Healthcheck, ImagePath, Plan};
use crate::oci::layer::LayerFiles;
use crate::oci::{Kind, RootFs};
use crate::util::printable;

/// A larger file is not read for its first line.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// Fails if no container can start. A missing path only gives a warning, since a mount may supply it.
pub fn check(plan: &Plan, stack: &Stack, config: &Config, files: &dyn LayerFiles) -> Result<Vec<String>> {
    let own = &plan.settings;
    let is_own_program = own.entrypoint.is_some() || own.cmd.is_some();
    let checker = own.healthcheck.as_ref().and_then(Healthcheck::program);
    if own.user.is_none()
        && own.workdir.is_none()
        && !is_own_program
        && checker.is_none()
        && own.volumes.is_empty()
    {
        return Ok(Vec::new());
    }
    let root = RootFs::new(files, &stack.layers, BTreeMap::new());
    let folder = config.working_dir().as_deref().unwrap_or("/");
    let (mut obstacles, mut warnings) = (Vec::new(), Vec::new());
    let names = own.user.iter().flat_map(|user| user.split(':')).zip(["/etc/passwd", "/etc/group"]);
    for (name, list) in names.filter(|(name, _)| !name.is_empty() && name.parse::<u32>().is_err()) {
        if !root.read(list)?.lines().any(|line| line.split(':').next() == Some(name)) {
            obstacles.push(format!(
                "{list} has no `{}`; a new account's name has only letters, digits and `._-`",
                printable(name)
            ));
        }
    }
    let is_file =
        |path: &ImagePath| root.tree.open(path).is_some_and(|(_, node)| node.meta.kind != Kind::Dir);
    if let Some(file) = ImagePath::lexical(folder).prefixes().find(is_file) {
        obstacles.push(format!("its working folder is {folder}, but /{file} is a file"));
    }
    for volume in
        own.volumes.iter().filter(|volume| ImagePath::lexical(volume).prefixes().any(|path| is_file(&path)))
    {
        obstacles.push(format!("its volume {volume} would take the place of a file"));
    }
    let command = config.entrypoint().iter().chain(config.cmd()).flatten().next().filter(|_| is_own_program);
    let mut check_obstacles = Vec::new();
    for (program, obstacles) in
        [(command.map(String::as_str), &mut obstacles), (checker, &mut check_obstacles)]
    {
        let Some(program) = program else { continue };
        let search = stack.variable("PATH");
        let candidates = match program {
            path if path.starts_with('/') => vec![path.to_owned()],
            path if path.contains('/') => vec![format!("{folder}/{path}")],
            name => search.split(':').map(|folder| format!("{folder}/{name}")).collect(),
        };
        if let Some(path) = candidates.iter().find(|path| root.exists(path)) {
            obstacles.extend(program_fault(plan, &root, path)?.map(|fault| format!("{path} {fault}")));
        } else if program.contains(' ') {
            obstacles.push(format!("it has no program {program:?}; write each word as an item of the list"));
        } else if Some(program) == checker && program == "/bin/sh" {
            obstacles.push("it has no /bin/sh; write the command as a list of words".into());
        } else if program.contains('/') {
            warnings.push(format!(
                "the image has no program {program:?}, and starts only where a mount supplies it"
            ));
        } else {
            obstacles.push(format!(
                "it has no program {program:?} on its PATH; add the program, or give its path"
            ));
        }
    }
    ensure!(obstacles.is_empty(), "the image would not start: {}", obstacles.join("; and "));
    ensure!(
        check_obstacles.is_empty(),
        "the image's `healthcheck` would always fail: {}",
        check_obstacles.join("; and ")
    );
    Ok(warnings)
}

fn program_fault(plan: &Plan, root: &RootFs, path: &str) -> Result<Option<String>> {
    let Some((real, node)) = root.tree.open(&ImagePath::lexical(path)) else { return Ok(None) };
    if node.meta.kind == Kind::Dir || node.meta.mode & 0o111 == 0 {
        return Ok(Some("is not executable; run `chmod +x` on your copy".into()));
    }
    let interpreter = match node.elf.as_deref() {
        Some(elf) if elf.platform() != Some(plan.platform) && elf.is_64 => {
            return Ok(Some(format!("is not a program for {}", plan.platform)));
        }
        Some(elf) => elf.interpreter.clone(),
        None if node.meta.size() > MAX_SCRIPT_BYTES => None,
        None => match root.read_path(real)?.split('\n').next().unwrap_or_default() {
            line if line.starts_with("#!") && line.ends_with('\r') => {
                return Ok(Some("has Windows line ends; save it with LF".into()));
            }
            line if line.starts_with("#!") => line[2..].split_whitespace().next().map(str::to_owned),
            line if line.starts_with("\x7fELF") => None,
            _ => return Ok(Some("is no program, and does not begin with `#!`".into())),
        },
    };
    let missing = interpreter.filter(|path| !root.exists(path));
    Ok(missing.map(|path| format!("needs {path}, which the image lacks")))
}
