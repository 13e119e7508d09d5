//! All that depends on the processor: its instructions, and the kernel's signal frames for it.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::*;
use hangprobe_model::Memory;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::*;

pub(crate) enum CallOperand {
    Direct(u64),
    /// The pointer at this address.
    #[cfg_attr(
        target_arch = "aarch64",
        expect(dead_code, reason = "Arm has no call through memory")
    )]
    Slot(u64),
    Computed,
}

fn read_words<const COUNT: usize>(stack: &dyn Memory, address: u64) -> Option<[u64; COUNT]> {
    let mut words = [[0; 8]; COUNT];
    stack.read_exact(address, words.as_flattened_mut())?;
    Some(words.map(u64::from_le_bytes))
}
