//! A copy of one object, whose fields are then all of about the same instant.

use std::sync::Arc;

use hangprobe_model::Memory;

pub(crate) struct Object {
    pub address: u64,
    bytes: Vec<u8>,
}

impl Object {
    pub fn read(memory: &dyn Memory, address: u64, size: u64) -> Option<Self> {
        let mut bytes = vec![0; size as usize];
        memory.read_exact(address, &mut bytes)?;
        Some(Self { address, bytes })
    }

    /// As much of it as can be read.
    pub fn read_up_to(memory: &dyn Memory, address: u64, size: u64) -> Self {
        let mut bytes = vec![0; size as usize];
        let length = memory.read(address, &mut bytes);
        bytes.truncate(length);
        Self { address, bytes }
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    pub fn part(&self, offset: u64, size: u64) -> Option<Self> {
        Some(Self {
            address: self.address.checked_add(offset)?,
            bytes: self.rest(offset)?.get(..size as usize)?.to_vec(),
        })
    }

    fn rest(&self, offset: u64) -> Option<&[u8]> {
        self.bytes.get(offset as usize..)
    }

    pub fn byte(&self, offset: u64) -> Option<u8> {
        self.rest(offset)?.first().copied()
    }

    pub fn short(&self, offset: u64) -> Option<u16> {
        Some(u16::from_le_bytes(*self.rest(offset)?.first_chunk()?))
    }

    pub fn int(&self, offset: u64) -> Option<i32> {
        Some(i32::from_le_bytes(*self.rest(offset)?.first_chunk()?))
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.rest(offset)?.first_chunk()?))
    }

    /// Each aligned word, with its offset.
    pub fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        let words = self.bytes.as_chunks().0.iter();
        (0..)
            .step_by(8)
            .zip(words.map(|&word| u64::from_le_bytes(word)))
    }

    /// A string that is not empty, and ends within `limit` bytes.
    pub fn text(&self, offset: u64, limit: usize) -> Option<Arc<str>> {
        let rest = self.rest(offset)?;
        let length = rest.iter().take(limit).position(|&byte| byte == 0)?;
        (length > 0).then(|| String::from_utf8_lossy(&rest[..length]).into())
    }
}

pub(crate) fn read_text(memory: &dyn Memory, address: u64) -> Option<Arc<str>> {
    const LIMIT: usize = 128;
    Object::read_up_to(memory, address, LIMIT as u64).text(0, LIMIT)
}

/// A word at an offset from a pointer that the target gave.
pub(crate) fn read_field(memory: &dyn Memory, object: u64, offset: u64) -> Option<u64> {
    memory.read_u64(object.checked_add(offset)?)
}
