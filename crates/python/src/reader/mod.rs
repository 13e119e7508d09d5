//! Reads variables, modules and attributes, without running any code in the target.
//!
//! The target may be changing or corrupt. Every read checks the object's type and may give `None`, and the reads of one
//! look are bounded in number.

mod class;
mod containers;
mod frame;
mod object;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hangprobe_model::Memory;
use rustc_hash::FxHashMap;

use crate::layout::StructLayouts;
use crate::objects::Heap;
use crate::read_cache::{ADDRESS_LIMIT, ReadCache, Suspended, Torn};
use crate::threads::Runtime;
use crate::{ThreadStack, Version};
use class::Class;
use frame::CodeNames;
pub use frame::Frame;
pub use object::{Object, Value};

/// Enough to search the modules of a large program many times over.
const READS: u64 = 1 << 21;

/// One look at an interpreter's objects. It keeps a copy of what it has read, so a later look needs a new one.
pub struct Objects<'a> {
    memory: &'a dyn Memory,
    pub version: Version,
    pub(crate) layout: StructLayouts,
    pub(crate) runtime: Runtime,
    copy: Cell<Suspended>,
    classes: Cache<Class>,
    code_names: Cache<CodeNames>,
}

/// By address. A failure is kept too.
type Cache<T> = RefCell<FxHashMap<u64, Option<Rc<T>>>>;

fn cached<T>(cache: &Cache<T>, address: u64, read: impl FnOnce() -> Option<T>) -> Option<Rc<T>> {
    if let Some(found) = cache.borrow().get(&address) {
        return found.clone();
    }
    let found = read().map(Rc::new);
    cache.borrow_mut().insert(address, found.clone());
    found
}

impl<'a> Objects<'a> {
    pub(crate) fn new(
        memory: &'a dyn Memory,
        version: Version,
        layout: StructLayouts,
        runtime: Runtime,
    ) -> Self {
        let objects = Self {
            memory,
            version,
            layout,
            runtime,
            copy: Cell::default(),
            classes: Cache::default(),
            code_names: Cache::default(),
        };
        objects.allow_reads(READS);
        objects
    }

    /// Sets how many more reads the look may make.
    pub(crate) fn allow_reads(&self, count: u64) {
        let mut copy = self.copy.take();
        copy.reads_left = count;
        self.copy.set(copy);
    }

    /// `step` must not use the look in any other way.
    pub(crate) fn read<T>(&self, step: impl FnOnce(&mut Heap) -> Result<T, Torn>) -> Option<T> {
        let mut heap = Heap {
            memory: ReadCache::resume(self.memory, self.copy.take()),
            layout: &self.layout,
        };
        let result = step(&mut heap);
        self.copy.set(heap.memory.suspend());
        result.ok()
    }

    /// `None` for what cannot be an object's address.
    pub fn at(&self, address: u64) -> Option<Object<'_>> {
        (address != 0 && address.is_multiple_of(8) && address < ADDRESS_LIMIT)
            .then(|| Object::new(self, address))
    }

    /// The object that the word at `address` points to.
    pub(crate) fn through(&self, address: u64) -> Option<Object<'_>> {
        self.at(self.read(|heap| heap.memory.word(address))?)
    }

    /// An entry of `sys.modules`, of the main interpreter if it has one. Its attributes are its globals.
    pub fn module(&self, name: &str) -> Option<Object<'_>> {
        let interpreters = self.read(|heap| self.runtime.interpreters(heap))?;
        interpreters.into_iter().rev().find_map(|interpreter| {
            self.through(interpreter + self.layout.interpreter.modules)?
                .item(name)
        })
    }

    /// Innermost first. Their variables are those of now: they belong to `stack` while its thread has not left them.
    pub fn frames<'o>(
        &'o self,
        stack: &'o ThreadStack,
    ) -> impl DoubleEndedIterator<Item = Frame<'o>> + Clone {
        stack.frames.frames.iter().map(|frame| Frame {
            objects: self,
            address: frame.link.address,
            code: frame.code.clone(),
            code_address: frame.code_address,
            offset: frame.offset,
        })
    }
}
