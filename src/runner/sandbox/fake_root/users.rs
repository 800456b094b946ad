//! A thread's imitated users and groups, which change by the kernel's rules.

use itertools::Itertools;

use super::calls::{Id, UserCall};
use super::tracee::Tracee;

/// An argument with this value leaves an id as it is.
pub const UNCHANGED: u32 = u32::MAX;
const MAX_GROUPS: usize = 65536;
const REAL: usize = 0;
const EFFECTIVE: usize = 1;
const SAVED: usize = 2;
const FOR_FILES: usize = 3;

#[derive(Clone, Default)]
pub struct Credentials {
    /// The user's four ids, and then the group's.
    ids: [[u32; 4]; 2],
    groups: Vec<u32>,
}

impl Credentials {
    /// The user and group of the files that the thread creates.
    pub fn for_files(&self) -> (u32, u32) {
        (self.ids[0][FOR_FILES], self.ids[1][FOR_FILES])
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        self.for_files().1 == gid || self.groups.contains(&gid)
    }

    pub fn on_exec(&mut self) {
        self.ids.iter_mut().for_each(|ids| (ids[SAVED], ids[FOR_FILES]) = (ids[EFFECTIVE], ids[EFFECTIVE]));
    }

    /// Returns the call's result.
    pub fn serve(&mut self, call: UserCall, tracee: Tracee, arguments: &[u64; 6]) -> i64 {
        let [first, second, third, ..] = arguments.map(|argument| argument as u32);
        let is_root = self.is_root();
        match call {
            UserCall::Get(id, which) => self.ids[id as usize][which].into(),
            UserCall::GetAll(id) => {
                let places = arguments.iter().zip(&self.ids[id as usize][..FOR_FILES]);
                places.for_each(|(&address, id)| tracee.write(address, &id.to_ne_bytes()));
                0
            }
            UserCall::Set(id) if is_root => self.set(id, [first; 3]),
            UserCall::Set(id) => self.set(id, [UNCHANGED, first, UNCHANGED]),
            UserCall::SetTwo(id) => {
                let old = self.ids[id as usize];
                let effective = if second == UNCHANGED { old[EFFECTIVE] } else { second };
                let saves = first != UNCHANGED || second != UNCHANGED && second != old[REAL];
                self.set(id, [first, second, if saves { effective } else { UNCHANGED }])
            }
            UserCall::SetAll(id) => self.set(id, [first, second, third]),
            UserCall::SetForFiles(id) => {
                let ids = &mut self.ids[id as usize];
                let allowed = first != UNCHANGED && (is_root || ids.contains(&first));
                let new = if allowed { first } else { ids[FOR_FILES] };
                std::mem::replace(&mut ids[FOR_FILES], new).into()
            }
            UserCall::GetGroups if first == 0 => self.groups.len() as i64,
            UserCall::GetGroups if (first as usize) < self.groups.len() => -i64::from(libc::EINVAL),
            UserCall::GetGroups => {
                tracee.write(arguments[1], &self.groups.iter().flat_map(|id| id.to_ne_bytes()).collect_vec());
                self.groups.len() as i64
            }
            UserCall::SetGroups if !is_root => -i64::from(libc::EPERM),
            UserCall::SetGroups => {
                let count = Some(first as usize).filter(|count| *count <= MAX_GROUPS);
                let Some(list) = count.and_then(|count| tracee.read(arguments[1], 4 * count)) else {
                    return -i64::from(libc::EINVAL);
                };
                self.groups = list.as_chunks().0.iter().map(|id| u32::from_ne_bytes(*id)).sorted().collect();
                0
            }
        }
    }

    fn is_root(&self) -> bool {
        self.ids[0][EFFECTIVE] == 0
    }

    /// Any user but root may only choose among the ids that it has.
    fn set(&mut self, id: Id, wanted: [u32; 3]) -> i64 {
        let is_root = self.is_root();
        let ids = &mut self.ids[id as usize];
        if !is_root && wanted.iter().any(|new| *new != UNCHANGED && !ids[..FOR_FILES].contains(new)) {
            return -i64::from(libc::EPERM);
        }
        ids.iter_mut().zip(wanted).filter(|(_, new)| *new != UNCHANGED).for_each(|(id, new)| *id = new);
        ids[FOR_FILES] = ids[EFFECTIVE];
        0
    }
}
