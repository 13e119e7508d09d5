//! One call of a function, and the numbers that its values are known to have.

use std::cell::RefCell;
use std::rc::Rc;

use hangprobe_model::arch::{CALLEE_SAVED, PROGRAM_COUNTER, RED_ZONE, REGISTER_COUNT};
use hangprobe_model::{CodeAddress, Memory, Register};
use hangprobe_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use super::function::Function;
use super::operation::{Operator, Variable, Width};
use super::state::{PASSED_WORDS, SP, State, is_passed, is_read_only};
use super::switch::from_bytes;
use super::value::{Node, Term, Value, apply};
use crate::WalkedFrame;
use crate::arch::{ARGUMENT_REGISTERS, PUSHED_BY_CALL};

const MAX_DEPTH: usize = 8;
pub(super) const ARGUMENT_COUNT: usize = ARGUMENT_REGISTERS.len() + PASSED_WORDS as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    pub bits: i64,
    pub width: Width,
}

impl Number {
    fn full(bits: u64) -> Self {
        Self {
            bits: bits as i64,
            width: Width::Full,
        }
    }

    pub fn agrees_with(self, other: Self) -> bool {
        match self.width.min(other.width) {
            Width::Low => self.bits as i32 == other.bits as i32,
            Width::Full => self.bits == other.bits,
        }
    }
}

/// Which memory a value that was loaded may be read from again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    ReadOnly,
    /// For a pointer to a function, whose frame then confirms it.
    Any,
}

pub(super) struct Activation {
    function: Rc<RefCell<Function>>,
    /// Where the function is now, or where it jumped to another.
    pub state: State,
    /// How far above the stack pointer the arguments of the next function start.
    arguments_offset: i64,
    known: FxHashMap<Term, Number>,
    /// Two places that should hold the same number do not, so the code was misread or the frame is false.
    pub is_contradicted: bool,
}

impl Activation {
    /// One that has left by a jump, and so has no frame.
    pub fn left(function: Rc<RefCell<Function>>, state: State) -> Self {
        Self {
            function,
            state,
            arguments_offset: PUSHED_BY_CALL as i64,
            known: FxHashMap::default(),
            is_contradicted: false,
        }
    }

    pub fn of_frame(
        function: Rc<RefCell<Function>>,
        frame: &WalkedFrame,
        stack: &dyn Memory,
        space: &AddressSpace,
    ) -> Option<Self> {
        let state = function
            .borrow_mut()
            .state_at(frame.address, space.maps())?;
        let mut activation = Self {
            arguments_offset: 0,
            ..Self::left(function, state)
        };
        let is_interrupted = matches!(frame.address, CodeAddress::Exact(_));
        if let Some(cfa) = frame.cfa {
            let at_entry = Number::full(cfa.wrapping_sub(PUSHED_BY_CALL));
            activation.learn(Value::of(Term::Entry(SP)), at_entry, space);
        }
        for variable in 0..REGISTER_COUNT as Variable {
            let register = Register(variable.into());
            let is_kept = is_interrupted || variable == SP || CALLEE_SAVED.contains(&register);
            // Arm signs the link register in place.
            let is_code =
                register == PROGRAM_COUNTER || Some(register) == crate::arch::LINK_REGISTER;
            if let Some(bits) = frame
                .registers
                .get(register)
                .filter(|_| is_kept && !is_code)
            {
                activation.learn(activation.state.get(variable), Number::full(bits), space);
            }
        }
        let unreserved = if is_interrupted { RED_ZONE } else { 0 };
        let lowest = frame.registers.sp()?.saturating_sub(unreserved);
        for (slot, value) in activation.state.slots.clone() {
            let is_own =
                is_passed(slot) || activation.function.borrow().names.reloaded.contains(&slot);
            let is_link = crate::arch::LINK_REGISTER
                .is_some_and(|link| value.term == Term::Entry(link.0 as u8));
            let Some(value) = activation
                .state
                .private(slot)
                .filter(|_| is_own && !is_link)
            else {
                continue;
            };
            let address =
                activation.evaluate(Value::of(slot.0).plus(slot.1), Trust::ReadOnly, space);
            let held = address
                .filter(|address| address.width == Width::Full && address.bits as u64 >= lowest)
                .and_then(|address| match value.width {
                    Width::Full => stack.read_u64(address.bits as u64),
                    Width::Low => stack.read_u32(address.bits as u64).map(u64::from),
                });
            if let Some(held) = held {
                activation.learn(value, Number::full(held), space);
            }
        }
        Some(activation)
    }

    /// The function's own argument at a position.
    pub fn incoming(position: usize) -> Value {
        Value::of(match ARGUMENT_REGISTERS.get(position) {
            Some(&register) => Term::Entry(register),
            None => Term::Passed((position - ARGUMENT_REGISTERS.len()) as u8),
        })
    }

    /// What it passed on at a position.
    pub fn outgoing(&self, position: usize) -> Option<Value> {
        if let Some(&register) = ARGUMENT_REGISTERS.get(position) {
            return Some(self.state.get(register));
        }
        let word = (position - ARGUMENT_REGISTERS.len()) as i64;
        let at = self.state.get(SP).plus(self.arguments_offset + 8 * word);
        self.state.argument((at.term, at.offset))
    }

    pub fn learn(&mut self, value: Value, number: Number, space: &AddressSpace) {
        self.learn_within(value, number, space, MAX_DEPTH);
    }

    fn learn_within(&mut self, value: Value, number: Number, space: &AddressSpace, depth: usize) {
        let number = Number {
            bits: number.bits.wrapping_sub(value.offset),
            width: number.width.min(value.width),
        };
        if let Some(known) = self.evaluate(Value::of(value.term), Trust::ReadOnly, space) {
            self.is_contradicted |= !known.agrees_with(number);
            if known.width >= number.width {
                return;
            }
        }
        self.known.insert(value.term, number);
        let node = self.function.borrow().names.nodes.get(value.term);
        let (Some(Node::Computed(operator, left, right)), 1..) = (node, depth) else {
            return;
        };
        let side = |side| self.evaluate(side, Trust::ReadOnly, space);
        let undo = |operator, other: Number| Number {
            bits: apply(operator, number.bits, other.bits),
            width: number.width.min(other.width),
        };
        let (unknown, number) = match (operator, side(left), side(right)) {
            (Operator::Add, None, Some(other)) => (left, undo(Operator::Subtract, other)),
            (Operator::Add, Some(other), None) => (right, undo(Operator::Subtract, other)),
            (Operator::Subtract, None, Some(other)) => (left, undo(Operator::Add, other)),
            (Operator::SignExtend, None, Some(bits)) if bits.bits == 32 => {
                (left.narrowed(Width::Low), number)
            }
            _ => return,
        };
        self.learn_within(unknown, number, space, depth - 1);
    }

    pub fn evaluate(&self, value: Value, trust: Trust, space: &AddressSpace) -> Option<Number> {
        self.evaluate_within(value, trust, space, MAX_DEPTH)
    }

    fn evaluate_within(
        &self,
        value: Value,
        trust: Trust,
        space: &AddressSpace,
        depth: usize,
    ) -> Option<Number> {
        let term = match (value.term, self.known.get(&value.term)) {
            (Term::Zero, _) => Number::full(0),
            (_, Some(&known)) => known,
            (term, None) => {
                let depth = depth.checked_sub(1)?;
                let node = self.function.borrow().names.nodes.get(term)?;
                let side = |side| self.evaluate_within(side, trust, space, depth);
                match node {
                    Node::Computed(Operator::Compare, ..) | Node::Loaded { index: Some(_), .. } => {
                        return None;
                    }
                    Node::Computed(operator, left, right) => {
                        let (left, right) = (side(left)?, side(right)?);
                        Number {
                            bits: apply(operator, left.bits, right.bits),
                            width: left.width.min(right.width),
                        }
                    }
                    Node::Loaded {
                        address,
                        size,
                        is_signed,
                        ..
                    } => {
                        let address =
                            side(address).filter(|at| at.width == Width::Full)?.bits as u64;
                        (trust == Trust::Any || is_read_only(space.maps(), address))
                            .then_some(())?;
                        let bytes = &mut [0; 8][..size.into()];
                        space.memory().read_exact(address, bytes)?;
                        Number::full(from_bytes(bytes, is_signed) as u64)
                    }
                }
            }
        };
        Some(Number {
            bits: term.bits.wrapping_add(value.offset),
            width: term.width.min(value.width),
        })
    }
}
