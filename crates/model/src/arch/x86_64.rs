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
