//! Walks the frames of one thread state.

use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use crate::code::{Code, CodeCache};
use crate::excerpt::Torn;
use crate::layout::{Chain, Instruction};
use crate::objects::Heap;

/// The outer frames of a deeper stack are left out.
const MAX_DEPTH: usize = 50_000;

const MAX_HASHED_LOCALS: i32 = 256;
const MAX_HASHED_GLOBALS: u64 = 512;

const OWNED_BY_GENERATOR: u8 = 1;
/// Entry frames have this owner, or from 3.14 the next.
const OWNED_BY_NATIVE_CODE: u8 = 3;

/// From 3.14 the low bits of a frame's pointer to its code say how that reference is counted.
const REFERENCE_TAG: u64 = 3;

#[derive(Clone, Debug)]
pub struct PythonFrame {
    pub code: Arc<Code>,
    /// Of the current instruction, in bytes.
    pub offset: i32,
    /// An address within the native frame of the eval call that runs this frame.
    pub anchor: Option<u64>,
    address: u64,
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

struct Link {
    frame: u64,
    anchor: Option<u64>,
}

impl Frames {
    pub fn read(heap: &mut Heap, codes: &mut CodeCache, state: u64) -> Result<Self, Torn> {
        let (links, cut) = links(heap, state)?;
        let layout = heap.layout.frame;
        let mut checked = FxHashMap::default();
        let mut frames = Vec::with_capacity(links.len());
        for Link { frame, anchor } in links {
            let address = heap.memory.word(frame + layout.code)? & !REFERENCE_TAG;
            let code = checked.entry(address).or_insert_with(|| codes.get(heap, address)).clone()?;
            let offset = instruction_offset(heap, frame, address)?;
            if let Some((start, end)) = code.header.body {
                if !(-2..end).contains(&offset) {
                    return Err(Torn);
                }
                // Python does not show a frame that it is still setting up, and its own helper frames stay so.
                if offset < start && owner(heap, frame)? != OWNED_BY_GENERATOR {
                    continue;
                }
            }
            frames.push(PythonFrame { code, offset: offset.try_into().map_err(|_| Torn)?, anchor, address: frame });
        }
        Ok(Self { frames, cut })
    }

    pub fn fingerprint(&self, heap: &mut Heap) -> Fingerprint {
        let [mut frames, mut instructions, mut locals] = [(); 3].map(|()| FxHasher::default());
        for frame in &self.frames {
            frames.write_u64(frame.address);
            frames.write_u64(frame.code.serial);
            instructions.write_i32(frame.offset);
            let length = frame.code.header.local_count.clamp(0, MAX_HASHED_LOCALS) as usize * 8;
            heap.memory.visit(frame.address + heap.layout.frame.locals, length, |part| locals.write(part)).ok();
        }
        Fingerprint {
            frames: frames.finish(),
            instructions: instructions.finish(),
            locals: locals.finish(),
            globals: self.frames.first().and_then(|frame| hash_globals(heap, frame.address).ok()).unwrap_or(0),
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
    heap.memory.visit(start, (count * entries.size) as usize, |part| hasher.write(part))?;
    Ok(hasher.finish())
}

/// The frames that run Python code, and whether there are more than the limit.
fn links(heap: &mut Heap, state: u64) -> Result<(Vec<Link>, bool), Torn> {
    let cframes = match heap.layout.thread.cframes {
        Some(layout) => {
            let innermost = heap.memory.word(state + layout.innermost)?;
            heap.memory.list(innermost, layout.previous, MAX_DEPTH + 2)?
        }
        None => Vec::new(),
    };
    let innermost = heap.memory.word(match heap.layout.chain {
        Chain::OnePerCall { current_frame } => state + current_frame,
        Chain::FromCFrames { current_frame } | Chain::EntryFrames { current_frame } => {
            cframes.first().unwrap_or(&state) + current_frame
        }
    })?;
    // For a few instructions a new `_PyCFrame` holds what the last one at its address did.
    if let Some(field) = heap.layout.thread.free_frames
        && (heap.memory.word(state + field)?..heap.memory.word(state + field + 8)?).contains(&innermost)
    {
        return Err(Torn);
    }
    let frames = heap.memory.list(innermost, heap.layout.frame.previous, MAX_DEPTH)?;
    let cut = frames.len() == MAX_DEPTH;

    let mut links = Vec::with_capacity(frames.len());
    match heap.layout.chain {
        Chain::OnePerCall { .. } => {
            let paired = cframes.len() == frames.len() + 1 || cut;
            let anchor = |index| cframes.get(index).copied().filter(|_| paired);
            links.extend(frames.iter().enumerate().map(|(index, &frame)| Link { frame, anchor: anchor(index) }));
        }
        Chain::FromCFrames { current_frame } => {
            let mut rest = &frames[..];
            for (&cframe, &outer) in cframes.iter().zip(cframes.iter().skip(1)) {
                let caller = heap.memory.word(outer + current_frame)?;
                let end = (caller == 0 || cut).then_some(rest.len());
                let count = rest.iter().position(|&frame| frame == caller).or(end).ok_or(Torn)?;
                links.extend(rest[..count].iter().map(|&frame| Link { frame, anchor: Some(cframe) }));
                rest = &rest[count..];
            }
            links.extend(rest.iter().map(|&frame| Link { frame, anchor: None }));
        }
        Chain::EntryFrames { .. } => {
            let mut anchored = 0;
            for frame in frames {
                if owner(heap, frame)? < OWNED_BY_NATIVE_CODE {
                    links.push(Link { frame, anchor: None });
                } else {
                    links[anchored..].iter_mut().for_each(|link| link.anchor = Some(frame));
                    anchored = links.len();
                }
            }
            if anchored < links.len() && !cut {
                return Err(Torn);
            }
        }
    }
    Ok((links, cut))
}

fn owner(heap: &mut Heap, frame: u64) -> Result<u8, Torn> {
    heap.layout.frame.owner.map_or(Ok(0), |field| heap.memory.byte(frame + field))
}

fn instruction_offset(heap: &mut Heap, frame: u64, code: u64) -> Result<i64, Torn> {
    let memory = &mut heap.memory;
    match heap.layout.frame.instruction {
        Instruction::Index { field, unit } => Ok(i64::from(memory.int(frame + field)?) * unit),
        Instruction::Pointer { field, bytecode, copies } => {
            let start = match copies {
                Some(copies) => {
                    let (array, index) = (memory.word(code + copies.array)?, memory.int(frame + copies.index)? as u32);
                    // The first copy is the code object's own, and the interpreter's static code has no array.
                    if index == 0 { code + bytecode } else { memory.word(array + 8 + u64::from(index) * 8)? }
                }
                None => code + bytecode,
            };
            Ok(memory.word(frame + field)? as i64 - start as i64)
        }
    }
}
