//! The two instruments: a record of what frames hold, and breakpoints that tell whether an address was passed.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hangprobe_attach::ReturnCounter;
use hangprobe_model::arch::{CALLEE_SAVED, RED_ZONE};
use hangprobe_model::{CodeAddress, Memory, Registers};
use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHasher;

/// Of a larger frame, only so much at each end is compared.
const FRAME_BYTES: u64 = 4 << 10;
const MAX_FRAMES: usize = 256;
/// Each takes a file descriptor.
const MAX_BREAKPOINTS: usize = 96;

/// What a frame holds, and so how far its function has got.
pub(super) struct FrameState {
    address: CodeAddress,
    registers: Registers,
    bytes: Option<u64>,
}

impl FrameState {
    pub fn of_all(frames: &[&WalkedFrame], stack: &dyn Memory) -> Vec<Self> {
        let state = |frame: &&WalkedFrame| Self {
            address: frame.address,
            registers: frame.registers,
            bytes: digest(frame, stack),
        };
        frames.iter().take(MAX_FRAMES).map(state).collect()
    }

    pub fn is_same_call(&self, other: &Self) -> bool {
        self.address == other.address && self.registers.sp() == other.registers.sp()
    }

    /// A sleeping thread gives fewer registers than a stopped one, so only what both states know is compared.
    pub fn holds_the_same(&self, other: &Self) -> bool {
        let registers_agree = match self.address {
            CodeAddress::Exact(_) => self.registers == other.registers,
            CodeAddress::Return(_) => CALLEE_SAVED.iter().all(|&register| {
                agree(self.registers.get(register), other.registers.get(register))
            }),
        };
        self.is_same_call(other) && registers_agree && agree(self.bytes, other.bytes)
    }
}

/// A stack in which one `timespec` reads as zero.
pub(super) struct Blanked<'a> {
    pub stack: &'a dyn Memory,
    pub timespec: Option<u64>,
}

impl Memory for Blanked<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.stack.read(address, buffer);
        if let Some(offset) = self
            .timespec
            .and_then(|timespec| timespec.checked_sub(address))
        {
            buffer
                .iter_mut()
                .skip(offset as usize)
                .take(16)
                .for_each(|byte| *byte = 0);
        }
        length
    }
}

pub(super) fn agree(one: Option<u64>, other: Option<u64>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

pub(super) fn all_agree(
    one: &[FrameState],
    other: &[FrameState],
    agree: fn(&FrameState, &FrameState) -> bool,
) -> bool {
    one.iter().zip(other).all(|(one, other)| agree(one, other))
}

fn digest(frame: &WalkedFrame, stack: &dyn Memory) -> Option<u64> {
    // A function that reserves nothing may keep its variables below the stack pointer. Under any other lies litter.
    let reserves_nothing = frame.cfa?.wrapping_sub(frame.registers.sp()?) <= 16;
    let unreserved = if matches!(frame.address, CodeAddress::Exact(_)) && reserves_nothing {
        RED_ZONE
    } else {
        0
    };
    let (start, end) = (frame.registers.sp()?.saturating_sub(unreserved), frame.cfa?);
    let length = end.checked_sub(start)?.min(FRAME_BYTES);
    let (mut hasher, mut bytes) = (FxHasher::default(), vec![0; length as usize]);
    stack.read_exact(start, &mut bytes)?;
    bytes.hash(&mut hasher);
    if end - start > length {
        stack.read_exact(end - length, &mut bytes)?;
        bytes.hash(&mut hasher);
    }
    Some(hasher.finish())
}

/// Hands out the breakpoints of one process.
#[derive(Default)]
pub(super) struct Breakpoints {
    /// Has one reference for each that is set.
    in_use: Arc<()>,
}

/// It switches itself off at the first pass, so a healthy thread pays for one trap.
pub(super) struct Breakpoint {
    counter: ReturnCounter,
    _use: Arc<()>,
}

impl Breakpoints {
    /// `None` where perf events are forbidden, or the thread has no debug register left.
    pub fn set(&self, tid: u32, address: u64) -> Option<Breakpoint> {
        let counter = (Arc::strong_count(&self.in_use) <= MAX_BREAKPOINTS)
            .then(|| ReturnCounter::new(tid, address, 1))?;
        Some(Breakpoint {
            counter: counter.ok()?,
            _use: self.in_use.clone(),
        })
    }
}

impl Breakpoint {
    /// One that cannot be read proves nothing, and so counts as hit.
    pub fn was_hit(&self) -> bool {
        !matches!(self.counter.count(), Ok(0))
    }
}
