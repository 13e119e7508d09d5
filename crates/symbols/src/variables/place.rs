//! What the debug information says at one address. Addresses are ELF addresses.

use std::sync::Arc;

use gimli::{Encoding, ValueType};

#[derive(Default)]
pub struct Place {
    /// The variables of each frame at the address, inlined frames first.
    pub frames: Vec<Vec<Declared>>,
    pub frame_base: Option<Expression>,
    /// Where the function is entered. `None` if it may make a tail call, which could lead back to it with other
    /// arguments than its caller gave.
    pub sole_entry: Option<u64>,
    /// Where the prologue ends. It is looked for only where the frame was interrupted.
    pub body: Option<u64>,
    pub is_in_prologue: bool,
    /// The call that is made at the address.
    pub call: Option<CallSite>,
}

pub struct Declared {
    pub name: Arc<str>,
    pub is_argument: bool,
    pub of_type: Arc<Type>,
    pub location: Location,
    /// It has one place in the frame throughout, which holds what was there before until the variable is set.
    pub has_slot: bool,
    /// The last line at which its slot may not be set.
    pub unset_until: Option<u32>,
}

pub enum Location {
    OptimizedOut,
    Constant(Box<[u8]>),
    Computed(Expression),
    /// The debug information is damaged, or of a form that is not read.
    Unknown,
}

/// A DWARF expression, with all that it takes from its unit.
pub struct Expression {
    pub code: Box<[u8]>,
    pub encoding: Encoding,
    /// Where its unit starts, which offsets in `code` count from.
    pub unit: usize,
    pub base_types: Vec<(usize, ValueType)>,
    /// By index in `.debug_addr`.
    pub addresses: Vec<(usize, u64)>,
    /// The objects that optimized-away pointers point to, by the offset of their entries.
    pub pointees: Vec<(usize, Location)>,
}

pub struct CallSite {
    /// Computes the address of an indirect call.
    pub target: Option<Expression>,
    pub arguments: Vec<Argument>,
}

pub struct Argument {
    pub key: ArgumentKey,
    pub value: Option<Expression>,
    /// What it pointed to when the call was made.
    pub pointee: Option<Expression>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentKey {
    Register(u16),
    /// The offset of the entry of a parameter that the compiler no longer passes.
    Removed(usize),
}

pub struct Type {
    pub name: Arc<str>,
    pub size: Option<u64>,
    pub shape: Shape,
}

pub enum Shape {
    Signed,
    Unsigned,
    /// C's plain `char`, which is a number alone and text in an array or behind a pointer.
    Byte {
        is_signed: bool,
    },
    /// A Unicode code point.
    Character,
    Boolean,
    Float,
    Complex,
    Enum {
        is_signed: bool,
        names: Vec<(i128, Arc<str>)>,
    },
    /// `to` is `None` where it is not followed.
    Pointer {
        to: Option<Arc<Type>>,
        is_reference: bool,
    },
    Array {
        element: Arc<Type>,
        count: u64,
    },
    Dynamic(Box<DynamicArray>),
    /// Fortran's `character`, padded with blanks.
    Padded(Number),
    /// Text elsewhere, by the offsets of its address and its length in bytes.
    Text {
        address: u64,
        length: u64,
    },
    /// Elements elsewhere, by the offsets of their address and of either their count or their end.
    Sequence {
        element: Arc<Type>,
        address: u64,
        extent: u64,
        is_counted: bool,
    },
    /// The first of `count` members.
    Struct {
        members: Vec<Member>,
        count: u64,
    },
    /// A Rust enum. Without a tag it has one variant.
    Variants {
        tag: Option<Member>,
        variants: Vec<Variant>,
    },
    /// An atomic or a cell, shown as the value that it holds.
    Wrapper(Member),
    /// Only its name is shown.
    Opaque,
}

/// An array whose size is known only when the program runs.
pub struct DynamicArray {
    pub element: Arc<Type>,
    /// The address of the elements, where the object is only a descriptor.
    pub data: Option<Number>,
    /// Zero unless it is allocated or associated.
    pub exists: Option<Number>,
    /// First the one whose elements are neighbours.
    pub dimensions: Vec<Dimension>,
}

pub struct Dimension {
    pub lower: Number,
    pub upper: Number,
    /// In bytes.
    pub stride: Option<Number>,
}

/// A length, a bound or an address that belongs to a type.
pub enum Number {
    Fixed(i64),
    /// It may refer to the address of the object.
    Computed(Expression),
    /// An integer of `size` bytes.
    Stored {
        location: Location,
        size: u64,
    },
}

#[derive(Clone)]
pub struct Member {
    pub name: Arc<str>,
    pub bit_offset: u64,
    /// Only of a bit field.
    pub bit_size: Option<u64>,
    pub of_type: Arc<Type>,
}

pub struct Variant {
    /// `None` for the one that all other tags stand for.
    pub tag: Option<u128>,
    pub contents: Member,
}
