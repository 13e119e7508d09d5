//! Dicts, and the attributes of instances.

use crate::layout::Attributes;
use crate::objects::{Family, Heap};
use crate::read_cache::Torn;

const MAX_ENTRIES: u64 = 1 << 17;

/// `PyDictValues.valid`, which is cleared once the values have moved to a dict.
const VALUES_ARE_VALID: u64 = 3;

/// The array of entries in a `PyDictKeysObject`. Each entry ends in a key and a value.
pub struct Entries {
    pub start: u64,
    pub count: u64,
    pub size: u64,
}

impl Heap<'_> {
    pub fn entries_of(&mut self, dict: u64) -> Result<Entries, Torn> {
        self.expect(dict, Family::Dict)?;
        let keys = self.memory.word(dict + self.layout.dict.keys)?;
        self.entries(keys)
    }

    fn entries(&mut self, keys: u64) -> Result<Entries, Torn> {
        let (count, index, index_bytes, size) = if self.layout.dict.compact_keys {
            let [log2_index_bytes, kind] = self.memory.array(keys + 9)?;
            (
                keys + 24,
                keys + 32,
                1 << log2_index_bytes.min(40),
                if kind == 0 { 24 } else { 16 },
            )
        } else {
            let slots = self.memory.word(keys + 8)?;
            let slot_size = match slots {
                ..=0xff => 1,
                0x100..=0xffff => 2,
                _ => 4,
            };
            (keys + 32, keys + 40, slots * slot_size, 24)
        };
        Ok(Entries {
            start: index + index_bytes,
            count: self.memory.word(count)?.min(MAX_ENTRIES),
            size,
        })
    }

    /// The addresses of each key and of the word that holds its value. That is in `values`, unless `values` is null.
    fn slots(&mut self, entries: &Entries, values: u64) -> Result<Vec<(u64, u64)>, Torn> {
        let slot = |index| {
            let end = entries.start + (index + 1) * entries.size;
            let value = if values == 0 {
                end - 8
            } else {
                values + self.layout.dict.first_value + index * 8
            };
            Ok((self.memory.word(end - 16)?, value))
        };
        (0..entries.count).map(slot).collect()
    }

    fn dict_slots(&mut self, dict: u64) -> Result<Vec<(u64, u64)>, Torn> {
        let entries = self.entries_of(dict)?;
        let values = self.memory.word(dict + self.layout.dict.values)?;
        self.slots(&entries, values)
    }

    fn find(&mut self, slots: Vec<(u64, u64)>, name: &str) -> Result<u64, Torn> {
        let (_, value) = slots
            .into_iter()
            .find(|&(key, _)| key != 0 && self.is_string(key, name))
            .ok_or(Torn)?;
        self.memory.word(value)
    }

    pub fn items(&mut self, dict: u64) -> Result<Vec<(u64, u64)>, Torn> {
        let slots = self.dict_slots(dict)?;
        self.load(slots)
    }

    /// The keys and values in `slots`.
    fn load(&mut self, slots: Vec<(u64, u64)>) -> Result<Vec<(u64, u64)>, Torn> {
        let slots = slots.into_iter().filter(|&(key, _)| key != 0);
        slots
            .map(|(key, value)| Ok((key, self.memory.word(value)?)))
            .collect()
    }

    pub fn item(&mut self, dict: u64, name: &str) -> Result<u64, Torn> {
        let slots = self.dict_slots(dict)?;
        self.find(slots, name)
    }

    /// An attribute of an instance of a class that is written in Python.
    pub fn attribute(&mut self, object: u64, name: &str) -> Result<u64, Torn> {
        let slots = self.attribute_slots(object)?;
        self.find(slots, name)
    }

    /// The names and values of all such attributes.
    pub fn attributes(&mut self, object: u64) -> Result<Vec<(u64, u64)>, Torn> {
        let slots = self.attribute_slots(object)?;
        self.load(slots)
    }

    fn attribute_slots(&mut self, object: u64) -> Result<Vec<(u64, u64)>, Torn> {
        let (class, types) = (self.type_of(object)?, self.layout.object.types());
        let is_managed = self.expect(object, Family::ManagedDict).is_ok();
        let has_inline_values = self.expect(object, Family::InlineValues).is_ok();
        let size = self.memory.word(class + types.size)?;
        let mut word_before = |distance| self.memory.word(object.wrapping_sub(distance));
        let (dict, values, shared_keys) = match self.layout.dict.attributes {
            Attributes::TwoPointers { shared_keys } if is_managed => {
                (word_before(24)?, word_before(32)?, shared_keys)
            }
            Attributes::TaggedPointer { shared_keys } if is_managed => match word_before(24)? {
                dict if dict & 1 == 0 => (dict, 0, shared_keys),
                tagged => (0, tagged + 1, shared_keys),
            },
            Attributes::Inline {
                shared_keys,
                dict_before,
            } if is_managed => (
                word_before(dict_before)?,
                if has_inline_values { object + size } else { 0 },
                shared_keys,
            ),
            _ => match self.memory.word(class + types.dict_offset)? {
                0 => (0, 0, 0),
                offset => (self.memory.word(object + offset)?, 0, 0),
            },
        };
        if dict != 0 {
            return self.dict_slots(dict);
        }
        if values == 0 || has_inline_values && self.memory.byte(values + VALUES_ARE_VALID)? == 0 {
            return Ok(Vec::new());
        }
        let keys = self.memory.word(class + shared_keys)?;
        let entries = self.entries(keys)?;
        self.slots(&entries, values)
    }
}
