//! What instructions do to the stack, in terms of the values that the registers started with.

use hangprobe_instructions::Flow;
use hangprobe_model::Register;

use crate::arch;

/// The registers that lead to the caller. On x86-64, `Link` stands for the return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tracked {
    Stack,
    Frame,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Add {
        to: Tracked,
        from: Tracked,
        offset: i64,
    },
    Load {
        to: Tracked,
        base: Tracked,
        offset: i64,
    },
    Store {
        from: Tracked,
        base: Tracked,
        offset: i64,
    },
    /// Sets the stack pointer from a register that is not tracked.
    Restore {
        from: Register,
        offset: i64,
    },
    /// Loads the stack pointer from memory that is not on the stack.
    #[cfg_attr(
        target_arch = "aarch64",
        expect(dead_code, reason = "Arm cannot load it")
    )]
    Switch,
    Clobber(Tracked),
}

/// One instruction, as far as it concerns the stack.
pub(crate) struct Step {
    pub length: u64,
    pub effects: Vec<Effect>,
    pub flow: Flow,
}

impl Step {
    /// Whether it moves the stack pointer, other than to give room back.
    pub fn takes_stack(&self) -> bool {
        self.effects.iter().any(|effect| match *effect {
            Effect::Add { to, offset, .. } => to == Tracked::Stack && offset < 0,
            Effect::Load { to, .. } | Effect::Clobber(to) => to == Tracked::Stack,
            Effect::Restore { .. } | Effect::Switch => true,
            Effect::Store { .. } => false,
        })
    }
}

/// A value that is not known, but that others can be measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Base {
    /// What the register held where the paths start.
    Initial(Tracked),
    /// The stack pointer after the instruction at this address realigned it, or made room for an array.
    Moved(u64),
    /// A stack pointer that was kept in memory, at this distance from a register's initial value.
    Stored(Tracked, i64),
    /// A stack pointer that was kept in another register.
    Kept(Register),
    /// The stack pointer that the instruction at this address took from outside the stack.
    Switched(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Sum(Base, i64),
    LoadedFrom(Base, i64),
    Unknown,
}

impl Value {
    pub const fn initial(register: Tracked) -> Self {
        Self::Sum(Base::Initial(register), 0)
    }

    fn plus(self, more: i64) -> Self {
        if let Self::Sum(base, offset) = self {
            Self::Sum(base, offset.wrapping_add(more))
        } else {
            Self::Unknown
        }
    }

    pub fn minus(self, other: Self) -> Option<i64> {
        match (self, other) {
            (Self::Sum(base, one), Self::Sum(same, other)) if base == same => {
                Some(one.wrapping_sub(other))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    values: [Value; 3],
    /// Where each register's initial value was stored.
    homes: [Value; 3],
}

impl State {
    pub fn unchanged() -> Self {
        Self {
            values: [Tracked::Stack, Tracked::Frame, Tracked::Link].map(Value::initial),
            homes: [Value::Unknown; 3],
        }
    }

    pub fn at_entry() -> Self {
        let mut state = Self::unchanged();
        if arch::LINK_REGISTER.is_none() {
            state.homes[Tracked::Link as usize] = Value::initial(Tracked::Stack);
            state.values[Tracked::Link as usize] = Value::Unknown;
        }
        state
    }

    pub fn value(&self, register: Tracked) -> Value {
        self.values[register as usize]
    }

    pub fn holds_initial(&self, register: Tracked) -> bool {
        self.value(register) == Value::initial(register)
    }

    pub fn home(&self, register: Tracked) -> Value {
        self.homes[register as usize]
    }

    /// How far the frame pointer is above the stack pointer, if that is fixed.
    pub fn frame_pointer_distance(&self) -> Option<u64> {
        self.value(Tracked::Frame)
            .minus(self.value(Tracked::Stack))?
            .try_into()
            .ok()
    }

    pub fn has_frame_record(&self) -> bool {
        self.value(Tracked::Frame).minus(self.home(Tracked::Frame)) == Some(0)
    }

    pub fn may_be_frameless(&self) -> bool {
        self.value(Tracked::Stack)
            .minus(Value::initial(Tracked::Stack))
            .is_none_or(|depth| depth == 0)
    }

    /// Whether the stack pointer was set to a value that no offset leads back from.
    pub fn has_reset_stack_pointer(&self) -> bool {
        matches!(self.value(Tracked::Stack), Value::Sum(base, _) if !matches!(base, Base::Initial(_)))
    }

    pub fn has_switched_stacks(&self) -> bool {
        matches!(self.value(Tracked::Stack), Value::Sum(Base::Switched(_), _))
    }

    fn apply(&mut self, effect: Effect, address: u64) {
        match effect {
            Effect::Add { to, from, offset } => {
                self.values[to as usize] = self.value(from).plus(offset)
            }
            Effect::Restore { from, offset } => {
                self.values[Tracked::Stack as usize] = Value::Sum(Base::Kept(from), offset)
            }
            Effect::Load {
                to: Tracked::Stack,
                base,
                offset,
            } => match self.value(base).plus(offset) {
                Value::Sum(Base::Initial(base), offset) => {
                    self.values[Tracked::Stack as usize] =
                        Value::Sum(Base::Stored(base, offset), 0);
                }
                _ => self.apply(Effect::Clobber(Tracked::Stack), address),
            },
            Effect::Load { to, base, offset } => {
                self.values[to as usize] = match self.value(base).plus(offset) {
                    slot @ Value::Sum(..) if slot == self.home(to) => Value::initial(to),
                    Value::Sum(base, offset) => Value::LoadedFrom(base, offset),
                    _ => Value::Unknown,
                };
            }
            Effect::Store { from, base, offset } => {
                if self.holds_initial(from) {
                    self.homes[from as usize] = self.value(base).plus(offset);
                }
            }
            Effect::Switch => {
                self.values[Tracked::Stack as usize] = Value::Sum(Base::Switched(address), 0)
            }
            Effect::Clobber(Tracked::Stack) => {
                self.values[Tracked::Stack as usize] = Value::Sum(Base::Moved(address), 0)
            }
            Effect::Clobber(register) => self.values[register as usize] = Value::Unknown,
        }
    }

    pub fn after(mut self, instruction: &Step, address: u64) -> Self {
        instruction
            .effects
            .iter()
            .for_each(|&effect| self.apply(effect, address));
        self
    }

    /// What holds on both paths.
    pub fn meet(self, other: Self) -> Self {
        let common = |ours: [Value; 3], theirs: [Value; 3]| {
            std::array::from_fn(|index| {
                if ours[index] == theirs[index] {
                    ours[index]
                } else {
                    Value::Unknown
                }
            })
        };
        Self {
            values: common(self.values, other.values),
            homes: common(self.homes, other.homes),
        }
    }
}
