//! Code objects: the name, file and lines of a function.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::lines::LineFormat;
use crate::objects::Heap;
use crate::read_cache::Torn;

/// Instructions that the first so many bytes of a line table do not cover have no line.
const MAX_LINE_TABLE: u64 = 1 << 20;

/// A program that compiles code without end must not fill our memory.
const MAX_CACHED: usize = 1 << 15;

#[derive(Debug)]
pub struct Code {
    /// No other `Code` of this process has the same.
    pub serial: u64,
    pub header: Header,
    pub texts: Texts,
}

/// The fields of a code object that never change.
#[derive(Debug, PartialEq, Eq)]
pub struct Header {
    name: u64,
    qualified_name: Option<u64>,
    file: u64,
    line_table: u64,
    line_format: LineFormat,
    first_line: i32,
    /// `co_version`, which no two code objects share, or 0.
    version: i32,
    pub local_count: i32,
    /// From 3.11, in bytes: where the function's own instructions start, after those that set up its frame, and end.
    pub body: Option<(i64, i64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Texts {
    pub name: String,
    /// Only where it says more than `name`.
    pub qualified_name: Option<Arc<str>>,
    pub file: String,
    line_table: Vec<u8>,
}

impl Code {
    /// `offset` is negative in a frame that has not started.
    pub fn line(&self, offset: i32) -> Option<u32> {
        let distance = match u32::try_from(offset) {
            Ok(offset) => self
                .header
                .line_format
                .distance(&self.texts.line_table, offset)?,
            Err(_) => 0,
        };
        u32::try_from(i64::from(self.header.first_line) + distance)
            .ok()
            .filter(|&line| line > 0)
    }
}

#[derive(Default)]
pub struct CodeCache {
    by_address: FxHashMap<u64, Arc<Code>>,
    code_type: Option<u64>,
    count: u64,
}

impl CodeCache {
    /// The code object of a frame of a thread that is still, and so keeps it alive.
    ///
    /// When code is freed, the next to be compiled tends to take its address, and those of its strings too. So only
    /// a version number shows that the cached object is still the one there; without one, the texts are compared.
    pub fn get(&mut self, heap: &mut Heap, address: u64) -> Result<Arc<Code>, Torn> {
        let type_object = heap.type_of(address)?;
        if self.code_type != Some(type_object) && !heap.type_is_named(type_object, b"code\0")? {
            return Err(Torn);
        }
        self.code_type = Some(type_object);

        let header = Header::read(heap, address)?;
        let cached = self
            .by_address
            .get(&address)
            .filter(|code| code.header == header);
        if let Some(code) = cached.filter(|_| header.version != 0) {
            return Ok(code.clone());
        }
        let name = heap.string(header.name)?;
        let qualified_name = match header.qualified_name {
            Some(address) if address != header.name => Some(heap.string(address)?),
            _ => None,
        };
        let texts = Texts {
            qualified_name: qualified_name.filter(|it| *it != name).map(Arc::from),
            name,
            file: heap.string(header.file)?,
            line_table: heap.bytes(header.line_table, MAX_LINE_TABLE)?,
        };
        if let Some(code) = cached.filter(|code| code.texts == texts) {
            return Ok(code.clone());
        }

        if self.by_address.len() >= MAX_CACHED {
            self.by_address.clear();
        }
        self.count += 1;
        let code = Arc::new(Code {
            serial: self.count,
            header,
            texts,
        });
        self.by_address.insert(address, code.clone());
        Ok(code)
    }
}

impl Header {
    fn read(heap: &mut Heap, code: u64) -> Result<Self, Torn> {
        let layout = heap.layout.code;
        let body = match layout.first_traceable {
            Some(field) => Some((
                i64::from(heap.memory.int(code + field)?) * 2,
                heap.length(code)? as i64 * 2,
            )),
            None => None,
        };
        let memory = &mut heap.memory;
        Ok(Self {
            name: memory.word(code + layout.name)?,
            qualified_name: (layout.qualified_name())
                .map(|field| memory.word(code + field))
                .transpose()?,
            file: memory.word(code + layout.file)?,
            line_table: memory.word(code + layout.line_table)?,
            line_format: layout.line_format,
            first_line: memory.int(code + layout.first_line)?,
            version: layout
                .version
                .map_or(Ok(0), |field| memory.int(code + field))?,
            local_count: memory.int(code + layout.local_count)?,
            body,
        })
    }
}
