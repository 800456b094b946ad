//! Layouts and archives, written and read back.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use oci_spec::image::{Descriptor, MediaType};
use serde_json::{Value, json};

use super::archive::{save_archive, write_archive};
use super::image::{Image, describe};
use super::layout::write_layout;
use super::local::open_local;
use super::{copy, files};
use crate::cache::Store;
use crate::model::Sha256;

struct Fixture {
    folder: tempfile::TempDir,
    store: Arc<Store>,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Arc::new(Store::open(folder.path()).unwrap()), folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn put(&self, media_type: MediaType, content: impl ToString) -> Descriptor {
        let content = content.to_string();
        describe(media_type, self.store.put_blob(content.as_bytes()).unwrap(), content.len() as u64)
    }

    fn image(&self, layer: &str) -> Image {
        let (config, layer) =
            (self.put(MediaType::ImageConfig, "{}"), self.put(MediaType::ImageLayer, layer));
        let manifest = json!({ "schemaVersion": 2, "config": config, "layers": [layer] });
        Image { root: self.put(MediaType::ImageManifest, manifest), blobs: self.store.clone() }
    }

    fn write(&self, image: &Image, name: &str) {
        write_layout(image, &self.path("out"), &[name.into()]).unwrap();
    }

    fn open(&self, place: &str) -> anyhow::Result<Image> {
        open_local(self.path(place).to_str().unwrap())
    }

    #[track_caller]
    fn refuses(&self, place: &str, cause: &str) {
        let error = format!("{:#}", self.open(place).and_then(|image| image.all_blobs()).err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
}

fn last_blob(image: &Image) -> String {
    copy::blob_name(&image.all_blobs().unwrap().pop().unwrap()).unwrap()
}

#[test]
fn concurrent_writers_keep_every_tag() {
    let fixture = &Fixture::new();
    std::thread::scope(|scope| {
        for tag in 0..16 {
            scope.spawn(move || fixture.write(&fixture.image(&tag.to_string()), &format!("cuda:{tag}")));
        }
    });
    for tag in 0..16 {
        assert_eq!(fixture.open(&format!("out:{tag}")).unwrap().root, fixture.image(&tag.to_string()).root);
    }
    fixture.refuses("out", "several images");
    fixture.refuses("out:nonesuch", "unknown tag");
}

#[test]
fn a_name_moves_and_a_shared_tag_loses_no_image() {
    let fixture = Fixture::new();
    let [first, second, other] = ["1", "2", "3"].map(|layer| fixture.image(layer));
    fixture.write(&first, "a:x");
    fixture.write(&second, "a:x");
    assert_eq!(fixture.open("out").unwrap().root, second.root);
    fixture.write(&other, "example.com/b:x");
    for (tag, image) in [("x", &other), ("a:x", &second), ("example.com/b:x", &other)] {
        assert_eq!(fixture.open(&format!("out:{tag}")).unwrap().root, image.root, "{tag}");
    }
}

#[test]
fn blobs_are_linked_and_damaged_ones_replaced() {
    let fixture = Fixture::new();
    let image = fixture.image("layer");
    fixture.write(&image, "a");
    let (linked, copied) =
        (fixture.path("out").join(last_blob(&image)), fixture.path("copy").join(last_blob(&image)));
    assert_eq!(linked.metadata().unwrap().nlink(), 2);
    let copy = || write_layout(&fixture.open("out").unwrap(), &fixture.path("copy"), &[]);
    copy().unwrap();

    for path in [&linked, &copied] {
        std::fs::remove_file(path).unwrap();
        std::fs::write(path, "LAYER").unwrap();
    }
    assert!(format!("{:#}", copy().unwrap_err()).contains("is damaged"));
    fixture.write(&image, "a");
    copy().unwrap();
    assert_eq!([linked, copied].map(|path| std::fs::read(path).unwrap()), [b"layer"; 2]);
}

#[test]
fn a_killed_runs_files_are_removed() {
    let fixture = Fixture::new();
    let image = fixture.image("layer");

    let partial = fixture.path("out").join(format!("{}dead", copy::TEMP_PREFIX));
    std::fs::create_dir(fixture.path("out")).unwrap();
    std::fs::write(&partial, "half").unwrap();
    fixture.write(&image, "a");
    assert!(!partial.exists());
}

#[test]
fn an_archive_is_reproducible_and_names_the_first_platform_for_docker() {
    let fixture = Fixture::new();
    let index =
        json!({ "schemaVersion": 2, "manifests": [fixture.image("1").root, fixture.image("2").root] });
    let image = Image { root: fixture.put(MediaType::ImageIndex, index), blobs: fixture.store.clone() };
    let names = ["cuda:9.1".to_owned(), "example.com/cuda:old".to_owned()];
    save_archive(&image, &names, &fixture.path("a.tar")).unwrap();
    let mut again = Vec::new();
    write_archive(&fixture.open("a.tar").unwrap(), &names, &mut again).unwrap();
    assert_eq!(again, std::fs::read(fixture.path("a.tar")).unwrap());

    let docker = files::ImageFiles::at(&fixture.path("a.tar")).unwrap().read("manifest.json").unwrap();
    let docker: Value = serde_json::from_slice(&docker).unwrap();
    assert_eq!([&docker[0]["RepoTags"], &docker[1]["RepoTags"]], [&json!(names), &Value::Null]);

    std::fs::write(fixture.path("short.tar"), &again[..4096]).unwrap();
    fixture.refuses("short.tar", "cut short");
}

#[test]
fn a_failed_archive_leaves_the_old_one_and_nothing_else() {
    let fixture = Fixture::new();
    let (image, path) = (fixture.image("layer"), fixture.path("out/a.tar"));
    save_archive(&image, &[], &path).unwrap();
    let before = std::fs::read(&path).unwrap();
    std::fs::write(fixture.path("out").join(format!("{}dead", copy::TEMP_PREFIX)), "half").unwrap();
    std::fs::write(fixture.store.blob_path(Sha256::of("layer")), "lay").unwrap();
    assert!(save_archive(&image, &[], &path).is_err());
    assert_eq!(std::fs::read_dir(fixture.path("out")).unwrap().count(), 1);
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[test]
fn the_error_says_why_a_path_is_no_image() {
    let fixture = Fixture::new();
    std::fs::write(fixture.path("a.tar.gz"), [0x1f, 0x8b, 8, 0]).unwrap();
    std::fs::write(fixture.path("text"), "words\n".repeat(200)).unwrap();
    fixture.refuses("a.tar.gz", "decompress it first");
    fixture.refuses("text", "not a tar archive");
    fixture.refuses("v1", "neither the index.json");
    fixture.refuses("absent:tag", "there is no layout");
}

#[test]
fn indexes_that_multiply_each_other_are_refused() {
    let fixture = Fixture::new();
    let index =
        |manifests| fixture.put(MediaType::ImageIndex, json!({ "schemaVersion": 2, "manifests": manifests }));
    let root = (0..3).fold(index(Vec::new()), |inner, _| index(vec![inner; 400]));
    let error = Image { root, blobs: fixture.store.clone() }.manifests().unwrap_err();
    assert!(error.to_string().contains("over the limit of 1000 entries"), "{error}");
}
