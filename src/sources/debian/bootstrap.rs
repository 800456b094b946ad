//! Adds the files that debootstrap and the essential packages' scripts would create.

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::deb::SmallFiles;
use crate::model::{ImagePath, LinkTarget, Platform};
use crate::oci::{Body, Entry, LayerWriter, Meta};

/// Debian fixes the numbers of these groups.
const MAIL: u64 = 8;
const SHADOW: u64 = 42;
const UTMP: u64 = 43;

const USERS: &str = "usr/share/base-passwd/passwd.master";
const GROUPS: &str = "usr/share/base-passwd/group.master";

const SHELLS: &str =
    "/bin/sh\n/usr/bin/sh\n/bin/bash\n/usr/bin/bash\n/bin/rbash\n/usr/bin/rbash\n/bin/dash\n/usr/bin/dash\n";

/// The logs and small settings of a new system: path, text, mode and group.
const FILES: [(&str, &str, u32, u64); 13] = [
    ("etc/fstab", "", 0o644, 0),
    ("etc/security/opasswd", "", 0o600, 0),
    ("etc/shells", SHELLS, 0o644, 0),
    ("etc/subgid", "", 0o644, 0),
    ("etc/subuid", "", 0o644, 0),
    ("etc/timezone", "Etc/UTC\n", 0o644, 0),
    ("var/lib/dpkg/available", "", 0o644, 0),
    ("var/lib/pam/seen", "unix\nmkhomedir\n", 0o644, 0),
    ("var/lib/shells.state", SHELLS, 0o644, 0),
    ("var/log/btmp", "", 0o660, UTMP),
    ("var/log/faillog", "", 0o644, 0),
    ("var/log/lastlog", "", 0o664, UTMP),
    ("var/log/wtmp", "", 0o664, UTMP),
];

/// The files that install scripts copy: the path in the package, and the destination.
const TEMPLATES: [(&str, &str); 9] = [
    (USERS, "etc/passwd"),
    (GROUPS, "etc/group"),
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
        add_link(writer, name, &merged)?;
    }
    for folder in FOLDERS {
        writer.add_bodiless(ImagePath::new(folder)?, Meta::dir())?;
    }
    for folder in LOCAL_FOLDERS {
        writer.add_bodiless(ImagePath::new(format!("usr/local/{folder}"))?, Meta::dir())?;
    }
    writer.add_bodiless(ImagePath::new("run/lock")?, Meta { mode: 0o1777, ..Meta::dir() })?;
    add_link(writer, "var/run", "/run")?;
    add_link(writer, "var/lock", "/run/lock")?;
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
    write_accounts_and_logs(writer, small_files)?;
    for (template, destination) in TEMPLATES {
        if let Some(content) = small_files.get(&ImagePath::new(template)?) {
            writer.add_file(ImagePath::new(destination)?, content, false)?;
        }
    }
    configure_pam(writer, small_files)
}

/// Writes the accounts, logs and settings of a new system, if the group has `base-passwd`.
fn write_accounts_and_logs(writer: &mut LayerWriter, small_files: &SmallFiles) -> Result<()> {
    let text = |path| anyhow::Ok(small_files.get(&ImagePath::new(path)?).map(|text| text.to_str_lossy()));
    let (Some(users), Some(groups)) = (text(USERS)?, text(GROUPS)?) else { return Ok(()) };
    let line_per_account = |list: &str, rest: &str| {
        list.lines().map(|line| format!("{}:{rest}\n", line.split(':').next().unwrap_or_default())).join("")
    };
    let accounts = [
        ("etc/passwd", users.replace(":*:", ":x:"), 0o644, 0),
        ("etc/group", groups.replace(":*:", ":x:"), 0o644, 0),
        ("etc/shadow", line_per_account(&users, "*::0:99999:7:::"), 0o640, SHADOW),
        ("etc/gshadow", line_per_account(&groups, "*::"), 0o640, SHADOW),
    ];
    let others = FILES.map(|(path, text, mode, gid)| (path, text.to_owned(), mode, gid));
    for (path, text, mode, gid) in accounts.into_iter().chain(others) {
        let meta = Meta { mode, gid, ..Meta::file(text.len() as u64, false) };
        writer.add(Entry { path: ImagePath::new(path)?, meta, body: Body::Plain(&mut text.as_bytes()) })?;
    }

    for folder in ["etc/opt", "usr/local/games", "usr/local/libexec", "var/opt"] {
        writer.add_bodiless(ImagePath::new(folder)?, Meta::dir())?;
    }
    writer.add_bodiless(ImagePath::new("var/mail")?, Meta { mode: 0o2775, gid: MAIL, ..Meta::dir() })?;
    let is_ubuntu = writer.own().get(&ImagePath::new("etc/dpkg/origins/ubuntu")?).is_some();
    add_link(writer, "etc/dpkg/origins/default", if is_ubuntu { "ubuntu" } else { "debian" })?;
    add_link(writer, "usr/local/man", "share/man")?;
    add_link(writer, "var/spool/mail", "../mail")
}

fn add_link(writer: &mut LayerWriter, path: &str, target: &str) -> Result<()> {
    writer.add_bodiless(ImagePath::new(path)?, Meta::symlink(LinkTarget::new(target)))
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
