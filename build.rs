use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `include_dir!` does not notice new files by itself.
    println!("cargo::rerun-if-changed=recipes");
    println!("cargo::rerun-if-changed=samples");
    println!("cargo::rerun-if-changed=toolkits.lock");

    // Every command reads the shipped lock, and as TOML that was a third of a short one's time.
    let lock: toml::Table = toml::from_str(&fs::read_to_string("toolkits.lock")?)?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("toolkits.json"), serde_json::to_vec(&lock)?)?)
}
