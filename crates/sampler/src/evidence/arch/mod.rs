//! What each processor's instructions do, as far as telling a wait from work needs.

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use hangprobe_model::Register;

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
    /// It writes outside the stack, if only by an exchange.
    pub stores: bool,
    /// An address, and how many bytes.
    pub reads: Option<(Sum, u8)>,
    pub writes: Option<(Register, Value)>,
    /// The place on the stack that it writes.
    pub spills: Option<Sum>,
    /// It adds a constant to what it writes.
    pub steps: bool,
    /// The registers by which it decides a branch. `None` if it has no bearing on one.
    pub tests: Option<[Option<Register>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    pub base: Option<Register>,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Sum(Sum),
    /// What the instruction reads.
    Loaded,
    Other,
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
    /// It stores outside the stack or computes in vector registers, neither of which a look shows.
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
