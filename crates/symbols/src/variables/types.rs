//! Reduces a variable's type to what is needed to show its value.

use std::sync::Arc;

use gimli::{AttributeValue, DieReference, DwLang, Operation};
use hangprobe_model::MAX_FIELDS;
use rustc_hash::FxHashMap;

use super::locations::{self, constant_number};
use super::members::{self, Field};
use super::place::{Member, Number, Shape, Type, Variant};
use crate::debug_info::{Entry, EntryId};

/// How many typedefs and qualifiers may stand before a type.
const ALIAS_LIMIT: usize = 32;
/// How many types may be nested, whatever their kinds.
const NESTING_LIMIT: u8 = 6;
const ENUMERATOR_LIMIT: usize = 4096;
const VARIANT_LIMIT: usize = 256;

#[derive(Default)]
pub(super) struct Types {
    known: FxHashMap<(EntryId, Context), Arc<Type>>,
    pub address: u64,
    /// How many types were read that hold only at `address`.
    pub varying: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Context {
    pub language: Language,
    /// How many structs or arrays it is inside. Only the first is opened.
    level: u8,
    nesting: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Language {
    C,
    Fortran,
    Rust,
}

impl Context {
    pub fn inside(self) -> Self {
        Self {
            level: self.level + 1,
            ..self
        }
    }

    /// Not one inside two others, since their items would multiply.
    pub fn may_open_array(self) -> bool {
        self.level <= 1
    }

    pub fn is_top(self) -> bool {
        self.level == 0
    }
}

impl Types {
    pub fn of_variable(
        &mut self,
        entry: &Entry,
        address: u64,
        language: Option<DwLang>,
    ) -> Arc<Type> {
        let language = match language.and_then(|language| language.static_string()) {
            Some("DW_LANG_Rust") => Language::Rust,
            Some(name) if name.starts_with("DW_LANG_Fortran") => Language::Fortran,
            _ => Language::C,
        };
        self.address = address;
        self.get(
            entry.of_type(),
            Context {
                language,
                level: 0,
                nesting: 0,
            },
        )
    }

    pub fn get(&mut self, entry: Option<Entry>, context: Context) -> Arc<Type> {
        let Some(entry) = entry else {
            return Arc::new(Type {
                name: "void".into(),
                size: None,
                shape: Shape::Opaque,
            });
        };
        let key = (entry.id(), context);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let varying = self.varying;
        let made = Arc::new(self.read(
            &entry,
            Context {
                nesting: context.nesting + 1,
                ..context
            },
        ));
        if varying == self.varying {
            self.known.insert(key, made.clone());
        }
        made
    }

    fn read(&mut self, declared: &Entry, context: Context) -> Type {
        let name = name_of(declared, 0).into();
        let Some(entry) = underlying(declared).filter(|_| context.nesting <= NESTING_LIMIT) else {
            return Type {
                name,
                size: None,
                shape: Shape::Opaque,
            };
        };
        let shape = match entry.tag() {
            gimli::DW_TAG_base_type => base(&entry),
            gimli::DW_TAG_enumeration_type => enumeration(&entry),
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => Some(self.pointer(&entry, context)),
            gimli::DW_TAG_array_type => self.array(&entry, context),
            gimli::DW_TAG_string_type => self.string(&entry),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => self
                .library_type(&entry, context)
                .or_else(|| self.structure(&entry, context)),
            // Nothing tells which member of a union is in use.
            _ => None,
        };
        let size = match &shape {
            Some(Shape::Pointer { .. }) => Some(8),
            Some(Shape::Array { element, count }) => {
                element.size.and_then(|size| size.checked_mul(*count))
            }
            _ => size_of(&entry),
        };
        Type {
            name,
            size,
            shape: shape.unwrap_or(Shape::Opaque),
        }
    }

    /// A pointer to a number may be the start of an array, or its end, so it is not followed.
    fn pointer(&mut self, entry: &Entry, context: Context) -> Shape {
        let is_reference = match context.language {
            Language::C => entry.tag() != gimli::DW_TAG_pointer_type,
            Language::Fortran => true,
            Language::Rust => (entry.name()).is_some_and(|name| {
                name.starts_with('&') || name.starts_with("alloc::boxed::Box<")
            }),
        };
        let target = entry.of_type();
        let is_followed = |target: Entry| match target.tag() {
            // Fortran's own strings have a string type. This is how gfortran declares the `char **argv` of `main`.
            gimli::DW_TAG_base_type if is_fortran_character(&target) => false,
            _ if is_reference => true,
            gimli::DW_TAG_base_type => matches!(base(&target), Some(Shape::Byte { .. })),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => context.is_top(),
            _ => false,
        };
        let to = (target
            .as_ref()
            .and_then(underlying)
            .is_some_and(is_followed))
        .then(|| self.get(target, context))
        .filter(|to| is_reference || !matches!(to.shape, Shape::Opaque));
        Shape::Pointer { to, is_reference }
    }

    fn string(&mut self, entry: &Entry) -> Option<Shape> {
        if entry.raw.has_attr(gimli::DW_AT_data_location) {
            return None;
        }
        if !entry.raw.has_attr(gimli::DW_AT_string_length) {
            return Some(Shape::Padded(Number::Fixed(
                entry.number(gimli::DW_AT_byte_size)?.cast_signed(),
            )));
        }
        if let Some(variable) = length_variable(entry) {
            return self.stored(&variable).map(Shape::Padded);
        }
        self.varying += 1;
        Some(Shape::Padded(Number::Stored {
            location: locations::of_attribute(entry, gimli::DW_AT_string_length, self.address),
            size: (entry.number(gimli::DW_AT_string_length_byte_size))
                .or(entry.number(gimli::DW_AT_byte_size))
                .unwrap_or(8),
        }))
    }

    fn structure(&mut self, entry: &Entry, context: Context) -> Option<Shape> {
        if entry.is(gimli::DW_AT_declaration) {
            return None;
        }
        if context.language == Language::Rust
            && let Some(part) = entry
                .children_if(|tag| tag == gimli::DW_TAG_variant_part)
                .first()
        {
            return self.variants(part, context);
        }
        let fields = context.is_top().then(|| members::fields(entry))?;
        let count = fields.len() as u64;
        let members = fields.into_iter().take(MAX_FIELDS);
        let members = members
            .map(|field| self.member(field, context.inside()))
            .collect();
        Some(Shape::Struct { members, count })
    }

    fn variants(&mut self, part: &Entry, context: Context) -> Option<Shape> {
        let tag = match part.follow(gimli::DW_AT_discr) {
            Some(tag) => Some(self.member(Field::new(&tag)?, context)),
            None => None,
        };
        let entries = part.children_if(|tag| tag == gimli::DW_TAG_variant);
        let variant = |entry: &Entry| {
            let tag = match entry.raw.has_attr(gimli::DW_AT_discr_value) {
                true => Some(constant_number(entry, gimli::DW_AT_discr_value)?.cast_unsigned()),
                false if entry.raw.has_attr(gimli::DW_AT_discr_list) => return None,
                false => None,
            };
            let contents = self.member(Field::new(entry.children().first()?)?, context);
            Some(Variant { tag, contents })
        };
        (entries.len() <= VARIANT_LIMIT).then_some(())?;
        let variants = entries.iter().map(variant).collect::<Option<_>>()?;
        Some(Shape::Variants { tag, variants })
    }

    pub fn member(&mut self, field: Field, context: Context) -> Member {
        Member {
            name: field.name.unwrap_or_default().into(),
            bit_offset: field.bit_offset,
            bit_size: field.bit_size,
            of_type: self.get(Some(field.of_type), context),
        }
    }
}

/// DWARF 4 has no reference for this, so gcc names the variable in an expression.
fn length_variable<'a>(string: &Entry<'a>) -> Option<Entry<'a>> {
    let length = string.own(gimli::DW_AT_string_length)?;
    let Some(code) = length.exprloc_value() else {
        return string.unit.follow(length);
    };
    let operations: Result<Vec<_>, _> = code
        .operations(string.unit.parsed.encoding())
        .take(3)
        .collect();
    string.unit.follow(match operations.ok()?[..] {
        [
            Operation::Call {
                offset: DieReference::UnitRef(offset),
            },
        ] => AttributeValue::UnitRef(offset),
        [Operation::VariableValue { offset }, Operation::StackValue] => {
            AttributeValue::DebugInfoRef(offset)
        }
        _ => return None,
    })
}

fn is_fortran_character(base_type: &Entry) -> bool {
    (base_type.name()).is_some_and(|name| name.starts_with("character("))
}

fn is_qualifier(entry: &Entry) -> bool {
    matches!(
        entry.tag(),
        gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type
    )
}

/// Without typedefs and qualifiers.
pub(super) fn underlying<'a>(entry: &Entry<'a>) -> Option<Entry<'a>> {
    let mut entry = entry.clone();
    for _ in 0..ALIAS_LIMIT {
        entry = if is_qualifier(&entry) || entry.tag() == gimli::DW_TAG_typedef {
            entry.of_type()?
        } else if entry.raw.has_attr(gimli::DW_AT_signature) {
            entry.follow(gimli::DW_AT_signature)?
        } else {
            return Some(entry);
        };
    }
    None
}

pub(super) fn size_of(entry: &Entry) -> Option<u64> {
    let of_base = || underlying(&entry.of_type()?)?.number(gimli::DW_AT_byte_size);
    (entry.number(gimli::DW_AT_byte_size))
        .or_else(|| of_base().filter(|_| entry.tag() == gimli::DW_TAG_enumeration_type))
}

fn name_of(entry: &Entry, nesting: u8) -> String {
    let inner = |entry: Option<Entry>| match entry.filter(|_| nesting < NESTING_LIMIT) {
        Some(inner) => name_of(&inner, nesting + 1),
        None => "void".to_owned(),
    };
    entry.name().unwrap_or_else(|| match entry.tag() {
        gimli::DW_TAG_pointer_type => inner(entry.of_type()) + " *",
        gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
            inner(entry.of_type()) + " &"
        }
        gimli::DW_TAG_array_type => inner(entry.of_type()) + "[]",
        _ if is_qualifier(entry) => inner(entry.of_type()),
        _ if entry.raw.has_attr(gimli::DW_AT_signature) => {
            inner(entry.follow(gimli::DW_AT_signature))
        }
        gimli::DW_TAG_string_type => "character".to_owned(),
        gimli::DW_TAG_union_type => "union".to_owned(),
        gimli::DW_TAG_enumeration_type => "enum".to_owned(),
        gimli::DW_TAG_subroutine_type => "function".to_owned(),
        gimli::DW_TAG_ptr_to_member_type => "pointer to member".to_owned(),
        _ => "struct".to_owned(),
    })
}

fn base(entry: &Entry) -> Option<Shape> {
    let AttributeValue::Encoding(encoding) = entry.own(gimli::DW_AT_encoding)? else {
        return None;
    };
    Some(match encoding {
        gimli::DW_ATE_signed_char | gimli::DW_ATE_unsigned_char if entry.name()? == "char" => {
            Shape::Byte {
                is_signed: encoding == gimli::DW_ATE_signed_char,
            }
        }
        gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Shape::Signed,
        gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char => Shape::Unsigned,
        gimli::DW_ATE_UTF => Shape::Character,
        gimli::DW_ATE_boolean => Shape::Boolean,
        gimli::DW_ATE_float => Shape::Float,
        gimli::DW_ATE_complex_float => Shape::Complex,
        _ => return None,
    })
}

fn enumeration(entry: &Entry) -> Option<Shape> {
    let enumerators = entry.children_if(|tag| tag == gimli::DW_TAG_enumerator);
    let pair = |entry: &Entry| {
        Some((
            constant_number(entry, gimli::DW_AT_const_value)?,
            entry.name()?.into(),
        ))
    };
    let names: Vec<_> = enumerators
        .iter()
        .take(ENUMERATOR_LIMIT)
        .filter_map(pair)
        .collect();
    let is_signed = match entry.of_type() {
        Some(holder) => matches!(
            base(&underlying(&holder)?)?,
            Shape::Signed | Shape::Byte { is_signed: true }
        ),
        None => names.iter().any(|&(number, _)| number < 0),
    };
    Some(Shape::Enum { is_signed, names })
}
