//! A user's project on the fixture's toolkit, with its lock beside its recipe.

use super::{BuiltImage, Sandbox};

pub const LOCK: &str = "lock recipe.toml --mirror mirror";
pub const BUILD: &str = "build recipe.toml --locked --mirror mirror -o out";

impl Sandbox {
    /// Writes `recipe.toml` with these lines. Its base is scratch unless the lines name one.
    pub fn write_project(&self, lines: &str) {
        if !self.path("recipe.lock").exists() {
            std::fs::copy(self.path("fixture.lock"), self.path("recipe.lock")).unwrap();
        }
        let base = if lines.contains("base = ") { "" } else { "base = 'scratch'\n" };
        self.write(
            "recipe.toml",
            format!("extends = 'current'\nflavor = 'base'\nplatforms = ['linux/amd64']\n{base}{lines}"),
        );
    }

    #[track_caller]
    pub fn lock_and_build(&self, lines: &str) -> BuiltImage {
        self.write_project(lines);
        self.ok(LOCK);
        self.ok(BUILD);
        BuiltImage::read(self.path("out"))
    }

    /// `lock --update` moves the wheels to the shipped pins, and this function moves them back.
    pub fn keep_fixture_wheels(&self) {
        let [mut lock, fixture] =
            ["recipe.lock", "fixture.lock"].map(|name| self.text(name).parse::<toml::Table>().unwrap());
        lock["wheels"] = fixture["wheels"].clone();
        self.write("recipe.lock", lock.to_string());
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn empty_cache(&self) {
        std::fs::remove_dir_all(self.path("cache")).unwrap();
    }

    /// The SBOM's entry for a package of the project.
    #[track_caller]
    pub fn sbom_entry(&self, name: &str) -> serde_json::Value {
        let sbom = self.ok("sbom recipe.toml --mirror mirror --offline").json();
        sbom["packages"].as_array().unwrap().iter().find(|package| package["name"] == name).unwrap().clone()
    }
}

impl BuiltImage {
    /// The paths below a folder, without that folder.
    pub fn names_below(&self, folder: &str) -> Vec<&str> {
        self.files.keys().filter_map(|path| path.strip_prefix(folder)?.strip_prefix('/')).collect()
    }
}
