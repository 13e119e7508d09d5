//! Python's strings, bytes and integers. Each read first checks the object's type.

use crate::layout::StructLayouts;
use crate::read_cache::{ReadCache, Torn};

/// Longer names and paths are cut.
const MAX_CHARACTERS: u64 = 4096;

const DIGIT_BITS: u64 = 30;

/// The bit of `tp_flags` that a built-in type shares with its subclasses.
#[derive(Clone, Copy)]
pub enum Family {
    /// A class that is written in Python, or made as one is.
    HeapType = 9,
    Integer = 24,
    List = 25,
    Tuple = 26,
    Bytes = 27,
    String = 28,
    Dict = 29,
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

    /// An integer that is an address.
    pub fn address(&mut self, object: u64) -> Result<u64, Torn> {
        self.expect(object, Family::Integer)?;
        let count = self.length(object)?
            >> if self.layout.object.tagged_integers {
                3
            } else {
                0
            };
        if count > 2 {
            return Err(Torn);
        }
        let digits = object + self.layout.object.header + 8;
        (0..count)
            .map(|index| {
                Ok(u64::from(self.memory.int(digits + index * 4)? as u32) << (index * DIGIT_BITS))
            })
            .sum()
    }
}
