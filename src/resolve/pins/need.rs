//! The entries that a build needs from a lock, and how each is checked and resolved.

use anyhow::{Context, Result};
use serde::Serialize;

use crate::model::{BaseImage, ImageName, ImageRequest, Lock, PinSet, Reference, Remote, Table};
use crate::net::Network;
use crate::oci;
use crate::sources::{
    ENVIRONMENTS, PackageNeed, PackageResolver, Pinner, Reason, SYSTEM_PACKAGES, SetNeed, base_image,
    pin_remote, source_of,
};

/// One entry of a lock.
#[derive(Clone)]
pub enum Need {
    /// The digest of a base image's tag.
    Image(String, Reference),
    /// A file or a git commit, with the name of its set.
    Address(String, Remote),
    Packages(&'static dyn PackageResolver, PackageNeed),
    Toolkit(&'static dyn Pinner, Box<SetNeed>),
}

/// The part of a need that a lock does not pin.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct MissingPins {
    pub table: &'static str,
    pub set: String,
    pub what: String,
    pub why: Reason,
}

impl Need {
    /// Lists the needs in an order in which they can be resolved: an image comes before its added packages.
    pub fn all<'a>(requests: impl IntoIterator<Item = &'a ImageRequest>) -> Vec<Self> {
        let mut needs = Vec::new();
        for request in requests.into_iter().flat_map(ImageRequest::with_builders) {
            if let Some(ImageName::Registry { text, reference }) = &request.base.image
                && reference.digest.is_none()
            {
                Self::Image(text.clone(), reference.clone()).add_to(&mut needs);
            }
            for remote in request.addresses() {
                Self::Address(remote.set_name(), remote).add_to(&mut needs);
            }
            Self::add_packages(SYSTEM_PACKAGES, request, &mut needs);
            for (kind, components) in request.components_by_source().iter().rev() {
                let Some(pinner) = source_of(*kind).pinner() else { continue };
                for need in pinner.needs(request, components) {
                    Self::Toolkit(pinner, Box::new(need)).add_to(&mut needs);
                }
            }
            ENVIRONMENTS.into_iter().for_each(|resolver| Self::add_packages(resolver, request, &mut needs));
        }
        needs
    }

    /// The name of the set, or the reference of the image.
    pub fn name(&self) -> &str {
        match self {
            Self::Image(name, _) | Self::Address(name, _) => name,
            Self::Packages(_, need) => &need.set,
            Self::Toolkit(_, need) => &need.set,
        }
    }

    pub fn missing(&self, lock: &Lock) -> Result<Option<MissingPins>> {
        let set = self.pins(lock)?;
        let missing = match self {
            Self::Image(tag, _) => Reason::FirstUse.of("the digest of", &[tag]).filter(|_| !self.is_in(lock)),
            Self::Address(_, remote) => {
                remote.pin_in(lock).is_none().then(|| (format!("the content of {remote}"), Reason::FirstUse))
            }
            Self::Packages(resolver, need) => resolver.missing(need, set, lock),
            Self::Toolkit(pinner, need) => pinner.missing(need, set),
        };
        let table = self.table().map_or("images", Table::name);
        Ok(missing.map(|(what, why)| MissingPins { table, set: self.name().to_owned(), what, why }))
    }

    /// Adds the pins that `lock` lacks. With `update`, existing pins are resolved again too.
    pub fn resolve(&self, lock: &mut Lock, network: Network, update: bool) -> Result<()> {
        let before = self.pins(lock)?;
        let set = match self {
            Self::Image(tag, reference) => {
                let image = network.registry.open(reference);
                let image = image.with_context(|| format!("cannot find the digest of the image {tag}"))?;
                lock.images.insert(tag.clone(), oci::digest_of(&image.root)?);
                return Ok(());
            }
            Self::Address(_, remote) => PinSet::of(vec![pin_remote(remote, network)?]),
            Self::Packages(resolver, need) => resolver.resolve(need, before, lock, network, update)?,
            Self::Toolkit(pinner, need) => {
                let kept = before.filtered(|name| !update || !need.names.contains(name));
                pinner.resolve(need, &kept, network.fetcher)?
            }
        };
        self.put(lock, set);
        Ok(())
    }

    /// The need's set in `lock`, or an empty one if that set was made for another base image.
    pub fn pins<'a>(&self, lock: &'a Lock) -> Result<&'a PinSet> {
        let set = self.table().map_or(PinSet::EMPTY, |table| lock.set(table, self.name()));
        let images = set.base_image.zip(self.base_image(lock)?);
        Ok(if images.is_none_or(|(made_for, base)| made_for == base.digest()) { set } else { PinSet::EMPTY })
    }

    pub fn put(&self, lock: &mut Lock, set: PinSet) {
        if let Some(table) = self.table() {
            lock.table_mut(table).insert(self.name().to_owned(), set);
        }
    }

    pub fn is_in(&self, lock: &Lock) -> bool {
        let name = self.name();
        self.table().map_or(lock.images.contains_key(name), |table| lock.table(table).contains_key(name))
    }

    /// Copies the entry, if `from` has it.
    pub fn copy(&self, from: &Lock, to: &mut Lock) {
        match self.table() {
            _ if !self.is_in(from) => {}
            Some(table) => self.put(to, from.set(table, self.name()).clone()),
            None => drop(to.images.insert(self.name().to_owned(), from.images[self.name()])),
        }
    }

    /// The entries of `lock` that `needs` draw on.
    pub fn excerpt(needs: &[Self], lock: &Lock) -> Lock {
        let mut excerpt = Lock::default();
        needs.iter().for_each(|need| need.copy(lock, &mut excerpt));
        excerpt
    }

    pub fn table(&self) -> Option<Table> {
        match self {
            Self::Image(..) => None,
            Self::Address(..) => Some(Table::Inputs),
            Self::Packages(resolver, _) => Some(resolver.table()),
            Self::Toolkit(pinner, _) => Some(pinner.table()),
        }
    }

    /// Whether only resolving again can tell if the pins in `lock` are stale.
    pub fn is_dynamic(&self, lock: &Lock) -> bool {
        matches!(self, Self::Packages(resolver, need) if resolver.is_dynamic(lock.set(resolver.table(), &need.set)))
    }

    pub fn is_system_packages(&self) -> bool {
        self.table() == Some(SYSTEM_PACKAGES.table())
    }

    /// The image that the system's packages are added to.
    fn base_image(&self, lock: &Lock) -> Result<Option<BaseImage>> {
        match self {
            Self::Packages(_, need)
                if self.is_system_packages()
                    && let Some(image) = &need.requests[0].base.image =>
            {
                base_image::pinned(image, lock)
            }
            _ => Ok(None),
        }
    }

    fn add_packages(resolver: &'static dyn PackageResolver, request: &ImageRequest, needs: &mut Vec<Self>) {
        if let Some(set) = resolver.set_name(request) {
            let requests = vec![request.clone()];
            let need = PackageNeed {
                set,
                requests,
                is_shared: false,
                skips_security_updates: false,
                call_backend: None,
            };
            Self::Packages(resolver, need).add_to(needs);
        }
    }

    /// Requests that share a set share one need.
    fn add_to(self, needs: &mut Vec<Self>) {
        let same =
            needs.iter_mut().find(|other| (other.table(), other.name()) == (self.table(), self.name()));
        match (same, self) {
            (Some(Self::Toolkit(_, all)), Self::Toolkit(_, more)) => all.names.extend(more.names),
            (Some(Self::Packages(_, all)), Self::Packages(_, more)) => all.requests.extend(more.requests),
            (Some(_), _) => {}
            (None, need) => needs.push(need),
        }
    }
}
