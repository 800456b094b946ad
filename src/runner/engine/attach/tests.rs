//! The files under `replies/` are excerpts of real engines' replies. The additions for newer
//! engines and NVIDIA's container toolkit follow the API's reference.

use serde_json::{Value, json};

use super::*;
use crate::gpu::{DriverFile, Host};
use crate::runner::job::LoadedImage;
use AttachMethod::{Cdi, DeviceRequest, Direct, Runtime};

const DOCKER: &str = include_str!("replies/docker-20.10.json");
const PODMAN: &str = include_str!("replies/podman-4.3.json");
const DOCKER_WITH_CDI: &str = include_str!("replies/docker-26.1.json");
const PODMAN_WITH_CDI: &str = include_str!("replies/podman-5.4.json");
const ALL_METHODS: [AttachMethod; 4] = [Cdi, DeviceRequest, Runtime, Direct];

fn engine(recorded: &str, change: impl FnOnce(&mut Value)) -> EngineInfo {
    let mut replies: Value = serde_json::from_str(recorded).unwrap();
    change(&mut replies);
    let version = serde_json::from_value(replies["version"].take()).unwrap();
    EngineInfo::from_replies(version, serde_json::from_value(replies["info"].take()).unwrap(), true)
}

fn docker_with_toolkit() -> EngineInfo {
    engine(DOCKER_WITH_CDI, |replies| {
        replies["version"]["ApiVersion"] = json!("1.50");
        replies["info"]["Runtimes"]["nvidia"] = json!({"path": "nvidia-container-runtime"});
        replies["info"]["DiscoveredDevices"] = json!([{"Source": "cdi", "ID": "nvidia.com/gpu=GPU-b2"}]);
    })
}

fn gpus(engine: &EngineInfo, platform: Platform) -> Gpus {
    let card = Card { index: 1, uuid: Some("GPU-b2".into()), ..Default::default() };
    let file = |path: &str, name: &str| DriverFile { path: path.into(), names: vec![name.into()] };
    let image = LoadedImage { platform, ..LoadedImage::blank() };
    let mut gpus = Gpus::new(engine, gpu_request(&Host::default(), &[card]), &Job::new(&image));
    gpus.driver.data_files.clear();
    gpus.driver.nodes = vec!["/dev/nvidiactl".into(), "/dev/nvidia3".into()];
    gpus.driver.libraries = vec![file("/usr/lib/libcuda.so.340.108", "libcuda.so.1")];
    gpus.driver.programs = vec![file("/usr/bin/nvidia-smi", "nvidia-smi")];
    gpus
}

fn request(gpus: &Gpus, method: AttachMethod) -> Value {
    let image = LoadedImage {
        id: "image".into(),
        platform: gpus.driver.platform,
        env: [("PATH".into(), "/usr/bin".into())].into(),
        ..LoadedImage::blank()
    };
    let host = Host::default();
    let job = Job { gpus: Some(gpu_request(&host, &gpus.driver.cards)), ..Job::new(&image) };
    let mut request = gpus.attach(method, job);
    // Under SELinux, no method opens the card without this.
    assert_eq!(host_config(&mut request).security_opt.take().unwrap(), ["label=disable"]);
    serde_json::to_value(ContainerCreateBody { image: None, ..request }).unwrap()
}

fn gpu_request<'a>(host: &'a Host, cards: &'a [Card]) -> GpuRequest<'a> {
    GpuRequest { host, cards, ordered: false, display: false, method: None }
}

fn methods(engine: &EngineInfo) -> Vec<AttachMethod> {
    gpus(engine, Platform::Amd64).methods(engine)
}

#[test]
fn docker_is_offered_what_it_knows() {
    assert_eq!(methods(&docker_with_toolkit()), ALL_METHODS);
    assert_eq!(methods(&engine(DOCKER, |_| ())), [DeviceRequest, Direct]);
    assert_eq!(
        methods(&engine(DOCKER, |replies| replies["version"]["ApiVersion"] = json!("1.39"))),
        [Direct]
    );
    assert_eq!(methods(&EngineInfo { local: false, ..docker_with_toolkit() }), ALL_METHODS[..3]);
}

#[test]
fn podman_is_not_offered_what_it_would_drop_silently() {
    let podman = |recorded| EngineInfo {
        cdi_devices: vec!["nvidia.com/gpu=GPU-b2".into()],
        ..engine(recorded, |replies| {
            replies["info"]["Runtimes"]["nvidia"] = json!({"path": "nvidia-container-runtime"});
        })
    };
    assert_eq!(methods(&podman(PODMAN)), [Direct]);
    assert_eq!(methods(&podman(PODMAN_WITH_CDI)), [Cdi, Direct]);
}

#[test]
fn a_docker_that_lists_no_devices_has_its_specifications_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("nvidia.yaml"), "kind: nvidia.com/gpu\ndevices:\n- name: \"1\"")
        .unwrap();
    let docker = engine(DOCKER_WITH_CDI, |replies| replies["info"]["CDISpecDirs"][1] = json!(folder.path()));
    assert_eq!(docker.cdi_folders[0], "/etc/cdi");
    let docker = EngineInfo { cdi_folders: docker.cdi_folders[1..].to_vec(), ..docker };
    assert_eq!(gpus(&docker, Platform::Amd64).cdi_names, ["nvidia.com/gpu=1"]);
    assert_eq!(methods(&docker), [Cdi, DeviceRequest, Direct]);
}

#[test]
fn the_toolkits_three_ways_name_the_card_by_uuid() {
    let gpus = gpus(&docker_with_toolkit(), Platform::Amd64);
    assert_eq!(
        request(&gpus, Cdi)["HostConfig"],
        json!({"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=GPU-b2"]}]})
    );
    let env = [
        "NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility,video",
        "NVIDIA_VISIBLE_DEVICES=GPU-b2",
        "PATH=/usr/bin",
    ];
    assert_eq!(
        request(&gpus, DeviceRequest),
        json!({"Env": env, "HostConfig": {"DeviceRequests": [{"DeviceIDs": ["GPU-b2"], "Capabilities": [["gpu"]]}]}})
    );
    assert_eq!(request(&gpus, Runtime), json!({"Env": env, "HostConfig": {"Runtime": "nvidia"}}));
}

#[test]
fn the_images_capabilities_are_kept_and_the_users_are_exact() {
    let capabilities = |of_image: &str, of_user: Option<&str>, display| {
        let image =
            LoadedImage { env: [(CAPABILITIES.into(), of_image.into())].into(), ..LoadedImage::blank() };
        let mut job = Job::new(&image);
        of_user.into_iter().for_each(|list| job.set(CAPABILITIES, list));
        HostDriver::new(GpuRequest { display, ..gpu_request(&Host::default(), &[]) }, &job).capabilities
    };
    assert_eq!(capabilities("compute, ngx", None, false), "compute,graphics,ngx,utility,video");
    assert_eq!(capabilities("all", None, true), "all");
    assert_eq!(capabilities("all", Some("compute"), false), "compute");
    assert_eq!(capabilities("", Some("compute"), true), "compute,display,graphics");
}

#[test]
fn an_old_driver_with_no_uvm_node_is_attached_directly() {
    let device = |path| json!({"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"});
    let bind = |source, target| json!({"Type": "bind", "Source": source, "Target": target, "ReadOnly": true});
    let expected = json!({
        "Env": [
            "LD_LIBRARY_PATH=/usr/local/nvidia/lib64",
            "NVIDIA_VISIBLE_DEVICES=void",
            "PATH=/usr/local/nvidia/bin:/usr/bin",
        ],
        "HostConfig": {
            "Devices": [device("/dev/nvidiactl"), device("/dev/nvidia3")],
            "Mounts": [
                bind("/usr/lib/libcuda.so.340.108", "/usr/local/nvidia/lib64/libcuda.so.1"),
                bind("/usr/bin/nvidia-smi", "/usr/local/nvidia/bin/nvidia-smi"),
            ],
        },
    });
    assert_eq!(request(&gpus(&engine(DOCKER, |_| ()), Platform::Amd64), Direct), expected);
}

#[test]
fn a_386_image_gets_the_32_bit_driver() {
    let docker = docker_with_toolkit();
    let gpus = gpus(&docker, Platform::I386);
    assert_eq!(gpus.methods(&docker), [Direct, DeviceRequest, Runtime]);
    let mounts = &request(&gpus, Direct)["HostConfig"]["Mounts"];
    assert_eq!(mounts[0]["Target"], "/usr/local/nvidia/lib/libcuda.so.1");
    assert!(request(&gpus, DeviceRequest).to_string().contains("compat32"));
}

#[test]
fn wsl_gets_the_driver_store() {
    let mut gpus = gpus(&engine(DOCKER, |_| ()), Platform::Amd64);
    gpus.driver.wsl = true;
    let request = request(&gpus, Direct);
    assert_eq!(request["HostConfig"]["Mounts"][2]["Source"], "/usr/lib/wsl");
}
