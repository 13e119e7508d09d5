//! Reads variables, modules and attributes, without running any code in the target.
//!
//! The target may be changing or corrupt. Every read checks the object's type and may give `None`, and the reads of one
//! look are bounded in number.

mod class;
mod containers;
mod contexts;
mod coroutine;
mod frame;
mod function;
mod object;
mod reach;
mod values;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use hangprobe_model::Memory;
use rustc_hash::FxHashMap;

use crate::code::{Code, CodeCache};
use crate::frames::{REFERENCE_TAG, instruction_offset};
use crate::layout::StructLayouts;
use crate::objects::Heap;
use crate::read_cache::{ADDRESS_LIMIT, ReadCache, Suspended, Torn};
use crate::threads::Runtime;
use crate::{ThreadStack, Version};
use class::Class;
use contexts::Handler;
use frame::CodeNames;
pub use frame::Frame;
pub use object::{Object, Value};

/// Enough to search the modules of a large program many times over.
pub(crate) const READS: u64 = 1 << 21;

/// One look at an interpreter's objects. It keeps a copy of what it has read, so a later look needs a new one.
pub struct Objects<'a> {
    memory: &'a dyn Memory,
    pub(crate) version: Version,
    pub(crate) layout: StructLayouts,
    pub(crate) runtime: Runtime,
    copy: Cell<Suspended>,
    classes: Cache<Class>,
    codes: RefCell<FxHashMap<u64, Option<Arc<Code>>>>,
    code_names: Cache<CodeNames>,
    exception_tables: Cache<Vec<Handler>>,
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
            codes: RefCell::default(),
            code_names: Cache::default(),
            exception_tables: Cache::default(),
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

    /// Whether the look has made all the reads that it may, so that what it did not find may yet be there.
    pub(crate) fn is_spent(&self) -> bool {
        let copy = self.copy.take();
        let is_spent = copy.reads_left == 0;
        self.copy.set(copy);
        is_spent
    }

    pub(crate) fn code(&self, address: u64) -> Option<Arc<Code>> {
        let read = || self.read(|heap| CodeCache::default().get(heap, address));
        let mut codes = self.codes.borrow_mut();
        codes.entry(address).or_insert_with(read).clone()
    }

    /// The frame at this address, which need not be on a thread's stack.
    pub(crate) fn frame_at(&self, address: u64) -> Option<Frame<'_>> {
        let code_address = self.read(|heap| heap.memory.word(address + heap.layout.frame.code))?;
        let code_address = code_address & !REFERENCE_TAG;
        let code = self.code(code_address)?;
        let offset = self.read(|heap| instruction_offset(heap, address, code_address))?;
        if (code.header.body).is_some_and(|(_, end)| !(-2..end).contains(&offset)) {
            return None;
        }
        Some(Frame {
            objects: self,
            address,
            code,
            code_address,
            offset: offset.try_into().ok()?,
        })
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
