//! Code that a process has replaced with a copy at the same address, as loaders do to put it on huge pages.
//!
//! The copy is anonymous, or in a deleted file. The rest of the module is still mapped around it.

use hangprobe_model::{Mapping, Maps, Memory};

use crate::layout::Segment;
use crate::module::Module;

/// How many mappings may lie between a copy and a part of its module.
const MAX_DISTANCE: usize = 64;
/// How much of a copy is compared with the file.
const COMPARED_SIZE: u64 = 4096;

fn may_be_copy(mapping: &Mapping) -> bool {
    mapping.executable && (mapping.file.is_none() || mapping.deleted)
}

/// A mapping of the module that `mapping` may be the code of. No file is opened for code that lies between modules.
pub(crate) fn likely_origin<'a>(mapping: &Mapping, maps: &'a Maps) -> Option<&'a Mapping> {
    if !may_be_copy(mapping) {
        return None;
    }
    let (below, above) = maps.all().split_at(maps.index_of(mapping.start)?);
    // The loader leaves the gaps between segments mapped, but unreadable.
    let is_of_file =
        |it: &&Mapping| it.file.is_some() && it.readable && !it.shared && !may_be_copy(it);
    // A module's data follows its code.
    let next = above.iter().take(MAX_DISTANCE).find(is_of_file)?;
    let previous = below.iter().rev().take(MAX_DISTANCE).find(is_of_file);
    let is_inside = next.file_offset != 0 || previous.is_some_and(|it| it.file == next.file);
    (is_inside && next.file != mapping.file).then_some(next)
}

/// Whether the mapping holds the module's code, where that belongs.
pub(crate) fn is_copy(mapping: &Mapping, module: &Module, bias: u64, memory: &dyn Memory) -> bool {
    let holds = |segment: &Segment| {
        let segment_start = segment.address.wrapping_add(bias);
        let start = segment_start.max(mapping.start);
        let end = segment_start.checked_add(segment.size)?.min(mapping.end);
        let size = end
            .checked_sub(start)
            .filter(|&size| size > 0)?
            .min(COMPARED_SIZE);
        let offset = segment.offset.checked_add(start - segment_start)?;
        let original = module.file.as_ref()?.bytes.part(offset, size)?;
        let mut copy = vec![0; size as usize];
        memory.read_exact(start, &mut copy)?;
        Some(*original == *copy)
    };
    let mut code = module.layout.loaded.iter().filter(|it| it.executable);
    code.any(|segment| holds(segment) == Some(true))
}
