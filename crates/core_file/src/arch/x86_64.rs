use hangprobe_model::{Memory, Registers};

use crate::notes::ThreadNote;

pub const NAME: &str = "x86-64";
pub const MACHINE: u16 = libc::EM_X86_64;
/// From the stack pointer at a signal's trampoline.
pub const SIGNAL_INFO_OFFSET: u64 = 304;
/// From there too. The program counter follows it.
pub const SAVED_STACK_POINTER_OFFSET: u64 = 160;

/// The words of `user_regs_struct`.
pub type Raw = [u64; 27];

const RAX: usize = 10;
const ORIG_RAX: usize = 15;
const FS_BASE: usize = 21;
/// EINTR, and the kernel's own results for a call that is to start again.
const INTERRUPTIONS: [i64; 5] = [-4, -512, -513, -514, -516];

pub fn registers(raw: &Raw) -> Registers {
    Registers::all([10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16].map(|at| raw[at]))
}

/// A call with any other result had ended by itself.
pub fn interrupted_call(raw: &Raw, _: &dyn Memory) -> Option<(usize, [u64; 6])> {
    let number = usize::try_from(raw[ORIG_RAX].cast_signed()).ok()?;
    let arguments = [14, 13, 12, 7, 9, 8].map(|at| raw[at]);
    (INTERRUPTIONS.contains(&raw[RAX].cast_signed())).then_some((number, arguments))
}

/// The thread pointer is the address of glibc's `struct pthread`, whose first and third words point to itself.
pub fn own_thread_id(thread: &ThreadNote, memory: &dyn Memory) -> Option<u32> {
    const TID_OFFSET: u64 = 720;
    let descriptor = thread.registers[FS_BASE];
    let is_self = |offset| memory.read_u64(descriptor.wrapping_add(offset)) == Some(descriptor);
    // In musl's, the fourth word does so too where there is one thread.
    (is_self(0) && is_self(16) && !is_self(24))
        .then(|| memory.read_u32(descriptor.wrapping_add(TID_OFFSET)))?
}
