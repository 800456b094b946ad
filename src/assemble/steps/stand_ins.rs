//! The scripts that stand in for nvcc, gcc, ccache and find while a step runs.

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::architectures::Targets;
use crate::model::{ImagePath, LinkTarget, Record, Sha256};
use crate::oci::elf::write_stub;
use crate::oci::{Kind, LayerWriter, Meta, Tree};
use crate::util::pattern;

/// The script that puts the stand-ins in place, and then runs its arguments.
pub const LAUNCHER: &str = "/cudaimg/step.sh";
pub const CACHE_FOLDER: &str = "/cudaimg/cache";
const CCACHE: &str = "usr/bin/ccache";
const PROCESS_NUMBER: u8 = 42;

/// Writes a stand-in for each such program of `tree`. Cached objects are used only under the same `cache_key`.
pub fn write(
    writer: &mut LayerWriter,
    record: &Record,
    tree: &Tree,
    is_builder: bool,
    cache_key: Sha256,
) -> Result<()> {
    let targets = Targets::of(record);
    let has_ccache = tree.get(&ImagePath::lexical(CCACHE)).is_some_and(|node| node.elf.is_some());
    // find's stand-in compiles a library, and a step in the image may remove the compiler.
    let sorts_find = is_builder && tree.open(&ImagePath::lexical("usr/bin/gcc")).is_some();
    let ccache = if has_ccache { format!("/{CCACHE}.real") } else { String::new() };
    // ccache needs nvcc's `-MD`, which came with CUDA 10.2.
    let caches_nvcc = (record.version.major(), record.version.minor()) >= (10, 2);

    let mut list = String::new();
    let programs = tree.iter().filter(|(_, node)| node.elf.as_ref().is_some_and(|elf| elf.is_program));
    for (path, _) in programs {
        let Some(script) = stand_in(path, sorts_find) else { continue };
        let is_cached = caches_nvcc || path.name() != b"nvcc";
        let script = script
            .replace("@REAL@", &format!("/{path}.real"))
            .replace("@CCACHE@", if is_cached { &ccache } else { "" })
            .replace("@CACHE_KEY@", &cache_key.to_string())
            .replace("@FLAGS@", &targets.nvcc_flags())
            .replace("@OLDEST@", &targets.oldest().to_string());
        writer.add_file(ImagePath::new(format!("cudaimg/stand-ins/{path}"))?, script.as_bytes(), true)?;
        list += &format!("/{path}\n");
    }
    for (link, real) in links_to_nvcc(tree) {
        let target = LinkTarget::new(format!("/{real}.real"));
        writer.add_bodiless(link.parent().join("nvcc.real")?, Meta::symlink(target))?;
    }
    let same_pid = write_stub("same-pid.so", &[b"getpid".into()], PROCESS_NUMBER, record.platform)?;
    writer.add_file(ImagePath::new("cudaimg/same-pid.so")?, &same_pid, false)?;
    writer.add_file(ImagePath::new("cudaimg/same-run.c")?, include_bytes!("scripts/same-run.c"), false)?;
    writer.add_file(
        ImagePath::new("cudaimg/same-order.c")?,
        include_bytes!("scripts/same-order.c"),
        false,
    )?;
    writer.add_file(ImagePath::new("cudaimg/stand-ins.txt")?, list.as_bytes(), false)?;
    writer.add_file(ImagePath::new(LAUNCHER)?, include_bytes!("scripts/step.sh"), true)
}

/// The patterns admit no character that a script would have to quote.
fn stand_in(path: &ImagePath, sorts_find: bool) -> Option<&'static str> {
    pattern!(NVCC = r"^[[:word:]./+-]+/nvcc$");
    pattern!(GCC = r"^[[:word:]./+-]+/bin/([[:word:]-]+-)?(gcc|g\+\+|gfortran)(-[0-9.]+)?$");
    match path.as_bytes().to_str().ok()? {
        CCACHE => Some(include_str!("scripts/ccache.sh")),
        "usr/bin/find" if sorts_find => Some(include_str!("scripts/find.sh")),
        path if NVCC.is_match(path) => Some(include_str!("scripts/nvcc.sh")),
        path if GCC.is_match(path) => Some(include_str!("scripts/gcc.sh")),
        _ => None,
    }
}

/// With Python's wheels, the toolkit's nvcc is a link into the environment.
fn links_to_nvcc(tree: &Tree) -> Vec<(&ImagePath, &ImagePath)> {
    let links = tree
        .iter()
        .filter(|(path, node)| path.name() == b"nvcc" && matches!(node.meta.kind, Kind::Symlink(_)));
    let targets = links.filter_map(|(link, _)| Some((link, tree.open(link)?)));
    targets.filter(|(_, (_, node))| node.elf.is_some()).map(|(link, (real, _))| (link, real)).collect_vec()
}
