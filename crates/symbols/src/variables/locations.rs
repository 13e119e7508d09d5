//! Picks the location that holds at an address, and frees its expression of the unit.

use gimli::{AttributeValue, DwAt, Operation, UnitOffset, ValueType};

use hangprobe_model::Register;
use hangprobe_model::arch::CALLEE_SAVED;

use super::place::{Expression, Location};
use crate::debug_info::Slice;
use crate::debug_info::{Entry, Unit};

const CODE_LIMIT: usize = 4096;
/// How deep expressions may be nested in each other, or pointers lead to further ones.
const NESTING_LIMIT: u32 = 3;

/// Of a variable or parameter.
pub(super) fn of_variable(entry: &Entry, address: u64) -> Location {
    nested_variable(entry, address, 0)
}

/// Clang has an argument in its register until a call returns, though the call is free to change that. If it is the
/// entry value from then on, it was never assigned to.
pub(super) fn of_argument_in_call(entry: &Entry, return_address: u64) -> Location {
    fn first(location: &Location) -> Option<Operation<Slice<'_>>> {
        let Location::Computed(expression) = location else {
            return None;
        };
        Operation::parse(
            &mut Slice::new(&expression.code, gimli::LittleEndian),
            expression.encoding,
        )
        .ok()
    }
    let during = of_variable(entry, return_address.wrapping_sub(1));
    if let Some(Operation::Register { register }) = first(&during)
        && !CALLEE_SAVED.contains(&Register(register.0))
        && let after = of_variable(entry, return_address)
        && matches!(first(&after), Some(Operation::EntryValue { .. }))
        && is_from_clang(entry)
    {
        return after;
    }
    during
}

fn is_from_clang(entry: &Entry) -> bool {
    let root = entry.unit.entry(entry.unit.parsed.root_offset());
    let producer = root.and_then(|root| {
        entry
            .unit
            .get()
            .attr_string(root.own(gimli::DW_AT_producer)?)
            .ok()
    });
    producer.is_some_and(|producer| producer.to_string_lossy().contains("clang"))
}

pub(super) fn of_attribute(entry: &Entry, name: DwAt, address: u64) -> Location {
    nested_attribute(entry, name, address, 0)
}

pub(super) fn expression(entry: &Entry, name: DwAt, address: u64) -> Option<Expression> {
    match of_attribute(entry, name, address) {
        Location::Computed(expression) => Some(expression),
        _ => None,
    }
}

fn nested_variable(entry: &Entry, address: u64, depth: u32) -> Location {
    // A static variable of an inlined function has its location in the abstract entry.
    if let Some(holder) = entry.holder(gimli::DW_AT_location) {
        return nested_attribute(&holder, gimli::DW_AT_location, address, depth);
    }
    match entry.holder(gimli::DW_AT_const_value) {
        Some(holder) => constant(&holder).map_or(Location::Unknown, Location::Constant),
        None => Location::OptimizedOut,
    }
}

/// Compilers give negative numbers the signed form, so the other forms are padded with zeros.
pub(super) fn constant_number(entry: &Entry, name: DwAt) -> Option<i128> {
    match entry.raw.attr_value_raw(name)? {
        AttributeValue::Sdata(number) => Some(number.into()),
        AttributeValue::Data16(number) => Some(number.cast_signed()),
        AttributeValue::Block(bytes) => Some(i128::from_le_bytes(bytes.slice().try_into().ok()?)),
        other => other.udata_value().map(i128::from),
    }
}

fn constant(entry: &Entry) -> Option<Box<[u8]>> {
    if let Some(number) = constant_number(entry, gimli::DW_AT_const_value) {
        return Some(number.to_le_bytes().into());
    }
    let bytes = match entry.own(gimli::DW_AT_const_value)? {
        AttributeValue::Block(bytes) => bytes.slice().iter().chain(&[]),
        text => entry
            .unit
            .get()
            .attr_string(text)
            .ok()?
            .slice()
            .iter()
            .chain(&[0]),
    };
    Some(bytes.take(CODE_LIMIT).copied().collect())
}

fn nested_attribute(entry: &Entry, name: DwAt, address: u64, depth: u32) -> Location {
    let code = || -> Option<Option<_>> {
        let Some(value) = entry.own(name) else {
            return Some(None);
        };
        if let Some(code) = value.exprloc_value() {
            return Some(Some(code));
        }
        let mut list = entry.unit.get().attr_locations(value).ok()??;
        while let Some(item) = list.next().ok()? {
            entry.unit.file.budget.spend()?;
            if (item.range.begin..item.range.end).contains(&address) {
                return Some(Some(item.data));
            }
        }
        Some(None)
    };
    match code() {
        Some(Some(code)) if !code.0.is_empty() => {
            detach(&entry.unit, code, address, depth).map_or(Location::Unknown, Location::Computed)
        }
        Some(_) => Location::OptimizedOut,
        None => Location::Unknown,
    }
}

fn detach<'a>(
    unit: &Unit<'a>,
    code: gimli::Expression<Slice<'a>>,
    address: u64,
    depth: u32,
) -> Option<Expression> {
    let mut expression = Expression {
        code: Some(code.0.slice())
            .filter(|code| code.len() <= CODE_LIMIT)?
            .into(),
        encoding: unit.parsed.encoding(),
        unit: unit.parsed.offset().0,
        base_types: Vec::new(),
        addresses: Vec::new(),
        pointees: Vec::new(),
    };
    gather(unit, code, address, depth, &mut expression)?;
    Some(expression)
}

/// What cannot be found is left out, so that it costs only the evaluations that need it.
fn gather<'a>(
    unit: &Unit<'a>,
    code: gimli::Expression<Slice<'a>>,
    address: u64,
    depth: u32,
    into: &mut Expression,
) -> Option<()> {
    (depth <= NESTING_LIMIT).then_some(())?;
    for operation in code.operations(into.encoding) {
        match operation.ok()? {
            Operation::Deref { base_type, .. }
            | Operation::RegisterOffset { base_type, .. }
            | Operation::TypedLiteral { base_type, .. }
            | Operation::Convert { base_type }
            | Operation::Reinterpret { base_type } => {
                let found = value_type(unit, base_type).map(|found| (base_type.0, found));
                into.base_types.extend(found);
            }
            Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
                let found = unit.get().address(index).map(|found| (index.0, found));
                into.addresses.extend(found);
            }
            Operation::EntryValue { expression } => {
                gather(
                    unit,
                    gimli::Expression(expression),
                    address,
                    depth + 1,
                    into,
                )?;
            }
            Operation::ImplicitPointer { value, .. } => {
                let pointee = unit.follow(AttributeValue::DebugInfoRef(value));
                let found = pointee.map(|entry| nested_variable(&entry, address, depth + 1));
                into.pointees.extend(found.map(|found| (value.0, found)));
            }
            _ => {}
        }
    }
    Some(())
}

fn value_type(unit: &Unit, offset: UnitOffset) -> Option<ValueType> {
    if offset.0 == 0 {
        return Some(ValueType::Generic);
    }
    let entry = unit.entry(offset)?;
    let encoding = match entry.own(gimli::DW_AT_encoding)? {
        AttributeValue::Encoding(gimli::DW_ATE_signed_char) => gimli::DW_ATE_signed,
        AttributeValue::Encoding(gimli::DW_ATE_unsigned_char | gimli::DW_ATE_boolean) => {
            gimli::DW_ATE_unsigned
        }
        AttributeValue::Encoding(encoding) => encoding,
        _ => return None,
    };
    ValueType::from_encoding(encoding, entry.number(gimli::DW_AT_byte_size)?)
}
