//! The image's configuration: the base's, with the toolkit's and the recipe's settings on top.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use oci_spec::image::*;

use super::role::TAG_FIELD;
use super::stack::Stack;
use crate::model::{BaseImage, ImagePath, Plan, RECORD_FIELD, ToolkitLabels};

const SHELL: &str = "/bin/bash";

pub fn of(plan: &Plan, stack: &Stack) -> Result<serde_json::Value> {
    let time =
        UNIX_EPOCH.checked_add(Duration::from_secs(plan.epoch)).context("the plan's time is out of range")?;
    let mut created = String::new();
    std::fmt::write(&mut created, format_args!("{}", humantime::format_rfc3339_seconds(time)))
        .context("the plan's time is out of range")?;

    let diff_ids = stack.layers.iter().map(|layer| layer.diff_id.prefixed()).collect_vec();
    let image = ImageConfigurationBuilder::default()
        .created(created.clone())
        .os(Os::Linux)
        .architecture(plan.platform.oci_arch())
        .config(run_settings(plan, stack, &created)?)
        .rootfs(RootFsBuilder::default().typ("layers").diff_ids(diff_ids).build()?)
        .history(history(stack, &created)?)
        .build()?;
    let mut json = serde_json::to_value(image)?;
    let lines = json["history"].as_array_mut().into_iter().flatten().rev();
    let own = stack.roles.iter().rev().filter(|(role, _)| role.history().is_some());
    for (line, (role, _)) in lines.zip(own) {
        line[TAG_FIELD] = serde_json::to_value(role.tag())?;
    }
    json[RECORD_FIELD] = serde_json::to_value(&plan.record)?;
    Ok(json)
}

fn run_settings(plan: &Plan, stack: &Stack, created: &str) -> Result<Config> {
    let own = &plan.settings;
    let mut config = stack.base.as_ref().and_then(|base| base.config().clone()).unwrap_or_default();
    config.set_env(Some(stack.env.iter().map(|(name, value)| format!("{name}={value}")).collect()));
    let inherited = config.labels().clone().unwrap_or_default();
    config.set_labels(Some(
        inherited.into_iter().chain(labels(plan, created)).chain(own.labels.clone()).collect(),
    ));
    config.set_user(own.user.clone().or(config.user().clone()));
    // A command may name paths from the folder that it has always started in.
    let has_command = own.entrypoint.is_some() || own.cmd.is_some() || config.entrypoint().is_some();
    let home = stack.home.clone().filter(|_| !has_command);
    let of_base = config.working_dir().clone();
    config.set_working_dir(
        own.workdir.clone().or(of_base.clone().filter(|it| !it.is_empty())).or(home).or(of_base),
    );

    // As in a Dockerfile, a new entry point drops the arguments of the old one.
    if own.entrypoint.is_some() {
        config.set_entrypoint(own.entrypoint.clone()).set_cmd(None);
    }
    let has_shell = stack.tree.open(&ImagePath::new(SHELL)?).is_some();
    let shell = (has_shell && config.entrypoint().is_none()).then(|| vec![SHELL.to_owned()]);
    config.set_cmd(own.cmd.clone().or(config.cmd().clone()).or(shell));
    Ok(config)
}

fn labels(plan: &Plan, created: &str) -> BTreeMap<String, String> {
    let title = format!("CUDA {} {}", plan.version, plan.flavor.name());
    let mut labels = ToolkitLabels::of(plan).labels();
    let mut add = |name: &str, value: &str| labels.insert(name.to_owned(), value.to_owned());
    add(ANNOTATION_TITLE, &title);
    add(ANNOTATION_DESCRIPTION, &format!("{title} without the driver, built by cudaimg"));
    add(ANNOTATION_VERSION, &plan.version.to_string());
    add(ANNOTATION_CREATED, created);
    add(ANNOTATION_LICENSES, "LicenseRef-NVIDIA-CUDA-EULA");
    if let Some(BaseImage::Registry(base)) = &plan.system.image {
        add(ANNOTATION_BASE_IMAGE_NAME, &base.name);
        add(ANNOTATION_BASE_IMAGE_DIGEST, &base.digest.prefixed());
    }
    labels
}

/// Engines pair history with layers by position, so every layer must have exactly one line.
fn history(stack: &Stack, created: &str) -> Result<Vec<History>> {
    let line =
        |said: &str| HistoryBuilder::default().created(created).created_by(said).comment("cudaimg").build();
    let own = stack.roles.iter().filter_map(|(role, _)| role.history()).collect_vec();
    let base_layers = stack.layers.len() - own.len();
    let mut lines = stack.base.as_ref().and_then(|base| base.history().clone()).unwrap_or_default();
    let described = lines.iter().filter(|line| line.empty_layer() != Some(true)).count();
    ensure!(described <= base_layers, "the base image's history describes more layers than it has");
    let undescribed = std::iter::repeat_n("base image", base_layers - described);
    for said in undescribed.chain(own.iter().map(String::as_str)) {
        lines.push(line(said)?);
    }
    Ok(lines)
}
