//! Recognises the driver's files. A driver library in an image shadows the host's, and fails with every other
//! driver version.

use std::sync::LazyLock;

use super::elf::ElfInfo;
use super::entry::Kind;
use crate::model::{Globs, ImagePath};

/// The globs match whole names, because `libcudart` and `nvidia-cuda-toolkit` are not the driver.
const DRIVER_PARTS: [(&str, &str); 13] = [
    ("driver installer", "**/{NVIDIA-Linux-*.run,devdriver*.run,nvidia-installer,nvidia-uninstall}"),
    ("kernel module", "**/{nvidia_fs,ko-uninstaller,nvidia.ko,nvidia.ko.*}"),
    ("kernel module", "**/nvidia-{uvm,drm,modeset,peermem,fs,current*,tesla*,legacy*}.ko{,.*}"),
    ("kernel module", "**/usr/src/nvidia{,-fs,-current,-current-open,-open,-srv,-tesla}-[0-9]*"),
    ("forward-compatibility driver", "{**/cuda_compat,usr/local/cuda*/compat}"),
    ("driver library", "**/{libcuda,libcudadebugger,libnvidia-*,libnvcuvid,libnvoptix,libdxcore}.so{,.*}"),
    ("driver library", "**/lib{vdpau,GLX,EGL,GLESv1_CM,GLESv2,glxserver}_nvidia.so{,.*}"),
    ("driver library", "**/nvidia_drv.so"),
    // Mesa's and Xorg's libraries have small version numbers; the driver's carry its version, such as 387.26.
    ("driver library", "**/lib{GL,EGL,GLESv1_CM,GLESv2,glx}.so.[1-9][0-9][0-9].*"),
    ("driver utility", "**/nvidia-{smi,debugdump,persistenced,modprobe,settings,xconfig,powerd}{,.1,.1.gz}"),
    ("driver utility", "**/{nvidia-cuda-mps-control,nvidia-cuda-mps-server,nv-fabricmanager}{,.1,.1.gz}"),
    ("driver utility", "**/nvidia-bug-report.sh"),
    ("firmware", "**/{gsp_[a-z][a-z]10x.bin,firmware/nvidia/[0-9]*}"),
];

/// Link stubs hold no driver code, `libcuda.so.7` is a man page, and the container toolkit is no driver.
const LOOK_ALIKES: [&str; 3] =
    ["**/stubs/lib{cuda,nvidia-ml}.so", "**/man7/libcuda.so.7{,.gz}", "**/libnvidia-container*"];

static DRIVER: LazyLock<Globs<&str>> =
    LazyLock::new(|| Globs::new(DRIVER_PARTS.map(|(what, glob)| (glob, what))).expect("the globs are valid"));
static HARMLESS: LazyLock<Globs<()>> =
    LazyLock::new(|| Globs::new(LOOK_ALIKES.map(|glob| (glob, ()))).expect("the globs are valid"));

/// The kind of driver part that this path is or lies inside.
pub fn driver_part(path: &ImagePath) -> Option<&'static str> {
    let (what, _) = DRIVER.covering(path).next()?;
    (!is_look_alike(path)).then_some(what)
}

/// Whether this is a link such as `libcuda.so.1` to the stub `libcuda.so` beside it, which is harmless.
pub fn is_stub_soname(path: &ImagePath, kind: &Kind) -> bool {
    let Kind::Symlink(target) = kind else { return false };
    path.name() == [&target.0[..], b".1"].concat()
        && path.parent().join(&target.0).is_ok_and(|stub| is_look_alike(&stub))
}

/// Whether a file is a driver library under another name.
pub fn is_renamed_driver(path: &ImagePath, elf: &ElfInfo) -> bool {
    let soname = elf.soname.as_ref().and_then(|soname| ImagePath::new(soname).ok());
    let is_core =
        |name: &String| name.starts_with("libnvidia-glcore") || name.starts_with("libnvidia-eglcore");
    let needs_driver_core = elf.needed.iter().any(is_core);
    let is_driver = needs_driver_core || soname.is_some_and(|soname| driver_part(&soname).is_some());
    is_driver && !is_look_alike(path)
}

fn is_look_alike(path: &ImagePath) -> bool {
    HARMLESS.matches(path).next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_driver(name: &str) -> bool {
        driver_part(&ImagePath::new(name).unwrap()).is_some()
    }

    #[test]
    fn driver_parts_are_found() {
        let parts = "run_files/NVIDIA-Linux-x86_64-387.26.run run_files/devdriver_5.0.run builds/nvidia_fs/usr/src/a.c
            builds/bin/ko-uninstaller usr/src/nvidia-580/Makefile lib/nvidia-uvm.ko.xz lib64/libcuda.so lib64/libcuda.so.1
            lib64/stubs/libcuda.so.1 lib64/stubs/libcuda.so.580.65 lib/libcudadebugger.so.1 lib/libnvidia-nvvm.so.4
            lib/libnvidia-egl-wayland.so.1 lib/libnvcuvid.so lib/libGLX_nvidia.so.0 lib/libGL.so.387.26 NVML/nvidia-smi
            NVML/nvidia-smi.1 bin/nvidia-cuda-mps-server lib/firmware/nvidia/x/gsp_tu10x.bin
            usr/local/cuda-13.0/compat/README builds/cuda_compat/LICENSE lib/libdxcore.so
            xorg/libglx.so.387.26 lib/firmware/nvidia/580.65.06/gsp.bin usr/src/nvidia-fs-2.24/a.c";
        for name in parts.split_whitespace() {
            assert!(is_driver(name), "{name}");
        }
    }

    #[test]
    fn look_alikes_stay() {
        let look_alikes = "lib64/stubs/libcuda.so lib/stubs/libnvidia-ml.so lib/stubs/libnvidia-ml.a
            lib/stubs/libnvidia-sandboxutils_loader.a doc/man/man7/libcuda.so.7 doc/man/man7/libcuda.7 lib/libcudart.so.9.1
            lib/libcudadevrt.a bin/cuda-gdb nvvm/lib64/libnvvm.so.4 bin/tileiras lib/libOpenCL.so.1 include/nvml.h
            host/libGL.so.1.5.0 lib/libGLEW.a bin/sqldrivers/libqsqlite.so lib/libcufile.so.0 include/cccl/compat/x.h
            licenses/nvidia-cublas/License.txt usr/lib/xorg/modules/extensions/libglx.so usr/src/nvidia-demo/main.cu
            vendors/nvidia.icd data/gsp.bin data/gsp_weights.bin lib/libnvidia-container.so.1 kernel/nvidia-wmi-ec-backlight.ko lib/firmware/nvidia/gm200/a.bin";
        for name in look_alikes.split_whitespace() {
            assert!(!is_driver(name), "{name}");
        }
    }
}
