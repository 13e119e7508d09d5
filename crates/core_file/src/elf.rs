//! The headers of a core file, and of the files that were mapped.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::LittleEndian as Little;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{from_bytes, slice_from_all_bytes, slice_from_bytes};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use crate::{CoreError, arch};

type Header = FileHeader64<Little>;
type Entry = ProgramHeader64<Little>;

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();
/// The least that a core holds of an ELF file's start.
pub(crate) const PAGE: u64 = 4096;
/// No process has an address beyond this.
pub(crate) const ADDRESS_LIMIT: u64 = 1 << 57;
/// Several times what the kernel allows by default.
pub(crate) const MAX_MAPPINGS: u64 = 1 << 20;
/// The number of segments is in the first section header.
const MANY_SEGMENTS: u16 = 0xffff;
const TYPE_CORE: u16 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub address: u64,
    pub size: u64,
    pub offset: u64,
    /// How many of its first bytes the file is meant to hold.
    pub stored: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
}

impl Segment {
    fn new(entry: &Entry) -> Self {
        let flags = entry.p_flags(Little);
        Self {
            address: entry.p_vaddr(Little),
            size: entry.p_memsz(Little),
            offset: entry.p_offset(Little),
            stored: entry.p_filesz(Little),
            readable: flags.contains(elf::PF_R),
            writable: flags.contains(elf::PF_W),
            executable: flags.contains(elf::PF_X),
        }
    }

    pub fn end(&self) -> u64 {
        self.address + self.size
    }

    /// Sums of its numbers cannot overflow.
    fn is_possible(&self) -> bool {
        [
            self.address.saturating_add(self.size),
            self.offset,
            self.stored,
        ]
        .iter()
        .all(|&number| number <= ADDRESS_LIMIT)
    }
}

fn segments(entries: &[Entry], is_wanted: impl Fn(&Entry) -> bool) -> Vec<Segment> {
    let wanted = entries.iter().filter(|entry| is_wanted(entry));
    (wanted.map(Segment::new).filter(Segment::is_possible)).collect()
}

fn is_load(entry: &Entry) -> bool {
    entry.p_type(Little) == elf::PT_LOAD && entry.p_memsz(Little) > 0
}

fn is_note(entry: &Entry) -> bool {
    entry.p_type(Little) == elf::PT_NOTE
}

pub(crate) fn is_elf(head: &[u8]) -> bool {
    head.starts_with(&elf::ELFMAG)
}

/// Whether the bytes begin a core file that this build can read.
pub(crate) fn check_header(head: &[u8]) -> Result<(), CoreError> {
    let head = (head.first_chunk::<20>().filter(|_| is_elf(head))).ok_or(CoreError::NotACore)?;
    let (is_64_bit, is_little) = (head[4] == 2, head[5] == 1);
    let field = |at: usize| match is_little {
        true => u16::from_le_bytes([head[at], head[at + 1]]),
        false => u16::from_be_bytes([head[at], head[at + 1]]),
    };
    if field(16) != TYPE_CORE {
        return Err(CoreError::NotACore);
    }
    let name = match field(18) {
        _ if !is_64_bit => "a 32-bit process",
        machine if machine == arch::MACHINE && is_little => return Ok(()),
        machine if machine == arch::MACHINE => "a big-endian process",
        libc::EM_X86_64 => "x86-64",
        libc::EM_AARCH64 => "64-bit Arm",
        libc::EM_PPC64 => "POWER",
        libc::EM_S390 => "IBM Z",
        libc::EM_RISCV => "RISC-V",
        190 => "an NVIDIA GPU",
        224 => "an AMD GPU",
        other => return Err(CoreError::Foreign(format!("processor type {other}"))),
    };
    Err(CoreError::Foreign(name.into()))
}

/// A core's program headers.
pub(crate) struct Table {
    pub loads: Vec<Segment>,
    pub notes: Vec<Segment>,
}

impl Table {
    pub fn read(file: &File) -> Result<Self, CoreError> {
        let size = file.metadata()?.len();
        let read = |offset: u64, length: u64| -> Result<_, CoreError> {
            if offset.saturating_add(length) > size {
                return Err(CoreError::CutShort);
            }
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, offset)?;
            Ok(bytes)
        };
        let damaged = || CoreError::Damaged("its table of segments cannot be read");
        let header = read(0, HEADER_BYTES as u64)?;
        check_header(&header)?;
        let header = Header::parse(&*header).map_err(|_| damaged())?;
        let (start, entry_size) = (header.e_phoff(Little), size_of::<Entry>() as u64);
        let count = match header.e_phnum(Little) {
            MANY_SEGMENTS => {
                let length = size_of::<SectionHeader64<Little>>() as u64;
                if let Ok(section) = read(header.e_shoff(Little), length) {
                    let (section, _) =
                        from_bytes::<SectionHeader64<Little>>(&section).map_err(|()| damaged())?;
                    section.sh_info.get(Little).into()
                } else {
                    // The kernel writes that header last. Its first segment begins where the table ends.
                    let first = read(start, entry_size)?;
                    let (first, _) = from_bytes::<Entry>(&first).map_err(|()| damaged())?;
                    first.p_offset(Little).saturating_sub(start) / entry_size
                }
            }
            count => u64::from(count),
        };
        let entries = read(start, count.min(MAX_MAPPINGS) * entry_size)?;
        let entries = slice_from_all_bytes(&entries).map_err(|()| damaged())?;
        Ok(Self {
            loads: segments(entries, is_load),
            notes: segments(entries, is_note),
        })
    }

    /// Of the file when it is whole.
    pub fn file_size(&self) -> u64 {
        let all = self.loads.iter().chain(&self.notes);
        let ends = (all.filter(|it| it.stored > 0)).map(|it| it.offset + it.stored);
        ends.max().unwrap_or(0)
    }
}

/// What the first page of a program or library says of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Build {
    pub id: Option<Box<[u8]>>,
    pub loads: Vec<Segment>,
}

impl Build {
    pub fn read(page: &[u8]) -> Option<Self> {
        let header = Header::parse(page).ok()?;
        let table = page.get(usize::try_from(header.e_phoff(Little)).ok()?..)?;
        let (entries, _) = slice_from_bytes::<Entry>(table, header.e_phnum(Little).into()).ok()?;
        let id = |entry: &Entry| {
            let bytes = entry.data(Little, page).ok()?;
            // Some linkers put notes of both alignments in one segment.
            [entry.p_align(Little), 4].into_iter().find_map(|align| {
                let mut notes = NoteIterator::<Header>::new(Little, align, bytes).ok()?;
                let note = std::iter::from_fn(|| notes.next().ok()?).find(|note| {
                    note.name() == elf::ELF_NOTE_GNU && note.n_type(Little) == elf::NT_GNU_BUILD_ID
                })?;
                Some(note.desc().into())
            })
        };
        Some(Self {
            id: entries.iter().filter(|entry| is_note(entry)).find_map(id),
            loads: segments(entries, is_load),
        })
    }
}
