use hangprobe_model::{Memory, Registers};

use crate::notes::ThreadNote;

pub const NAME: &str = "64-bit Arm";
pub const MACHINE: u16 = libc::EM_AARCH64;
/// From the stack pointer at a signal's trampoline.
pub const SIGNAL_INFO_OFFSET: u64 = 0;
/// From there too. The program counter follows it.
pub const SAVED_STACK_POINTER_OFFSET: u64 = 560;

/// x0 to x30, sp, pc and pstate.
pub type Raw = [u64; 34];

const CALL_NUMBER: usize = 8;
const PC: usize = 32;
/// `svc #0`.
const SYSTEM_CALL: u32 = 0xd400_0001;

pub fn registers(raw: &Raw) -> Registers {
    Registers::all(std::array::from_fn(|index| raw[index]))
}

/// The kernel has put a call that is to start again back at its instruction, with its arguments. One that fails with
/// EINTR has lost its first argument.
pub fn interrupted_call(raw: &Raw, memory: &dyn Memory) -> Option<(usize, [u64; 6])> {
    let is_call = |address| memory.read_u32(address) == Some(SYSTEM_CALL);
    let has_failed = raw[0].cast_signed() == -i64::from(libc::EINTR);
    (is_call(raw[PC]) || has_failed && is_call(raw[PC].wrapping_sub(4)))
        .then(|| (raw[CALL_NUMBER] as usize, std::array::from_fn(|at| raw[at])))
}

/// Here `struct pthread` ends at the thread pointer, and its size differs between versions of glibc. The id lies just
/// before the list of robust mutexes, whose head is told by pointing to itself while the thread holds none.
pub fn own_thread_id(thread: &ThreadNote, memory: &dyn Memory) -> Option<u32> {
    const MAX_SIZE: u64 = 4096;
    /// From a mutex's link to its futex.
    const FUTEX_OFFSET: i64 = -32;
    let end = thread.thread_pointer?;
    let is_head = |&head: &u64| {
        let words = [head - 8, head, head + 8].map(|address| memory.read_u64(address));
        words == [head, head, FUTEX_OFFSET.cast_unsigned()].map(Some)
    };
    let mut places = (16..MAX_SIZE.min(end.checked_sub(16)?))
        .step_by(8)
        .map(|distance| end - distance);
    memory.read_u32(places.find(is_head)? - 16)
}
