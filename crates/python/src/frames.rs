//! What each frame of one thread state is running, and where in it.

use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use crate::chain::{self, Link};
use crate::code::{Code, CodeCache};
use crate::layout::Instruction;
use crate::objects::Heap;
use crate::read_cache::Torn;

const MAX_HASHED_LOCALS: i32 = 256;
const MAX_HASHED_GLOBALS: u64 = 512;

const OWNED_BY_GENERATOR: u8 = 1;

/// From 3.14 the low bits of a frame's pointer to its code say how that reference is counted.
pub const REFERENCE_TAG: u64 = 3;

#[derive(Clone, Debug)]
pub struct PythonFrame {
    pub code: Arc<Code>,
    pub code_address: u64,
    /// Of the current instruction, in bytes.
    pub offset: i32,
    pub link: Link,
}

/// The frames of one thread state, innermost first.
#[derive(Clone, Debug, Default)]
pub struct Frames {
    pub frames: Vec<PythonFrame>,
    pub cut: bool,
}

/// Hashes of a thread's Python state, to compare between samples.
///
/// Variables count by the address of their object. A change is thus a sign of work, but the lack of one is no proof
/// of a wait: `self.count += 1` and `items.append(item)` change none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// Which frames there are, and which code each runs.
    pub frames: u64,
    /// Where each frame is in its code.
    pub instructions: u64,
    /// The variables of every frame.
    pub locals: u64,
    /// The variables of the innermost frame's module, which other threads can change too.
    pub globals: u64,
}

impl Frames {
    pub fn read(heap: &mut Heap, codes: &mut CodeCache, state: u64) -> Result<Self, Torn> {
        let (links, cut) = chain::links(heap, state)?;
        let layout = heap.layout.frame;
        let mut checked = FxHashMap::default();
        let mut frames = Vec::with_capacity(links.len());
        for link in links {
            let frame = link.address;
            let address = heap.memory.word(frame + layout.code)? & !REFERENCE_TAG;
            let code = checked
                .entry(address)
                .or_insert_with(|| codes.get(heap, address))
                .clone()?;
            let offset = instruction_offset(heap, frame, address)?;
            if let Some((start, end)) = code.header.body {
                if !(-2..end).contains(&offset) {
                    return Err(Torn);
                }
                // A compiler may make a new frame the current one before it stores that frame's caller.
                if offset < 0 && frames.is_empty() {
                    return Err(Torn);
                }
                // Python does not show a frame that it is still setting up, and its own helper frames stay so.
                if offset < start && chain::owner(heap, frame)? != OWNED_BY_GENERATOR {
                    continue;
                }
            }
            frames.push(PythonFrame {
                code,
                code_address: address,
                offset: offset.try_into().map_err(|_| Torn)?,
                link,
            });
        }
        Ok(Self { frames, cut })
    }

    pub fn innermost_anchor(&self) -> Option<u64> {
        self.frames.first()?.link.anchor
    }

    pub fn fingerprint(&self, heap: &mut Heap) -> Fingerprint {
        let [mut frames, mut instructions, mut locals] = [(); 3].map(|()| FxHasher::default());
        for frame in &self.frames {
            frames.write_u64(frame.link.address);
            frames.write_u64(frame.code.serial);
            instructions.write_i32(frame.offset);
            let length = frame.code.header.local_count.clamp(0, MAX_HASHED_LOCALS) as usize * 8;
            heap.memory
                .visit(
                    frame.link.address + heap.layout.frame.locals,
                    length,
                    |part| locals.write(part),
                )
                .ok();
        }
        Fingerprint {
            frames: frames.finish(),
            instructions: instructions.finish(),
            locals: locals.finish(),
            globals: self
                .frames
                .first()
                .and_then(|frame| hash_globals(heap, frame.link.address).ok())
                .unwrap_or(0),
        }
    }
}

/// Takes the entries that were defined last, as a script's variables come after its imports.
fn hash_globals(heap: &mut Heap, frame: u64) -> Result<u64, Torn> {
    let globals = heap.memory.word(frame + heap.layout.frame.globals)?;
    let entries = heap.entries_of(globals)?;
    let count = entries.count.min(MAX_HASHED_GLOBALS);
    let start = entries.start + (entries.count - count) * entries.size;
    let mut hasher = FxHasher::default();
    heap.memory
        .visit(start, (count * entries.size) as usize, |part| {
            hasher.write(part)
        })?;
    Ok(hasher.finish())
}

pub fn instruction_offset(heap: &mut Heap, frame: u64, code: u64) -> Result<i64, Torn> {
    let memory = &mut heap.memory;
    match heap.layout.frame.instruction {
        Instruction::Index { field, unit } => Ok(i64::from(memory.int(frame + field)?) * unit),
        Instruction::Pointer {
            field,
            bytecode,
            copies,
        } => {
            let start = match copies {
                Some(copies) => {
                    let (array, index) = (
                        memory.word(code + copies.array)?,
                        memory.int(frame + copies.index)? as u32,
                    );
                    // The first copy is the code object's own, and the interpreter's static code has no array.
                    if index == 0 {
                        code + bytecode
                    } else {
                        memory.word(array + 8 + u64::from(index) * 8)?
                    }
                }
                None => code + bytecode,
            };
            Ok(memory.word(frame + field)? as i64 - start as i64)
        }
    }
}
