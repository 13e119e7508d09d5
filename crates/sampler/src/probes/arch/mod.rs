//! What each processor's instructions do, as far as telling a wait from work needs.

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64::decode;
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::decode;

pub(super) const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Instruction {
    pub length: u64,
    pub flow: Flow,
    pub effect: Effect,
    /// It multiplies, divides or shifts, which is more than counting or timing turns takes.
    pub computes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// None that outlasts a call. An exchange, by which locks are tried, has none either.
    None,
    /// It adds to a register that calls do not preserve.
    Adds,
    /// It stores to the stack.
    Spills,
    /// It computes a callee-saved register, or adds to a variable on the stack.
    Counts,
    /// It stores to one place outside the stack, or computes with one float, as a loop does to count or time its turns.
    Updates,
    /// It stores to an array or computes with vectors.
    Acts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Jump(u64),
    Branch(u64),
    /// With its target, unless that is computed.
    Call(Option<u64>),
    Return,
    /// A computed jump, or a trap.
    Unknown,
}
