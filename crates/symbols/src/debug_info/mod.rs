//! A module's DWARF, of which only the parts that an address needs are read.

mod entries;
mod functions;
mod line_program;
mod line_table;
mod split;

use gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use typed_arena::Arena;

use crate::Bytes;
use crate::elf::ElfFile;
use crate::error::Error;

pub(crate) use entries::{Budget, Entry, EntryId, Unit};
pub(crate) use functions::DebugInfo;
pub(crate) use line_table::LineTable;

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// What the debug information is read for. The other sections are not worth unpacking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Lines,
    Variables,
}

impl Purpose {
    fn needs(self, id: SectionId) -> bool {
        use SectionId::{
            DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes,
        };
        match id {
            DebugMacinfo | DebugMacro | DebugNames => false,
            DebugLoc | DebugLocLists | DebugTypes => self == Self::Variables,
            _ => true,
        }
    }
}

fn keep(section: Option<Bytes>, arena: &Arena<Bytes>) -> Slice<'_> {
    section.map_or_else(Slice::default, |bytes| {
        Slice::new(arena.alloc(bytes), LittleEndian)
    })
}

/// `.debug_info` takes longer to unpack than all the rest, so it gets a thread of its own.
pub(crate) fn load<'a>(
    file: &ElfFile,
    purpose: Purpose,
    arena: &'a Arena<Bytes>,
) -> Result<Dwarf<Slice<'a>>, Error> {
    let info = SectionId::DebugInfo.name();
    std::thread::scope(|scope| {
        if file.must_unpack(info) {
            std::thread::Builder::new().spawn_scoped(scope, || file.section(info))?;
        }
        let mut dwarf = Dwarf::load(|id| -> Result<_, Error> {
            match purpose.needs(id) && id != SectionId::DebugInfo {
                true => Ok(keep(file.section(id.name())?, arena)),
                false => Ok(Slice::default()),
            }
        })?;
        dwarf.debug_info = keep(file.section(info)?, arena).into();
        Ok(dwarf)
    })
}
