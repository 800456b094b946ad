//! Tiny Python packages, and a system with an interpreter for them.

use itertools::Itertools;

use super::deb::Deb;
use super::wheel::member_content;
use super::{BUILD_ON_SYSTEM, BuiltImage, Elf, Ran, Sandbox, sha256, zip_of};

pub const SITE_PACKAGES: &str = "opt/venv/lib/python3.11/site-packages";
pub const LOCK_PYTHON: &str = "lock recipe.toml --lock fixture.lock --mirror mirror --offline";
pub const FROM_PYLOCK: &str = "lock = 'pylock.toml'";

#[derive(Clone)]
pub struct Wheel {
    pub name: String,
    pub version: String,
    tags: String,
    metadata: String,
    members: Vec<(String, Vec<u8>)>,
}

impl Wheel {
    pub fn new(name: &str, version: &str) -> Self {
        let metadata = format!("Metadata-Version: 2.4\nName: {name}\nVersion: {version}\n");
        Self {
            name: name.into(),
            version: version.into(),
            tags: "py3-none-any".into(),
            metadata,
            members: Vec::new(),
        }
    }

    /// With one module, which knows its version.
    pub fn module(name: &str, version: &str) -> Self {
        Self::new(name, version)
            .file(&format!("{}.py", name.replace('-', "_")), format!("VERSION = {version:?}\n"))
    }

    /// With these members below `nvidia/cu13`.
    pub fn of_nvidia(name: &str, version: &str, members: &str) -> Self {
        members.split(' ').fold(Self::new(&format!("nvidia-{name}"), version), |wheel, path| {
            let content = match path.strip_prefix("lib/").filter(|file| file.contains(".so")) {
                Some(soname) => Elf::library(soname).bytes(),
                None => member_content(path).into(),
            };
            wheel.file(&format!("nvidia/cu13/{path}"), content)
        })
    }

    pub fn tags(self, tags: &str) -> Self {
        Self { tags: tags.into(), ..self }
    }

    /// Adds lines to its `METADATA`.
    pub fn says(self, lines: &str) -> Self {
        Self { metadata: format!("{}{lines}\n", self.metadata), ..self }
    }

    /// `{info}` and `{data}` stand for its `.dist-info` and `.data` folders.
    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let path = path.replace("{info}", &self.info()).replace("{data}", &format!("{}.data", self.stem()));
        self.members.push((path, content.as_ref().into()));
        self
    }

    /// With enough that does not compress to get a layer of its own.
    pub fn large(self) -> Self {
        let (mut content, path) = (vec![0; 10_000_001], format!("{}.bin", self.name));
        fastrand::Rng::with_seed(1).fill(&mut content);
        self.file(&path, content)
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}.whl", self.stem(), self.tags)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let format = format!("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {}\n", self.tags);
        let whole = self.clone().file("{info}/METADATA", &self.metadata).file("{info}/WHEEL", format);
        let row = |(path, content): &(String, Vec<u8>)| {
            format!("\"{path}\",{},{}\n", record_hash(content), content.len())
        };
        let record = format!("{}{}/RECORD,,\n", whole.members.iter().map(row).join(""), self.info());
        zip_of(whole.file("{info}/RECORD", record).members)
    }

    fn stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }

    fn info(&self) -> String {
        format!("{}.dist-info", self.stem())
    }
}

pub fn record_hash(content: &[u8]) -> String {
    use base64::Engine;
    format!(
        "sha256={}",
        base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(hex::decode(sha256(content)).unwrap())
    )
}

impl Sandbox {
    /// As `with_system`, with Python 3.11 and these lines in `[python]`.
    pub fn with_python(recipe: &str, section: &str) -> Self {
        Self::with_wheels().and_python(recipe, section)
    }

    pub fn and_python(self, recipe: &str, section: &str) -> Self {
        self.and_python_with(recipe, section, Vec::new())
    }

    /// The recipe lists `packages` too.
    pub fn and_python_with(self, recipe: &str, section: &str, mut packages: Vec<Deb>) -> Self {
        let python = Deb::new("python3", "3.11.2-1")
            .file("usr/bin/python3.11", Elf::program().bytes())
            .file("usr/share/python-wheels/pip-23-py3-none-any.whl", "pip");
        packages.push(python);
        let sandbox = self.and_system(recipe, &packages);
        let base = "glibc = '2.36'\npackages.python = ['python3']\npackages.python-headers = []";
        sandbox.write("recipe.toml", format!("{}{base}\n[python]\n{section}\n", sandbox.read("recipe.toml")));
        sandbox
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Puts the wheels into the mirror, and lists them in `pylock.toml` below `address`.
    pub fn write_pylock(&self, address: &str, wheels: &[Wheel]) {
        let mut text = "lock-version = '1.0'\ncreated-by = 'a test'\n".to_owned();
        for versions in wheels.chunk_by(|a, b| a.name == b.name) {
            text += &format!(
                "[[packages]]\nname = '{}'\nversion = '{}'\n",
                versions[0].name, versions[0].version
            );
            for wheel in versions {
                let (file, bytes) = (wheel.file_name(), wheel.bytes());
                let (url, size, hash) =
                    (format!("{address}/{}", file.replace('+', "%2B")), bytes.len(), sha256(&bytes));
                text +=
                    &format!("[[packages.wheels]]\nurl = '{url}'\nsize = {size}\nhashes.sha256 = '{hash}'\n");
                self.write(format!("mirror/{file}"), bytes);
            }
        }
        self.write("pylock.toml", text);
    }

    /// Locks a `pylock.toml` of these wheels.
    #[track_caller]
    pub fn lock_wheels(&self, wheels: &[Wheel]) -> Ran {
        self.write_pylock("http://127.0.0.1:1", wheels);
        self.ok(LOCK_PYTHON)
    }

    #[track_caller]
    pub fn build_wheels(&self, wheels: &[Wheel]) -> BuiltImage {
        self.lock_wheels(wheels);
        let _ = std::fs::remove_dir_all(self.path("out"));
        self.ok(BUILD_ON_SYSTEM);
        BuiltImage::read(self.path("out"))
    }
}
