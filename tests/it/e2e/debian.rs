//! Our Debian beside debootstrap's, and debootstrap's as a base.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::engines::Bench;
use super::{cudaimg, in_container, nvcc_image, tool};
use crate::support::{Sandbox, run};

/// The differences that `docs/images.md` explains, as the starts of paths.
const EXPLAINED: &str = "dev/ proc/ run/ usr/share/doc/ usr/share/info/ usr/share/lintian/ usr/share/locale/ usr/share/man/
    etc/hostname etc/resolv.conf etc/fstab etc/shells etc/environment etc/ld.so.cache etc/apt/sources.list etc/pam.d/common-
    etc/.pwd.lock etc/group- etc/passwd- etc/shadow etc/gshadow- etc/rc etc/systemd/ var/lib/systemd/
    var/cache/ var/log/alternatives.log var/log/bootstrap.log var/log/dpkg.log var/log/apt/ var/lib/apt/ var/lib/pam/
    var/lib/dpkg/ var/lib/shells.state";

fn minbase(sandbox: &Sandbox, suite: &str) -> PathBuf {
    let mirrors = tool("apt-get indextargets --format '$(REPO_URI)' 'Label: Debian'").stdout;
    let (root, mirror) = (sandbox.path(suite), mirrors.lines().next().unwrap());
    tool(&format!("debootstrap --variant=minbase {suite} '{}' {mirror}", root.display()));
    root
}

/// Each path with its mode, owner and content.
fn tree(root: &Path) -> BTreeMap<String, (u32, u32, u32, Vec<u8>)> {
    let describe = |entry: walkdir::DirEntry| {
        let (meta, path) = (std::fs::symlink_metadata(entry.path()).unwrap(), entry.path());
        let link = std::fs::read_link(path).map(|target| target.into_os_string().into_encoded_bytes());
        let content = if meta.is_file() { std::fs::read(path).unwrap() } else { link.unwrap_or_default() };
        (
            path.strip_prefix(root).unwrap().display().to_string(),
            (meta.mode(), meta.uid(), meta.gid(), content),
        )
    };
    walkdir::WalkDir::new(root).min_depth(1).into_iter().map(|entry| describe(entry.unwrap())).collect()
}

/// Each package with its version.
fn packages(root: &Path) -> Vec<String> {
    let query =
        format!("dpkg-query --admindir '{}/var/lib/dpkg' -Wf '${{Package}} ${{Version}}\\n'", root.display());
    tool(&query).stdout.lines().map(String::from).collect()
}

fn has_every_file_of(sandbox: &Sandbox, theirs: &Path, base: &str, left_out: &[&str]) {
    let (layout, bundle) = (sandbox.path("layout"), sandbox.path("bundle"));
    run(cudaimg(&format!("build current --flavor base --base {base} -t ours -o")).arg(&layout)).exits(0);
    tool(&format!("umoci unpack --image '{}:latest' '{}'", layout.display(), bundle.display()));
    let (ours, mut passed_over) = (bundle.join("rootfs"), String::new());
    // The archive may have moved on from the pinned version of a package.
    let our_packages = packages(&ours);
    for package in packages(theirs).iter().filter(|package| !our_packages.contains(package)) {
        let name = package.split(' ').next().unwrap();
        let has_other_version = our_packages.iter().any(|ours| ours.starts_with(&format!("{name} ")));
        assert!(has_other_version || left_out.contains(&name), "{base} lacks {name}");
        passed_over +=
            &tool(&format!("dpkg-query --admindir '{}/var/lib/dpkg' -L {name}", theirs.display())).stdout;
        passed_over.push('\n');
    }
    let is_explained = |path: &str| {
        EXPLAINED.split_whitespace().any(|start| path.starts_with(start))
            || path.starts_with("etc/alternatives/") && path.ends_with(".gz")
            || passed_over.lines().any(|listed| {
                path.strip_prefix("usr/").unwrap_or(path)
                    == listed.trim_start_matches("/usr").trim_start_matches('/')
            })
    };
    let ours = tree(&ours);
    let differing =
        tree(theirs).into_iter().filter(|(path, file)| ours.get(path) != Some(file) && !is_explained(path));
    assert_eq!(differing.map(|(path, _)| path).collect::<Vec<_>>(), [""; 0]);
}

/// What people do first in a Debian container.
fn behaves_as_debian(image: &str) {
    let script = "dpkg --audit; apt-get -qq check
        mkdir -p /tmp/p/DEBIAN; cd /tmp
        printf 'Package: p\\nVersion: 1\\nArchitecture: all\\nMaintainer: m\\nDescription: d\\nDepends: libc6\\n' >p/DEBIAN/control
        dpkg-deb -b p >&2; dpkg -i p.deb >&2
        useradd u; echo u:word | chpasswd; pwck -rq; grpck -r
        grep ^u: /etc/passwd | cut -d: -f2; grep -c '^u:[$]' /etc/shadow; stat -c %a:%G /etc/shadow
        DEBIAN_FRONTEND=noninteractive pam-auth-update --package 2>&1
        TZ=Asia/Tokyo date -d @0 +%H
        echo '__global__ void k() {} int main() {}' >k.cu; nvcc k.cu; ./a.out";
    assert_eq!(in_container("--user 0", image, script).exits(0).stdout, "x\n1\n640:shadow\n09");
}

/// The base gets `packages` and a compiler from the archive that its own sources name.
fn serves_as_a_base(sandbox: &Sandbox, root: &Path, name: &str) {
    let layout = sandbox.path("base").display().to_string();
    tool(&format!("find '{0}/dev' '{0}/var/cache/apt/archives' -mindepth 1 -delete", root.display()));
    tool(&format!("umoci init --layout '{layout}'"));
    tool(&format!("umoci new --image '{layout}:latest'"));
    tool(&format!("umoci insert --image '{layout}:latest' '{}' /", root.display()));
    let recipe = format!("base = 'oci:{layout}'\ncomponents = ['nvcc']\npackages = ['file']");
    behaves_as_debian(&Bench::on_docker(name, &recipe).image);
}

#[test]
#[ignore = "needs root, debootstrap, umoci, Docker and the real toolkit"]
fn our_debian_12_is_debootstraps_which_serves_as_a_base_too() {
    let sandbox = Sandbox::new();
    let theirs = minbase(&sandbox, "bookworm");
    let file_system_tools = ["e2fsprogs", "libext2fs2", "libss2", "logsave", "libcom-err2"];
    has_every_file_of(&sandbox, &theirs, "debian12", &file_system_tools);
    behaves_as_debian(nvcc_image());
    serves_as_a_base(&sandbox, &theirs, "bookworm");
}

#[test]
#[ignore = "needs root, debootstrap, umoci, Docker and the real toolkit"]
fn slow_our_debian_13_is_debootstraps_which_serves_as_a_base_too() {
    let sandbox = Sandbox::new();
    let theirs = minbase(&sandbox, "trixie");
    has_every_file_of(&sandbox, &theirs, "debian13", &[]);
    behaves_as_debian(&Bench::on_docker("debian13", "base = 'debian13'\ncomponents = ['nvcc']").image);
    serves_as_a_base(&sandbox, &theirs, "trixie");
}

#[test]
#[ignore = "needs root, debootstrap, umoci, Docker and the real toolkit"]
fn slow_debootstraps_debian_11_serves_as_a_base() {
    let sandbox = Sandbox::new();
    serves_as_a_base(&sandbox, &minbase(&sandbox, "bullseye"), "bullseye");
}

#[test]
#[ignore = "needs Docker and the real toolkit"]
fn a_user_can_work_where_it_starts() {
    let sources = Sandbox::new();
    sources.write("src/part/a.c", "");
    let files = format!("files = [{{ from = {:?}, to = '/work', outside = true }}]", sources.path("src"));
    let with_files = format!("workdir = '/work'\n{files}");
    for (lines, folder) in [("", "/home/vscode"), (&with_files[..], "/work")] {
        let bench = Bench::on_docker("user", &format!("flavor = 'base'\nuser = 'vscode'\n{lines}"));
        let script = "id; pwd; mkdir -p part; touch a part/b ~/c; cmp ~/.bashrc /etc/skel/.bashrc";
        let expected = format!("uid=1000(vscode) gid=1000(vscode) groups=1000(vscode)\n{folder}");
        assert_eq!(in_container("", &bench.image, script).exits(0).stdout, expected);
    }
}
