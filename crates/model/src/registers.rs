use crate::Memory;
use crate::arch::{
    self, FIRST_FLOAT_REGISTER, FLOAT_REGISTER_COUNT, FLOAT_REGISTERS_OFFSET, PROGRAM_COUNTER,
    REGISTER_COUNT, STACK_POINTER,
};

/// A register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u16);

/// The general-purpose registers of one frame. Any of them may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

impl Registers {
    pub const UNKNOWN: Self = Self {
        values: [0; REGISTER_COUNT],
        known: 0,
    };

    /// All that the kernel tells of a thread that is left asleep.
    pub fn at(pc: u64, sp: u64) -> Self {
        let mut registers = Self::UNKNOWN;
        registers.set(PROGRAM_COUNTER, Some(pc));
        registers.set(STACK_POINTER, Some(sp));
        registers
    }

    /// Every register, in DWARF order.
    pub fn all(values: [u64; REGISTER_COUNT]) -> Self {
        Self {
            values,
            known: (1 << REGISTER_COUNT) - 1,
        }
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        let value = *self.values.get(usize::from(register.0))?;
        (self.known >> register.0 & 1 == 1).then_some(value)
    }

    /// Vector and other registers that are not kept are ignored.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register.0)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register.0) | u64::from(value.is_some()) << register.0;
        }
    }

    pub fn pc(&self) -> Option<u64> {
        self.get(PROGRAM_COUNTER)
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(STACK_POINTER)
    }
}

/// The low 128 bits of each floating-point register, of a frame that was interrupted.
#[derive(Clone, Copy, Debug)]
pub struct FloatRegisters([[u8; 16]; FLOAT_REGISTER_COUNT]);

impl FloatRegisters {
    /// From the set `NT_PRFPREG`, as ptrace and core files give it.
    pub fn from_set(set: &[u8]) -> Option<Self> {
        let (registers, _) = set.get(FLOAT_REGISTERS_OFFSET..)?.as_chunks();
        registers.first_chunk().copied().map(Self)
    }

    /// Those that a signal interrupted. `frame` is the stack pointer at its trampoline.
    pub fn from_signal_frame(stack: &dyn Memory, frame: u64) -> Option<Self> {
        let mut registers = [[0; 16]; FLOAT_REGISTER_COUNT];
        let address = arch::saved_float_registers(stack, frame)?;
        stack.read_exact(address, registers.as_flattened_mut())?;
        Some(Self(registers))
    }

    /// `None` for a register of another kind.
    pub fn index_of(register: Register) -> Option<usize> {
        let index = register.0.checked_sub(FIRST_FLOAT_REGISTER.0)?.into();
        (index < FLOAT_REGISTER_COUNT).then_some(index)
    }

    pub fn get(&self, index: usize) -> [u8; 16] {
        self.0[index]
    }
}

/// Where a frame is in its code, in the target's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeAddress {
    /// The next instruction of a frame that was interrupted.
    Exact(u64),
    /// The instruction after a call, which may belong to the next line or function.
    Return(u64),
}

impl CodeAddress {
    pub fn value(self) -> u64 {
        let (Self::Exact(address) | Self::Return(address)) = self;
        address
    }

    /// An address inside the instruction that the frame is executing.
    pub fn lookup(self) -> u64 {
        match self {
            Self::Exact(address) => address,
            Self::Return(address) => address.wrapping_sub(1),
        }
    }
}
