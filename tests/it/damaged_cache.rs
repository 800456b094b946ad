//! Whatever happens to the cache's files, a recipe and its lock give the same digest.

use std::path::{Path, PathBuf};

use crate::support::*;

fn files_below(folder: PathBuf) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

fn flip_a_bit(file: &Path) {
    let (mut content, time) = (std::fs::read(file).unwrap(), file.metadata().unwrap().modified().unwrap());
    let middle = content.len() / 2;
    content[middle] ^= 1;
    std::fs::write(file, content).unwrap();
    std::fs::File::open(file).unwrap().set_modified(time).unwrap();
}

#[test]
fn no_damage_to_blobs_or_records_changes_the_digest() {
    let sandbox = Sandbox::with_system("flavor = 'runtime'\ncomponents = ['cublas']", &[]);
    let digest = sandbox.ok(BUILD_ON_SYSTEM).stdout;
    let damages: [fn(&[PathBuf]); 3] = [
        |files| files.iter().for_each(|file| flip_a_bit(file)),
        |files| files.iter().for_each(|file| std::fs::write(file, "").unwrap()),
        // Each file gets the content of the next.
        |files| files.windows(2).for_each(|pair| std::fs::rename(&pair[1], &pair[0]).unwrap()),
    ];
    for folder in ["blobs", "records/layers"] {
        for (number, damage) in damages.iter().enumerate() {
            damage(&files_below(sandbox.path("cache/v1").join(folder)));
            sandbox.fails("cache check");
            std::fs::remove_dir_all(sandbox.path("cache/v1/records/images")).unwrap();
            assert_eq!(sandbox.ok(BUILD_ON_SYSTEM).stdout, digest, "{folder}, damage {number}");
            sandbox.ok("verify oci:out --recipe recipe.toml --lock fixture.lock --mirror mirror --offline");
        }
    }
}
