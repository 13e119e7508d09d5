use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use hangprobe_model::FileIdentity;

use crate::mmap::MappedFile;

/// A shared part of a mapped file, or of a buffer.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

enum Storage {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

impl Bytes {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        let mapped = MappedFile::new(file)?;
        Ok(Self {
            range: 0..mapped.bytes().len(),
            storage: Arc::new(Storage::Mapped(mapped)),
        })
    }

    pub(crate) fn part(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start
            .checked_add(size.try_into().ok()?)
            .filter(|&end| end <= self.range.end)?;
        Some(Self {
            storage: self.storage.clone(),
            range: start..end,
        })
    }

    /// Of the file that they are part of.
    pub(crate) fn identity(&self) -> Option<FileIdentity> {
        match &*self.storage {
            Storage::Mapped(file) => Some(file.identity),
            Storage::Owned(_) => None,
        }
    }

    /// False once the file was cut short or written over.
    pub(crate) fn is_intact(&self) -> bool {
        match &*self.storage {
            Storage::Mapped(file) => file.is_intact(),
            Storage::Owned(_) => true,
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Self {
        Self {
            range: 0..buffer.len(),
            storage: Arc::new(Storage::Owned(buffer)),
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let all = match &*self.storage {
            Storage::Mapped(file) => file.bytes(),
            Storage::Owned(buffer) => buffer,
        };
        &all[self.range.clone()]
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
