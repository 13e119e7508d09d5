//! Finds the entry of the function at an address.

use std::ops::Range;
use std::rc::Rc;

use addr2line::SplitDwarfLoad;
use gimli::{DebugInfoOffset, DebuggingInformationEntry, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::entries::{DebugFile, Entry, Unit};
use super::line_rows::LineRows;
use crate::split_dwarf::SplitUnits;

/// Code in address order, and whose it is.
struct Ranges<T>(Vec<(Range<u64>, T)>);

impl<T: Copy + Ord> Ranges<T> {
    /// The linker leaves the code that it drops at address 0 or 1, and keeps the first copy of an inline function.
    fn new(mut all: Vec<(Range<u64>, T)>) -> Self {
        all.retain(|(range, _)| range.start > 1 && !range.is_empty());
        all.sort_by_key(|(range, owner)| (range.start, *owner));
        all.dedup_by_key(|(range, _)| range.start);
        Self(all)
    }

    fn find(&self, address: u64) -> Option<T> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        let (range, owner) = &self.0[after.checked_sub(1)?];
        range.contains(&address).then_some(*owner)
    }
}

pub(super) struct Functions<'a> {
    file: Rc<DebugFile<'a>>,
    split: SplitUnits<'a>,
    /// The units that `.debug_aranges` lists.
    listed: Ranges<DebugInfoOffset>,
    /// The others, which must each be opened.
    unlisted: Option<Ranges<DebugInfoOffset>>,
    indexes: FxHashMap<DebugInfoOffset, Option<Index<'a>>>,
}

struct Index<'a> {
    unit: Unit<'a>,
    functions: Ranges<UnitOffset>,
    rows: LineRows<'a>,
}

impl<'a> Functions<'a> {
    pub fn new(file: Rc<DebugFile<'a>>, split: SplitUnits<'a>) -> Self {
        let mut listed = Vec::new();
        for header in file.dwarf.debug_aranges.headers().map_while(Result::ok) {
            let ranges = header
                .entries()
                .map_while(Result::ok)
                .map(|entry| entry.range());
            listed.extend(ranges.map(|range| (range.begin..range.end, header.debug_info_offset())));
        }
        Self {
            file,
            split,
            listed: Ranges::new(listed),
            unlisted: None,
            indexes: FxHashMap::default(),
        }
    }

    pub fn find(&mut self, address: u64) -> Option<(Entry<'a>, &LineRows<'a>)> {
        let offset = self
            .listed
            .find(address)
            .or_else(|| self.unlisted().find(address))?;
        if !self.indexes.contains_key(&offset) {
            let index = self.open(offset);
            self.indexes.insert(offset, index);
        }
        let index = self.indexes[&offset].as_ref()?;
        Some((
            index.unit.entry(index.functions.find(address)?)?,
            &index.rows,
        ))
    }

    fn unlisted(&mut self) -> &Ranges<DebugInfoOffset> {
        self.unlisted.get_or_insert_with(|| {
            let listed: FxHashSet<_> = self.listed.0.iter().map(|&(_, unit)| unit).collect();
            let (dwarf, mut all) = (&self.file.dwarf, Vec::new());
            for &header in self.file.headers() {
                let offset = DebugInfoOffset(header.offset().0);
                if !listed.contains(&offset)
                    && let Ok(ranges) = dwarf.unit(header).and_then(|unit| dwarf.unit_ranges(&unit))
                {
                    let ranges = ranges.map_while(Result::ok);
                    all.extend(ranges.map(|range| (range.begin..range.end, offset)));
                }
            }
            Ranges::new(all)
        })
    }

    fn open(&mut self, offset: DebugInfoOffset) -> Option<Index<'a>> {
        let skeleton = self.file.unit(self.file.dwarf.unit_header(offset).ok()?)?;
        let unit = self.whole(skeleton.clone())?;
        Some(Index {
            functions: index(&unit),
            rows: LineRows::new(skeleton),
            unit,
        })
    }

    fn whole(&mut self, unit: Unit<'a>) -> Option<Unit<'a>> {
        let Some(dwo_id) = unit.parsed.dwo_id else {
            return Some(unit);
        };
        let name = unit.parsed.dwo_name().ok()?;
        let split = self.split.load(&SplitDwarfLoad {
            dwo_id,
            comp_dir: unit.parsed.comp_dir,
            path: name.and_then(|name| unit.get().attr_string(name).ok()),
            parent: self.file.dwarf.clone(),
        })?;
        DebugFile::new(split, self.file.budget.clone()).split_unit(&unit.parsed)
    }
}

/// Functions may be nested in namespaces, classes and other functions, so all entries are gone through.
fn index(unit: &Unit) -> Ranges<UnitOffset> {
    let mut all = Vec::new();
    let mut read = || -> gimli::Result<()> {
        let mut entries = unit.parsed.entries_raw(None)?;
        let mut function = DebuggingInformationEntry::null();
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            let attributes = abbreviation.attributes();
            let has_code = || {
                let mut names = attributes.iter().map(|attribute| attribute.name());
                names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
            };
            if abbreviation.tag() != gimli::DW_TAG_subprogram || !has_code() {
                entries.skip_attributes(attributes)?;
                continue;
            }
            entries.read_attributes(attributes, &mut function.attrs)?;
            if let Ok(ranges) = unit.get().die_ranges(&function) {
                let ranges = ranges.map_while(Result::ok);
                all.extend(ranges.map(|range| (range.begin..range.end, offset)));
            }
        }
        Ok(())
    };
    // Damage costs the functions behind it.
    read().ok();
    Ranges::new(all)
}
