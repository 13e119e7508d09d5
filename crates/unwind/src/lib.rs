//! Turns a thread's registers and stack into frames.
//!
//! Unwind tables come first. Where a register that they need is unknown, or code has no table, the machine code is
//! followed to see what it does to the stack. What is still a guess must pass checks, and is labelled as one. When
//! nothing is sound the walk stops and says why.

#![forbid(unsafe_code)]

mod arch;
mod arguments;
mod checks;
mod code;
mod code_analysis;
mod flow;
mod guess;
mod paths;
mod replay;
mod signal;
mod sleeper;
mod step;
mod table;
mod walk;

use hangprobe_model::{CodeAddress, Memory, Registers, StackEnd};
use hangprobe_symbols::{AddressSpace, Site};

pub use crate::arguments::{
    CallInProgress, Calls, Functions, argument_register, first_loaded_field,
};
use crate::code::{Call, Code, Knowledge};
use crate::step::Walker;

/// The most frames that a stack may have. Inlined calls do not count.
pub const DEPTH_LIMIT: usize = 20_000;

pub struct Walk {
    /// Innermost first.
    pub frames: Vec<WalkedFrame>,
    pub end: StackEnd,
    /// The thread was left asleep, and its real registers would give a surer or longer stack.
    pub wants_registers: bool,
    /// An address that should be code is not, by the maps, which may be out of date.
    pub outside_maps: bool,
}

#[derive(Clone)]
pub struct WalkedFrame {
    pub site: Site,
    /// For an inferred tail call, the function's start.
    pub address: CodeAddress,
    /// None are known for an inferred tail call.
    pub registers: Registers,
    /// Where the frame ends: its caller's stack pointer. The outermost frame and inferred tail calls have none.
    pub cfa: Option<u64>,
}

/// Walks the stacks of one process, and keeps what it learns about the code.
#[derive(Default)]
pub struct Unwinder(Knowledge);

impl Unwinder {
    /// `stack` is a copy from the moment of `registers`. Code is read from the live process.
    pub fn unwind(
        &mut self,
        space: &mut AddressSpace,
        registers: Registers,
        stack: &dyn Memory,
    ) -> Walk {
        Walker::new(Code::new(space, &mut self.0), stack).walk(registers)
    }

    /// The calls of a walk, to ask for their arguments. `stack` is the copy that was walked.
    pub fn calls<'a>(
        &'a mut self,
        space: &'a mut AddressSpace,
        functions: &'a mut Functions,
        walk: &'a Walk,
        stack: &'a dyn Memory,
    ) -> Calls<'a> {
        Calls::new(
            Code::new(space, &mut self.0),
            functions,
            &walk.frames,
            stack,
        )
    }

    /// Where the call that returns to the address goes, past any PLT entry. `None` where that is not fixed.
    pub fn callee(&mut self, space: &mut AddressSpace, return_address: u64) -> Option<u64> {
        let place = Code::new(space, &mut self.0).place(CodeAddress::Return(return_address));
        if let Call::To { target, .. } = place.call {
            Some(target)
        } else {
            None
        }
    }

    /// The function that a PLT entry at the address stands for, also before its first call.
    pub fn import(&mut self, space: &mut AddressSpace, address: u64) -> Option<String> {
        let (_, entry) = Code::new(space, &mut self.0).window(CodeAddress::Exact(address))?;
        space.import(arch::plt_slot(&entry, address)?, address)
    }
}
