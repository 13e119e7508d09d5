use crate::arch::{PROGRAM_COUNTER, REGISTER_COUNT, STACK_POINTER};

/// A general-purpose register, by its DWARF number.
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
