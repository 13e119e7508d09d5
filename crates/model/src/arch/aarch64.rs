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

/// v0 to v31.
pub const FIRST_FLOAT_REGISTER: Register = Register(64);
pub const FLOAT_REGISTER_COUNT: usize = 32;
/// Where they start in the set `NT_PRFPREG`.
pub const FLOAT_REGISTERS_OFFSET: usize = 0;

/// Where the kernel saved them, if `frame` is the stack pointer at a signal's trampoline. Their record comes first.
pub fn saved_float_registers(stack: &dyn crate::Memory, frame: u64) -> Option<u64> {
    const RECORD_OFFSET: u64 = 592;
    const FPSIMD_MAGIC: u32 = 0x4650_8001;
    let record = frame.checked_add(RECORD_OFFSET)?;
    (stack.read_u32(record)? == FPSIMD_MAGIC).then_some(record + 16)
}
