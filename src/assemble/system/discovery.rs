//! The files by which other programs find the toolkit and a mounted driver without environment variables.

use anyhow::Result;
use itertools::Itertools;

use crate::model::{ImagePath, Plan, Python, VENV};
use crate::oci::{Kind, LayerWriter, RootFs};

/// Each file names a library of the driver, and has no effect until that library is mounted.
/// NVIDIA's container toolkit mounts the host's own files over the last two.
const VENDOR_FILES: [(&str, &str); 3] = [
    ("/etc/OpenCL/vendors/nvidia.icd", "libnvidia-opencl.so.1\n"),
    (
        "/usr/share/glvnd/egl_vendor.d/10_nvidia.json",
        "{ \"file_format_version\": \"1.0.0\", \"ICD\": { \"library_path\": \"libEGL_nvidia.so.0\" } }\n",
    ),
    (
        "/etc/vulkan/icd.d/nvidia_icd.json",
        "{ \"file_format_version\": \"1.0.0\", \"ICD\": { \"library_path\": \"libGLX_nvidia.so.0\", \"api_version\": \"1.3.0\" } }\n",
    ),
];

/// Writes each file, unless the base or the recipe has one at its path.
pub fn write(writer: &mut LayerWriter, root: &mut RootFs, plan: &Plan) -> Result<()> {
    let vendor_files = VENDOR_FILES.map(|(path, text)| (path.to_owned(), text.to_owned()));
    let of_toolkit = [pkg_config_files(root, plan), launchers(root, plan)].concat();
    for (path, text) in vendor_files.into_iter().chain(of_toolkit).chain(nvtx_for_cmake(root, plan)) {
        let path = writer.real_path(&ImagePath::new(path)?)?;
        if root.tree.get(&path).is_none() {
            writer.add_file(path.clone(), text.as_bytes(), text.starts_with("#!"))?;
            root.copy_nodes(writer, &path);
        }
    }
    Ok(())
}

/// Debian 12's CMake fails in `find_package(CUDAToolkit)` without libnvToolsExt, which newer toolkits lack.
/// NVTX is header-only there, so an empty archive serves.
fn nvtx_for_cmake(root: &RootFs, plan: &Plan) -> Option<(String, String)> {
    let in_toolkit = |path: &str| root.exists(&format!("{}/{path}", plan.root()));
    let is_needed = root.exists("/usr/share/cmake-3.25/Modules/FindCUDAToolkit.cmake")
        && in_toolkit("bin/nvcc")
        && !in_toolkit(&format!("{}/libnvToolsExt.so", plan.platform.cuda_lib()));
    is_needed.then(|| ("/usr/local/lib/libnvToolsExt.a".to_owned(), "!<arch>\n".to_owned()))
}

/// The name and mode of each entry of `folder` that has a shell-safe name and leads to a toolkit file.
fn files_in(root: &RootFs, plan: &Plan, folder: &str) -> Vec<(String, u32)> {
    let real = |path: &str| root.tree.open(&ImagePath::lexical(path)).map(|(real, _)| real);
    let Some((toolkit, folder)) = real(&plan.root()).zip(real(folder)) else { return Vec::new() };
    let file = |path: &ImagePath| {
        let (real, node) = root.tree.open(path)?;
        let is_plain = path.name().iter().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(byte));
        let homes = [
            Some(toolkit.clone()),
            plan.python.as_ref().map(Python::site_packages),
            plan.conda.as_ref().map(|_| ImagePath::lexical(VENV)),
        ];
        let is_own = homes.iter().flatten().any(|home| real.strip_prefix(home).is_some())
            && node.meta.kind != Kind::Dir;
        (is_plain && is_own).then(|| (String::from_utf8_lossy(path.name()).into_owned(), node.meta.mode))
    };
    root.tree.children(folder).filter_map(|(path, _)| file(path)).collect()
}

/// A file such as `cublas-12.8.pc` for each linkable library. NVIDIA names most of them in lower case.
fn pkg_config_files(root: &RootFs, plan: &Plan) -> Vec<(String, String)> {
    let (prefix, series) = (plan.root(), plan.version.series());
    if !root.exists(&format!("{prefix}/include/cuda.h")) {
        return Vec::new();
    }
    let mut files = Vec::new();
    for folder in [plan.platform.cuda_lib().to_owned(), format!("{}/stubs", plan.platform.cuda_lib())] {
        for (file, _) in files_in(root, plan, &format!("{prefix}/{folder}")) {
            let Some(name) = file.strip_prefix("lib").and_then(|rest| rest.strip_suffix(".so")) else {
                continue;
            };
            let text = format!(
                "cudaroot={prefix}\nlibdir=${{cudaroot}}/{folder}\nincludedir=${{cudaroot}}/include\n\n\
                 Name: {name}\nDescription: {file} of CUDA {series}\nVersion: {series}\n\
                 Libs: -L${{libdir}} -l{name}\nCflags: -I${{includedir}}\n"
            );
            let names = [name.to_owned(), name.to_lowercase()].into_iter().dedup();
            files
                .extend(names.map(|name| (format!("/usr/share/pkgconfig/{name}-{series}.pc"), text.clone())));
        }
    }
    files
}

/// Launchers serve `sudo`, cron and shells that read no profile. Links would not work, since nvcc looks for
/// its helpers beside the path that it was called by.
fn launchers(root: &RootFs, plan: &Plan) -> Vec<(String, String)> {
    let folder = format!("{}/bin", plan.root());
    let programs = files_in(root, plan, &folder).into_iter().filter(|(name, mode)| {
        mode & 0o111 != 0 && !name.ends_with(".profile") && !root.exists(&format!("/usr/bin/{name}"))
    });
    let launcher =
        |(name, _)| (format!("/usr/local/bin/{name}"), format!("#!/bin/sh\nexec {folder}/{name} \"$@\"\n"));
    programs.filter(|_| root.exists("/bin/sh")).map(launcher).collect()
}
