//! What each processor's instructions do, as far as telling a wait from work needs.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64::{computes, effect};
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::{computes, effect};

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
