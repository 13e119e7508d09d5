//! Decodes this processor's machine code, with yaxpeax.
//!
//! Every [`Instruction`] has a length, a [`Flow`] and perhaps a callee. Its opcode and operands are the processor's own.

#![forbid(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Where execution goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Jump(u64),
    Branch(u64),
    ComputedJump,
    Return,
    Trap,
}
