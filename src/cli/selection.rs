//! The options that select an image from a recipe, and the values that they accept.

use std::path::PathBuf;

use clap::builder::PossibleValue;

use crate::model::{Arch, Compression, Flavor, Platform, Selection, SourceKind};

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionOptions {
    /// How much of the toolkit to hold [default: devel]
    #[arg(long, alias = "flavour", ignore_case = true)]
    flavor: Option<Flavor>,
    /// Hold only these components and what they need; `list RECIPE` shows them
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    components: Vec<String>,
    /// Add-ons: cudnn, nccl, cusparselt, cutensor, nvshmem, gl; cudnn=9.10 chooses a release
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    with: Vec<String>,
    /// Add these packages of the base's archive, such as cmake,git
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    packages: Vec<String>,
    /// Which of NVIDIA's downloads to use [default: the lock's; else runfile up to 11.7, then wheels, or redist for nvcc before 13.0]
    #[arg(long, ignore_case = true)]
    source: Option<SourceKind>,
    /// A runfile on disk (repeat for patches and SDK), or the folder of an installed toolkit
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,
    /// linux/amd64, linux/arm64 or linux/386; several make one index [default: this machine's]
    #[arg(long = "platform", value_delimiter = ',', value_name = "P,P")]
    platforms: Vec<Platform>,
    /// scratch, debian12, debian13, ubuntu22.04, ubuntu24.04, oci:DIR or an image reference [default: the recipe's]
    #[arg(long)]
    base: Option<String>,
    /// How layers are compressed [default: gzip]
    #[arg(long, ignore_case = true)]
    compression: Option<Compression>,
    /// Hold only this compiled program or folder and the libraries that it loads; with steps, /PATH names their output
    #[arg(long, value_name = "PATH")]
    app: Option<PathBuf>,
    /// The cards that steps compile for, such as 80,90 [default: all that the toolkit knows]
    #[arg(long, value_delimiter = ',', value_name = "N,N")]
    architectures: Vec<Arch>,
}

impl From<SelectionOptions> for Selection {
    fn from(options: SelectionOptions) -> Self {
        let SelectionOptions {
            flavor,
            components,
            with,
            packages,
            source,
            from,
            platforms,
            base,
            compression,
            app,
            architectures,
        } = options;
        Self {
            flavor,
            components,
            with,
            packages,
            source,
            from,
            platforms,
            base,
            compression,
            app,
            architectures,
            ..Self::default()
        }
    }
}

/// Implements `ValueEnum` for an enum of `model`, from each variant's name and help.
macro_rules! option_values {
    ($type:ty { $($variant:ident => ($name:literal, $help:literal),)* }) => {
        impl clap::ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                let values = [$((Self::$variant, PossibleValue::new($name).help($help))),*];
                values.into_iter().find(|(variant, _)| variant == self).map(|(_, value)| value)
            }
        }
    };
}

option_values!(Flavor {
    Base => ("base", "The CUDA runtime library"),
    Runtime => ("runtime", "Also the maths libraries"),
    Devel => ("devel", "Also nvcc, headers, tools and a host compiler"),
});
option_values!(SourceKind {
    Runfile => ("runfile", "NVIDIA's installer, read and never run"),
    Wheels => ("wheels", "NVIDIA's wheels, from CUDA 11.8 on; with nvcc from 13.0"),
    Redist => ("redist", "NVIDIA's archive for each component, from CUDA 11.4 on"),
    Conda => ("conda", "conda-forge's packages, from CUDA 9.2 on; with nvcc from 12.0"),
});
option_values!(Compression {
    Gzip => ("gzip", "Read by every engine"),
    Zstd => ("zstd", "Smaller and quicker to unpack; needs Docker 23 or containerd 1.5"),
});
