//! A frame's variables.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Object, Objects, cached};
use crate::code::Code;
use crate::frames::REFERENCE_TAG;
use crate::layout::LocalNames;
use crate::objects::Heap;
use crate::read_cache::Torn;

const MAX_LOCALS: u64 = 4096;
const MAX_STACK: usize = 64;

/// `CO_FAST_CELL` and `CO_FAST_FREE`
const IS_CELL: u8 = 0xc0;

#[derive(Clone)]
pub struct Frame<'a> {
    pub(crate) objects: &'a Objects<'a>,
    pub(crate) address: u64,
    pub(crate) code: Arc<Code>,
    pub(crate) code_address: u64,
    /// Of the current instruction, in bytes.
    pub(crate) offset: i32,
}

pub(super) struct CodeNames {
    /// The name of each of a frame's slots for variables, and whether it holds a cell. Free variables come last.
    pub slots: Vec<(String, bool)>,
    /// `co_names`: the globals and attributes that the code mentions.
    pub mentioned: FxHashSet<String>,
    stack_size: usize,
}

impl<'a> Frame<'a> {
    pub fn function(&self) -> &str {
        &self.code.texts.name
    }

    pub fn qualified_name(&self) -> Option<Arc<str>> {
        self.code.texts.qualified_name.clone()
    }

    pub fn file(&self) -> &str {
        &self.code.texts.file
    }

    pub fn line(&self) -> Option<u32> {
        self.code.line(self.offset)
    }

    /// Whether it runs this function, of a file whose path ends in these whole components.
    pub fn is(&self, file: &str, function: &str) -> bool {
        self.function() == function && self.is_in(file)
    }

    pub fn is_in(&self, file: &str) -> bool {
        (self.file().strip_suffix(file)).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    }

    /// An argument, a local variable, or a variable of an enclosing function.
    pub fn local(&self, name: &str) -> Option<Object<'a>> {
        let names = self.names()?;
        // Before 3.11 an argument that is a cell has two slots, of which the first is empty.
        let mut slots = names.slots.iter().enumerate();
        slots.find_map(|(index, (own, is_cell))| {
            (own == name).then(|| self.variable(index, *is_cell))?
        })
    }

    /// Those that are bound. A module's frame has only globals.
    pub fn locals(&self) -> Vec<(String, Object<'a>)> {
        let names = self.names();
        let slots = names
            .iter()
            .flat_map(|names| names.slots.iter().enumerate());
        slots
            .filter_map(|(index, (name, is_cell))| {
                Some((name.clone(), self.variable(index, *is_cell)?))
            })
            .collect()
    }

    /// The dict of its module's variables.
    pub fn globals(&self) -> Option<Object<'a>> {
        self.names()?;
        self.objects
            .through(self.address + self.objects.layout.frame.globals)
    }

    pub fn global(&self, name: &str) -> Option<Object<'a>> {
        self.globals()?.item(name)
    }

    fn variable(&self, index: usize, is_cell: bool) -> Option<Object<'a>> {
        let object = self.slot(index)?;
        // An inlined comprehension may borrow a cell's slot for a plain value.
        if is_cell && object.is_instance("cell") {
            object.referent()
        } else {
            Some(object)
        }
    }

    /// Whether its code uses a global or an attribute of this name.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        (self.objects.code_names(self.code_address))
            .is_some_and(|names| names.mentioned.contains(name))
    }

    /// Its stack of values, from the bottom, with a method's object in the method's place. These include the operands of
    /// the call that it is in. Above them is what earlier instructions left, which may have been freed.
    pub(crate) fn operands(&self) -> impl Iterator<Item = Object<'a>> {
        let slots = (self.names()).map_or(0..0, |names| {
            names.slots.len()..names.slots.len() + names.stack_size
        });
        let objects = slots.filter_map(|index| self.slot(index));
        objects.map(|object| object.receiver().unwrap_or(object))
    }

    /// The variables come first, and then the stack of values.
    pub(crate) fn slot(&self, index: usize) -> Option<Object<'a>> {
        let address = self.address + self.objects.layout.frame.locals + index as u64 * 8;
        let word = self.objects.read(|heap| heap.memory.word(address))?;
        // With both bits set it is a small integer of the interpreter's own.
        (word & REFERENCE_TAG != REFERENCE_TAG)
            .then(|| self.objects.at(word & !REFERENCE_TAG))
            .flatten()
    }

    /// `None` once other code runs at the frame's address.
    pub(super) fn names(&self) -> Option<Rc<CodeNames>> {
        let objects = self.objects;
        let code = objects.read(|heap| heap.memory.word(self.address + heap.layout.frame.code))?;
        if code & !REFERENCE_TAG != self.code_address {
            return None;
        }
        objects.code_names(self.code_address)
    }
}

impl Objects<'_> {
    pub(super) fn code_names(&self, code: u64) -> Option<Rc<CodeNames>> {
        cached(&self.code_names, code, || {
            self.read(|heap| CodeNames::read(heap, code))
        })
    }
}

impl CodeNames {
    fn read(heap: &mut Heap, code: u64) -> Result<Self, Torn> {
        let strings = |heap: &mut Heap, field: u64| -> Result<Vec<String>, Torn> {
            let tuple = heap.memory.word(code + field)?;
            let names = heap.sequence(tuple, MAX_LOCALS + 1)?;
            if names.len() as u64 > MAX_LOCALS {
                return Err(Torn);
            }
            names.into_iter().map(|name| heap.string(name)).collect()
        };
        let mut slots = Vec::new();
        match heap.layout.code.local_names {
            LocalNames::ByKind(field) => {
                for (field, is_cell) in [(field, false), (field + 16, true), (field + 8, true)] {
                    let names = strings(heap, field)?.into_iter();
                    slots.extend(names.map(|name| (name, is_cell)));
                }
            }
            LocalNames::Together(field) => {
                let kinds = heap.memory.word(code + field + 8)?;
                let kinds = heap.bytes(kinds, MAX_LOCALS)?.into_iter();
                let are_cells = kinds.map(|kind| kind & IS_CELL != 0);
                slots.extend(strings(heap, field)?.into_iter().zip(are_cells));
            }
        }
        let layout = heap.layout.code;
        Ok(Self {
            slots,
            mentioned: strings(heap, layout.names)?.into_iter().collect(),
            stack_size: (heap.memory.int(code + layout.stack_size)? as usize).min(MAX_STACK),
        })
    }
}
