//! The layer that makes a virtual environment of the installed wheels.

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use crate::model::python::PackageList;
use crate::model::{ImagePath, LinkTarget, Python, VENV};
use crate::oci::{LayerWriter, Meta, Tree};
use crate::sources::python::{InstalledWheel, launcher};

/// Debian and Ubuntu keep here the pip that `python -m venv` would install.
const SYSTEM_WHEELS: &str = "usr/share/python-wheels";
/// The `python3-*` packages keep their modules here.
const SYSTEM_MODULES: &str = "usr/lib/python3/dist-packages";

/// The wheels' layers are built without looking at `system`, the layers below, so this checks that they fit.
pub fn check_system(python: &Python, system: &Tree) -> Result<()> {
    let (venv, interpreter) = (ImagePath::new(VENV)?, python.interpreter());
    ensure!(
        system.open(&ImagePath::new(&interpreter)?).is_some(),
        "the base has no {interpreter}, for which the wheels were chosen; run `cudaimg lock --update`"
    );
    ensure!(
        system.resolve(&venv)? == venv && system.get(&venv).is_none(),
        "the base has a {VENV} of its own, or a link on the way there; choose another base for `[python]`"
    );
    Ok(())
}

/// Makes the environment use the base's interpreter. A conda environment has its own.
pub fn write_interpreter(writer: &mut LayerWriter, python: &Python, lower: &Tree) -> Result<()> {
    let (venv, name) = (ImagePath::new(VENV)?, python.name());
    writer.add_bodiless(python.site_packages(), Meta::dir())?;
    let links = [
        (format!("bin/{name}"), python.interpreter()),
        ("bin/python3".into(), name.clone()),
        ("bin/python".into(), name.clone()),
        ("lib64".into(), "lib".into()),
    ];
    for (link, target) in links {
        let link = venv.join(link)?;
        if lower.get(&link).is_none_or(|node| node.meta != Meta::dir()) {
            writer.add_bodiless(link, Meta::symlink(LinkTarget::new(target)))?;
        }
    }
    // `cudaimg run` keeps bytecode of its own for an image that lacks this line.
    let bytecode = if python.bytecode { "bytecode = true\n" } else { "" };
    let settings = format!(
        "home = /usr/bin\ninclude-system-site-packages = false\nversion = {}\n{bytecode}",
        python.version
    );
    writer.add_file(venv.join("pyvenv.cfg")?, settings.as_bytes(), false)?;
    let activate = format!("export VIRTUAL_ENV={VENV}\nexport PATH=\"{VENV}/bin:$PATH\"\n");
    writer.add_file(venv.join("bin/activate")?, activate.as_bytes(), false)?;
    // A `.pth` file's folder comes after site-packages, so a wheel wins over the system's package.
    if lower.below(&ImagePath::new(SYSTEM_MODULES)?).next().is_some() {
        let line = format!("import site; site.addsitedir(\"/{SYSTEM_MODULES}\")\n");
        writer.add_file(python.site_packages().join("system-packages.pth")?, line.as_bytes(), false)?;
    }
    if python.wheel("pip").is_none() {
        add_system_pip(writer, python, lower)?;
    }
    Ok(())
}

pub fn write_list(writer: &mut LayerWriter, wheels: &[InstalledWheel]) -> Result<()> {
    let list =
        PackageList::of(wheels.iter().map(|wheel| (wheel.name.clone(), wheel.facts.clone())).collect());
    writer.add_file(ImagePath::new(PackageList::PATH)?, &serde_json::to_vec_pretty(&list)?, false)
}

/// Python imports pip straight from the system's wheel. A pip that is installed later comes first on the path.
fn add_system_pip(writer: &mut LayerWriter, python: &Python, lower: &Tree) -> Result<()> {
    let folder = ImagePath::new(SYSTEM_WHEELS)?;
    let Some((wheel, _)) = lower.children(&folder).find(|(path, _)| path.name().starts_with_str("pip-"))
    else {
        return Ok(());
    };
    let line = format!("/{wheel}\n");
    writer.add_file(python.site_packages().join("system-pip.pth")?, line.as_bytes(), false)?;
    for name in ["pip", "pip3"] {
        let program = launcher("pip._internal.cli.main", "main");
        writer.add_file(ImagePath::new(format!("{VENV}/bin/{name}"))?, program.as_bytes(), true)?;
    }
    Ok(())
}
