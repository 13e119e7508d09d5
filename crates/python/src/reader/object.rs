//! One object: its type, its value and its attributes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::Objects;
use super::class::Class;
use crate::objects::Family;

/// Longer values are cut.
const MAX_BYTES: u64 = 4096;
const MAX_BODY: u64 = 2048;

/// Two are equal if they are the same object.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub(crate) objects: &'a Objects<'a>,
    address: u64,
}

/// An object that holds no others. An instance of a subclass, such as an `IntEnum`, has its base's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    /// One of more than 120 bits is not read.
    Int(i128),
    Float(f64),
    /// The first 4096 characters.
    Str(String),
    /// The first 4096 bytes.
    Bytes(Vec<u8>),
}

impl<'a> Object<'a> {
    pub(super) fn new(objects: &'a Objects<'a>, address: u64) -> Self {
        Self { objects, address }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    /// The address of the first field after `PyObject_HEAD`, which is larger in a free-threaded build.
    pub fn body(self) -> u64 {
        self.address + self.objects.layout.object.header
    }

    /// The word that lies `offset` bytes into the body, if it can be a pointer or a size.
    pub fn word(self, offset: u64) -> Option<u64> {
        self.objects
            .read(|heap| heap.memory.word(self.body() + offset))
    }

    /// The object that such a word points to.
    pub(crate) fn field(self, offset: u64) -> Option<Self> {
        self.objects.at(self.word(offset)?)
    }

    /// What the words of its body point to, with their offsets. Only their types can show which are objects.
    pub(crate) fn fields(self) -> impl DoubleEndedIterator<Item = (u64, Self)> {
        let size = self.class().map_or(0, |class| class.size.min(MAX_BODY));
        let words = size.saturating_sub(self.objects.layout.object.header) / 8;
        (0..words).filter_map(move |index| Some((index * 8, self.field(index * 8)?)))
    }

    pub(crate) fn class(self) -> Option<Rc<Class>> {
        let class = self.objects.read(|heap| heap.type_of(self.address))?;
        self.objects.class(class)
    }

    pub(crate) fn is_in(self, family: Family) -> bool {
        self.objects
            .read(|heap| heap.expect(self.address, family))
            .is_some()
    }

    /// `Thread` for a class that is written in Python; `_thread.lock`, with its module, for one that is written in C.
    pub fn type_name(self) -> Option<Rc<str>> {
        Some(self.class()?.name.clone())
    }

    /// Whether its type, or a base of that, has this [name](Self::type_name).
    pub fn is_instance(self, name: &str) -> bool {
        self.class()
            .is_some_and(|class| class.mro.iter().any(|(_, base)| base == name))
    }

    /// The object, if it [is an instance](Self::is_instance) of that type.
    pub fn of_type(self, name: &str) -> Option<Self> {
        self.is_instance(name).then_some(self)
    }

    pub fn is_none(self) -> bool {
        self.is_instance("NoneType")
    }

    pub fn bool(self) -> Option<bool> {
        Some(self.of_type("bool")?.int()? != 0)
    }

    pub fn int(self) -> Option<i64> {
        self.wide_int()?.try_into().ok()
    }

    fn wide_int(self) -> Option<i128> {
        self.objects.read(|heap| heap.integer(self.address))
    }

    pub fn float(self) -> Option<f64> {
        let body = self.of_type("float")?.body();
        let bytes = self.objects.read(|heap| heap.memory.array(body))?;
        Some(f64::from_le_bytes(bytes))
    }

    pub fn string(self) -> Option<String> {
        self.objects.read(|heap| heap.string(self.address))
    }

    pub fn bytes(self) -> Option<Vec<u8>> {
        self.objects
            .read(|heap| heap.bytes(self.address, MAX_BYTES))
    }

    pub fn value(self) -> Option<Value> {
        (self.is_none().then_some(Value::None))
            .or_else(|| self.bool().map(Value::Bool))
            .or_else(|| self.wide_int().map(Value::Int))
            .or_else(|| self.float().map(Value::Float))
            .or_else(|| self.string().map(Value::Str))
            .or_else(|| self.bytes().map(Value::Bytes))
    }

    /// What the instance itself stores under this name: in a slot, in its dict or inline. A module's attributes are its
    /// globals, and a class's are what its body defined. A property is code, and gives `None`.
    pub fn attribute(self, name: &str) -> Option<Self> {
        let class = self.class()?;
        match class.members.iter().find(|(member, _)| member == name) {
            Some((_, offset)) => self.objects.through(self.address + offset),
            None => {
                let value = self.objects.read(|heap| heap.attribute(self.address, name));
                self.objects.at(value?)
            }
        }
    }

    /// What its class, or a base of that, stores under this name.
    pub fn class_attribute(self, name: &str) -> Option<Self> {
        let dict = self.objects.layout.object.types().dict;
        (self.class()?.mro.iter())
            .find_map(|(base, _)| self.objects.through(base + dict)?.item(name))
    }

    /// All that [`attribute`](Self::attribute) would find.
    pub fn attributes(self) -> Vec<(String, Self)> {
        let (objects, class) = (self.objects, self.class());
        let members = class.iter().flat_map(|class| &class.members);
        let members = members.filter_map(|(name, offset)| {
            Some((name.clone(), objects.through(self.address + offset)?))
        });
        let others = objects.read(|heap| heap.attributes(self.address));
        let others = (others.into_iter().flatten())
            .filter_map(|(name, value)| Some((objects.at(name)?.string()?, objects.at(value)?)));
        members.chain(others).collect()
    }

    /// What a cell holds, or what a weak reference refers to.
    pub fn referent(self) -> Option<Self> {
        let is_weak = self.is_instance("weakref.ReferenceType") || self.is_instance("weakref");
        (is_weak || self.is_instance("cell"))
            .then(|| self.field(0))
            .flatten()
            .filter(|referent| !is_weak || !referent.is_none())
    }
}

impl PartialEq for Object<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Eq for Object<'_> {}

impl Hash for Object<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.address.hash(hasher);
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = self.type_name();
        let name = name.as_deref().unwrap_or("?");
        write!(formatter, "<{name} at {:#x}>", self.address)
    }
}
