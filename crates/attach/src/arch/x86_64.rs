use hangprobe_model::Registers;
use hangprobe_model::arch::REGISTER_COUNT;
use libc::user_regs_struct as Raw;

use crate::Call;

/// Whether a call that our stop failed with EINTR can be made to start again.
pub const CAN_RESTART: bool = true;

pub const BREAKPOINT_LENGTH: u64 = 8;

/// rax to rip, then r8 to r15.
pub const PERF_REGISTERS: u64 = 0xff_01ff;

pub fn registers(raw: &Raw) -> Registers {
    Registers::all([
        raw.rax, raw.rdx, raw.rcx, raw.rbx, raw.rsi, raw.rdi, raw.rbp, raw.rsp, raw.r8, raw.r9,
        raw.r10, raw.r11, raw.r12, raw.r13, raw.r14, raw.r15, raw.rip,
    ])
}

pub fn perf_registers(values: [u64; REGISTER_COUNT]) -> Registers {
    Registers::all(
        [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8].map(|index| values[index]),
    )
}

/// The call that the thread was stopped in, and its result.
pub fn interrupted_call(raw: &Raw) -> Option<(Call, i64)> {
    let number = usize::try_from(raw.orig_rax.cast_signed()).ok()?;
    let arguments = [raw.rdi, raw.rsi, raw.rdx, raw.r10, raw.r8, raw.r9];
    Some((Call::new(number, arguments), raw.rax.cast_signed()))
}

pub fn with_result(raw: &Raw, result: i64) -> Raw {
    Raw {
        rax: result.cast_unsigned(),
        ..*raw
    }
}
