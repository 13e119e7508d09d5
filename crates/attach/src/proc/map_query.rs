//! Asks the kernel about one mapping, which takes a thousandth of the time of reading a large map. From Linux 6.11 on.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use hangprobe_model::{FileIdentity, Mapping};
use nix::errno::Errno;

use super::ProcDir;
use crate::descriptors::Reservation;

/// `_IOWR('f', 17, struct procmap_query)`
const PROCMAP_QUERY: u32 = 0xc068_6611;

/// `struct procmap_query`
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    query_flags: u64,
    address: u64,
    start: u64,
    end: u64,
    permissions: u64,
    page_size: u64,
    file_offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
    /// Where to put a name and a build id, which are not asked for.
    buffers: [u64; 3],
}

pub(crate) struct MapQuery {
    file: File,
    _reservation: Reservation,
}

impl MapQuery {
    /// `None` where the kernel lacks the request.
    pub fn open(process: &ProcDir) -> Option<Self> {
        let query = Self {
            _reservation: Reservation::optional()?,
            file: process.file(&process.shared("maps")).ok()?,
        };
        matches!(query.ask(0), Ok(_) | Err(Errno::ENOENT)).then_some(query)
    }

    fn ask(&self, address: u64) -> Result<Query, Errno> {
        let mut query = Query {
            size: size_of::<Query>() as u64,
            address,
            ..Query::default()
        };
        // SAFETY: the kernel writes only to `query`, whose size it is told.
        let result =
            unsafe { libc::ioctl(self.file.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) };
        Errno::result(result).map(|_| query)
    }

    /// Whether the mapping is still there, with the same extent, permissions and file.
    pub fn confirms(&self, mapping: &Mapping) -> bool {
        self.ask(mapping.start).is_ok_and(|now| {
            let may = |bit: u32| now.permissions >> bit & 1 == 1;
            let file = FileIdentity {
                device: nix::sys::stat::makedev(now.major.into(), now.minor.into()),
                inode: now.inode,
            };
            let now = Mapping {
                start: now.start,
                end: now.end,
                readable: may(0),
                writable: may(1),
                executable: may(2),
                shared: may(3),
                file_offset: now.file_offset,
                file: (now.inode != 0).then_some(file),
                ..mapping.clone()
            };
            now == *mapping
        })
    }
}
