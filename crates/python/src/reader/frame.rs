//! A frame's variables.

use std::rc::Rc;
use std::sync::Arc;

use super::{Object, Objects, cached};
use crate::code::Code;
use crate::frames::REFERENCE_TAG;
use crate::layout::LocalNames;
use crate::objects::Heap;
use crate::read_cache::Torn;

const MAX_LOCALS: u64 = 4096;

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

/// The name of each of a frame's slots for variables, and whether it holds a cell.
pub(super) struct CodeNames(Vec<(String, bool)>);

impl<'a> Frame<'a> {
    pub fn function(&self) -> &str {
        &self.code.texts.name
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
        let mut slots = names.0.iter().enumerate();
        slots.find_map(|(index, (own, is_cell))| {
            (own == name).then(|| self.variable(index, *is_cell))?
        })
    }

    /// Those that are bound. A module's frame has only globals.
    pub fn locals(&self) -> Vec<(String, Object<'a>)> {
        let names = self.names();
        let slots = names.iter().flat_map(|names| names.0.iter().enumerate());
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
    fn names(&self) -> Option<Rc<CodeNames>> {
        let objects = self.objects;
        let code = objects.read(|heap| heap.memory.word(self.address + heap.layout.frame.code))?;
        if code & !REFERENCE_TAG != self.code_address {
            return None;
        }
        cached(&objects.code_names, self.code_address, || {
            objects.read(|heap| CodeNames::read(heap, self.code_address))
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
        Ok(Self(slots))
    }
}
