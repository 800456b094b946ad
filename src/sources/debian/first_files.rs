//! The accounts, empty logs and small settings that the essential packages' scripts give a new system.

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::deb::SmallFiles;
use crate::model::{ImagePath, LinkTarget};
use crate::oci::{Body, Entry, LayerWriter, Meta};

/// Debian fixes the numbers of these groups.
const MAIL: u64 = 8;
const SHADOW: u64 = 42;
const UTMP: u64 = 43;

pub const USERS: &str = "usr/share/base-passwd/passwd.master";
pub const GROUPS: &str = "usr/share/base-passwd/group.master";

const SHELLS: &str =
    "/bin/sh\n/usr/bin/sh\n/bin/bash\n/usr/bin/bash\n/bin/rbash\n/usr/bin/rbash\n/bin/dash\n/usr/bin/dash\n";

/// Path, text, mode and group.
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

/// Writes the files, if the group of packages has `base-passwd`.
pub fn write(writer: &mut LayerWriter, small_files: &SmallFiles) -> Result<()> {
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
    let vendor = if is_ubuntu { "ubuntu" } else { "debian" };
    for (link, target) in
        [("etc/dpkg/origins/default", vendor), ("usr/local/man", "share/man"), ("var/spool/mail", "../mail")]
    {
        writer.add_bodiless(ImagePath::new(link)?, Meta::symlink(LinkTarget::new(target)))?;
    }
    Ok(())
}
