//! Blocks a library that gives wrong results on the job's card.
//!
//! An empty library of the same name is preloaded. The loader prefers it whatever the search path, so
//! the first call ends the program. Linking and other libraries are not affected.

use anyhow::Result;
use itertools::Itertools;

use crate::gpu::{Card, WrongLibrary};
use crate::model::{ForwardedLibrary, Platform, Version};
use crate::oci::elf::{CANNOT_FORWARD, write_stub};
use crate::runner::job::Job;
use crate::runner::job::files::Files;
use crate::util::report;

const FOLDER: &str = "/cudaimg-blocked";

#[derive(Default)]
pub struct BlockedLibraries(Vec<Blocked>);

struct Blocked {
    library: &'static WrongLibrary,
    toolkit: Version,
    card: String,
}

impl BlockedLibraries {
    /// Finds the toolkit's libraries that are wrong on any of the cards.
    pub fn on(toolkit: &Version, cards: &[Card]) -> Self {
        let on_card = |card: &Card| {
            let blocked = |library| Blocked { library, toolkit: toolkit.clone(), card: card.name.clone() };
            WrongLibrary::on(toolkit, card).map(blocked).collect_vec()
        };
        Self(cards.iter().flat_map(on_card).unique_by(|blocked| blocked.library.name.as_str()).collect())
    }

    /// Leaves out the libraries whose forwarders are among these preloaded files.
    pub fn unless_forwarded(mut self, preloaded: &[String]) -> Self {
        for library in
            ForwardedLibrary::all().iter().filter(|library| preloaded.contains(&library.forwarder()))
        {
            self.0.retain(|blocked| blocked.library.prefix != library.prefix);
        }
        self
    }

    pub fn announce(&self) {
        self.0.iter().map(Blocked::reason).for_each(report::warn);
    }

    /// Explains a failure if the output shows that the program called a blocked library, or made a call that
    /// cannot be forwarded.
    pub fn explain(&self, output: &str) -> Option<String> {
        let was_called =
            |blocked: &&Blocked| output.contains(&format!("undefined symbol: {}", blocked.library.prefix));
        let refusal = || Some(output[output.find(CANNOT_FORWARD)?..].lines().next()?.to_owned());
        self.0.iter().find(was_called).map(Blocked::reason).or_else(refusal)
    }

    /// Returns the file name and content of each library to preload.
    pub fn stubs(&self, platform: Platform) -> Result<Vec<(String, Vec<u8>)>> {
        let stub = |soname: String| Ok((format!("blocked-{soname}"), write_stub(&soname, &[], 0, platform)?));
        self.0.iter().flat_map(Blocked::sonames).map(stub).collect()
    }

    pub fn apply(&self, job: &mut Job) -> Result<()> {
        for (name, content) in self.stubs(job.image.platform)? {
            let (mut files, path) = (Files::default(), format!("{FOLDER}/{name}"));
            files.add_folder(FOLDER)?;
            files.add(&path, content, true)?;
            job.archives.push(files.tar()?);
            job.prepend_path("LD_PRELOAD", &path);
        }
        Ok(())
    }
}

impl Blocked {
    /// Toolkits before 5.0 name their libraries by the major version, and `dlopen` may name none.
    fn sonames(&self) -> [String; 3] {
        let versions =
            [format!(".{}", self.toolkit.series()), format!(".{}", self.toolkit.major()), String::new()];
        versions.map(|version| format!("lib{}.so{version}", self.library.prefix))
    }

    fn reason(&self) -> String {
        let Self { library: WrongLibrary { name, prefix, .. }, toolkit, card } = self;
        format!(
            "{name} of CUDA {} gives wrong results on {card}, so it is blocked, and a call ends the program with \
             \"undefined symbol: {prefix}…\"; use a newer CUDA, or give --allow-wrong-results",
            toolkit.series()
        )
    }
}
