//! A file as far as a process has it mapped.

use hangprobe_model::{Mapping, Maps, Memory};

use crate::Bytes;
use crate::layout::{ElfLayout, ModuleBytes, Segment};

const COPY_LIMIT: u64 = 256 << 20;

pub(crate) struct Image<'a> {
    pub mapping: &'a Mapping,
    maps: &'a Maps,
    memory: &'a dyn Memory,
    /// The readable mappings of the same file, nearest first, since a file may be mapped more than once.
    parts: Vec<&'a Mapping>,
}

impl<'a> Image<'a> {
    pub fn new(mapping: &'a Mapping, maps: &'a Maps, memory: &'a dyn Memory) -> Self {
        let mut parts: Vec<_> = maps
            .all()
            .iter()
            .filter(|part| part.readable && is_same_file(part, mapping))
            .collect();
        parts.sort_by_key(|part| part.start.abs_diff(mapping.start));
        Self {
            mapping,
            maps,
            memory,
            parts,
        }
    }

    /// What turns an ELF address into an address in the process.
    ///
    /// lld and mold pack several segments into one page of the file, so the mapping's offset alone does not say which
    /// segment it is. The right bias is the one that also puts the other segments where they are.
    pub fn bias(&self, layout: &ElfLayout) -> Option<u64> {
        let mapping = self.mapping;
        let mapped_end = mapping
            .file_offset
            .saturating_add(mapping.end - mapping.start);
        let overlaps = |segment: &&Segment| {
            segment.offset < mapped_end
                && mapping.file_offset < segment.offset.saturating_add(segment.size)
        };
        let candidates = layout.loaded.iter().filter(overlaps).map(|segment| {
            let bias = file_start(mapping)
                .wrapping_add(segment.offset)
                .wrapping_sub(segment.address);
            let in_place = layout
                .loaded
                .iter()
                .filter(|other| self.is_in_place(other, bias))
                .count();
            (in_place, segment.executable == mapping.executable, bias)
        });
        candidates.max().map(|(.., bias)| bias)
    }

    fn is_in_place(&self, segment: &Segment, bias: u64) -> bool {
        let address = segment.address.wrapping_add(bias);
        self.maps.find(address).is_some_and(|found| {
            is_same_file(found, self.mapping)
                && file_start(found).wrapping_add(segment.offset) == address
        })
    }
}

impl ModuleBytes for Image<'_> {
    fn read(&self, offset: u64, size: u64) -> Option<Bytes> {
        let mut copy = vec![0; Some(size).filter(|&size| size <= COPY_LIMIT)? as usize];
        let mut done = 0;
        while done < size {
            let offset = offset.checked_add(done)?;
            let part = self
                .parts
                .iter()
                .find(|part| offset.wrapping_sub(part.file_offset) < part.end - part.start)?;
            let address = file_start(part).wrapping_add(offset);
            let length = (size - done).min(part.end - address);
            self.memory
                .read_exact(address, &mut copy[done as usize..][..length as usize])?;
            done += length;
        }
        Some(copy.into())
    }
}

/// Where the file's first byte would be if the mapping reached back to it.
fn file_start(mapping: &Mapping) -> u64 {
    mapping.start.wrapping_sub(mapping.file_offset)
}

fn is_same_file(one: &Mapping, other: &Mapping) -> bool {
    one.file == other.file && (one.file.is_some() || one.start == other.start)
}
