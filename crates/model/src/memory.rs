use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use crate::Mapping;

/// The target's memory, or a copy of parts of it.
pub trait Memory {
    /// Fills the front of `buffer` from `address` and returns how many bytes that was: 0 where nothing can be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        (self.read(address, buffer) == buffer.len()).then_some(())
    }

    /// Fills each buffer from its address, up to the first that cannot be filled, and returns how many that was.
    fn read_many(&self, pieces: &mut [(u64, &mut [u8])]) -> usize {
        pieces
            .iter_mut()
            .map_while(|(address, buffer)| self.read_exact(*address, buffer))
            .count()
    }

    fn read_u32(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        self.read_exact(address, &mut bytes)
            .map(|()| u32::from_le_bytes(bytes))
    }

    fn read_u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read_exact(address, &mut bytes)
            .map(|()| u64::from_le_bytes(bytes))
    }
}

/// Files as the target sees them, which may be through another mount namespace or root directory.
///
/// Only regular files are opened, and a file system that does not answer gives an error in bounded time.
pub trait ProcessFiles: Send + Sync {
    /// The very file behind `mapping`, even if it was deleted or replaced. An ordinary user often cannot have it.
    fn open_mapped(&self, mapping: &Mapping) -> io::Result<File>;

    /// Whatever is now at the absolute `path` under the target's root directory.
    fn open_in_root(&self, path: &Path) -> io::Result<File>;

    /// Whatever is now at `path` as hangprobe itself sees it.
    fn open_local(&self, path: &Path) -> io::Result<File>;

    /// Whether the file belongs to the target's user or to root, and was last written after the target started.
    fn may_have_written(&self, file: &Metadata) -> bool;

    /// The target's process id in its own namespace.
    fn inner_pid(&self) -> u32;
}
