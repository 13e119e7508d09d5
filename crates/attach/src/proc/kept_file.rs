//! A file of /proc that is read over and over, which is several times faster while it stays open.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::descriptors::Reservation;

/// A sleeper's files are read fewer times than this, and descriptors are scarce.
const READS_BEFORE_KEEPING: u32 = 8;
const PAGE: usize = 4096;

/// For a file that the kernel writes out in one piece, so that a short read is its end.
pub(super) struct KeptFile {
    file: OnceLock<(File, Reservation)>,
    reads_left: AtomicU32,
}

impl KeptFile {
    pub fn from_first_read() -> Self {
        Self {
            file: OnceLock::new(),
            reads_left: 0.into(),
        }
    }

    pub fn if_read_often() -> Self {
        Self {
            file: OnceLock::new(),
            reads_left: READS_BEFORE_KEEPING.into(),
        }
    }

    pub fn read(&self, open: impl FnOnce() -> io::Result<File>) -> io::Result<Vec<u8>> {
        if let Some((file, _)) = self.file.get() {
            return read_whole(file);
        }
        let file = open()?;
        let bytes = read_whole(&file)?;
        let count = |left: u32| left.checked_sub(1);
        if self
            .reads_left
            .fetch_update(Relaxed, Relaxed, count)
            .is_err()
            && let Some(reservation) = Reservation::optional()
        {
            self.file.set((file, reservation)).ok();
        }
        Ok(bytes)
    }
}

pub(super) fn read_whole(file: &File) -> io::Result<Vec<u8>> {
    let (mut bytes, mut part) = (Vec::new(), [0; PAGE]);
    loop {
        let length = file.read_at(&mut part, bytes.len() as u64)?;
        bytes.extend_from_slice(&part[..length]);
        if length < PAGE {
            return Ok(bytes);
        }
    }
}
