use crate::Register;

pub const REGISTER_COUNT: usize = 17;

pub const FRAME_POINTER: Register = Register(6);
pub const STACK_POINTER: Register = Register(7);
pub const PROGRAM_COUNTER: Register = Register(16);

pub const FIRST_ARGUMENT: Register = Register(5);

/// rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: &[Register] = &[
    Register(3),
    Register(6),
    Register(12),
    Register(13),
    Register(14),
    Register(15),
];

/// rdi, rsi, rdx, r10, r8 and r9.
pub const SYSTEM_CALL_ARGUMENTS: [Register; 6] = [
    Register(5),
    Register(4),
    Register(1),
    Register(10),
    Register(8),
    Register(9),
];

/// Bytes below the stack pointer that a function may use without reserving them.
pub const RED_ZONE: u64 = 128;

/// xmm0 to xmm15.
pub const FIRST_FLOAT_REGISTER: Register = Register(17);
pub const FLOAT_REGISTER_COUNT: usize = 16;
/// Where they start in the set `NT_PRFPREG`.
pub const FLOAT_REGISTERS_OFFSET: usize = 160;

/// Where the kernel saved them, if `frame` is the stack pointer at a signal's trampoline. They lie above the frame.
pub fn saved_float_registers(stack: &dyn crate::Memory, frame: u64) -> Option<u64> {
    const POINTER_OFFSET: u64 = 224;
    const FRAME_BYTES: u64 = 1024;
    let set = stack.read_u64(frame.checked_add(POINTER_OFFSET)?)?;
    (set.checked_sub(frame)? < FRAME_BYTES).then_some(set + FLOAT_REGISTERS_OFFSET as u64)
}
