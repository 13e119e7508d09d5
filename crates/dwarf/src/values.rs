//! Reads an object as its type says.

use hangprobe_model::{Absence, MAX_ITEMS, Value, Variable};
use hangprobe_symbols::variables::{DynamicArray, Member, Shape, Type, Variant};

use crate::evaluation::Evaluator;
use crate::numbers::{float, integer};
use crate::object::{Object, truncated};

/// In bytes. More is read than is shown, since a secret is masked before the text is cut.
const TEXT_LIMIT: u64 = 512;
/// No process has that much memory, so a greater length is of an object that was not yet made.
const LENGTH_LIMIT: u64 = 1 << 47;
const BROKEN: Absence = Absence::Unreadable;

impl Evaluator<'_, '_> {
    /// Of the part of `object` that starts at `offset`. Types do not nest without end.
    pub fn value(&self, object: &Object, offset: u64, of_type: &Type) -> Result<Value, Absence> {
        let memory = self.frames.memory;
        let word = |at: u64| self.unsigned(object, offset.saturating_add(at), 8);
        match &of_type.shape {
            Shape::Pointer { to, is_reference } => {
                self.pointer(object, offset, to.as_deref(), *is_reference)
            }
            Shape::Array { element, count } => match element.shape {
                Shape::Byte { .. } => self.terminated_text(object, offset, *count),
                _ => self.items(object, offset, element, *count, of_type),
            },
            Shape::Dynamic(array) => self.dynamic_array(object, offset, array, of_type),
            Shape::Padded(length) => {
                let length = self.type_number(length, object, offset)?.cast_unsigned();
                let bytes = self.bytes(object, offset, length)?;
                let end = bytes
                    .iter()
                    .rposition(|&byte| byte != b' ')
                    .map_or(0, |last| last + 1);
                Ok(text(&bytes[..end], length > TEXT_LIMIT))
            }
            Shape::Text { address, length } => {
                let length = word(*length)?;
                let bytes = self.bytes(&Object::Memory(word(*address)?), 0, length)?;
                Ok(text(&bytes, length > TEXT_LIMIT))
            }
            Shape::Sequence {
                element,
                address,
                extent,
                is_counted,
            } => {
                let (start, extent) = (word(*address)?, word(*extent)?);
                let count = match (is_counted, extent.checked_sub(start), element.size) {
                    (true, ..) => extent,
                    (false, Some(bytes), Some(size @ 1..)) if bytes % size == 0 => bytes / size,
                    (false, _, None) => return Ok(Value::Opaque(of_type.name.clone())),
                    _ => return Err(BROKEN),
                };
                self.items(&Object::Memory(start), 0, element, count, of_type)
            }
            Shape::Struct { members, count } => {
                let field = |member: &Member| {
                    let value = self.member(object, offset, member);
                    Variable::new(member.name.clone(), value.unwrap_or_else(Value::Absent))
                };
                let fields: Vec<_> = members.iter().map(field).collect();
                all_absent(fields.iter().map(|field| &field.value))?;
                Ok(Value::Fields {
                    type_name: of_type.name.clone(),
                    fields,
                    length: *count,
                })
            }
            Shape::Variants { tag, variants } => {
                self.variant(object, offset, tag.as_ref(), variants)
            }
            Shape::Wrapper(member) => self.member(object, offset, member),
            Shape::Complex => {
                let half = of_type.size.ok_or(BROKEN)?.saturating_mul(4);
                let start = offset.saturating_mul(8);
                let part = |name, start| -> Result<_, Absence> {
                    let number = float(object.bits(memory, start, half)?, half, &of_type.name);
                    Ok(Variable::new(name, number.ok_or(BROKEN)?))
                };
                let fields = vec![part("re", start)?, part("im", start.saturating_add(half))?];
                Ok(Value::Fields {
                    type_name: of_type.name.clone(),
                    fields,
                    length: 2,
                })
            }
            Shape::Opaque => Ok(Value::Opaque(of_type.name.clone())),
            _ => {
                let size = of_type.size.ok_or(BROKEN)?;
                self.scalar(
                    object,
                    offset.saturating_mul(8),
                    size.saturating_mul(8),
                    of_type,
                )
            }
        }
    }

    fn unsigned(&self, object: &Object, offset: u64, size: u64) -> Result<u64, Absence> {
        Ok(object.bits(
            self.frames.memory,
            offset.saturating_mul(8),
            size.min(8) * 8,
        )? as u64)
    }

    fn member(&self, object: &Object, offset: u64, member: &Member) -> Result<Value, Absence> {
        let start = offset.saturating_mul(8).saturating_add(member.bit_offset);
        match member.bit_size {
            Some(count) => self.scalar(object, start, count, &member.of_type),
            None => self.value(object, start / 8, &member.of_type),
        }
    }

    /// `start` and `count` are in bits.
    fn scalar(
        &self,
        object: &Object,
        start: u64,
        count: u64,
        of_type: &Type,
    ) -> Result<Value, Absence> {
        let opaque = || Value::Opaque(of_type.name.clone());
        if count == 0 {
            return Ok(opaque());
        }
        let bits = object.bits(self.frames.memory, start, count)?;
        Ok(match &of_type.shape {
            Shape::Signed => integer(bits, count, true),
            Shape::Byte { is_signed } => integer(bits, count, *is_signed),
            Shape::Boolean if bits <= 1 => Value::Bool(bits == 1),
            Shape::Character => match u32::try_from(bits).ok().and_then(char::from_u32) {
                Some(character) => Value::text(&character.to_string()),
                None => integer(bits, count, false),
            },
            Shape::Unsigned | Shape::Boolean => integer(bits, count, false),
            Shape::Float => float(bits, count, &of_type.name).unwrap_or_else(opaque),
            Shape::Enum { is_signed, names } => {
                let number = integer(bits, count, *is_signed);
                // A negative enumerator may be given as the bits of its type.
                let width = of_type.size.map_or(count, |size| size.saturating_mul(8));
                let is_it = |known: i128| match number {
                    Value::Int(number) => truncated((known ^ number).cast_unsigned(), width) == 0,
                    _ => false,
                };
                let name = names.iter().find(|(known, _)| is_it(*known));
                name.map_or(number, |(_, name)| Value::Symbol(name.clone()))
            }
            _ => opaque(),
        })
    }

    fn pointer(
        &self,
        object: &Object,
        offset: u64,
        to: Option<&Type>,
        is_reference: bool,
    ) -> Result<Value, Absence> {
        let follow = |object: &Object, offset, to: &Type| match to.shape {
            Shape::Byte { .. } if !is_reference => self.terminated_text(object, offset, u64::MAX),
            _ => self.value(object, offset, to),
        };
        if let Some((to, (location, at))) = to.zip(object.pointee(offset)) {
            return follow(&self.locate(location)?, at, to);
        }
        let address = self.unsigned(object, offset, 8)?;
        match to
            .filter(|_| address != 0)
            .map(|to| follow(&Object::Memory(address), 0, to))
        {
            Some(value) if is_reference => value,
            Some(Ok(value)) => Ok(value),
            _ => Ok(Value::Address(address)),
        }
    }

    fn items(
        &self,
        object: &Object,
        offset: u64,
        element: &Type,
        count: u64,
        whole: &Type,
    ) -> Result<Value, Absence> {
        let size = element
            .size
            .filter(|_| !matches!(element.shape, Shape::Opaque));
        let item = |index: u64| {
            let value = self.value(
                object,
                offset.saturating_add(index.saturating_mul(size?)),
                element,
            );
            Some(value.unwrap_or_else(Value::Absent))
        };
        let items: Vec<_> = (0..count).take(MAX_ITEMS).map_while(item).collect();
        all_absent(items.iter())?;
        let items = Value::Items {
            type_name: whole.name.clone(),
            items,
            length: count,
        };
        (count < LENGTH_LIMIT).then_some(items).ok_or(BROKEN)
    }

    /// Gives the first items of its first row.
    fn dynamic_array(
        &self,
        object: &Object,
        offset: u64,
        array: &DynamicArray,
        whole: &Type,
    ) -> Result<Value, Absence> {
        let number = |number| self.type_number(number, object, offset);
        let data = array.data.as_ref().map(number).transpose()?;
        let is_null = data == Some(0) || matches!(object, Object::Memory(0));
        if array.exists.as_ref().map(number).transpose()? == Some(0) {
            return Ok(Value::Symbol("not allocated".into()));
        }
        let mut extents = Vec::new();
        for dimension in &array.dimensions {
            let span = number(&dimension.upper)?.checked_sub(number(&dimension.lower)?);
            extents.push(span.ok_or(BROKEN)?.saturating_add(1).max(0).cast_unsigned());
        }
        let length = extents
            .iter()
            .try_fold(1u64, |length, &extent| length.checked_mul(extent));
        let length = length
            .filter(|&length| length < LENGTH_LIMIT && !is_null)
            .ok_or(BROKEN)?;
        let stride = array.dimensions[0]
            .stride
            .as_ref()
            .map(number)
            .transpose()?;
        let stride = stride.map(i64::cast_unsigned).or(array.element.size);
        let start = match (data, object) {
            (Some(data), _) => data.cast_unsigned(),
            (None, Object::Memory(address)) => address.wrapping_add(offset),
            _ => return Err(Absence::OptimisedOut),
        };
        if let Shape::Byte { .. } = array.element.shape {
            return self.terminated_text(&Object::Memory(start), 0, length);
        }
        let item = |index: u64| {
            let item = Object::Memory(start.wrapping_add(index.wrapping_mul(stride?)));
            Some(
                self.value(&item, 0, &array.element)
                    .unwrap_or_else(Value::Absent),
            )
        };
        let items: Vec<_> = (0..length.min(extents[0]))
            .take(MAX_ITEMS)
            .map_while(item)
            .collect();
        all_absent(items.iter())?;
        Ok(Value::Items {
            type_name: whole.name.clone(),
            items,
            length,
        })
    }

    fn variant(
        &self,
        object: &Object,
        offset: u64,
        tag: Option<&Member>,
        variants: &[Variant],
    ) -> Result<Value, Absence> {
        let chosen = match tag {
            Some(tag) => {
                let count = tag.of_type.size.ok_or(BROKEN)?.saturating_mul(8);
                let start = offset.saturating_mul(8).saturating_add(tag.bit_offset);
                let bits = object.bits(self.frames.memory, start, count)?;
                let is_it = |variant: &&Variant| {
                    variant.tag.is_some_and(|tag| truncated(tag, count) == bits)
                };
                (variants.iter().find(is_it))
                    .or(variants.iter().find(|variant| variant.tag.is_none()))
            }
            None => variants.first().filter(|_| variants.len() == 1),
        };
        let contents = &chosen.ok_or(BROKEN)?.contents;
        match contents.of_type.shape {
            Shape::Struct { count: 1.., .. } => self.member(object, offset, contents),
            _ => Ok(Value::Symbol(contents.name.clone())),
        }
    }

    /// The first bytes of so many.
    fn bytes(&self, object: &Object, offset: u64, length: u64) -> Result<Vec<u8>, Absence> {
        let mut bytes = vec![0; length.min(TEXT_LIMIT) as usize];
        if length > 0 {
            object.read(self.frames.memory, offset, &mut bytes)?;
        }
        (length < LENGTH_LIMIT).then_some(bytes).ok_or(BROKEN)
    }

    /// What follows the terminator need not be readable.
    fn terminated_text(
        &self,
        object: &Object,
        offset: u64,
        capacity: u64,
    ) -> Result<Value, Absence> {
        let mut bytes = vec![0; capacity.min(TEXT_LIMIT) as usize];
        let mut why = BROKEN;
        let length = match object {
            Object::Memory(address) => self
                .frames
                .memory
                .read(address.saturating_add(offset), &mut bytes),
            _ => (bytes.chunks_mut(1).zip(offset..u64::MAX))
                .map_while(|(byte, offset)| {
                    object
                        .read(self.frames.memory, offset, byte)
                        .map_err(|lost| why = lost)
                        .ok()
                })
                .count(),
        };
        match bytes[..length].iter().position(|&byte| byte == 0) {
            Some(end) => Ok(text(&bytes[..end], false)),
            None if length == bytes.len() => Ok(text(&bytes, capacity > TEXT_LIMIT)),
            None => Err(why),
        }
    }
}

fn text(bytes: &[u8], is_cut: bool) -> Value {
    Value::Text {
        text: String::from_utf8_lossy(bytes).into(),
        is_cut,
    }
}

/// An error if no part could be read. A part of which only the type is known was not read.
fn all_absent<'a>(parts: impl Iterator<Item = &'a Value>) -> Result<(), Absence> {
    let mut result = Ok(());
    for part in parts {
        match part {
            Value::Absent(why) => result = result.and(Err(*why)),
            Value::Opaque(_) => {}
            _ => return Ok(()),
        }
    }
    result
}
