//! What `inspect` says of the image of one platform. No layer is read.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::compare::{self, Side};
use super::record;
use crate::model::{BaseImage, Pin, Plan, Python, ToolkitLabels, VENV};
use crate::util::{printable, report, text};

#[derive(Serialize)]
pub struct Description {
    platform: String,
    digest: String,
    /// The layers as stored.
    size: u64,
    created: Option<String>,
    /// From the labels, which images on top of ours inherit.
    cuda: Option<ToolkitLabels>,
    /// From the record, which only an image straight from cudaimg has.
    inputs: Option<Inputs>,
    user: Option<String>,
    workdir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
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
    packages: Vec<Pin>,
    python: Option<Python>,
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
        let layers = side.layers().iter().enumerate().map(|(place, layer)| LayerLine {
            digest: layer.digest().to_string(),
            size: layer.size(),
            media_type: layer.media_type().to_string(),
            created_by: side.created_by(place),
        });
        let plan = record::recorded_plan(side).unwrap_or_else(|error| {
            report::warn(format_args!("{error:#}"));
            None
        });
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
            let made = printable(layer.created_by.as_deref().unwrap_or_default());
            [
                number.to_string(),
                text::bytes(layer.size).to_string(),
                format!("{:.19}", layer.digest),
                format!("{made:.70}"),
            ]
        });
        let mut parts = vec![
            fields.format("\n").to_string(),
            text::table(["LAYER", "SIZE", "DIGEST", "MADE BY"], layers),
        ];
        let pins = self.inputs.iter().flat_map(|inputs| {
            let wheels = inputs.python.iter().flat_map(|python| &python.wheels);
            inputs.toolkit.iter().chain(wheels).chain(inputs.packages.iter().filter(|_| packages))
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
        // NVIDIA's own images say their version and needs in the environment.
        let foreign = || variable("CUDA_VERSION").map(|version| format!("{version}, by its CUDA_VERSION"));
        let requires = variable("NVIDIA_REQUIRE_CUDA").filter(|_| cuda.is_none());
        let python = inputs.and_then(|inputs| inputs.python.as_ref());
        let support = cuda.map(|cuda| &cuda.support);
        let command = |words: &Option<Vec<String>>| words.as_ref().map(|words| format!("{words:?}"));
        vec![
            ("platform", Some(self.platform.clone())),
            ("digest", Some(self.digest.clone())),
            ("size", Some(text::bytes(self.size).to_string())),
            ("created", self.created.clone()),
            (
                "cuda",
                cuda.map(|cuda| format!("{} {}, {origin}", cuda.version, cuda.flavor.name()))
                    .or_else(foreign),
            ),
            ("components", cuda.map(|cuda| cuda.components.join(", "))),
            (
                "driver",
                support
                    .map(|it| format!("{} or later; {} to compile its PTX", it.driver_min, it.driver_paired)),
            ),
            ("requires", requires.and_then(|needs| needs.split_whitespace().next()).map(str::to_owned)),
            ("gpus", support.map(|it| format!("compute capability {} to {}", it.cc_min, it.cc_max))),
            (
                "base",
                inputs.map(|inputs| {
                    inputs
                        .base_image
                        .iter()
                        .fold(inputs.base.clone(), |name, image| format!("{name}, {image}"))
                }),
            ),
            (
                "packages",
                inputs
                    .map(|inputs| inputs.packages.len())
                    .filter(|&count| count > 0)
                    .map(|count| count.to_string()),
            ),
            (
                "python",
                python.map(|it| format!("{}, with {} packages in {VENV}", it.version, it.wheels.len())),
            ),
            ("user", self.user.clone()),
            ("workdir", self.workdir.clone()),
            ("entrypoint", command(&self.entrypoint)),
            ("cmd", command(&self.cmd)),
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
            python: plan.python.clone(),
            packages: plan.system.pins().cloned().collect(),
        }
    }
}
