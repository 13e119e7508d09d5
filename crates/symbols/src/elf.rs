//! An ELF file as its section headers describe it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use lzma_rust2::XzReader;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSymbol,
    ObjectSymbolTable, Relocation, RelocationTarget, SymbolIndex,
};
use rustc_hash::FxHashMap;

use crate::Bytes;
use crate::error::Error;
use crate::symbol_table::SymbolTable;

const UNPACKED_LIMIT: u64 = 4 << 30;

#[derive(Clone)]
pub(crate) struct ElfFile {
    pub path: Arc<Path>,
    pub bytes: Bytes,
    /// By their offsets. Each has a lock of its own, which is held while it is unpacked.
    unpacked: Arc<Mutex<FxHashMap<u64, Unpacked>>>,
}

type Unpacked = Arc<Mutex<Option<Bytes>>>;

impl ElfFile {
    pub fn new(path: Arc<Path>, bytes: Bytes) -> Self {
        Self {
            path,
            bytes,
            unpacked: Arc::default(),
        }
    }

    pub fn parse(&self) -> Result<ElfFile64<'_, LittleEndian>, Error> {
        Ok(ElfFile64::parse(&*self.bytes)?)
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn build_id(&self) -> Result<Option<&[u8]>, Error> {
        Ok(self.parse()?.build_id()?)
    }

    /// The name and checksum of the file that its debug information was moved to.
    pub fn debug_link(&self) -> Option<(&Path, u32)> {
        let (name, checksum) = self.parse().ok()?.gnu_debuglink().ok()??;
        Some((Path::new(OsStr::from_bytes(name)), checksum))
    }

    /// The address of a section that has contents.
    pub fn section_address(&self, name: &str) -> Option<u64> {
        let elf = self.parse().ok()?;
        elf.section_by_name(name)
            .filter(|section| section.file_range().is_some())
            .map(|section| section.address())
    }

    pub fn has_dwarf(&self) -> bool {
        self.section_address(".debug_info").is_some()
    }

    fn section_range(&self, name: &str) -> Result<Option<CompressedFileRange>, Error> {
        let elf = self.parse()?;
        let section = elf.section_by_name(name);
        Ok(section.map(|it| it.compressed_file_range()).transpose()?)
    }

    /// Whether the section is packed, and nobody has begun to unpack it.
    pub fn must_unpack(&self, name: &str) -> bool {
        let range = self.section_range(name).ok().flatten();
        range.is_some_and(|range| {
            range.format != CompressionFormat::None
                && !self.unpacked.lock().unwrap().contains_key(&range.offset)
        })
    }

    /// A section's contents. A packed one is unpacked only once.
    pub fn section(&self, name: &str) -> Result<Option<Bytes>, Error> {
        let Some(range) = self.section_range(name)? else {
            return Ok(None);
        };
        let data = range.data(&*self.bytes)?;
        if range.format == CompressionFormat::None {
            return Ok(self.bytes.part(range.offset, range.compressed_size));
        }
        if range.uncompressed_size > UNPACKED_LIMIT {
            return Err(Error::TooLarge);
        }
        let slot = (self
            .unpacked
            .lock()
            .unwrap()
            .entry(range.offset)
            .or_default())
        .clone();
        let mut unpacked = slot.lock().unwrap();
        if unpacked.is_none() {
            *unpacked = Some(data.decompress()?.into_owned().into());
        }
        Ok(unpacked.clone())
    }

    /// The symbol that the loader puts in each slot of the global offset table.
    pub fn imports(&self) -> Option<FxHashMap<u64, SymbolIndex>> {
        let elf = self.parse().ok()?;
        let import = |(slot, relocation): (u64, Relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => Some((slot, index)),
            _ => None,
        };
        Some(elf.dynamic_relocations()?.filter_map(import).collect())
    }

    pub fn dynamic_symbol_name(&self, index: SymbolIndex) -> Option<&str> {
        let elf = self.parse().ok()?;
        let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        symbol.name().ok()
    }

    /// The full symbol table, which stripping removes.
    pub fn symbols(&self) -> Result<Option<SymbolTable>, Error> {
        let elf = self.parse()?;
        let table = elf.elf_symbol_table();
        if table.is_empty() {
            return Ok(None);
        }
        let contents = |index| -> Result<_, Error> {
            let header = elf.elf_section_table().section(index)?;
            let size = header.data(LittleEndian, &*self.bytes)?.len();
            Ok(self.bytes.part(header.sh_offset(LittleEndian), size as u64))
        };
        let parts = contents(table.section())?.zip(contents(table.string_section())?);
        Ok(parts.map(|(symbols, strings)| SymbolTable::new(symbols, strings)))
    }

    /// The symbols that Fedora and its relatives keep, packed, in a stripped file: MiniDebugInfo.
    pub fn packed_symbols(&self) -> Result<Option<SymbolTable>, Error> {
        let Some(packed) = self.section(".gnu_debugdata")? else {
            return Ok(None);
        };
        let mut unpacked = Vec::new();
        let limit_kb = (UNPACKED_LIMIT >> 12) as u32;
        XzReader::new_mem_limit(&*packed, false, limit_kb)
            .take(UNPACKED_LIMIT)
            .read_to_end(&mut unpacked)?;
        Self::new(self.path.clone(), unpacked.into()).symbols()
    }
}
