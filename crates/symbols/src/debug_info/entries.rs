//! Debug entries that can be followed across units and files.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebugAbbrevOffset, DebugInfoOffset, DebugTypeSignature,
    DebuggingInformationEntry, DwAt, DwTag, Dwarf, UnitHeader, UnitOffset, UnitRef, UnitType,
};
use rustc_hash::FxHashMap;

use super::Slice;

/// How many abstract origins and specifications are followed for an attribute.
const ORIGIN_LIMIT: usize = 8;
const NAME_LIMIT: usize = 200;

pub(crate) type Attribute<'a> = AttributeValue<Slice<'a>>;

type Parsed<'a> = Rc<gimli::Unit<Slice<'a>>>;

/// How many more entries may be read for one address, since types can refer to each other without end. It also keeps
/// the first damage that was met.
#[derive(Clone, Default)]
pub(crate) struct Budget(Rc<Cell<usize>>, Rc<Cell<Option<gimli::Error>>>);

impl Budget {
    pub fn set(&self, entries: usize) {
        self.0.set(entries);
    }

    pub(super) fn check<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result
            .map_err(|error| self.1.set(self.1.get().or(Some(error))))
            .ok()
    }

    pub fn take_damage(&self) -> Option<gimli::Error> {
        self.1.take()
    }

    pub fn spend(&self) -> Option<()> {
        self.0.get().checked_sub(1).map(|left| self.0.set(left))
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}

/// The sections of a module, of its supplement, or of a split unit.
pub(crate) struct DebugFile<'a> {
    pub dwarf: Arc<Dwarf<Slice<'a>>>,
    pub budget: Budget,
    supplement: Option<Rc<Self>>,
    headers: OnceCell<Vec<UnitHeader<Slice<'a>>>>,
    type_units: OnceCell<FxHashMap<DebugTypeSignature, UnitHeader<Slice<'a>>>>,
    /// By offset, and whether that is in `.debug_types`.
    units: RefCell<FxHashMap<(usize, bool), Parsed<'a>>>,
    /// Those of the last unit. Some linkers give all units the same.
    abbreviations: RefCell<Option<(DebugAbbrevOffset, Arc<Abbreviations>)>>,
}

impl<'a> DebugFile<'a> {
    pub fn new(dwarf: Arc<Dwarf<Slice<'a>>>, budget: Budget) -> Rc<Self> {
        let supplement = dwarf.sup.clone();
        Rc::new(Self {
            supplement: supplement.map(|dwarf| Self::new(dwarf, budget.clone())),
            dwarf,
            budget,
            headers: OnceCell::new(),
            type_units: OnceCell::new(),
            units: RefCell::default(),
            abbreviations: RefCell::default(),
        })
    }

    pub fn headers(&self) -> &[UnitHeader<Slice<'a>>] {
        let list = || (self.dwarf.units()).map_while(|header| self.budget.check(header));
        self.headers.get_or_init(|| list().collect())
    }

    pub(super) fn parse(&self, header: UnitHeader<Slice<'a>>) -> Option<gimli::Unit<Slice<'a>>> {
        let offset = header.debug_abbrev_offset();
        let abbreviations = match self.abbreviations.take() {
            Some((known, abbreviations)) if known == offset => abbreviations,
            _ => self.budget.check(self.dwarf.abbreviations(&header))?,
        };
        self.abbreviations
            .replace(Some((offset, abbreviations.clone())));
        let unit = gimli::Unit::new_with_abbreviations(&self.dwarf, header, abbreviations);
        self.budget.check(unit)
    }

    pub fn unit(self: &Rc<Self>, header: UnitHeader<Slice<'a>>) -> Option<Unit<'a>> {
        let key = (header.offset().0, header.debug_types_offset().is_some());
        let known = self.units.borrow().get(&key).cloned();
        let parsed = match known {
            Some(parsed) => parsed,
            None => Rc::new(self.parse(header)?),
        };
        self.units.borrow_mut().insert(key, parsed.clone());
        Some(Unit {
            file: self.clone(),
            parsed,
        })
    }

    /// The unit of a `.dwo` file, which takes its addresses from the skeleton that is left in the module.
    pub fn split_unit(self: &Rc<Self>, skeleton: &gimli::Unit<Slice<'a>>) -> Option<Unit<'a>> {
        let is_code = |header: &&UnitHeader<_>| signature(header).is_none();
        let header = *self.headers().iter().find(is_code)?;
        let mut parsed = self.parse(header)?;
        parsed.copy_relocated_attributes(skeleton);
        (self.units.borrow_mut()).insert((header.offset().0, false), Rc::new(parsed));
        self.unit(header)
    }

    fn entry(self: &Rc<Self>, offset: DebugInfoOffset) -> Option<Entry<'a>> {
        let headers = self.headers();
        let after = headers.partition_point(|header| header.offset().0 <= offset.0);
        let header = headers[after.checked_sub(1)?];
        self.unit(header)?.entry(offset.to_unit_offset(&header)?)
    }

    fn type_entry(self: &Rc<Self>, wanted: DebugTypeSignature) -> Option<Entry<'a>> {
        let all = self.type_units.get_or_init(|| {
            let old = self.dwarf.type_units().map_while(Result::ok);
            let headers = self.headers().iter().copied().chain(old);
            headers
                .filter_map(|header| Some((signature(&header)?.0, header)))
                .collect()
        });
        let header = *all.get(&wanted)?;
        self.unit(header)?.entry(signature(&header)?.1)
    }
}

fn signature(header: &UnitHeader<Slice>) -> Option<(DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        UnitType::Type {
            type_signature,
            type_offset,
        }
        | UnitType::SplitType {
            type_signature,
            type_offset,
        } => Some((type_signature, type_offset)),
        _ => None,
    }
}

#[derive(Clone)]
pub(crate) struct Unit<'a> {
    pub file: Rc<DebugFile<'a>>,
    pub parsed: Parsed<'a>,
}

impl<'a> Unit<'a> {
    pub fn get(&self) -> UnitRef<'_, Slice<'a>> {
        self.parsed.unit_ref(&self.file.dwarf)
    }

    pub fn entry(&self, offset: UnitOffset) -> Option<Entry<'a>> {
        self.file.budget.spend()?;
        Some(Entry {
            raw: self.parsed.entry(offset).ok()?,
            unit: self.clone(),
        })
    }

    pub fn follow(&self, reference: Attribute<'a>) -> Option<Entry<'a>> {
        match reference {
            AttributeValue::UnitRef(offset) => self.entry(offset),
            AttributeValue::DebugInfoRef(offset) => self.file.entry(offset),
            AttributeValue::DebugInfoRefSup(offset) => self.file.supplement.as_ref()?.entry(offset),
            AttributeValue::DebugTypesRef(signature) => self.file.type_entry(signature),
            _ => None,
        }
    }

    pub fn language(&self) -> Option<gimli::DwLang> {
        match self
            .entry(self.parsed.root_offset())?
            .own(gimli::DW_AT_language)?
        {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Entry<'a> {
    pub unit: Unit<'a>,
    pub raw: DebuggingInformationEntry<Slice<'a>>,
}

/// Tells an entry from every other of its module.
pub(crate) type EntryId = (usize, usize);

impl<'a> Entry<'a> {
    pub fn id(&self) -> EntryId {
        (Rc::as_ptr(&self.unit.parsed).addr(), self.raw.offset().0)
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub fn own(&self, name: DwAt) -> Option<Attribute<'a>> {
        self.raw.attr_value(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.own(name)?.udata_value()
    }

    pub fn is(&self, flag: DwAt) -> bool {
        self.own(flag) == Some(AttributeValue::Flag(true))
    }

    pub fn follow(&self, name: DwAt) -> Option<Self> {
        self.unit.follow(self.own(name)?)
    }

    pub fn origin(&self) -> Option<Self> {
        self.follow(gimli::DW_AT_abstract_origin)
    }

    /// This entry, and those that it is an instance or the definition of. Each is read only when it is asked for.
    pub fn declarations(&self) -> impl Iterator<Item = Self> {
        let mut last: Option<Self> = None;
        (0..ORIGIN_LIMIT).map_while(move |_| {
            last = match &last {
                None => Some(self.clone()),
                Some(last) => (last.origin()).or_else(|| last.follow(gimli::DW_AT_specification)),
            };
            last.clone()
        })
    }

    /// The first of its declarations that has the attribute.
    pub fn holder(&self, name: DwAt) -> Option<Self> {
        self.declarations().find(|entry| entry.raw.has_attr(name))
    }

    pub fn name(&self) -> Option<String> {
        let holder = self.holder(gimli::DW_AT_name)?;
        let name = holder
            .unit
            .get()
            .attr_string(holder.own(gimli::DW_AT_name)?);
        let name = name.ok()?.slice();
        Some(String::from_utf8_lossy(&name[..name.len().min(NAME_LIMIT)]).into_owned())
    }

    pub fn of_type(&self) -> Option<Self> {
        self.holder(gimli::DW_AT_type)?.follow(gimli::DW_AT_type)
    }

    pub fn covers(&self, address: u64) -> bool {
        let holds = |range: gimli::Range| (range.begin..range.end).contains(&address);
        (self.unit.get().die_ranges(&self.raw))
            .is_ok_and(|ranges| ranges.map_while(Result::ok).any(holds))
    }

    pub fn children(&self) -> Vec<Self> {
        self.children_if(|_| true)
    }

    pub fn children_if(&self, is_wanted: impl Fn(DwTag) -> bool) -> Vec<Self> {
        let mut children = Vec::new();
        self.visit(false, |raw| {
            if is_wanted(raw.tag()) {
                children.push(Self {
                    unit: self.unit.clone(),
                    raw: raw.clone(),
                });
            }
        });
        children
    }

    /// Goes through the children, and with `is_deep` through all that is below them. `None` if that broke off.
    pub fn visit(
        &self,
        is_deep: bool,
        mut visit: impl FnMut(&DebuggingInformationEntry<Slice<'a>>),
    ) -> Option<()> {
        let mut cursor = self.unit.parsed.entries_at_offset(self.raw.offset()).ok()?;
        let top = cursor.next_dfs().ok()??.depth();
        let mut next = cursor.next_dfs().ok()?;
        while let Some(raw) = next.filter(|raw| raw.depth() > top) {
            self.unit.file.budget.spend()?;
            visit(raw);
            next = match is_deep {
                true => cursor.next_dfs().ok()?,
                false => cursor.next_sibling().ok()?,
            };
        }
        Some(())
    }
}
