//! What debootstrap and the essential packages' scripts would add to a system made of packages.

use anyhow::Result;
use bstr::ByteSlice;

use super::deb::SmallFiles;
use super::first_files;
use crate::model::{ImagePath, LinkTarget, Platform};
use crate::oci::{LayerWriter, Meta};

/// Files that a script copies into place, by the path that their package ships them under.
const TEMPLATES: [(&str, &str); 7] = [
    (first_files::USERS, "etc/passwd"),
    (first_files::GROUPS, "etc/group"),
    ("usr/share/base-files/profile", "etc/profile"),
    ("usr/share/base-files/dot.profile", "root/.profile"),
    ("usr/share/base-files/dot.bashrc", "root/.bashrc"),
    ("usr/share/libc-bin/nsswitch.conf", "etc/nsswitch.conf"),
    ("usr/share/doc/apt/examples/sources.list", "etc/apt/sources.list"),
];

/// Keeps apt's downloads and caches out of derived images, under the name that Dockerfiles
/// remove when they mount a cache.
const APT_SETTINGS: (&str, &str) = (
    "etc/apt/apt.conf.d/docker-clean",
    "APT::Keep-Downloaded-Packages \"false\";\nDir::Cache::pkgcache \"\";\nDir::Cache::srcpkgcache \"\";\n",
);
/// 101 tells a package's script not to start its service.
const SERVICE_POLICY: (&str, &str) = ("usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n");

const PAM_TEMPLATES: &str = "usr/share/pam/common-";

/// PAM's stacks for plain Unix accounts, which `su` and `chpasswd` need: the stack, the name of
/// the blanks in its template, and its rule from `pam_unix`.
const PAM_STACKS: [(&str, &str, &str); 5] = [
    ("account", "account", "[success=1 new_authtok_reqd=done default=ignore] pam_unix.so"),
    ("auth", "auth", "[success=1 default=ignore] pam_unix.so nullok"),
    ("password", "password", "[success=1 default=ignore] pam_unix.so obscure yescrypt"),
    ("session", "session", "required pam_unix.so"),
    ("session-noninteractive", "session_nonint", "required pam_unix.so"),
];

const FOLDERS: [&str; 12] = [
    "media",
    "mnt",
    "opt",
    "srv",
    "usr/local/bin",
    "usr/local/etc",
    "usr/local/include",
    "usr/local/lib",
    "usr/local/sbin",
    "usr/local/share/ca-certificates",
    "usr/local/share/man",
    "usr/local/src",
];

/// Comes before the first package, so that their files land behind the links.
pub fn lay_out(writer: &mut LayerWriter, platform: Platform) -> Result<()> {
    let of_platform: &[_] = if platform == Platform::Amd64 { &["lib32", "lib64"] } else { &[] };
    for name in ["bin", "lib", "sbin"].iter().chain(of_platform) {
        let merged = format!("usr/{name}");
        writer.add_bodiless(ImagePath::new(&merged)?, Meta::dir())?;
        writer.add_bodiless(ImagePath::new(name)?, Meta::symlink(LinkTarget::new(merged)))?;
    }
    for folder in FOLDERS {
        writer.add_bodiless(ImagePath::new(folder)?, Meta::dir())?;
    }
    writer.add_bodiless(ImagePath::new("run/lock")?, Meta { mode: 0o1777, ..Meta::dir() })?;
    for (link, target) in [("var/run", "/run"), ("var/lock", "/run/lock")] {
        writer.add_bodiless(ImagePath::new(link)?, Meta::symlink(LinkTarget::new(target)))?;
    }
    for (path, text) in [APT_SETTINGS, SERVICE_POLICY] {
        writer.add_file(ImagePath::new(path)?, text.as_bytes(), text.starts_with("#!"))?;
    }
    // Says that the info files of multi-arch packages carry the architecture in their names.
    writer.add_file(ImagePath::new("var/lib/dpkg/info/format")?, b"1\n", false)
}

pub fn is_template(path: &ImagePath) -> bool {
    path.as_bytes().starts_with(PAM_TEMPLATES.as_bytes())
        || TEMPLATES
            .iter()
            .chain(&first_files::TEMPLATES)
            .any(|(template, _)| path.as_bytes() == template.as_bytes())
}

/// Copies into place the templates that a group's packages held.
pub fn fill_in(writer: &mut LayerWriter, kept: &SmallFiles) -> Result<()> {
    // The lists of accounts come first, and so win over the plain copies.
    first_files::write(writer, kept)?;
    for (template, place) in TEMPLATES.into_iter().chain(first_files::TEMPLATES) {
        if let Some(content) = kept.get(&ImagePath::new(template)?) {
            writer.add_file(ImagePath::new(place)?, content, false)?;
        }
    }
    configure_pam(writer, kept)
}

fn configure_pam(writer: &mut LayerWriter, kept: &SmallFiles) -> Result<()> {
    const PERMIT: &str = "[default=1] pam_permit.so";
    for (stack, blank, rule) in PAM_STACKS {
        let Some(template) = kept.get(&ImagePath::new(format!("{PAM_TEMPLATES}{stack}"))?) else { continue };
        let (primary, additional, record) = if stack.starts_with("session") {
            (format!("session {PERMIT}\n"), format!("session {rule}\n"), format!("Module: null\n{PERMIT}\n"))
        } else {
            (format!("{stack} {rule}\n"), String::new(), String::new())
        };
        let filled = template
            .replace(format!("${blank}_primary\n"), primary)
            .replace(format!("${blank}_additional\n"), additional);
        writer.add_file(ImagePath::new(format!("etc/pam.d/common-{stack}"))?, &filled, false)?;
        // Without its record, `pam-auth-update` takes the file for a user's own, and stops to ask.
        let rule = rule.replace("success=1", "success=end");
        let record = format!("{record}Module: unix\n{rule}\n");
        writer.add_file(ImagePath::new(format!("var/lib/pam/{stack}"))?, record.as_bytes(), false)?;
    }
    Ok(())
}
