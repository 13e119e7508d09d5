//! Names for the values that a function handles. Two places with the same name hold the same number.

use rustc_hash::FxHashMap;

use super::operation::{Operator, Variable, Width};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Zero,
    /// What a register held at the function's entry.
    Entry(Variable),
    /// The argument that was passed in this word of the stack.
    Passed(u8),
    /// What an instruction left in a register, the last time that it ran.
    Written(u32, Variable),
    /// What a register held at the start of a block, to which paths bring different values.
    Merged(u32, Variable),
    /// An index into [`Nodes`].
    Node(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub term: Term,
    pub offset: i64,
    pub width: Width,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Computed(Operator, Value, Value),
    Loaded {
        /// The instruction, unless the memory never changes.
        by: Option<u32>,
        address: Value,
        index: Option<(Value, u8)>,
        size: u8,
        is_signed: bool,
    },
}

impl Value {
    pub const fn of(term: Term) -> Self {
        Self {
            term,
            offset: 0,
            width: Width::Full,
        }
    }

    pub const fn constant(offset: i64) -> Self {
        Self {
            term: Term::Zero,
            offset,
            width: Width::Full,
        }
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.term == Term::Zero && self.width == Width::Full).then_some(self.offset)
    }

    pub fn plus(self, more: i64) -> Self {
        let offset = self.offset.wrapping_add(more);
        Self { offset, ..self }.narrowed(self.width)
    }

    pub fn narrowed(self, width: Width) -> Self {
        match width {
            Width::Full => self,
            Width::Low => Self {
                term: self.term,
                offset: (self.offset as i32).into(),
                width,
            },
        }
    }

    /// What holds of both.
    pub fn meet(self, other: Self) -> Option<Self> {
        let low = self.narrowed(Width::Low);
        match () {
            () if self == other => Some(self),
            () => (low == other.narrowed(Width::Low)).then_some(low),
        }
    }
}

/// Gives equal expressions the same name.
#[derive(Default)]
pub(super) struct Nodes {
    all: Vec<Node>,
    indexes: FxHashMap<Node, u32>,
}

impl Nodes {
    pub fn name(&mut self, node: Node) -> Value {
        let index = *self.indexes.entry(node).or_insert_with(|| {
            self.all.push(node);
            self.all.len() as u32 - 1
        });
        Value::of(Term::Node(index))
    }

    pub fn get(&self, term: Term) -> Option<Node> {
        match term {
            Term::Node(index) => self.all.get(index as usize).copied(),
            _ => None,
        }
    }

    pub fn compute(&mut self, operator: Operator, left: Value, right: Value) -> Value {
        use Operator::*;
        let width = left.width.min(right.width);
        let is_table_entry = matches!(
            self.get(left.term),
            Some(Node::Loaded { index: Some(_), .. })
        );
        let result = match (operator, left.term, right.term) {
            (Compare, ..) => self.name(Node::Computed(operator, left, right)),
            // The bits that it takes are all among the low ones.
            (SignExtend, Term::Zero, _) => {
                return Value::constant(apply(operator, left.offset, right.offset));
            }
            (SignExtend, ..) if right.offset == 32 && !is_table_entry => left.narrowed(Width::Low),
            (SignExtend, ..) => return self.name(Node::Computed(operator, left, right)),
            (_, Term::Zero, Term::Zero) => {
                Value::constant(apply(operator, left.offset, right.offset))
            }
            (Add, _, Term::Zero) => left.plus(right.offset),
            (Add, Term::Zero, _) => right.plus(left.offset),
            (Subtract, _, Term::Zero) => left.plus(right.offset.wrapping_neg()),
            _ => self.name(Node::Computed(operator, left, right)),
        };
        result.narrowed(width)
    }
}

/// The low half of a result depends only on the low halves of the two sides.
pub(super) fn apply(operator: Operator, left: i64, right: i64) -> i64 {
    match operator {
        Operator::Add => left.wrapping_add(right),
        Operator::Subtract | Operator::Compare => left.wrapping_sub(right),
        Operator::Multiply => left.wrapping_mul(right),
        Operator::And => left & right,
        Operator::Or => left | right,
        Operator::Xor => left ^ right,
        Operator::SignExtend => {
            let unused = 64 - right.clamp(1, 64);
            left << unused >> unused
        }
    }
}
