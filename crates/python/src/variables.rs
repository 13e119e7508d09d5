//! Hashes a frame's variables by value, to tell a loop that gets on from one that only waits. No value is kept.
//!
//! A frame's variables are its locals, and the globals and attributes that its code mentions. The rest of a module or
//! an object may be another thread's business.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashSet, FxHasher};

use crate::code::Code;
use crate::frames::REFERENCE_TAG;
use crate::objects::{Family, Heap};
use crate::read_cache::Torn;

const MAX_FRAMES: usize = 16;
const MAX_NAMES: u64 = 512;
/// Of a larger container only the length counts.
const MAX_ITEMS: u64 = 32;
/// As in `self.state.step`.
const DEPTH: u32 = 2;
/// Bounds the objects that one call looks at.
const EFFORT: u32 = 2048;

struct Reader<'a, 'h> {
    heap: &'a mut Heap<'h>,
    /// Names are interned, so their addresses tell them apart.
    mentioned: FxHashSet<u64>,
    with_floats: bool,
    effort_left: u32,
}

/// One hash for each variable. A frame is its address and its code.
pub fn hash<'a>(
    heap: &mut Heap,
    frames: impl Iterator<Item = (u64, &'a Code)>,
    with_floats: bool,
) -> Vec<u64> {
    let mut reader = Reader {
        heap,
        mentioned: FxHashSet::default(),
        with_floats,
        effort_left: EFFORT,
    };
    let mut hashes = Vec::new();
    for (frame, code) in frames.take(MAX_FRAMES) {
        for object in reader
            .variables(frame, code.header.local_count)
            .unwrap_or_default()
        {
            let mut hasher = FxHasher::default();
            reader.value(object, DEPTH, &mut hasher).ok();
            hashes.push(hasher.finish());
        }
    }
    hashes
}

impl Reader<'_, '_> {
    fn variables(&mut self, address: u64, local_count: i32) -> Result<Vec<u64>, Torn> {
        let layout = self.heap.layout;
        let code = self.heap.memory.word(address + layout.frame.code)? & !REFERENCE_TAG;
        let names = self.heap.memory.word(code + layout.code.names)?;
        self.mentioned = self.heap.sequence(names, MAX_NAMES)?.into_iter().collect();

        let local_count = u64::try_from(local_count).map_err(|_| Torn)?;
        let mut variables =
            self.words(address + layout.frame.locals, local_count.min(MAX_NAMES))?;
        let globals = self.heap.memory.word(address + layout.frame.globals)?;
        let globals = self.heap.items(globals)?.into_iter();
        variables.extend(
            globals
                .filter(|(name, _)| self.mentioned.contains(name))
                .map(|(_, value)| value),
        );
        Ok(variables)
    }

    fn words(&mut self, start: u64, count: u64) -> Result<Vec<u64>, Torn> {
        (0..count)
            .map(|index| Ok(self.heap.memory.word(start + index * 8)? & !REFERENCE_TAG))
            .collect()
    }

    fn is(&mut self, object: u64, family: Family) -> bool {
        self.heap.expect(object, family).is_ok()
    }

    fn value(&mut self, object: u64, depth: u32, hasher: &mut FxHasher) -> Result<(), Torn> {
        self.effort_left = self
            .effort_left
            .checked_sub(1)
            .filter(|_| object != 0)
            .ok_or(Torn)?;
        let class = self.heap.type_of(object)?;
        // The word after the header is a length, a float's value or a cell's content.
        let word = self.heap.length(object)?;
        let mut is_named = |name: &[u8]| self.heap.type_is_named(class, name) == Ok(true);
        let (is_float, is_cell) = (is_named(b"float\0"), is_named(b"cell\0"));
        let has_length =
            is_named(b"collections.deque\0") || is_named(b"bytearray\0") || is_named(b"set\0");
        let is_small = word <= MAX_ITEMS && depth > 0;

        let mut inner = Vec::new();
        if is_cell {
            return self.value(word, depth, hasher);
        } else if is_float {
            self.with_floats.then_some(word).hash(hasher);
        } else if self.is(object, Family::Integer) {
            let is_zero =
                word >> if self.heap.layout.object.tagged_integers {
                    3
                } else {
                    0
                } == 0;
            let lowest_digit = self
                .heap
                .memory
                .int(object + self.heap.layout.object.header + 8)?;
            (word, if is_zero { 0 } else { lowest_digit }).hash(hasher);
        } else if self.is(object, Family::String) {
            self.heap.string(object)?.hash(hasher);
        } else if self.is(object, Family::Bytes) {
            (word, self.heap.bytes(object, MAX_ITEMS)?).hash(hasher);
        } else if self.is(object, Family::List) || self.is(object, Family::Tuple) {
            word.hash(hasher);
            inner = self
                .heap
                .sequence(object, if is_small { MAX_ITEMS } else { 0 })?;
        } else if self.is(object, Family::Dict) {
            word.hash(hasher);
            if is_small {
                inner.extend(self.heap.items(object)?.into_iter().map(|(_, value)| value));
            }
        } else if has_length {
            // A set that shrinks shows it in the word after.
            (
                word,
                self.heap
                    .memory
                    .word(object + self.heap.layout.object.header + 8)?,
            )
                .hash(hasher);
        } else {
            object.hash(hasher);
            if depth > 0 && self.is(object, Family::HeapType) {
                let attributes = self.heap.attributes(object)?.into_iter();
                inner.extend(
                    attributes
                        .filter(|(name, _)| self.mentioned.contains(name))
                        .map(|(_, value)| value),
                );
            }
        }
        for item in inner {
            self.value(item, depth - 1, hasher).ok();
        }
        Ok(())
    }
}
