//! Finds the unit, the function and the inlined calls at an address.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwTag, Dwarf, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};
use typed_arena::Arena;

use super::entries::{Budget, DebugFile, Entry, Unit};
use super::split::SplitUnits;
use super::{LineTable, Slice};
use crate::Bytes;
use crate::module::Module;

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

pub(crate) struct DebugInfo<'a> {
    file: Rc<DebugFile<'a>>,
    split: SplitUnits<'a>,
    /// The units that `.debug_aranges` lists.
    listed: Ranges<DebugInfoOffset>,
    /// The others, which must each be opened.
    unlisted: Option<Ranges<DebugInfoOffset>>,
    units: FxHashMap<DebugInfoOffset, Option<UnitCode<'a>>>,
}

/// What one unit says of its code.
pub(crate) struct UnitCode<'a> {
    pub lines: LineTable<'a>,
    /// `None` if it was split off, and its file is gone.
    unit: Option<Unit<'a>>,
    /// Those that lie in no other function, which are far quicker to list than all.
    outer_functions: OnceCell<Ranges<UnitOffset>>,
    all_functions: OnceCell<Ranges<UnitOffset>>,
    /// By the function or call that they are directly in.
    inlined_calls: RefCell<FxHashMap<UnitOffset, Ranges<UnitOffset>>>,
}

impl<'a> DebugInfo<'a> {
    pub fn new(
        dwarf: Dwarf<Slice<'a>>,
        budget: Budget,
        module: &'a Module,
        arena: &'a Arena<Bytes>,
    ) -> Self {
        let (file, mut listed) = (DebugFile::new(Arc::new(dwarf), budget), Vec::new());
        for header in (file.dwarf.debug_aranges.headers()).map_while(|it| file.budget.check(it)) {
            let ranges = header
                .entries()
                .map_while(Result::ok)
                .map(|entry| entry.range());
            listed.extend(ranges.map(|range| (range.begin..range.end, header.debug_info_offset())));
        }
        Self {
            file,
            split: SplitUnits::new(module, arena),
            listed: Ranges::new(listed),
            unlisted: None,
            units: FxHashMap::default(),
        }
    }

    pub fn unit_at(&mut self, address: u64) -> Option<&UnitCode<'a>> {
        let offset = self
            .listed
            .find(address)
            .or_else(|| self.unlisted().find(address))?;
        if !self.units.contains_key(&offset) {
            let code = self.open(offset);
            self.units.insert(offset, code);
        }
        self.units[&offset].as_ref()
    }

    /// Why a split unit could not be had, since the last call.
    pub fn take_split_problem(&mut self) -> Option<String> {
        self.split.problem.take()
    }

    fn unlisted(&mut self) -> &Ranges<DebugInfoOffset> {
        self.unlisted.get_or_insert_with(|| {
            let listed: FxHashSet<_> = self.listed.0.iter().map(|&(_, unit)| unit).collect();
            let (file, mut all) = (&self.file, Vec::new());
            for &header in file.headers() {
                let offset = DebugInfoOffset(header.offset().0);
                if !listed.contains(&offset)
                    && let Some(unit) = file.parse(header)
                    && let Ok(ranges) = file.dwarf.unit_ranges(&unit)
                {
                    let ranges = ranges.map_while(Result::ok);
                    all.extend(ranges.map(|range| (range.begin..range.end, offset)));
                }
            }
            Ranges::new(all)
        })
    }

    fn open(&mut self, offset: DebugInfoOffset) -> Option<UnitCode<'a>> {
        let header = self
            .file
            .budget
            .check(self.file.dwarf.unit_header(offset))?;
        let skeleton = self.file.unit(header)?;
        Some(UnitCode {
            unit: self.whole(skeleton.clone()),
            lines: LineTable::new(skeleton),
            outer_functions: OnceCell::new(),
            all_functions: OnceCell::new(),
            inlined_calls: RefCell::default(),
        })
    }

    fn whole(&mut self, unit: Unit<'a>) -> Option<Unit<'a>> {
        if unit.parsed.dwo_id.is_none() {
            return Some(unit);
        }
        let split = Arc::new(self.split.load(&unit)?);
        DebugFile::new(split, self.file.budget.clone()).split_unit(&unit.parsed)
    }
}

impl<'a> UnitCode<'a> {
    pub fn function_at(&self, address: u64) -> Option<Entry<'a>> {
        let unit = self.unit.as_ref()?;
        let find = |known: &OnceCell<Ranges<_>>, is_deep| {
            let top = unit.parsed.root_offset();
            known
                .get_or_init(|| code_below(unit, top, gimli::DW_TAG_subprogram, is_deep))
                .find(address)
        };
        unit.entry(find(&self.outer_functions, false).or_else(|| find(&self.all_functions, true))?)
    }

    /// The call at the address that is inlined directly into `outer`.
    pub fn inlined_at(&self, outer: &Entry<'a>, address: u64) -> Option<Entry<'a>> {
        let (unit, top) = (&outer.unit, outer.raw.offset());
        let mut known = self.inlined_calls.borrow_mut();
        let list = || code_below(unit, top, gimli::DW_TAG_inlined_subroutine, false);
        unit.entry(known.entry(top).or_insert_with(list).find(address)?)
    }
}

/// The code of the entries below `top` that have the tag `wanted`. Without `is_deep`, it looks into no function and
/// no inlined call.
fn code_below(unit: &Unit, top: UnitOffset, wanted: DwTag, is_deep: bool) -> Ranges<UnitOffset> {
    let mut all = Vec::new();
    let mut read = || -> gimli::Result<()> {
        let mut entries = unit.parsed.entries_raw(Some(top))?;
        let mut function = DebuggingInformationEntry::null();
        let (mut depth, mut passed_over) = (0, None);
        while !entries.is_empty() && (depth > 0 || entries.next_offset() == top) {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                depth -= 1;
                passed_over.take_if(|at| *at == depth);
                continue;
            };
            let (tag, attributes) = (abbreviation.tag(), abbreviation.attributes());
            let has_code = || {
                let mut names = attributes.iter().map(|attribute| attribute.name());
                names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
            };
            let is_function = matches!(
                tag,
                gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine
            );
            if !is_function || depth == 0 || passed_over.is_some() || !has_code() {
                entries.skip_attributes(attributes)?;
                depth += isize::from(abbreviation.has_children());
                continue;
            }
            entries.read_attributes(attributes, &mut function.attrs)?;
            if tag == wanted
                && let Ok(ranges) = unit.get().die_ranges(&function)
            {
                let ranges = ranges.map_while(Result::ok);
                all.extend(ranges.map(|range| (range.begin..range.end, offset)));
            }
            match function.attr_value(gimli::DW_AT_sibling) {
                _ if !abbreviation.has_children() => {}
                _ if is_deep => depth += 1,
                Some(AttributeValue::UnitRef(next)) if next > offset => {
                    entries = unit.parsed.entries_raw(Some(next))?;
                }
                _ => (passed_over, depth) = (Some(depth), depth + 1),
            }
        }
        Ok(())
    };
    // Damage costs the code behind it.
    unit.file.budget.check(read());
    Ranges::new(all)
}
