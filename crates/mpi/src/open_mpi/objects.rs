//! Open MPI's object system. Every object starts with a pointer to its class, which has a name and a size.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use hangprobe_model::Memory;
use rustc_hash::FxHashMap;

use crate::bytes::{Object, read_text};
use crate::implementation::{MAX_OPERATIONS, PTHREAD_MUTEX};

/// The size of `opal_object_t`. It is larger in a debug build, in which no object is recognised.
pub(super) const HEADER: u64 = 16;
pub(super) const MUTEX: u64 = HEADER + PTHREAD_MUTEX + 8;
pub(super) const LIST: u64 = 64;
/// The size of `opal_free_list_item_t`.
pub(super) const ITEM: u64 = 56;

/// In `opal_class_t`.
const CLASS_PARENT: u64 = 8;
const CLASS_SIZE: u64 = 56;
const MAX_DEPTH: usize = 12;
const MAX_OBJECT_SIZE: u64 = 16 << 10;
const MAX_CLASSES: usize = 1024;

/// In `opal_list_t` and `opal_list_item_t`.
const SENTINEL: u64 = 16;
const LENGTH: u64 = 56;
const NEXT: u64 = 16;
const PREVIOUS: u64 = 24;

/// In `opal_pointer_array_t`.
const TABLE_SIZE: u64 = HEADER + MUTEX + 8;
const TABLE_ENTRIES: u64 = HEADER + MUTEX + 32;
const MAX_TABLE: u64 = 1 << 16;

/// In `opal_free_list_t`, from the end of its `opal_lifo_t`, whose size depends on the processor's atomic operations.
const ALLOCATED: u64 = 8;
const PER_ALLOCATION: u64 = 16;
const ITEM_SIZE: u64 = 32;
const ITEM_ALIGNMENT: u64 = 40;
const ITEM_CLASS: u64 = 64;
const ALLOCATIONS: u64 = 112 + MUTEX;
const MAX_FREE_LIST_BYTES: u64 = 16 << 20;

pub(super) struct Class {
    pub size: u64,
    /// The name and size of itself, and then of its ancestors.
    lineage: Vec<(Arc<str>, u64)>,
}

impl Class {
    fn read(memory: &dyn Memory, mut address: u64) -> Option<Self> {
        let mut lineage = Vec::new();
        while address != 0 && lineage.len() < MAX_DEPTH {
            let class = Object::read(memory, address, CLASS_SIZE + 8)?;
            lineage.push((read_text(memory, class.word(0)?)?, class.word(CLASS_SIZE)?));
            address = class.word(CLASS_PARENT)?;
        }
        let class = Self {
            size: lineage.first()?.1,
            lineage,
        };
        (class.size_of("opal_object_t")? == HEADER && class.size <= MAX_OBJECT_SIZE)
            .then_some(class)
    }

    pub fn name(&self) -> &str {
        &self.lineage[0].0
    }

    /// `None` unless it is that class, or derives from it.
    pub fn size_of(&self, name: &str) -> Option<u64> {
        let found = self.lineage.iter().find(|(other, _)| &**other == name);
        found.map(|&(_, size)| size)
    }
}

#[derive(Default)]
pub(super) struct Classes(RefCell<FxHashMap<u64, Rc<Class>>>);

impl Classes {
    pub fn at(&self, memory: &dyn Memory, address: u64) -> Option<Rc<Class>> {
        let mut known = self.0.borrow_mut();
        if let Some(class) = known.get(&address) {
            return Some(class.clone());
        }
        (known.len() < MAX_CLASSES).then_some(())?;
        let class = Rc::new(Class::read(memory, address)?);
        known.insert(address, class.clone());
        Some(class)
    }

    pub fn of(&self, memory: &dyn Memory, object: u64) -> Option<Rc<Class>> {
        self.at(memory, memory.read_u64(object)?)
    }

    /// The whole object, if it is of that very class.
    pub fn object(&self, memory: &dyn Memory, address: u64, name: &str) -> Option<Object> {
        let class = self
            .of(memory, address)
            .filter(|class| class.name() == name)?;
        Object::read(memory, address, class.size)
    }

    /// The size of an object that is part of another.
    pub fn part(
        &self,
        memory: &dyn Memory,
        object: &Object,
        offset: u64,
        name: &str,
    ) -> Option<u64> {
        let class = self.at(memory, object.word(offset)?)?;
        (class.name() == name).then_some(class.size)
    }
}

/// The entries of an `opal_pointer_array_t`.
pub(super) fn table(classes: &Classes, memory: &dyn Memory, address: u64) -> Option<Vec<u64>> {
    let table = classes.object(memory, address, "opal_pointer_array_t")?;
    (table.size() == TABLE_ENTRIES + 8).then_some(())?;
    let size = u64::try_from(table.int(TABLE_SIZE)?)
        .ok()
        .filter(|&size| size <= MAX_TABLE)?;
    let entries = Object::read(memory, table.word(TABLE_ENTRIES)?, size * 8)?;
    Some(entries.words().map(|(_, entry)| entry).collect())
}

/// The items of the `opal_list_t` at an offset of `owner`. `None` for a list that is too long, or in mid-change.
pub(super) fn list(
    classes: &Classes,
    memory: &dyn Memory,
    owner: &Object,
    offset: u64,
) -> Option<Vec<u64>> {
    (classes.part(memory, owner, offset, "opal_list_t")? == LIST).then_some(())?;
    let length = owner
        .word(offset + LENGTH)
        .filter(|&length| length <= MAX_OPERATIONS as u64)?;
    let sentinel = owner.address + offset + SENTINEL;
    let (mut items, mut next) = (Vec::new(), owner.word(offset + SENTINEL + NEXT)?);
    for _ in 0..length {
        let item = Object::read(memory, next, PREVIOUS + 8)?;
        (item.word(PREVIOUS)? == *items.last().unwrap_or(&sentinel)).then_some(())?;
        items.push(next);
        next = item.word(NEXT)?;
    }
    (next == sentinel).then_some(items)
}

/// The items that an `opal_free_list_t` of the class has made, in use or not, for which `is_wanted` holds.
pub(super) fn free_list(
    classes: &Classes,
    memory: &dyn Memory,
    address: u64,
    name: &str,
    is_wanted: impl Fn(&Object) -> bool,
) -> Option<Vec<Object>> {
    let free_list = classes.object(memory, address, "opal_free_list_t")?;
    let lifo = classes.of(memory, address)?.size_of("opal_lifo_t")?;
    let free_list = free_list.part(lifo, free_list.size().checked_sub(lifo)?)?;
    let class = free_list.word(ITEM_CLASS)?;
    (classes.at(memory, class)?.name() == name).then_some(())?;
    let alignment = free_list.word(ITEM_ALIGNMENT)?;
    let stride = free_list
        .word(ITEM_SIZE)?
        .checked_next_multiple_of(alignment)?;
    let total = free_list.word(ALLOCATED)?;
    (stride > 0 && total.checked_mul(stride)? <= MAX_FREE_LIST_BYTES).then_some(())?;
    let blocks = list(classes, memory, &free_list, ALLOCATIONS)?;
    // Only the first block has a size of its own.
    let per_block = free_list.word(PER_ALLOCATION)?;
    let later = per_block.checked_mul(blocks.len().saturating_sub(1) as u64)?;
    let mut count = total.checked_sub(later)?;
    let mut items = Vec::new();
    for block in blocks {
        let start = block
            .checked_add(ITEM)?
            .checked_next_multiple_of(alignment)?;
        let block = Object::read(memory, start, count * stride)?;
        for index in 0..count {
            let item = block.part(index * stride, stride)?;
            (item.word(0)? == class).then_some(())?;
            items.extend(is_wanted(&item).then_some(item));
        }
        count = per_block;
    }
    Some(items)
}
