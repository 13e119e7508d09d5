//! Where the members of a struct are.

use gimli::Operation;

use super::locations::constant_number;
use super::types::{size_of, underlying};
use crate::debug_info::Entry;

/// How deep base classes and members are searched.
const DEPTH_LIMIT: u32 = 8;

pub(super) struct Field<'a> {
    pub name: Option<String>,
    pub bit_offset: u64,
    pub bit_size: Option<u64>,
    pub of_type: Entry<'a>,
}

impl<'a> Field<'a> {
    /// `None` for a virtual base class, whose place varies.
    pub fn new(entry: &Entry<'a>) -> Option<Self> {
        let (of_type, bit_size) = (entry.of_type()?, entry.number(gimli::DW_AT_bit_size));
        let mut bit_offset = match entry.number(gimli::DW_AT_data_bit_offset) {
            Some(offset) => offset,
            None => byte_offset(entry)?.checked_mul(8)?,
        };
        // Before DWARF 5, the bits of a field are counted from the most significant one of the word that holds it.
        if let Some(above) = constant_number(entry, gimli::DW_AT_bit_offset) {
            let word = (entry.number(gimli::DW_AT_byte_size))
                .or_else(|| size_of(&underlying(&of_type)?))?;
            let end = bit_offset.checked_add(word.checked_mul(8)?)?;
            bit_offset = end.wrapping_sub(above as u64).checked_sub(bit_size?)?;
        }
        Some(Self {
            name: entry.name(),
            bit_offset,
            bit_size,
            of_type,
        })
    }

    fn within(self, outer: &Self) -> Option<Self> {
        Some(Self {
            bit_offset: self.bit_offset.checked_add(outer.bit_offset)?,
            ..self
        })
    }

    fn as_struct(&self) -> Option<Entry<'a>> {
        underlying(&self.of_type).filter(|entry| {
            matches!(
                entry.tag(),
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type
            )
        })
    }
}

fn byte_offset(entry: &Entry) -> Option<u64> {
    let Some(location) = entry.own(gimli::DW_AT_data_member_location) else {
        return Some(0);
    };
    location.udata_value().or_else(|| {
        let mut operations = location
            .exprloc_value()?
            .operations(entry.unit.parsed.encoding());
        match (operations.next().ok()??, operations.next().ok()?) {
            (Operation::PlusConstant { value }, None) => Some(value),
            _ => None,
        }
    })
}

/// With those of its base classes and of its members that have no name.
pub(super) fn fields<'a>(structure: &Entry<'a>) -> Vec<Field<'a>> {
    nested_fields(structure, 0)
}

fn nested_fields<'a>(structure: &Entry<'a>, depth: u32) -> Vec<Field<'a>> {
    let is_data =
        |entry: &&Entry| !entry.is(gimli::DW_AT_declaration) && !entry.is(gimli::DW_AT_artificial);
    let entries = structure
        .children_if(|tag| matches!(tag, gimli::DW_TAG_member | gimli::DW_TAG_inheritance));
    let mut all = Vec::new();
    for field in entries.iter().filter(is_data).filter_map(Field::new) {
        if field.name.is_some() {
            all.push(field);
        } else if let Some(inner) = field.as_struct().filter(|_| depth < DEPTH_LIMIT) {
            let inner = nested_fields(&inner, depth + 1).into_iter();
            all.extend(inner.filter_map(|inner| inner.within(&field)));
        }
    }
    all
}

/// The outermost member of that name, in the struct or in those that it holds.
pub(super) fn find<'a>(structure: &Entry<'a>, name: &str) -> Option<Field<'a>> {
    let mut level = fields(structure);
    for _ in 0..DEPTH_LIMIT {
        if let Some(index) = level
            .iter()
            .position(|field| field.name.as_deref() == Some(name))
        {
            return Some(level.swap_remove(index));
        }
        let inner = |outer: &Field<'a>| -> Vec<_> {
            let inner = outer
                .as_struct()
                .map(|inner| fields(&inner))
                .unwrap_or_default();
            inner
                .into_iter()
                .filter_map(|inner| inner.within(outer))
                .collect()
        };
        level = level.iter().flat_map(inner).collect();
    }
    None
}
