//! What a type says of its instances.

use std::rc::Rc;

use super::{Objects, cached};
use crate::objects::{Family, Heap};
use crate::read_cache::Torn;

const MAX_BASES: u64 = 64;
const MAX_MEMBERS: u64 = 256;

/// `PyMemberDef` is a name, a type, an offset, flags and a docstring.
const MEMBER_SIZE: u64 = 40;
/// `T_OBJECT` and `T_OBJECT_EX`
const OBJECT_MEMBERS: [i32; 2] = [6, 16];

pub(crate) struct Class {
    pub name: Rc<str>,
    /// The addresses and names of the class and its bases, in the order in which attributes are looked up.
    pub mro: Vec<(u64, String)>,
    /// The names and offsets of `__slots__`, and of the fields that a type written in C exposes.
    pub members: Vec<(String, u64)>,
    /// `tp_basicsize`
    pub size: u64,
}

impl Objects<'_> {
    pub(crate) fn class(&self, address: u64) -> Option<Rc<Class>> {
        cached(&self.classes, address, || {
            self.read(|heap| Class::read(heap, address))
        })
    }
}

impl Class {
    fn read(heap: &mut Heap, address: u64) -> Result<Self, Torn> {
        heap.expect(address, Family::Type)?;
        let layout = heap.layout.object.types();
        // A type that is not ready has no list of bases.
        let bases = match heap.memory.word(address + layout.mro)? {
            0 => vec![address],
            mro => heap.sequence(mro, MAX_BASES)?,
        };
        let mut class = Self {
            name: name(heap, address)?.into(),
            mro: Vec::new(),
            members: Vec::new(),
            size: heap.memory.word(address + layout.size)?,
        };
        for base in bases {
            class.mro.push((base, name(heap, base)?));
            let members = heap.memory.word(base + layout.members)?;
            for index in (0..MAX_MEMBERS).take_while(|_| members != 0) {
                let member = members + index * MEMBER_SIZE;
                let name = heap.memory.word(member)?;
                if name == 0 {
                    break;
                }
                if OBJECT_MEMBERS.contains(&heap.memory.int(member + 8)?) {
                    let offset = heap.memory.word(member + 16)?;
                    class.members.push((heap.memory.name(name)?, offset));
                }
            }
        }
        Ok(class)
    }
}

fn name(heap: &mut Heap, class: u64) -> Result<String, Torn> {
    let text = heap.memory.word(class + heap.layout.object.type_name)?;
    heap.memory.name(text)
}
