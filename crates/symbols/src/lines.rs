//! Files, lines and inlined calls, from DWARF.
//!
//! addr2line reads the start of every compilation unit before it answers, which takes longer than all the rest of a
//! snapshot. So it is first shown only the units that `.debug_aranges` gives for the wanted addresses. The others are
//! hidden by withholding their abbreviations, which leaves every offset as it is.

use std::ops::Range;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{DebugInfoOffset, Dwarf, DwarfSections, EndianSlice, LittleEndian, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};
use typed_arena::Arena;

use crate::Bytes;
use crate::demangle::{demangle, demangle_fortran};
use crate::elf::ElfFile;
use crate::error::Error;
use crate::split_dwarf::SplitUnits;

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// Each view walks all unit headers, so many of them cost more than one view of everything.
const PARTIAL_VIEW_LIMIT: usize = 32;

/// One function at an address: the one that holds it, or one inlined there.
#[derive(Clone, Default)]
pub(crate) struct SourceFrame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    pub is_fortran: bool,
}

pub(crate) struct Lines<'a> {
    sections: DwarfSections<Slice<'a>>,
    supplement: Option<DwarfSections<Slice<'a>>>,
    /// The code of each unit that `.debug_aranges` lists, in address order.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
    /// By unit. `None` stands for all the units that are not listed.
    partial_views: FxHashMap<Option<DebugInfoOffset>, Context<Slice<'a>>>,
    whole_view: Option<Context<Slice<'a>>>,
    pub split: SplitUnits<'a>,
}

impl<'a> Lines<'a> {
    pub fn new(
        file: &ElfFile,
        supplement: Option<&ElfFile>,
        split: SplitUnits<'a>,
        arena: &'a Arena<Bytes>,
    ) -> Result<Self, Error> {
        let sections = load_sections(file, arena)?;
        let supplement = supplement
            .map(|file| load_sections(file, arena))
            .transpose()?;
        let mut ranges = Vec::new();
        let mut headers = sections.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // The linker leaves the code that it drops at address 0.
                if entry.address() != 0 && entry.length() != 0 {
                    ranges.push((
                        entry.range().begin..entry.range().end,
                        header.debug_info_offset(),
                    ));
                }
            }
        }
        // Every unit that has a copy of an inline function may claim it. The linker keeps the first.
        ranges.sort_by_key(|(range, unit)| (range.start, *unit));
        ranges.dedup_by_key(|(range, _)| range.start);
        Ok(Self {
            sections,
            supplement,
            ranges,
            partial_views: FxHashMap::default(),
            whole_view: None,
            split,
        })
    }

    /// Innermost first. Empty where the debug information does not cover the address.
    pub fn frames(&mut self, address: u64) -> Result<Vec<SourceFrame>, Error> {
        if self.whole_view.is_none()
            && self.supplement.is_none()
            && self.partial_views.len() < PARTIAL_VIEW_LIMIT
        {
            let unit = self.unit_at(address);
            if !self.partial_views.contains_key(&unit) {
                self.partial_views.insert(unit, self.partial_view(unit)?);
            }
            // This fails if the unit refers to another one, as after link-time optimization.
            if let Ok(frames) = look_up(&self.partial_views[&unit], &mut self.split, address) {
                return Ok(frames);
            }
        }
        let view = match &mut self.whole_view {
            Some(view) => view,
            missing => {
                self.partial_views.clear();
                let mut dwarf = self
                    .sections
                    .borrow_with_sup(self.supplement.as_ref(), |section| *section);
                dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                missing.insert(Context::from_dwarf(dwarf)?)
            }
        };
        look_up(view, &mut self.split, address)
    }

    fn unit_at(&self, address: u64) -> Option<DebugInfoOffset> {
        let (range, unit) = &self.ranges[self
            .ranges
            .partition_point(|(range, _)| range.start <= address)
            .checked_sub(1)?];
        range.contains(&address).then_some(*unit)
    }

    fn partial_view(&self, unit: Option<DebugInfoOffset>) -> Result<Context<Slice<'a>>, Error> {
        let mut dwarf: Dwarf<Slice> = self.sections.borrow(|section| *section);
        let mut shown = FxHashSet::default();
        if let Some(unit) = unit {
            let header = dwarf.unit_header(unit)?;
            shown.insert(header.debug_abbrev_offset());
            let end = unit.0 + header.length_including_self();
            dwarf.debug_info = gimli::Section::reader(&dwarf.debug_info)
                .range_to(..end)
                .into();
        } else {
            let listed: FxHashSet<_> = self.ranges.iter().map(|&(_, unit)| Some(unit)).collect();
            let mut headers = dwarf.units();
            while let Some(header) = headers.next()? {
                if !listed.contains(&header.debug_info_offset()) {
                    shown.insert(header.debug_abbrev_offset());
                }
            }
        }
        for offset in shown {
            let abbreviations = Arc::new(dwarf.debug_abbrev.abbreviations(offset)?);
            dwarf
                .abbreviations_cache
                .set::<Slice>(offset, abbreviations);
        }
        dwarf.debug_abbrev = Slice::default().into();
        dwarf.debug_aranges = Slice::default().into();
        Ok(Context::from_dwarf(dwarf)?)
    }
}

fn look_up<'a>(
    view: &Context<Slice<'a>>,
    split: &mut SplitUnits<'a>,
    address: u64,
) -> Result<Vec<SourceFrame>, Error> {
    let mut lookup = view.find_frames(address);
    let mut found = loop {
        match lookup {
            LookupResult::Output(found) => break found?,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.load(&load))
            }
        }
    };
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        let is_fortran = frame
            .function
            .as_ref()
            .and_then(|function| function.language)
            .is_some_and(is_fortran);
        let demangle = if is_fortran {
            demangle_fortran
        } else {
            demangle
        };
        frames.push(SourceFrame {
            function: frame
                .function
                .map(|function| demangle(&function.name.to_string_lossy()).into()),
            file: frame
                .location
                .as_ref()
                .and_then(|location| location.file)
                .map(Arc::from),
            line: frame.location.and_then(|location| location.line),
            is_fortran,
        });
    }
    Ok(if is_under_dropped_code(view, address) {
        Vec::new()
    } else {
        frames
    })
}

/// The linker leaves the lines of the functions that it drops at address 0, where a long one overlaps real code.
fn is_under_dropped_code(view: &Context<Slice>, address: u64) -> bool {
    const LONGEST_FUNCTION: u64 = 1 << 20;
    let ranges = || {
        view.find_dwarf_and_unit(address)
            .skip_all_loads()?
            .unit_ranges()
            .ok()
    };
    let covers = |range: gimli::Range| range.begin <= 1 && address < range.end;
    address < LONGEST_FUNCTION
        && ranges().is_some_and(|ranges| ranges.map_while(Result::ok).any(covers))
}

fn is_fortran(language: gimli::DwLang) -> bool {
    language
        .static_string()
        .is_some_and(|name| name.starts_with("DW_LANG_Fortran"))
}

/// Whether lines and inlined calls depend on the section. The others are not worth unpacking.
fn is_needed(id: SectionId) -> bool {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    !matches!(
        id,
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
    )
}

pub(crate) fn keep(section: Option<Bytes>, arena: &Arena<Bytes>) -> Slice<'_> {
    section.map_or_else(Slice::default, |bytes| {
        Slice::new(arena.alloc(bytes), LittleEndian)
    })
}

/// `.debug_info` takes longer to unpack than all the rest, so it gets a thread of its own.
fn load_sections<'a>(
    file: &ElfFile,
    arena: &'a Arena<Bytes>,
) -> Result<DwarfSections<Slice<'a>>, Error> {
    let load_info = || file.section(SectionId::DebugInfo.name());
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, load_info)?;
        let mut sections = DwarfSections::load(|id| -> Result<_, Error> {
            let is_for_now = is_needed(id) && id != SectionId::DebugInfo;
            Ok(keep(
                if is_for_now {
                    file.section(id.name())?
                } else {
                    None
                },
                arena,
            ))
        })?;
        let info = helper
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        sections.debug_info = keep(info, arena).into();
        Ok(sections)
    })
}
