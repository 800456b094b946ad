//! Adds the files that debootstrap and the essential packages' scripts would create.

use anyhow::Result;
use bstr::ByteSlice;

use super::deb::SmallFiles;
use super::first_files;
use crate::model::{ImagePath, LinkTarget, Platform};
use crate::oci::{LayerWriter, Meta};

/// The files that install scripts copy: the path in the package, and the destination.
const TEMPLATES: [(&str, &str); 9] = [
    (first_files::USERS, "etc/passwd"),
    (first_files::GROUPS, "etc/group"),
    ("usr/share/base-files/profile", "etc/profile"),
    ("usr/share/base-files/dot.profile", "root/.profile"),
    ("usr/share/base-files/dot.bashrc", "root/.bashrc"),
    ("usr/share/libc-bin/nsswitch.conf", "etc/nsswitch.conf"),
    ("usr/share/doc/apt/examples/sources.list", "etc/apt/sources.list"),
    ("usr/share/base-files/motd", "etc/motd"),
    ("usr/share/doc/apt/examples/debian.sources", "etc/apt/sources.list.d/debian.sources"),
];

/// These settings keep apt's caches out of derived images. Dockerfiles that mount a cache remove the file by
/// this name.
const APT_SETTINGS: (&str, &str) = (
    "etc/apt/apt.conf.d/docker-clean",
    "APT::Keep-Downloaded-Packages \"false\";\nDir::Cache::pkgcache \"\";\nDir::Cache::srcpkgcache \"\";\n",
);
/// Status 101 tells a package's script not to start its service.
const SERVICE_POLICY: (&str, &str) = ("usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n");

const PAM_TEMPLATES: &str = "usr/share/pam/common-";

/// PAM's stacks for Unix accounts, which `su` and `chpasswd` need. Each row has the stack, the prefix of its
/// template's placeholders, and its `pam_unix` rule.
const PAM_STACKS: [(&str, &str, &str); 5] = [
    ("account", "account", "[success=1 new_authtok_reqd=done default=ignore] pam_unix.so"),
    ("auth", "auth", "[success=1 default=ignore] pam_unix.so nullok"),
    ("password", "password", "[success=1 default=ignore] pam_unix.so obscure yescrypt"),
    ("session", "session", "required pam_unix.so"),
    ("session-noninteractive", "session_nonint", "required pam_unix.so"),
];

const FOLDERS: [&str; 4] = ["media", "mnt", "opt", "srv"];
const LOCAL_FOLDERS: [&str; 8] =
    ["bin", "etc", "include", "lib", "sbin", "share/ca-certificates", "share/man", "src"];

/// Creates the basic folders and the merged-/usr links, which must exist before any package is unpacked.
pub fn create_skeleton(writer: &mut LayerWriter, platform: Platform) -> Result<()> {
    let of_platform: &[_] = if platform == Platform::Amd64 { &["lib32", "lib64"] } else { &[] };
    for name in ["bin", "lib", "sbin"].iter().chain(of_platform) {
        let merged = format!("usr/{name}");
        writer.add_bodiless(ImagePath::new(&merged)?, Meta::dir())?;
        writer.add_bodiless(ImagePath::new(name)?, Meta::symlink(LinkTarget::new(merged)))?;
    }
    for folder in FOLDERS {
        writer.add_bodiless(ImagePath::new(folder)?, Meta::dir())?;
    }
    for folder in LOCAL_FOLDERS {
        writer.add_bodiless(ImagePath::new(format!("usr/local/{folder}"))?, Meta::dir())?;
    }
    writer.add_bodiless(ImagePath::new("run/lock")?, Meta { mode: 0o1777, ..Meta::dir() })?;
    for (link, target) in [("var/run", "/run"), ("var/lock", "/run/lock")] {
        writer.add_bodiless(ImagePath::new(link)?, Meta::symlink(LinkTarget::new(target)))?;
    }
    for (path, text) in [APT_SETTINGS, SERVICE_POLICY] {
        writer.add_file(ImagePath::new(path)?, text.as_bytes(), text.starts_with("#!"))?;
    }
    // Format 1 means that the info files of multi-arch packages have the architecture in their names.
    writer.add_file(ImagePath::new("var/lib/dpkg/info/format")?, b"1\n", false)
}

pub fn is_template(path: &ImagePath) -> bool {
    path.as_bytes().starts_with(PAM_TEMPLATES.as_bytes())
        || TEMPLATES.iter().any(|(template, _)| path.as_bytes() == template.as_bytes())
}

/// Copies the templates from a group's packages to their destinations.
pub fn install_templates(writer: &mut LayerWriter, small_files: &SmallFiles) -> Result<()> {
    // The first entry for a path wins, so the account files go before the plain copies.
    first_files::write(writer, small_files)?;
    for (template, destination) in TEMPLATES {
        if let Some(content) = small_files.get(&ImagePath::new(template)?) {
            writer.add_file(ImagePath::new(destination)?, content, false)?;
        }
    }
    configure_pam(writer, small_files)
}

fn configure_pam(writer: &mut LayerWriter, small_files: &SmallFiles) -> Result<()> {
    const PERMIT: &str = "[default=1] pam_permit.so";
    for (stack, placeholder, rule) in PAM_STACKS {
        let Some(template) = small_files.get(&ImagePath::new(format!("{PAM_TEMPLATES}{stack}"))?) else {
            continue;
        };
        let (primary, additional, record) = if stack.starts_with("session") {
            (format!("session {PERMIT}\n"), format!("session {rule}\n"), format!("Module: null\n{PERMIT}\n"))
        } else {
            (format!("{stack} {rule}\n"), String::new(), String::new())
        };
        let filled = template
            .replace(format!("${placeholder}_primary\n"), primary)
            .replace(format!("${placeholder}_additional\n"), additional);
        writer.add_file(ImagePath::new(format!("etc/pam.d/common-{stack}"))?, &filled, false)?;
        // Without this record, `pam-auth-update` takes the file for a user's own, and stops to ask.
        let rule = rule.replace("success=1", "success=end");
        let record = format!("{record}Module: unix\n{rule}\n");
        writer.add_file(ImagePath::new(format!("var/lib/pam/{stack}"))?, record.as_bytes(), false)?;
    }
    Ok(())
}
