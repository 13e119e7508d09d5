//! A module as its program headers describe it. That much is in the process's memory even when the file is gone.

use std::ops::Range;

use object::LittleEndian as Little;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64};
use object::pod::slice_from_all_bytes;
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, NoteIterator, ProgramHeader};

use crate::Bytes;
use crate::symbol_table::SymbolTable;

type Header = FileHeader64<Little>;

/// No real note or dynamic section comes near this size.
const SMALL_TABLE_LIMIT: u64 = 1 << 16;
const HASH_TABLE_LIMIT: u64 = 1 << 24;

/// A module's bytes by file offset.
pub(crate) trait ModuleBytes {
    fn read(&self, offset: u64, size: u64) -> Option<Bytes>;
}

impl ModuleBytes for Bytes {
    fn read(&self, offset: u64, size: u64) -> Option<Bytes> {
        self.part(offset, size)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Segment {
    pub offset: u64,
    pub address: u64,
    /// In the file.
    pub size: u64,
    pub executable: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ElfLayout {
    pub build_id: Option<Box<[u8]>>,
    pub entry: u64,
    pub is_program: bool,
    pub loaded: Vec<Segment>,
    pub eh_frame_header: Option<Segment>,
    dynamic: Option<Segment>,
    /// Tells a stripped copy from a whole one of the same build.
    pub section_headers_offset: u64,
}

/// What the dynamic section leads to.
#[derive(Default)]
pub(crate) struct Linkage {
    pub exports: Option<SymbolTable>,
    /// The slots that PLT entries jump through.
    pub jump_slots: Range<u64>,
}

impl ElfLayout {
    /// `None` for anything but 64-bit little-endian ELF.
    pub fn read(source: &dyn ModuleBytes) -> Option<Self> {
        let header = source.read(0, size_of::<Header>() as u64)?;
        let header = Header::parse(&*header)
            .ok()
            .filter(|header| header.endian().is_ok())?;
        let size = u64::from(header.e_phnum(Little)) * size_of::<ProgramHeader64<Little>>() as u64;
        let table = source.read(header.e_phoff(Little), size)?;
        let table: &[ProgramHeader64<Little>] = slice_from_all_bytes(&table).ok()?;

        let of_type = |kind| {
            table
                .iter()
                .filter(move |entry| entry.p_type(Little) == kind)
        };
        let segment = |entry: &ProgramHeader64<Little>| Segment {
            offset: entry.p_offset(Little),
            address: entry.p_vaddr(Little),
            size: entry.p_filesz(Little),
            executable: entry.p_flags(Little).contains(elf::PF_X),
        };
        Some(Self {
            build_id: of_type(elf::PT_NOTE)
                .take(16)
                .find_map(|notes| build_id(source, notes)),
            entry: header.e_entry(Little),
            is_program: header.e_type(Little) == elf::ET_EXEC
                || of_type(elf::PT_INTERP).next().is_some(),
            loaded: of_type(elf::PT_LOAD).take(256).map(segment).collect(),
            eh_frame_header: of_type(elf::PT_GNU_EH_FRAME).map(segment).next(),
            dynamic: of_type(elf::PT_DYNAMIC).map(segment).next(),
            section_headers_offset: header.e_shoff(Little),
        })
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.loaded
            .iter()
            .find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// At most `limit` bytes from an ELF address, and no further than its segment goes.
    pub fn read_from(&self, source: &dyn ModuleBytes, address: u64, limit: u64) -> Option<Bytes> {
        let segment = self.segment_at(address)?;
        let skipped = address.wrapping_sub(segment.address);
        source.read(
            segment.offset.checked_add(skipped)?,
            limit.min(segment.size - skipped),
        )
    }

    /// `bias` is what the loader may have added to the addresses in the dynamic section, if `source` is memory.
    pub fn linkage(&self, source: &dyn ModuleBytes, bias: u64) -> Option<Linkage> {
        let dynamic = self.dynamic?;
        let entries = source.read(dynamic.offset, dynamic.size.min(SMALL_TABLE_LIMIT))?;
        let entries: &[Dyn64<Little>] = slice_from_all_bytes(&entries).ok()?;
        let value = |tag| {
            entries
                .iter()
                .find(|entry| entry.d_tag(Little) == tag)
                .map(|entry| entry.d_val(Little))
        };
        let address = |tag| {
            let value = value(tag)?;
            [value.wrapping_sub(bias), value]
                .into_iter()
                .find(|&address| self.segment_at(address).is_some())
        };
        let table = |tag, limit| self.read_from(source, address(tag)?, limit);

        // Only the hash tables say how many symbols there are.
        let gnu_hashes = table(elf::DT_GNU_HASH, HASH_TABLE_LIMIT);
        let gnu_count = || {
            GnuHashTable::<Header>::parse(Little, gnu_hashes.as_deref()?)
                .ok()?
                .symbol_table_length(Little)
        };
        let classic_count = || {
            let hashes = table(elf::DT_HASH, HASH_TABLE_LIMIT)?;
            Some(
                HashTable::<Header>::parse(Little, &hashes)
                    .ok()?
                    .symbol_table_length(),
            )
        };
        // From memory, the table comes with a copy of all that follows it, which is not worth keeping.
        let is_usable = |hashes: &Bytes| hashes.identity().is_some() && gnu_count().is_some();
        let exports = || {
            let size = u64::from(gnu_count().or_else(classic_count)?)
                * size_of::<elf::Sym64<Little>>() as u64;
            Some(
                SymbolTable::new(
                    table(elf::DT_SYMTAB, size)?,
                    table(elf::DT_STRTAB, value(elf::DT_STRSZ)?)?,
                )
                .with_hashes(gnu_hashes.clone().filter(is_usable)),
            )
        };
        let jump_slots = || {
            const RESERVED_SLOTS: u64 = 3;
            let count =
                RESERVED_SLOTS + value(elf::DT_PLTRELSZ)? / size_of::<elf::Rela64<Little>>() as u64;
            let start = address(elf::DT_PLTGOT)?;
            Some(start..start.checked_add(count * 8)?)
        };
        Some(Linkage {
            exports: exports(),
            jump_slots: jump_slots().unwrap_or_default(),
        })
    }
}

fn build_id(source: &dyn ModuleBytes, segment: &ProgramHeader64<Little>) -> Option<Box<[u8]>> {
    let bytes = source.read(
        segment.p_offset(Little),
        segment.p_filesz(Little).min(SMALL_TABLE_LIMIT),
    )?;
    // Some linkers put notes of both alignments in one segment.
    [segment.p_align(Little), 4]
        .into_iter()
        .find_map(|alignment| {
            let mut notes = NoteIterator::<Header>::new(Little, alignment, &bytes).ok()?;
            std::iter::from_fn(|| notes.next().ok()?)
                .find(|note| {
                    note.name() == elf::ELF_NOTE_GNU && note.n_type(Little) == elf::NT_GNU_BUILD_ID
                })
                .map(|note| note.desc())
                .filter(|id| (2..=64).contains(&id.len()))
                .map(Box::from)
        })
}
