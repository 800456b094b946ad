//! What `--load` sends, to an engine that only keeps lists. `e2e/load.rs` has the real ones.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::*;

const BUILD: &str = "build recipe.toml --lock fixture.lock --mirror mirror --offline --load";
const FILES: &str =
    "flavor = 'base'\nfiles = [{ from = 'note', to = '/note' }, { from = 'data', to = '/data' }]";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Classic,
    Containerd,
    Podman,
}

#[derive(Default)]
struct State {
    /// By ID and by name.
    images: BTreeMap<String, Value>,
    /// For each archive, how many layers it left out.
    left_out: Vec<usize>,
    wants_all: bool,
}

struct Machine {
    sandbox: Sandbox,
    host: String,
    state: Arc<Mutex<State>>,
    layers: usize,
}

impl Machine {
    /// With an image loaded as `app:1`.
    fn with(kind: Kind) -> Self {
        let (sandbox, state) = (Sandbox::with_system(FILES, &[]), Arc::<Mutex<State>>::default());
        sandbox.write("note", "first");
        sandbox.write("data", "data");
        let shared = state.clone();
        let host = serve_http(move |call, body| {
            let (status, reply) = shared.lock().unwrap().answer(kind, call, body);
            Some(Reply::new(status).header("Content-Type", "application/json").body(reply.to_string()))
        });
        let mut machine = Self { sandbox, host, state, layers: 0 };
        let built = machine.load("-t app:1 --json").exits(0).says("Waiting for").json();
        machine.layers = built[0]["platforms"][0]["layers"].as_array().unwrap().len();
        assert_eq!(machine.sent(), [machine.layers]);
        machine
    }

    fn load(&self, options: &str) -> Ran {
        let mut command = self.sandbox.command(&format!("{BUILD} {options}"));
        run(command.env("DOCKER_HOST", format!("tcp://{}", self.host)))
    }

    /// How many layers each archive held, since this was last asked.
    fn sent(&self) -> Vec<usize> {
        self.state.lock().unwrap().left_out.drain(..).map(|count| self.layers - count).collect()
    }

    /// Alters the lowest layer in the cache, but not its size or time.
    fn damage_a_layer(&self) {
        let built = self.sandbox.ok(&BUILD.replace("--load", "--json")).json();
        let digest = built[0]["platforms"][0]["layers"][0]["digest"].as_str().unwrap();
        let path = self.sandbox.path(digest.replace("sha256:", "cache/v1/blobs/"));
        let (mut bytes, time) = (std::fs::read(&path).unwrap(), path.metadata().unwrap().modified().unwrap());
        bytes[20] ^= 1;
        std::fs::write(&path, bytes).unwrap();
        std::fs::File::open(path).unwrap().set_modified(time).unwrap();
    }
}

impl State {
    fn answer(&mut self, kind: Kind, call: &Call, body: &mut dyn Read) -> (u16, Value) {
        let name = call.path().split_once("/images/").and_then(|(_, rest)| rest.strip_suffix("/json"));
        let reply = match call.path().rsplit('/').next().unwrap() {
            "version" => {
                let part = if kind == Kind::Podman { "Podman Engine" } else { "Engine" };
                json!({"Version": "29", "ApiVersion": "1.44", "Components": [{"Name": part, "Version": "29"}]})
            }
            "info" if kind == Kind::Containerd => {
                json!({"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]})
            }
            "info" | "tag" => json!({}),
            "load" => return self.load(kind, body),
            _ => match name.map(|name| self.images.get(name)) {
                Some(Some(image)) => {
                    json!({"Id": image["Id"], "Architecture": "amd64", "RootFS": image["RootFS"]})
                }
                Some(None) => return (404, json!({"message": "no such image"})),
                None => self.images.values().cloned().collect(),
            },
        };
        (200, reply)
    }

    fn load(&mut self, kind: Kind, body: &mut dyn Read) -> (u16, Value) {
        let mut members = BTreeMap::new();
        for mut member in tar::Archive::new(body).entries().unwrap().flatten() {
            let name = member.path().unwrap().display().to_string();
            member.read_to_end(members.entry(name).or_default()).unwrap();
        }
        let json = |name: &str| serde_json::from_slice::<Value>(&members[name]).unwrap();
        let entry = &json("manifest.json")[0];
        let layers = entry["Layers"].as_array().unwrap();
        let left_out = layers.iter().filter(|it| !members.contains_key(it.as_str().unwrap())).count();
        self.left_out.push(left_out);
        if self.wants_all && left_out > 0 {
            return (500, json!({"message": "no such file or directory"}));
        }
        let config = entry["Config"].as_str().unwrap();
        let id = match kind {
            Kind::Containerd => json("index.json")["manifests"][0]["digest"].as_str().unwrap().to_owned(),
            _ => config.replace("blobs/sha256/", "sha256:"),
        };
        let image = json!({
            "Id": id, "ParentId": "", "RepoTags": [], "RepoDigests": [], "Labels": {},
            "Created": 0, "Size": 0, "SharedSize": 0, "Containers": 0,
            "RootFS": {"Type": "layers", "Layers": json(config)["rootfs"]["diff_ids"]},
        });
        self.images.extend([(entry["RepoTags"][0].as_str().unwrap().into(), image.clone()), (id, image)]);
        (200, json!({"stream": "Loaded image"}))
    }
}

#[test]
fn a_changed_file_is_sent_alone_or_to_the_classic_store_with_all_above_it() {
    for (kind, count) in [(Kind::Classic, 3), (Kind::Containerd, 1), (Kind::Podman, 1)] {
        let machine = Machine::with(kind);
        machine.sandbox.write("note", "second");
        machine.load("-t app:1").exits(0).says(&format!("Loading {count} of {} layers", machine.layers));
        machine.load("-t app:1").exits(0);
        assert_eq!(machine.sent(), [count]);
    }
}

#[test]
fn an_image_of_another_name_is_looked_for_if_there_is_much_to_send() {
    let (machine, mut noise) = (Machine::with(Kind::Podman), vec![0; 9 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut noise);
    machine.sandbox.write("data", noise);
    machine.load("-t app:2").exits(0);
    assert_eq!(machine.sent(), [1]);
}

#[test]
fn containerds_store_gets_every_blob_that_it_has_only_in_another_compression() {
    let machine = Machine::with(Kind::Containerd);
    machine.load("-t app:1 --compression zstd").exits(0);
    assert_eq!(machine.sent(), [machine.layers]);
}

#[test]
fn an_engine_that_refuses_the_new_layers_alone_gets_all() {
    let machine = Machine::with(Kind::Podman);
    machine.state.lock().unwrap().wants_all = true;
    machine.sandbox.write("note", "second");
    machine.load("-t app:1").exits(0).says("did not take the new layers alone");
    assert_eq!(machine.sent(), [1, machine.layers]);
}

#[test]
fn a_damaged_layer_is_not_read_until_it_must_be_sent_and_is_then_made_again() {
    let machine = Machine::with(Kind::Classic);
    machine.damage_a_layer();
    machine.sandbox.write("note", "second");
    let thin = machine.load("-t app:1").exits(0);
    assert!(!thin.stderr.contains("installing"), "{}", thin.stderr);
    machine.state.lock().unwrap().images.clear();
    let whole = machine.load("-t app:1").exits(0).says("is damaged").says("installing tiny base");
    assert_eq!((whole.stdout, machine.sent()), (thin.stdout, vec![3, machine.layers]));
}

#[test]
fn a_build_with_no_destination_suggests_what_needs_no_engine() {
    let sandbox = Sandbox::with_system("flavor = 'base'", &[]);
    let build = BUILD.replace(" --load", "");
    sandbox
        .ok(&format!("{build} -t a:1 --json"))
        .says(&format!("Next: cudaimg {}", build.replace("build", "run")));
    let built = sandbox.ok(&format!("{build} --base scratch")).says("No image was written");
    sandbox.ok(built.stderr.split_once("Next: cudaimg ").unwrap().1);
    assert!(sandbox.path("image/index.json").exists());
}

#[test]
fn a_load_suggests_running_only_what_can_run() {
    let machine = Machine::with(Kind::Classic);
    machine.load("-t app:1").says("Next: cudaimg run engine:app:1");
    machine.load("-t app:1 --base scratch").says("Next: cudaimg inspect engine:app:1");
}
