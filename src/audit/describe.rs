//! The description that `inspect` gives of one platform's image. No layer is read.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::compare::{self, Side};
use super::record;
use crate::model::{BaseImage, Conda, Forwarding, Healthcheck, Pin, Plan, Python, ToolkitLabels, VENV};
use crate::util::{printable, report, text};

#[derive(Serialize)]
pub struct Description {
    platform: String,
    digest: String,
    /// The compressed size of the layers.
    size: u64,
    created: Option<String>,
    /// Read from the labels, which derived images inherit.
    cuda: Option<ToolkitLabels>,
    /// Read from the record, which derived images lack.
    inputs: Option<Inputs>,
    user: Option<String>,
    workdir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    expose: Vec<String>,
    volumes: Vec<String>,
    healthcheck: Option<Healthcheck>,
    stop_signal: Option<String>,
    env: Vec<String>,
    labels: BTreeMap<String, String>,
    layers: Vec<LayerLine>,
}

#[derive(Serialize)]
struct Inputs {
    source: &'static str,
    base: String,
    base_image: Option<String>,
    toolkit: Vec<Pin>,
    forwarding: Option<Forwarding>,
    packages: Vec<Pin>,
    python: Option<Python>,
    conda: Option<Conda>,
    /// The files and git commits that came from an address.
    downloads: Vec<Pin>,
}

#[derive(Serialize)]
struct LayerLine {
    digest: String,
    size: u64,
    media_type: String,
    created_by: Option<String>,
}

impl Description {
    pub fn of(side: Side) -> Self {
        let config = &side.variant.config;
        let run = config.config().clone().unwrap_or_default();
        let layers = side.layers().iter().enumerate().map(|(index, layer)| LayerLine {
            digest: layer.digest().to_string(),
            size: layer.size(),
            media_type: layer.media_type().to_string(),
            created_by: side.created_by(index),
        });
        let plan = record::recorded_plan(side).unwrap_or_else(|error| {
            report::warn(format_args!("{error:#}"));
            None
        });
        let sorted = |names: &Option<Vec<String>>| names.iter().flatten().cloned().sorted().collect();
        Self {
            platform: compare::platform_name(side.variant),
            digest: side.variant.descriptor.digest().to_string(),
            size: side.layers().iter().map(|layer| layer.size()).fold(0, u64::saturating_add),
            created: config.created().clone(),
            cuda: ToolkitLabels::from_config(config),
            inputs: plan.as_ref().map(Inputs::of),
            user: run.user().clone().filter(|user| !user.is_empty()),
            workdir: run.working_dir().clone().filter(|folder| !folder.is_empty()),
            entrypoint: run.entrypoint().clone(),
            cmd: run.cmd().clone(),
            expose: sorted(run.exposed_ports()),
            volumes: sorted(run.volumes()),
            healthcheck: side
                .image
                .parse(side.variant.manifest.config())
                .ok()
                .as_ref()
                .and_then(Healthcheck::in_config),
            stop_signal: run.stop_signal().clone(),
            env: run.env().clone().unwrap_or_default(),
            labels: run.labels().clone().unwrap_or_default().into_iter().collect(),
            layers: layers.collect(),
        }
    }

    /// With `packages`, the pins of the system's packages are listed too.
    pub fn text(&self, packages: bool) -> String {
        let fields = self
            .fields()
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name:12}{}", printable(&value?))));
        let layers = self.layers.iter().zip(1..).map(|(layer, number)| {
            let step = printable(layer.created_by.as_deref().unwrap_or_default());
            let size = text::bytes(layer.size).to_string();
            [number.to_string(), size, format!("{:.19}", layer.digest), format!("{step:.70}")]
        });
        let mut parts = vec![
            fields.format("\n").to_string(),
            text::table(["LAYER", "SIZE", "DIGEST", "MADE BY"], layers),
        ];
        let pins = self.inputs.iter().flat_map(|inputs| {
            let wheels = inputs.python.iter().flat_map(|python| {
                python.wheels.iter().chain(python.sources.iter().filter_map(|source| source.archive()))
            });
            let conda = inputs.conda.iter().flat_map(|conda| &conda.packages);
            inputs
                .toolkit
                .iter()
                .chain(conda)
                .chain(wheels)
                .chain(&inputs.downloads)
                .chain(inputs.packages.iter().filter(|_| packages))
        });
        let pins = pins.map(|pin| {
            let size = pin.size.map(|size| text::bytes(size).to_string()).unwrap_or_default();
            [printable(&pin.name), printable(&pin.version), size, pin.sha256.iter().join("")]
        });
        let pins = pins.collect_vec();
        parts.extend((!pins.is_empty()).then(|| text::table(["PIN", "VERSION", "SIZE", "SHA-256"], pins)));
        parts.join("\n\n")
    }

    fn fields(&self) -> Vec<(&'static str, Option<String>)> {
        let (cuda, inputs) = (self.cuda.as_ref(), self.inputs.as_ref());
        let variable =
            |name: &str| self.env.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        let origin = inputs.map_or("by its labels".into(), |inputs| format!("from {}", inputs.source));
        // NVIDIA's own images state their version and requirements in the environment.
        let foreign = || variable("CUDA_VERSION").map(|version| format!("{version}, by its CUDA_VERSION"));
        let requires = variable("NVIDIA_REQUIRE_CUDA").filter(|_| cuda.is_none());
        let python = inputs.and_then(|inputs| inputs.python.as_ref());
        let conda = inputs.and_then(|inputs| inputs.conda.as_ref());
        let forwarding = inputs.and_then(|inputs| inputs.forwarding.as_ref());
        let support = cuda.map(|cuda| &cuda.support);
        let toolkit = cuda.map(|cuda| format!("{} {}, {origin}", cuda.version, cuda.flavor.name()));
        let driver = support.map(|needs| {
            format!("{} or later; {} to compile its PTX", needs.driver_min, needs.driver_paired)
        });
        let base = inputs.map(|inputs| std::iter::once(&inputs.base).chain(&inputs.base_image).join(", "));
        let packages = inputs.map(|inputs| inputs.packages.len()).filter(|&count| count > 0);
        let python = python.map(|python| {
            format!(
                "{}, with {} packages in {VENV}",
                python.version,
                python.wheels.len() + python.sources.len()
            )
        });
        let command = |words: &Option<Vec<String>>| words.as_ref().map(|words| format!("{words:?}"));
        let listed =
            |names: &[String]| (!names.is_empty()).then(|| text::listed(&names.iter().cloned().collect()));
        vec![
            ("platform", Some(self.platform.clone())),
            ("digest", Some(self.digest.clone())),
            ("size", Some(text::bytes(self.size).to_string())),
            ("created", self.created.clone()),
            ("cuda", toolkit.or_else(foreign)),
            ("components", cuda.map(|cuda| cuda.components.join(", "))),
            ("driver", driver),
            ("requires", requires.and_then(|needs| needs.split_whitespace().next()).map(str::to_owned)),
            ("gpus", support.map(|gpus| format!("compute capability {} to {}", gpus.cc_min, gpus.cc_max))),
            ("forwards", forwarding.map(|calls| format!("{} to CUDA {}", calls.names(), calls.to))),
            ("base", base),
            ("packages", packages.map(|count| count.to_string())),
            ("python", python),
            ("conda", conda.map(|conda| format!("{} packages in {VENV}", conda.packages.len()))),
            ("user", self.user.clone()),
            ("workdir", self.workdir.clone()),
            ("entrypoint", command(&self.entrypoint)),
            ("cmd", command(&self.cmd)),
            ("expose", listed(&self.expose)),
            ("volumes", listed(&self.volumes)),
            ("healthcheck", self.healthcheck.as_ref().map(Healthcheck::to_string)),
            ("stop_signal", self.stop_signal.clone()),
        ]
    }
}

impl Inputs {
    fn of(plan: &Plan) -> Self {
        Self {
            source: plan.toolkit.source.name(),
            base: plan.system.name.to_string(),
            base_image: plan.system.image.as_ref().map(|image| match image {
                BaseImage::Registry(reference) => reference.to_string(),
                BaseImage::Layout(layout) => layout.sha256.prefixed(),
            }),
            toolkit: plan.toolkit_pins().cloned().collect(),
            forwarding: plan.forwarding.clone(),
            python: plan.python.clone(),
            conda: plan.conda.clone(),
            downloads: plan.remote_inputs().iter().map(|input| input.pin.clone()).collect(),
            packages: plan.system.pins().cloned().collect(),
        }
    }
}
