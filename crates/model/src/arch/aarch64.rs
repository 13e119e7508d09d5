use crate::Register;

pub const REGISTER_COUNT: usize = 33;

pub const FRAME_POINTER: Register = Register(29);
pub const LINK_REGISTER: Register = Register(30);
pub const STACK_POINTER: Register = Register(31);
pub const PROGRAM_COUNTER: Register = Register(32);

pub const FIRST_ARGUMENT: Register = Register(0);

/// x19 to x29.
pub const CALLEE_SAVED: &[Register] = &[
    Register(19),
    Register(20),
    Register(21),
    Register(22),
    Register(23),
    Register(24),
    Register(25),
    Register(26),
    Register(27),
    Register(28),
    Register(29),
];

/// x0 to x5.
pub const SYSTEM_CALL_ARGUMENTS: [Register; 6] = [
    Register(0),
    Register(1),
    Register(2),
    Register(3),
    Register(4),
    Register(5),
];

/// Bytes below the stack pointer that a function may use without reserving them.
pub const RED_ZONE: u64 = 0;
