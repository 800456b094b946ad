//! The image's environment for sessions that do not inherit it: login shells, `su` and ssh.

use anyhow::Result;

use crate::oci::{LayerWriter, RootFs};

const ENVIRONMENT: &str = "/etc/environment";
/// `/etc/profile` decides which of these folders each user gets.
const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

pub fn configure(writer: &mut LayerWriter, root: &mut RootFs, env: &[(String, String)]) -> Result<()> {
    let is_shell_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let env: Vec<_> =
        env.iter().filter(|(name, _)| is_shell_name(name)).map(|(name, value)| (&**name, &**value)).collect();
    root.write(writer, "/etc/profile.d/cuda.sh", profile(&env)?)?;
    root.write(writer, ENVIRONMENT, environment(&root.read(ENVIRONMENT)?, &env))
}

/// Values that the session has already, such as those of `docker run -e`, are kept.
fn profile(env: &[(&str, &str)]) -> Result<String> {
    let mut script = String::from("# The image's environment, for login shells. Written by cudaimg.\n");
    for &(name, value) in env {
        if name != "PATH" {
            script += &format!("[ -n \"${{{name}+set}}\" ] || export {name}={}\n", shlex::try_quote(value)?);
            continue;
        }
        for folder in value.rsplit(':').filter(|folder| !folder.is_empty() && !SYSTEM_PATH.contains(folder)) {
            let folder = shlex::try_quote(folder)?;
            script += &format!(
                "case \":$PATH:\" in *:{folder}:*) ;; *) export PATH={folder}\"${{PATH:+:$PATH}}\" ;; esac\n"
            );
        }
    }
    Ok(script)
}

/// `/etc/environment` has no escapes, and both PAM and shells read it. So values with special characters
/// are set only by the profile.
fn environment(base: &str, env: &[(&str, &str)]) -> String {
    let is_ours = |line: &str| {
        let name = line.trim().trim_start_matches("export ").split('=').next();
        env.iter().any(|(ours, _)| name == Some(ours))
    };
    let kept = base.lines().filter(|line| !is_ours(line)).map(|line| format!("{line}\n"));
    let plain = env.iter().filter(|(_, value)| !value.contains(['"', '\'', '\\', '$', '`', '#', '\n', '\r']));
    kept.chain(plain.map(|(name, value)| format!("{name}=\"{value}\"\n"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ODD: &str = "it's \"$(exit 1)\" `false` \\ #\n*";

    #[test]
    fn a_shell_gets_values_as_text_and_keeps_its_own() {
        let script =
            profile(&[("PATH", "/a b:/cuda/*:/usr/sbin:/bin"), ("ODD", ODD), ("SET", "image")]).unwrap();
        let twice = format!("{script}{script}printf '%s|' \"$PATH\" \"$ODD\" \"$SET\"");
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-euc", &twice]).env_clear().envs([("PATH", "/cuda/x:/bin"), ("SET", "user")]);
        let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
        assert_eq!(printed, format!("/a b:/cuda/*:/cuda/x:/bin|{ODD}|user|"));
    }

    #[test]
    fn the_bases_other_variables_stay() {
        let merged = environment("PATH=\"/bin\"\nLANG=C", &[("PATH", "/cuda:/bin"), ("ODD", ODD)]);
        assert_eq!(merged, "LANG=C\nPATH=\"/cuda:/bin\"\n");
    }
}
