//! Lists, tuples, dicts, sets and deques.

use super::Object;
use crate::objects::{Family, Heap};
use crate::read_cache::Torn;

/// No more than this is read of any container.
const MAX_ITEMS: usize = 1 << 17;
/// A set's table stays large when its items are gone.
const MAX_SET_SLOTS: u64 = 1 << 21;
const SET_SLOTS_PER_READ: u64 = 4096;
const DEQUE_BLOCK: u64 = 64;

impl<'a> Object<'a> {
    fn is_set(self) -> bool {
        self.is_instance("set") || self.is_instance("frozenset")
    }

    fn is_deque(self) -> bool {
        self.is_instance("collections.deque")
    }

    /// What `len` gives for a string, bytes, or a container.
    pub fn length(self) -> Option<u64> {
        use Family::*;
        let families = [List, Tuple, Dict, String, Bytes];
        if families.into_iter().any(|family| self.is_in(family)) || self.is_deque() {
            self.word(0)
        } else {
            self.is_set().then(|| self.word(8)).flatten()
        }
    }

    /// The first `limit` items of a list, tuple, set, frozenset or deque, and never more than 131,072.
    pub fn elements(self, limit: usize) -> Option<Vec<Self>> {
        let (objects, limit) = (self.objects, limit.min(MAX_ITEMS));
        let items = if self.is_set() {
            objects.read(|heap| set_items(heap, self.body(), limit))
        } else if self.is_deque() {
            objects.read(|heap| deque_items(heap, self.body(), limit))
        } else {
            objects.read(|heap| heap.sequence(self.address(), limit as u64))
        };
        items?.into_iter().map(|item| objects.at(item)).collect()
    }

    /// The keys and values of a dict, among the first 131,072 that it has had.
    pub fn items(self) -> Option<Vec<(Self, Self)>> {
        let items = self.objects.read(|heap| heap.items(self.address()))?;
        (items.into_iter().filter(|&(_, value)| value != 0))
            .map(|(key, value)| self.objects.at(key).zip(self.objects.at(value)))
            .collect()
    }

    /// A dict's value for a key that is a string.
    pub fn item(self, key: &str) -> Option<Self> {
        self.objects
            .at(self.objects.read(|heap| heap.item(self.address(), key))?)
    }

    /// A dict's value for this very key.
    pub fn item_for(self, key: Self) -> Option<Self> {
        let mut items = self.items()?.into_iter();
        items.find_map(|(other, value)| (other == key).then_some(value))
    }
}

/// The body is `fill`, `used`, `mask` and `table`. An entry is a key and its hash, which is -1 once the key is removed.
fn set_items(heap: &mut Heap, body: u64, limit: usize) -> Result<Vec<u64>, Torn> {
    let slots = heap.memory.word(body + 16)? + 1;
    let table = heap.memory.word(body + 24)?;
    if !slots.is_power_of_two() {
        return Err(Torn);
    }
    let mut items = Vec::new();
    for start in (0..slots.min(MAX_SET_SLOTS)).step_by(SET_SLOTS_PER_READ as usize) {
        if items.len() >= limit {
            break;
        }
        let count = SET_SLOTS_PER_READ.min(slots - start);
        let words = heap.memory.words(table + start * 16, count * 2)?;
        let entries = words.as_chunks().0.iter();
        items.extend(entries.filter_map(|&[key, hash]| (key != 0 && hash != !0).then_some(key)));
    }
    items.truncate(limit);
    Ok(items)
}

/// The body is the length, the first and last block, and the index in the first. A block's items lie between its links.
fn deque_items(heap: &mut Heap, body: u64, limit: usize) -> Result<Vec<u64>, Torn> {
    let length = heap.memory.word(body)?.min(limit as u64);
    let (mut block, mut index) = (heap.memory.word(body + 8)?, heap.memory.word(body + 24)?);
    let mut items = Vec::new();
    for _ in 0..length {
        if index >= DEQUE_BLOCK {
            (block, index) = (heap.memory.word(block + 8 + DEQUE_BLOCK * 8)?, 0);
        }
        items.push(heap.memory.word(block + 8 + index * 8)?);
        index += 1;
    }
    Ok(items)
}
