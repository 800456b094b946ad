//! An image's bill of materials.

mod python;
mod spdx;

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::recorded_image::RecordedImage;
use crate::assemble::{LayerKind, LayerTag};
use crate::model::python::PackageList;
use crate::model::{
    BaseImage, FORWARD_FOLDER, Forwarding, Pin, PinnedReference, PinnedRemote, Plan, Sha256, Shape,
    SourceKind,
};
use crate::net::BuildCache;
use crate::oci;
use crate::sources::debian::copyright;
use crate::sources::{InstalledPackage, Inventory, address_of};
use crate::util::Address;
use spdx::{DOCUMENT_ID, OPERATING_SYSTEM, SpdxDocument, SpdxPackage, purl};

const NVIDIA: &str = "NVIDIA Corporation";
const CONTAINS: &str = "CONTAINS";
const GENERATED_FROM: &str = "GENERATED_FROM";

pub fn of(subject: &RecordedImage, cache: &BuildCache) -> Result<Value> {
    let (plan, digest) = (&subject.plan, oci::digest_of(&subject.variant.descriptor)?);
    let mut document = SpdxDocument::default();
    let image = document.add(DOCUMENT_ID, "DESCRIBES", container(&subject.name(), digest, ""));
    if let Some(base) = &plan.system.image {
        document.add(&image, "DESCENDANT_OF", base_image(base));
    }
    add_toolkit(&mut document, &image, plan);
    // The toolkit's and Python's layers are large and hold no system packages, so they are not read.
    let mut layers = LayerTag::of_layers(&subject.image, &subject.variant)?;
    layers.retain(|(_, tag)| {
        !matches!(tag, Some(LayerTag { kind: LayerKind::Toolkit | LayerKind::Python, .. }))
    });
    let inventory =
        Inventory::of(&subject.image, &layers.iter().map(|(layer, _)| *layer).collect_vec(), cache)?;
    add_system(&mut document, &image, plan, &inventory);
    let mut list = PackageList::parse(inventory.read(PackageList::CONDA_PATH));
    for pin in plan.conda_pins() {
        let package =
            python::conda_package(&mut document, pin, list.packages.remove(&pin.name).unwrap_or_default());
        document.add(&image, CONTAINS, package);
    }
    if let Some(environment) = &plan.python {
        let mut list = PackageList::parse(inventory.read(PackageList::PATH));
        for pin in &environment.wheels {
            let facts = list.packages.remove(&pin.name).unwrap_or_default();
            let package = python::package(&mut document, environment, pin, facts);
            document.add(&image, CONTAINS, package);
        }
        for source in &environment.sources {
            let facts = list.packages.remove(&source.build.name).unwrap_or_default();
            python::add_built(&mut document, &image, environment, source, facts);
        }
    }
    let of_builders = plan.record.builders.values().flat_map(|builder| builder.remote_inputs());
    for input in plan.remote_inputs().into_iter().chain(of_builders).unique_by(|input| &input.pin.file) {
        let is_copied = plan.files.iter().any(|file| file.from.remote() == Some(input))
            || plan.steps.iter().any(|step| step.ship && step.output.as_ref() == Some(input));
        document.add(&image, if is_copied { CONTAINS } else { GENERATED_FROM }, remote(input));
    }
    Ok(document.finish(&subject.name(), digest, subject.created()))
}

fn container(name: &str, digest: Sha256, repository: &str) -> SpdxPackage {
    SpdxPackage {
        name: name.into(),
        version: digest.prefixed(),
        purpose: Some("CONTAINER"),
        purl: purl("oci", name, &digest.prefixed(), &[("repository_url", repository)]),
        sha256: Some(digest),
        ..SpdxPackage::default()
    }
}

fn base_image(base: &BaseImage) -> SpdxPackage {
    match base {
        BaseImage::Layout(local) => container("base", local.sha256, ""),
        BaseImage::Registry(PinnedReference { reference, digest, .. }) => {
            container(reference.repository.rsplit('/').next().unwrap_or_default(), *digest, &reference.name())
        }
    }
}

fn remote(PinnedRemote { pin, shape, .. }: &PinnedRemote) -> SpdxPackage {
    let checksum = pin.sha256.map(|sha256| sha256.prefixed()).unwrap_or_default();
    let purpose = match shape {
        Shape::File { .. } => "FILE",
        Shape::Archive { .. } | Shape::Output => "ARCHIVE",
        Shape::Git => "SOURCE",
    };
    let purl = purl("generic", &pin.name, &pin.version, &[("checksum", &checksum)]);
    SpdxPackage { purpose: Some(purpose), purl, ..SpdxPackage::of_download(pin) }
}

fn add_toolkit(document: &mut SpdxDocument, image: &str, plan: &Plan) {
    // With `--app` the image keeps only the libraries that the program loads.
    let holds = if plan.app.is_some() { GENERATED_FROM } else { CONTAINS };
    let eula = document.licence(
        "NVIDIA CUDA EULA",
        "NVIDIA's licence agreement for the CUDA Toolkit. The text that came with this version applies; \
         the current one is at https://docs.nvidia.com/cuda/eula/."
            .into(),
    );
    let version = plan.version.to_string();
    let nvidia = |name: String| SpdxPackage {
        purl: purl("generic/nvidia", &name, &version, &[]),
        name,
        version: version.clone(),
        supplier: Some(NVIDIA.into()),
        licence: Some(eula.clone()),
        ..SpdxPackage::default()
    };
    let toolkit = document.add(image, holds, nvidia("cuda-toolkit".into()));
    for Forwarding { from, wheels, .. } in plan.forwarding.iter() {
        for (folder, pin) in wheels {
            let comment = format!("Serves the calls of CUDA {from} on newer cards.");
            let package = wheel(document, pin, &format!("{FORWARD_FOLDER}/{folder}"), comment);
            document.add(image, holds, package);
        }
    }
    let of_conda = plan.toolkit.inputs.iter().filter(|input| input.source == SourceKind::Conda);
    for pin in of_conda.flat_map(|input| &input.pins).filter(|pin| plan.installed_in(pin).is_none()) {
        let package = python::conda_package(document, pin, Default::default());
        document.add(
            &toolkit,
            CONTAINS,
            SpdxPackage { supplier: Some(NVIDIA.into()), licence: Some(eula.clone()), ..package },
        );
    }
    let shared = plan
        .toolkit
        .inputs
        .iter()
        .find(|input| input.component.is_none() && input.source != SourceKind::Conda);
    let runfiles = shared
        .iter()
        .flat_map(|input| input.pins.iter().map(|pin| runfile(pin, address_of(plan, input, pin), &eula)));
    let runfiles = runfiles.map(|file| document.add(&toolkit, GENERATED_FROM, file)).collect_vec();

    for (component, selected) in &plan.toolkit.selected {
        let (owner, relation) =
            if selected.flavor.is_none() { (image, holds) } else { (toolkit.as_str(), CONTAINS) };
        if let Some(input) = plan.toolkit.own_input(component) {
            for pin in input
                .pins
                .iter()
                .filter(|pin| plan.installing(pin).is_none() && input.source != SourceKind::Conda)
            {
                let package = if pin.file.ends_with(".whl") {
                    let licences = format!("{}/licenses/{}", plan.root(), pin.name);
                    wheel(document, pin, &licences, format!("Part of the component {component}."))
                } else {
                    let purl = purl("generic/nvidia", &pin.name, &pin.version, &[]);
                    SpdxPackage {
                        purl,
                        supplier: Some(NVIDIA.into()),
                        url: address_of(plan, input, pin).map(|url| url.to_string()),
                        ..SpdxPackage::of_download(pin)
                    }
                };
                document.add(owner, relation, package);
            }
        } else if shared.is_some() {
            let id = document.add(&toolkit, CONTAINS, nvidia(format!("cuda-{component}")));
            runfiles.iter().for_each(|runfile| document.relate(&id, GENERATED_FROM, runfile));
        }
    }
}

fn runfile(pin: &Pin, url: Option<Address>, eula: &str) -> SpdxPackage {
    let url = url.map(|url| url.to_string());
    let name = format!("cuda-{}-runfile", pin.name);
    let checksum = pin.sha256.map(|sha256| sha256.prefixed()).unwrap_or_default();
    let qualifiers = [("checksum", checksum.as_str()), ("download_url", url.as_deref().unwrap_or_default())];
    SpdxPackage {
        purl: purl("generic/nvidia", &name, &pin.version, &qualifiers),
        name,
        purpose: Some("INSTALL"),
        // A file that the user pinned could be anybody's.
        supplier: url.as_ref().map(|_| NVIDIA.into()),
        licence: url.as_ref().map(|_| eula.into()),
        url,
        ..SpdxPackage::of_download(pin)
    }
}

/// Each wheel has its own licence, which may differ from the toolkit's.
fn wheel(document: &mut SpdxDocument, pin: &Pin, licences: &str, comment: String) -> SpdxPackage {
    let terms = format!(
        "The terms that NVIDIA ships inside {}. Images of the toolkit keep them in {licences}.",
        pin.file_name()
    );
    SpdxPackage {
        purl: purl("pypi", &pin.name, &pin.version, &[("file_name", pin.file_name())]),
        supplier: Some(NVIDIA.into()),
        licence: Some(document.licence(&pin.name, terms)),
        comment: Some(comment),
        ..SpdxPackage::of_download(pin)
    }
}

fn add_system(document: &mut SpdxDocument, image: &str, plan: &Plan, system: &Inventory) {
    let (vendor, release) = system.distribution();
    let kind = format!("deb/{}", spdx::escaped(&vendor));
    let distro = if release.is_empty() { String::new() } else { format!("{vendor}-{release}") };
    let mut pins = plan.system.pins().collect_vec();
    let owner = if release.is_empty() {
        image.to_owned()
    } else {
        let (name, version, purpose) = (vendor.clone(), release.to_owned(), Some(OPERATING_SYSTEM));
        document.add(image, CONTAINS, SpdxPackage { name, version, purpose, ..SpdxPackage::default() })
    };
    for InstalledPackage { name, version, architecture, source } in system.packages() {
        let is_native = [plan.platform.debian_arch(), "all"].contains(&architecture.as_str());
        let pinned_as = if is_native { name.clone() } else { format!("{name}:{architecture}") };
        let pin = pins.extract_if(.., |pin| pin.name == pinned_as && pin.version == version).next();
        let mut origin = pin.map_or_else(SpdxPackage::default, SpdxPackage::of_download);
        let (mut kind, mut distro) = (kind.clone(), distro.as_str());
        if let Some(pin) = pin.filter(|pin| pin.repository.is_some()) {
            origin.supplier = pin.supplier.clone();
            let vendor = pin.supplier.as_deref().unwrap_or("unknown").to_lowercase();
            (kind, distro) = (format!("deb/{}", spdx::escaped(&vendor)), "");
        }
        let (licence, comment) = system.copyright(&name).map_or((None, None), |(path, licences)| {
            let owner = String::from_utf8_lossy(path.parent().name()).into_owned();
            let custom = |short: &str| {
                let text = format!("The licence {short:?} in /{path} in the image.");
                document.licence(&format!("{owner} {short}"), text)
            };
            (copyright::expression(&licences, custom), Some(format!("Its copyright file is /{path}.")))
        });
        let qualifiers = [("arch", architecture.as_str()), ("distro", distro), ("upstream", &source)];
        let purl = purl(&kind, &name, &version, &qualifiers);
        let source_name = if source.is_empty() { &name } else { &source };
        let source = Some(if source_name.contains('@') {
            source_name.replace('@', " ")
        } else {
            format!("{source_name} {version}")
        });
        let package = SpdxPackage { name, version, purl, licence, comment, source, ..origin };
        document.add(&owner, CONTAINS, package);
    }
    // The remaining pins are not installed and only supplied files. They get no package URL, or scanners
    // would count them as installed.
    for pin in pins {
        document.add(image, GENERATED_FROM, SpdxPackage::of_download(pin));
    }
}
