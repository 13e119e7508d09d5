use hangprobe_model::Registers;
use hangprobe_model::arch::REGISTER_COUNT;
use libc::user_regs_struct as Raw;

use crate::Call;

/// By the time of a stop, the kernel has forgotten the call, and its result has replaced the first argument.
pub const CAN_RESTART: bool = false;

pub const BREAKPOINT_LENGTH: u64 = 4;

/// x0 to x30, sp and pc.
pub const PERF_REGISTERS: u64 = (1 << REGISTER_COUNT) - 1;

pub fn registers(raw: &Raw) -> Registers {
    Registers::all(std::array::from_fn(|index| match index {
        31 => raw.sp,
        32 => raw.pc,
        _ => raw.regs[index],
    }))
}

pub fn perf_registers(values: [u64; REGISTER_COUNT]) -> Registers {
    Registers::all(values)
}

pub fn interrupted_call(_: &Raw) -> Option<(Call, i64)> {
    None
}

pub fn with_result(raw: &Raw, result: i64) -> Raw {
    let mut raw = *raw;
    raw.regs[0] = result.cast_unsigned();
    raw
}
