//! The sandbox's file system.

use std::ffi::{CString, OsStr};
use std::fs::Permissions;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err::os::unix::fs::symlink;
use itertools::Itertools;
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use crate::cache::StoredTree;
use crate::model::ImagePath;
use crate::runner::daemonless::Spec;

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
/// `volatile` avoids a sync of the whole disk at the end. Kernels before 5.11 may refuse either option.
const OVERLAY_OPTIONS: [&str; 3] = [",userxattr,volatile", ",userxattr", ""];

/// The path of the machine's root inside the sandbox, until that root is unmounted.
struct HostRoot(PathBuf);

/// The root changes before anything is written or mounted in it, so that the kernel itself keeps
/// the image's links inside. The machine's root has a random name until it is unmounted.
/// Returns the overlay's upper folder.
pub fn enter(spec: &Spec) -> Result<OwnedFd> {
    mount::mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)
        .context("cannot mount in the user namespace")?;
    let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
    // A network file system cannot hold an overlay's changes, and a probe is quicker in memory.
    let on_disk = !spec.command.is_empty() && mount_overlay(spec, &spec.scratch.join("disk"), false).is_ok();
    if !on_disk {
        mount_overlay(spec, &spec.scratch.join("memory"), true).context("cannot stack the image's layers")?;
    }
    let changes = std::fs::File::open("../changes")?.into();
    let name = old_root(spec);
    rustix::process::pivot_root(".", name).context("cannot change the root")?;
    std::env::set_current_dir("/")?;
    let host = HostRoot(Path::new("/").join(name));

    for archive in &spec.archives {
        let unpacked = tar::Archive::new(fs_err::File::open(host.path(archive))?).unpack("/");
        unpacked.context("cannot copy files into the sandbox")?;
    }
    mount_devices(spec, &host)?;
    if !spec.is_step {
        host.bind("/sys".as_ref(), "/sys".as_ref(), true)?;
    }
    for bind in &spec.mounts {
        match &bind.source {
            Some(source) => host.bind(source, &bind.target, bind.read_only)?,
            None => mount_new("tmpfs", &bind.target, "")
                .and_then(|()| restrict_mount(&bind.target, bind.read_only))?,
        }
    }
    mount_proc(&host)?;
    mount::unmount(&host.0, UnmountFlags::DETACH).context("cannot let go of the machine's root")?;
    fs_err::remove_dir(&host.0)?;
    if !spec.is_step {
        rustix::process::umask(umask);
    }
    Ok(changes)
}

/// The scratch folder's name is random.
fn old_root(spec: &Spec) -> &OsStr {
    spec.scratch.file_name().unwrap_or_default()
}

/// Mounts the overlay, and enters it. Layers are named by short links, since the options must fit in a page.
fn mount_overlay(spec: &Spec, folder: &Path, in_memory: bool) -> Result<()> {
    fs_err::create_dir(folder)?;
    if in_memory {
        mount_new("tmpfs", folder, "")?;
    }
    std::env::set_current_dir(folder)?;
    for name in ["root", "changes", "work"] {
        fs_err::create_dir(name)?;
    }
    let mut lower = Vec::new();
    for (height, layer) in spec.layers.iter().enumerate() {
        if !layer.contents.deletions.is_empty() {
            lower.push(format!("{height}-"));
            whiteouts(layer, format!("{height}-").as_ref())?;
        }
        lower.push(height.to_string());
        symlink(&layer.files, height.to_string())?;
    }
    if lower.is_empty() {
        fs_err::create_dir("empty")?;
        lower.push("empty".to_owned());
    }
    let folders = format!("lowerdir={},upperdir=changes,workdir=work", lower.iter().rev().join(":"));
    let mounted =
        OVERLAY_OPTIONS.iter().map(|more| mount_new("overlay", "root".as_ref(), &format!("{folders}{more}")));
    mounted.find_or_first(Result::is_ok).transpose()?;
    std::env::set_current_dir("root")?;
    // An overlay that cannot use its work folder is silently mounted read-only, which this write detects.
    fs_err::create_dir(old_root(spec))?;
    Ok(())
}

/// Creates the layer just below `layer`, with a whiteout for each path that `layer` deletes.
fn whiteouts(layer: &StoredTree, folder: &Path) -> io::Result<()> {
    let deletions = &layer.contents.deletions;
    fs_err::create_dir(folder)?;
    let is_topmost = |path: &&ImagePath| path.prefixes().filter(|part| deletions.contains(part)).count() == 1;
    for path in deletions.iter().filter(is_topmost) {
        fs_err::create_dir_all(folder.join(path.parent().as_path()))?;
        rustix::fs::mknodat(CWD, folder.join(path.as_path()), FileType::CharacterDevice, Mode::empty(), 0)?;
    }
    Ok(())
}

fn mount_devices(spec: &Spec, host: &HostRoot) -> Result<()> {
    mount_new("tmpfs", "/dev".as_ref(), "mode=755")?;
    for node in DEVICES.map(Path::new).into_iter().chain(spec.devices.iter().map(PathBuf::as_path)) {
        host.bind(&host.real(node), node, false)?;
    }
    mount_new("devpts", "/dev/pts".as_ref(), "newinstance,ptmxmode=0666,mode=0620")?;
    DEVICE_LINKS.into_iter().try_for_each(|(link, target)| symlink(target, link))?;
    let shm = Path::new("/dev/shm");
    if spec.own_ipc {
        // Without a size, the kernel allows half of the memory, as on the machine itself.
        mount_new("tmpfs", shm, &spec.shm_size.map(|size| format!("size={size}")).unwrap_or_default())?;
        Ok(fs_err::set_permissions(shm, Permissions::from_mode(0o1777))?)
    } else {
        host.bind(&host.real(shm), shm, false)
    }
}

/// `/proc` is mounted last, since its links lead wherever this process can go.
fn mount_proc(host: &HostRoot) -> Result<()> {
    let folder = Path::new("/proc");
    // In a container, parts of /proc are hidden, and the kernel then mounts no other.
    mount_new("proc", folder, "").or_else(|_| host.bind(folder, folder, false))?;
    // Root could change the kernel's settings here with no capability.
    for part in ["/proc/sys", "/proc/sysrq-trigger"].map(Path::new).into_iter().filter(|part| part.exists()) {
        mount::mount_bind_recursive(part, part)?;
        restrict_mount(part, true)?;
    }
    Ok(())
}

impl HostRoot {
    fn path(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Follows a link such as `/dev/shm` to `/run/shm`, which would otherwise lead into the image.
    fn real(&self, path: &Path) -> PathBuf {
        self.path(path).read_link().map_or_else(|_| path.to_owned(), |target| path.with_file_name(target))
    }

    fn bind(&self, source: &Path, target: &Path, read_only: bool) -> Result<()> {
        let inside = self.path(source);
        let bind = || {
            if inside.metadata()?.is_dir() {
                fs_err::create_dir_all(target)?;
            } else if !target.exists() {
                target.parent().map(fs_err::create_dir_all).transpose()?;
                fs_err::File::create(target)?;
            }
            mount::mount_bind_recursive(&inside, target)?;
            restrict_mount(target, read_only)
        };
        bind().with_context(|| format!("cannot mount {} at {}", source.display(), target.display()))
    }
}

fn mount_new(kind: &str, target: &Path, options: &str) -> Result<()> {
    fs_err::create_dir_all(target)?;
    mount::mount(kind, target, kind, MountFlags::NOSUID, &*CString::new(options)?)
        .with_context(|| format!("cannot mount {kind} at {}", target.display()))
}

fn restrict_mount(target: &Path, read_only: bool) -> Result<()> {
    if read_only {
        // A user namespace may not clear flags that the machine has set. statvfs and mount use the same bits for these.
        let set = MountFlags::from_bits_truncate(rustix::fs::statvfs(target)?.f_flag.bits() as u32);
        let kept = set & (MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
        mount::mount_remount(target, kept | MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(())
}
