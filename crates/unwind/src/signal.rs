//! Which signal a signal frame delivers.
//!
//! The kernel writes the number to the frame only for a handler that asked for `SA_SIGINFO`. For any other the space
//! holds what was there before. So the interrupted state speaks first, and the record counts only if it looks whole.

use hangprobe_model::{Maps, Memory, Registers};

use crate::arch;
use crate::code::Code;

pub(crate) const SIGBUS: i32 = 7;
pub(crate) const SIGSEGV: i32 = 11;
const LAST_SIGNAL: i32 = 64;

/// Of a `siginfo_t`'s 128 bytes. The kernel clears the rest.
const USED_BYTES: usize = 48;
/// SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV, SIGCHLD, SIGIO and SIGSYS.
const SIGNALS_WITH_OWN_CODES: [i32; 8] = [4, 5, 7, 8, 11, 17, 29, 31];
const SI_USER: i32 = 0;
const SI_KERNEL: i32 = 0x80;

/// `frame` is the stack pointer at the trampoline.
pub(crate) fn number(
    code: &Code,
    stack: &dyn Memory,
    frame: u64,
    interrupted: &Registers,
) -> Option<i32> {
    let number = arch::self_inflicted_signal(code, stack, frame, interrupted)
        .or_else(|| recorded(stack, frame))?;
    let blocked_before = stack.read_u64(frame.wrapping_add(arch::SIGNAL_MASK_OFFSET))?;
    ((1..=LAST_SIGNAL).contains(&number) && blocked_before >> (number - 1) & 1 == 0)
        .then_some(number)
}

fn recorded(stack: &dyn Memory, frame: u64) -> Option<i32> {
    let mut info = [0; 128];
    stack.read_exact(frame.wrapping_add(arch::SIGNAL_INFO_OFFSET), &mut info)?;
    let field = |index: usize| i32::from_le_bytes(info.as_chunks().0[index]);
    let [number, error, cause, padding, sender] = std::array::from_fn(field);
    let is_possible = match cause {
        SI_USER => sender > 0,
        SI_KERNEL | -7..0 => true,
        1..=15 => SIGNALS_WITH_OWN_CODES.contains(&number),
        _ => false,
    };
    (is_possible && error == 0 && padding == 0 && info[USED_BYTES..].iter().all(|&byte| byte == 0))
        .then_some(number)
}

/// The signal for a page fault that the kernel could not mend: an access that the mapping allows found no file data.
pub(crate) fn of_page_fault(maps: &Maps, address: u64, is_write: bool, is_fetch: bool) -> i32 {
    let is_allowed = maps.find(address).is_some_and(|mapping| {
        mapping.file.is_some()
            && mapping.readable
            && (mapping.writable || !is_write)
            && (mapping.executable || !is_fetch)
    });
    if is_allowed { SIGBUS } else { SIGSEGV }
}
