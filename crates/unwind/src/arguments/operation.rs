//! What an instruction does to integers, in the same terms on every processor.

use hangprobe_instructions::Flow;
use hangprobe_model::arch::REGISTER_COUNT;

/// A general-purpose register by its DWARF number, or one of the three below.
pub(crate) type Variable = u8;

/// Holds what an instruction needs between two of its steps.
pub(crate) const SCRATCH: Variable = REGISTER_COUNT as u8;
/// Where a computed call or jump goes.
pub(crate) const TARGET: Variable = SCRATCH + 1;
/// The last comparison with a constant, which gives the size of a switch.
pub(crate) const COMPARISON: Variable = SCRATCH + 2;
pub(crate) const VARIABLE_COUNT: usize = REGISTER_COUNT + 3;

/// How much of a value counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Width {
    /// The low 32 bits.
    Low,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Variable(Variable),
    Constant(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    /// Takes as many low bits as the right side says.
    SignExtend,
    /// Has no result that can be used as a number.
    Compare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub base: Source,
    pub offset: i64,
    /// With the factor that scales it.
    pub index: Option<(Variable, u8)>,
}

impl Address {
    pub fn at(base: Variable, offset: i64) -> Self {
        Self {
            base: Source::Variable(base),
            offset,
            index: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// A result that is `Low` has zeros above.
    Compute {
        to: Variable,
        operator: Operator,
        left: Source,
        right: Source,
        width: Width,
    },
    Load {
        to: Variable,
        from: Address,
        size: u8,
        is_signed: bool,
    },
    /// Without a source, it stores something that is not followed.
    Store {
        from: Option<Source>,
        to: Address,
        size: u32,
    },
    Clobber(Variable),
}

impl Operation {
    pub fn add(to: Variable, left: Source, offset: i64, width: Width) -> Self {
        Self::Compute {
            to,
            operator: Operator::Add,
            left,
            right: Source::Constant(offset),
            width,
        }
    }
}

pub(crate) struct Lowered {
    pub length: u64,
    pub flow: Flow,
    /// Where a call goes, unless that is left in [`TARGET`].
    pub callee: Option<u64>,
    pub is_padding: bool,
    /// Compilers also pop what they only want to be rid of, such as the arguments of a call.
    pub is_pop: bool,
}
