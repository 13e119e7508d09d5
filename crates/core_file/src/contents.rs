//! The part of a process's memory that its core file holds.

use std::fs::File;
use std::os::unix::fs::FileExt;

use hangprobe_model::Memory;

use crate::elf::Segment;

pub(crate) struct Contents {
    file: File,
    /// In address order, and apart.
    segments: Vec<Segment>,
}

impl Contents {
    pub fn new(file: File, mut segments: Vec<Segment>) -> Self {
        segments.sort_by_key(|segment| segment.address);
        segments.dedup_by(|next, last| next.address < last.end());
        Self { file, segments }
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        let after = self.segments.partition_point(|it| it.address <= address);
        Some(&self.segments[after.checked_sub(1)?]).filter(|segment| address < segment.end())
    }

    /// Whether the address was to be written, though the file may have been cut short before it.
    pub fn was_dumped(&self, address: u64) -> bool {
        (self.segment_at(address)).is_some_and(|it| address - it.address < it.stored)
    }

    fn read_in_segment(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let segment = self.segment_at(address)?;
        let skipped = address - segment.address;
        let rest = segment.stored.min(segment.size).checked_sub(skipped)?;
        let length = rest.min(buffer.len() as u64) as usize;
        (self
            .file
            .read_at(&mut buffer[..length], segment.offset + skipped))
        .ok()
    }
}

impl Memory for Contents {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        fill(address, buffer, |address, rest| {
            self.read_in_segment(address, rest)
        })
    }
}

/// Fills the buffer piece by piece, up to the first piece that is empty.
pub(crate) fn fill(
    address: u64,
    buffer: &mut [u8],
    mut read: impl FnMut(u64, &mut [u8]) -> Option<usize>,
) -> usize {
    let mut done = 0;
    while done < buffer.len()
        && let Some(next) = address.checked_add(done as u64)
        && let Some(length @ 1..) = read(next, &mut buffer[done..])
    {
        done += length;
    }
    done
}
