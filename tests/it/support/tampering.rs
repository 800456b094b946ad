//! A small image, and seeded edits of it that try to pass for it.

use serde_json::{Value, json};

use super::foreign::{Editable, tar_of};
use super::{FIXTURE, Sandbox, run};

/// Holds `out` to a recipe of another compression, so that only files and settings are compared.
pub const BY_FILES: &str =
    "--recipe small.toml --base oci:base --compression zstd --lock fixture.lock --mirror mirror --offline";
const BASE: [&str; 11] = [
    "usr/",
    "usr/bin/",
    "usr/bin/bash=#!",
    "usr/bin/su=su",
    "bin -> usr/bin",
    "1777 tmp/",
    "700 root/",
    "600 root/key=key",
    "opt/",
    "opt/a/",
    "opt/a/b=b",
];
/// Alone or together, many of these leave a careless reader seeing no change.
const ENTRIES: [&str; 30] = [
    "usr/",
    "usr/bin/",
    "usr/bin/bash=#!",
    "usr/bin/bash=script",
    "bin/bash=script",
    "bin/bash=#!",
    "bin -> usr/bin",
    "bin/.wh.none=",
    "usr/bin/.wh.bash=",
    "tmp/.wh.none=",
    "1777 tmp/",
    "tmp/",
    "600 root/key=key",
    "700 root/",
    "opt/",
    "opt/a/",
    "opt/a/b=b",
    "opt/a=file",
    "opt/.wh.a=",
    "opt/a/.wh..wh..opq=",
    ".wh..wh..opq=",
    "usr/bin/su=su",
    "4755 x => usr/bin/su",
    "x => usr/bin/su",
    ".wh.x=",
    "x -> usr/bin",
    "x/bash=script",
    "x=x",
    ".wh.none=",
    "opt/.wh..=",
];

impl Sandbox {
    /// With the image in `out`, and an untouched copy in `sound`.
    pub fn with_small_image() -> Self {
        let sandbox = Self::with_wheels();
        Editable::create(&sandbox.path("base"), &[&BASE]);
        sandbox.write("small.toml", "extends = 'current'\nflavor = 'base'\nplatforms = ['linux/amd64']\nuser = '7'\ncmd = ['/bin/bash']");
        for output in ["out", "sound"] {
            let build = format!("build small.toml {} -o {output}", FIXTURE.replace("scratch", "oci:base"));
            // The layers that tests add have the time 0.
            run(sandbox.command(&build).env("SOURCE_DATE_EPOCH", "0")).exits(0);
        }
        sandbox
    }

    /// Makes `out` the sound image with these layers on top.
    pub fn add_layers(&self, layers: &[Vec<&str>]) -> Editable {
        std::fs::copy(self.path("sound/index.json"), self.path("out/index.json")).unwrap();
        let mut image = Editable::open(&self.path("out"));
        for layer in layers {
            image.push_layer(&tar_of(layer));
            image.config["history"].as_array_mut().unwrap().push(json!({}));
        }
        image.save();
        image
    }

    /// Makes `out` the sound image with edits that `seed` chooses, and says which.
    pub fn tamper(&self, seed: u64) -> (Editable, String) {
        let mut random = fastrand::Rng::with_seed(seed);
        let layers: Vec<Vec<_>> = (0..random.usize(1..3))
            .map(|_| (0..random.usize(1..4)).map(|_| ENTRIES[random.usize(..ENTRIES.len())]).collect())
            .collect();
        let has_setting = random.u8(..4) == 0;
        let mut image = self.add_layers(if has_setting { &[] } else { &layers });
        if !has_setting {
            return (image, format!("{layers:?}"));
        }
        let settings: [(&str, Value); 7] = [
            ("User", json!("0")),
            ("user", json!("0")),
            ("cmd", Value::Null),
            ("Entrypoint", json!(["/x"])),
            ("entrypoint", json!(["/x"])),
            ("Volumes", json!({ "/opt": {} })),
            ("Healthcheck", json!({ "Test": ["CMD", "/x"] })),
        ];
        let (name, value) = random.choice(settings).unwrap();
        image.config["config"][name] = value;
        image.save();
        (image, name.into())
    }
}
