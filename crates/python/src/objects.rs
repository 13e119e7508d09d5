//! Python's strings, bytes and integers. Each read first checks the object's type.

use crate::layout::StructLayouts;
use crate::read_cache::{ReadCache, Torn};

/// Longer names and paths are cut.
const MAX_CHARACTERS: u64 = 4096;

const DIGIT_BITS: u64 = 30;

/// The bit of `tp_flags` that a built-in type shares with its subclasses.
#[derive(Clone, Copy)]
pub enum Family {
    /// From 3.13: an instance is followed by the values of its attributes.
    InlineValues = 2,
    /// From 3.11: the pointer to an instance's dict lies before the instance.
    ManagedDict = 4,
    /// A class that is written in Python, or made as one is.
    HeapType = 9,
    Integer = 24,
    List = 25,
    Tuple = 26,
    Bytes = 27,
    String = 28,
    Dict = 29,
    Type = 31,
}

/// One walk through the objects of an interpreter.
pub struct Heap<'a> {
    pub memory: ReadCache<'a>,
    pub layout: &'a StructLayouts,
}

impl Heap<'_> {
    pub fn type_of(&mut self, object: u64) -> Result<u64, Torn> {
        self.memory.word(object + self.layout.object.type_object)
    }

    pub fn expect(&mut self, object: u64, family: Family) -> Result<(), Torn> {
        let type_object = self.type_of(object)?;
        let flags = self
            .memory
            .int(type_object + self.layout.object.type_flags)?;
        (flags >> family as u32 & 1 == 1).then_some(()).ok_or(Torn)
    }

    /// `name` ends in its NUL.
    pub fn type_is_named(&mut self, type_object: u64, name: &[u8]) -> Result<bool, Torn> {
        let text = self
            .memory
            .word(type_object + self.layout.object.type_name)?;
        Ok(self.memory.bytes(text, name.len())? == name)
    }

    pub fn length(&mut self, object: u64) -> Result<u64, Torn> {
        self.memory.word(object + self.layout.object.header)
    }

    /// At most the first `limit` bytes.
    pub fn bytes(&mut self, object: u64, limit: u64) -> Result<Vec<u8>, Torn> {
        self.expect(object, Family::Bytes)?;
        let length = self.length(object)?.min(limit);
        self.memory
            .bytes(object + self.layout.object.bytes_data, length as usize)
    }

    pub fn string(&mut self, object: u64) -> Result<String, Torn> {
        self.expect(object, Family::String)?;
        let layout = self.layout.string;
        let state = self.memory.int(object + layout.state)? >> layout.kind_bit;
        let (width, compact, ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !matches!(width, 1 | 2 | 4) {
            return Err(Torn);
        }
        let data = match (compact, ascii) {
            (true, true) => object + layout.ascii_size,
            (true, false) => object + layout.compact_size,
            (false, _) => self.memory.word(object + layout.compact_size)?,
        };
        let length = self.length(object)?.min(MAX_CHARACTERS) as usize;
        let bytes = self.memory.bytes(data, length * width)?;
        if ascii {
            return String::from_utf8(bytes).map_err(|_| Torn);
        }
        let code_points = bytes.chunks(width).map(|unit| {
            unit.iter()
                .rfold(0, |high, &low| high << 8 | u32::from(low))
        });
        // A file name that was not UTF-8 holds lone surrogates.
        Ok(code_points
            .map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect())
    }

    pub fn is_string(&mut self, object: u64, text: &str) -> bool {
        self.length(object) == Ok(text.len() as u64)
            && self.string(object).is_ok_and(|found| found == text)
    }

    /// One of up to 120 bits.
    pub fn integer(&mut self, object: u64) -> Result<i128, Torn> {
        self.expect(object, Family::Integer)?;
        let header = self.layout.object.header;
        let size = i64::from_le_bytes(self.memory.array(object + header)?);
        let (count, is_negative) = if self.layout.object.tagged_integers {
            (size as u64 >> 3, size & 3 == 2)
        } else {
            (size.unsigned_abs(), size < 0)
        };
        if count > 4 {
            return Err(Torn);
        }
        let mut value = 0;
        for index in 0..count {
            let digit = self.memory.int(object + header + 8 + index * 4)?;
            if digit >> DIGIT_BITS != 0 {
                return Err(Torn);
            }
            value |= i128::from(digit) << (index * DIGIT_BITS);
        }
        Ok(if is_negative { -value } else { value })
    }

    /// The first items of a tuple or a list.
    pub fn sequence(&mut self, object: u64, limit: u64) -> Result<Vec<u64>, Torn> {
        let layout = self.layout.object;
        let start = if self.expect(object, Family::List).is_ok() {
            self.memory.word(object + layout.header + 8)?
        } else {
            self.expect(object, Family::Tuple)?;
            object + layout.tuple_items
        };
        let length = self.length(object)?.min(limit);
        (0..length)
            .map(|index| self.memory.word(start + index * 8))
            .collect()
    }

    /// An integer that is an address.
    pub fn address(&mut self, object: u64) -> Result<u64, Torn> {
        u64::try_from(self.integer(object)?).map_err(|_| Torn)
    }
}
