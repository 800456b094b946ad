//! Consistency checks of the shipped recipes.

use super::load::shipped;

#[test]
fn every_base_has_a_gcc_that_nvcc_accepts_on_each_platform() {
    let all = shipped().unwrap();
    assert!(all.len() >= 43);
    for loaded in all {
        let base = &loaded.recipe.bases[loaded.recipe.base.as_ref().unwrap()];
        let gcc = base.gcc.as_ref().unwrap();
        let accepted = loaded.gcc_max().is_some_and(|max| gcc.is_within(&max));
        assert!(accepted, "CUDA {} refuses gcc {gcc}", loaded.name);
        for platform in loaded.recipe.runfile.urls.keys() {
            assert!(
                base.images.is_empty() || base.images.contains_key(platform),
                "{} {platform}",
                loaded.name
            );
        }
    }
}

#[test]
fn every_download_is_of_its_recipes_version() {
    for loaded in shipped().unwrap() {
        assert!(!loaded.recipe.runfile.urls.is_empty(), "CUDA {} has no runfile", loaded.name);
        for urls in loaded.recipe.runfile.urls.values() {
            for (_, url) in urls.by_role() {
                assert!(
                    url.expose().starts_with("https://")
                        && url.expose().contains(&format!("_{}", loaded.version)),
                    "{url}"
                );
            }
        }
    }
}

/// Sources cannot share rules, so the recipe repeats them and they must stay equal.
#[test]
fn wheels_and_archives_get_the_same_links_and_written_files() {
    let recipe = super::load("current").unwrap().recipe;
    let [wheels, redist] = [recipe.wheels.layout, recipe.redist.layout];
    assert_eq!(wheels.links, redist.links);
    let shared = &redist.write[..wheels.write.len()];
    assert_eq!(serde_json::json!(wheels.write), serde_json::json!(shared));
}
