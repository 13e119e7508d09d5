//! What a native frame holds, to compare between looks.

use std::hash::{Hash, Hasher};

use hangprobe_model::arch::{CALLEE_SAVED, RED_ZONE};
use hangprobe_model::{CodeAddress, Memory, Registers};
use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHasher;

/// Of a larger frame, only so much at each end is compared.
const FRAME_BYTES: u64 = 4 << 10;
const MAX_FRAMES: usize = 256;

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

fn agree(one: Option<u64>, other: Option<u64>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

pub(super) fn all_agree(
    one: &[FrameState],
    other: &[FrameState],
    agree: fn(&FrameState, &FrameState) -> bool,
) -> bool {
    one.iter().zip(other).all(|(one, other)| agree(one, other))
}

/// A hash of the frame's bytes.
pub(super) fn digest(frame: &WalkedFrame, stack: &dyn Memory) -> Option<u64> {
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
