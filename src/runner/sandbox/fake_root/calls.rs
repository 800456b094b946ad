//! The system calls that are traced, and the seccomp filter that stops a process at them.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use Call::{Chown, Create, ListFolder, Stat, User};
use Id::{Gid, Uid};
use Place::{At, Descriptor, Path};
use UserCall::{Get, GetAll, GetGroups, Set, SetAll, SetForFiles, SetGroups, SetTwo};

#[derive(Clone, Copy)]
pub enum Call {
    Chown(Place),
    Create(Place),
    /// `buffer` is the position of the argument that the kernel fills.
    Stat {
        buffer: usize,
        layout: Layout,
    },
    User(UserCall),
    ListFolder,
}

/// The arguments that name a file.
#[derive(Clone, Copy)]
pub enum Place {
    /// A path at this position, and whether a link there is followed.
    Path(usize, bool),
    /// A folder's descriptor at this position, and a path after it. Only `fchownat` has flags.
    At(usize, bool),
    Descriptor,
}

/// The offsets of fields in the structure that a `stat` call fills. The group follows the user.
#[derive(Clone, Copy)]
pub struct Layout {
    pub inode: usize,
    pub user: usize,
    /// `statx` has the device's two numbers here. The others begin with one number for both.
    pub split_device: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Id {
    Uid,
    Gid,
}

#[derive(Clone, Copy)]
pub enum UserCall {
    /// Reads the real id, at 0, or the effective one, at 1.
    Get(Id, usize),
    GetAll(Id),
    Set(Id),
    SetTwo(Id),
    SetAll(Id),
    SetForFiles(Id),
    GetGroups,
    SetGroups,
}

#[derive(Clone, Copy)]
pub enum Filter {
    Trace {
        owners: bool,
    },
    /// Where nothing can be traced, changes of owner and user succeed and do nothing.
    Pretend,
}

/// The values of `seccomp_data.arch` for x86-64, i386 and AArch64, in the order of the table's columns.
const ARCHITECTURES: [u32; 3] = [0xc000_003e, 0x4000_0003, 0xc000_00b7];
const NONE: u32 = u32::MAX;

const STAT_AMD64: Layout = Layout { inode: 8, user: 28, split_device: None };
const STAT_I386: Layout = Layout { inode: 88, user: 24, split_device: None };
const STAT_ARM64: Layout = Layout { inode: 8, user: 24, split_device: None };
const STATX: Layout = Layout { inode: 32, user: 20, split_device: Some(136) };

/// Each call's numbers and, for `open`, the position of the flags in which it must have `O_CREAT`.
const CALLS: [([u32; 3], Call, Option<u32>); 39] = [
    ([92, 212, NONE], Chown(Path(0, true)), None),
    ([94, 198, NONE], Chown(Path(0, false)), None),
    ([93, 207, 55], Chown(Descriptor), None),
    ([260, 298, 54], Chown(At(0, true)), None),
    ([2, 5, NONE], Create(Path(0, true)), Some(1)),
    ([257, 295, 56], Create(At(0, true)), Some(2)),
    ([85, 8, NONE], Create(Path(0, true)), None),
    ([83, 39, NONE], Create(Path(0, false)), None),
    ([258, 296, 34], Create(At(0, false)), None),
    ([88, 83, NONE], Create(Path(1, false)), None),
    ([266, 304, 36], Create(At(1, false)), None),
    ([4, NONE, NONE], Stat { buffer: 1, layout: STAT_AMD64 }, None),
    ([5, NONE, NONE], Stat { buffer: 1, layout: STAT_AMD64 }, None),
    ([6, NONE, NONE], Stat { buffer: 1, layout: STAT_AMD64 }, None),
    ([262, NONE, NONE], Stat { buffer: 2, layout: STAT_AMD64 }, None),
    ([NONE, 195, NONE], Stat { buffer: 1, layout: STAT_I386 }, None),
    ([NONE, 196, NONE], Stat { buffer: 1, layout: STAT_I386 }, None),
    ([NONE, 197, NONE], Stat { buffer: 1, layout: STAT_I386 }, None),
    ([NONE, 300, NONE], Stat { buffer: 2, layout: STAT_I386 }, None),
    ([NONE, NONE, 80], Stat { buffer: 1, layout: STAT_ARM64 }, None),
    ([NONE, NONE, 79], Stat { buffer: 2, layout: STAT_ARM64 }, None),
    ([332, 383, 291], Stat { buffer: 4, layout: STATX }, None),
    ([102, 199, 174], User(Get(Uid, 0)), None),
    ([107, 201, 175], User(Get(Uid, 1)), None),
    ([104, 200, 176], User(Get(Gid, 0)), None),
    ([108, 202, 177], User(Get(Gid, 1)), None),
    ([118, 209, 148], User(GetAll(Uid)), None),
    ([120, 211, 150], User(GetAll(Gid)), None),
    ([105, 213, 146], User(Set(Uid)), None),
    ([106, 214, 144], User(Set(Gid)), None),
    ([113, 203, 145], User(SetTwo(Uid)), None),
    ([114, 204, 143], User(SetTwo(Gid)), None),
    ([117, 208, 147], User(SetAll(Uid)), None),
    ([119, 210, 149], User(SetAll(Gid)), None),
    ([122, 215, 151], User(SetForFiles(Uid)), None),
    ([123, 216, 152], User(SetForFiles(Gid)), None),
    ([115, 205, 158], User(GetGroups), None),
    ([116, 206, 159], User(SetGroups), None),
    ([217, 220, 61], ListFolder, None),
];

impl Call {
    /// The filter passes a call's place in the table to the tracer.
    pub fn at(index: u32) -> Option<Self> {
        CALLS.get(index as usize).map(|(_, call, _)| *call)
    }
}

impl Filter {
    pub fn program(self) -> Vec<sock_filter> {
        let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
        let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0);
        let skip_unless = |test, value, count: usize| instruction(BPF_JMP | test | BPF_K, value, count as u8);
        let give = |action| instruction(BPF_RET | BPF_K, action, 0);
        let allow = give(libc::SECCOMP_RET_ALLOW);

        // `seccomp_data` has the call's number at 0, the architecture at 4, and the arguments from 16 on.
        let mut program = vec![load(4)];
        for (column, architecture) in ARCHITECTURES.into_iter().enumerate() {
            let mut block = vec![load(0)];
            for (index, (numbers, call, flags)) in CALLS.into_iter().enumerate() {
                let Some(action) = self.action(call, index).filter(|_| numbers[column] != NONE) else {
                    continue;
                };
                let body = flags.map_or(vec![give(action)], |at| {
                    vec![
                        load(16 + 8 * at),
                        skip_unless(BPF_JSET, libc::O_CREAT as u32, 1),
                        give(action),
                        allow,
                    ]
                });
                block.push(skip_unless(BPF_JEQ, numbers[column], body.len()));
                block.extend(body);
            }
            block.push(allow);
            program.push(skip_unless(BPF_JEQ, architecture, block.len()));
            program.extend(block);
        }
        program.push(allow);
        program
    }

    fn action(self, call: Call, index: usize) -> Option<u32> {
        match (self, call) {
            (Self::Trace { owners: false }, Create(_) | Stat { .. }) => None,
            (Self::Trace { .. }, _) => Some(libc::SECCOMP_RET_TRACE | index as u32),
            (Self::Pretend, Chown(_) | User(Set(_) | SetTwo(_) | SetAll(_) | SetGroups)) => {
                Some(libc::SECCOMP_RET_ERRNO)
            }
            (Self::Pretend, _) => None,
        }
    }
}
