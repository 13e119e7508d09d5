//! What the registers and the stack frame hold at one instruction.

use hangprobe_model::arch::{CALLEE_SAVED, FRAME_POINTER, STACK_POINTER};
use hangprobe_model::{Maps, Register};
use rustc_hash::FxHashSet;

use super::operation::{Address, Operation, Operator, Source, VARIABLE_COUNT, Variable, Width};
use super::value::{Node, Nodes, Term, Value};
use crate::arch::PUSHED_BY_CALL;

pub(super) const SP: Variable = STACK_POINTER.0 as u8;
pub(super) const FP: Variable = FRAME_POINTER.0 as u8;
/// How many arguments on the stack are followed.
pub(super) const PASSED_WORDS: u8 = 10;
const MAX_SLOTS: usize = 96;

/// A place on the stack: an offset from a value that the stack pointer has had.
pub(super) type Slot = (Term, i64);

/// What all the states of a function share.
#[derive(Default)]
pub(super) struct Names {
    pub nodes: Nodes,
    /// What the stack pointer has been after it was aligned, or moved by an amount that is not constant.
    stack_bases: FxHashSet<Term>,
    /// The slots that the function reads. Any other may be an argument of a call, which the callee may change.
    pub reloaded: FxHashSet<Slot>,
}

impl Names {
    fn slot(&self, value: Value) -> Option<Slot> {
        let is_base = value.term == Term::Entry(SP) || self.stack_bases.contains(&value.term);
        is_base.then_some((value.term, value.offset))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct State {
    variables: [Value; VARIABLE_COUNT],
    /// A `Low` value takes up at least four bytes, and a `Full` one eight.
    pub slots: Vec<(Slot, Value)>,
    /// Slots whose address other code may know. An object's size is not known, so all above them count too.
    exposed: Vec<Slot>,
    /// The slots that were stored to since the last call, which may have changed its own arguments.
    fresh: Vec<Slot>,
}

/// The instruction that is being carried out.
pub(super) struct Step<'a> {
    pub index: u32,
    pub is_pop: bool,
    pub names: &'a mut Names,
    pub maps: &'a Maps,
}

pub(super) fn is_read_only(maps: &Maps, address: u64) -> bool {
    maps.find(address)
        .is_some_and(|at| !at.writable && !at.shared && at.file.is_some())
}

pub(super) fn is_passed((base, offset): Slot) -> bool {
    base == Term::Entry(SP) && offset >= PUSHED_BY_CALL as i64
}

pub(super) fn passed_slot(word: u8) -> Slot {
    (Term::Entry(SP), PUSHED_BY_CALL as i64 + 8 * i64::from(word))
}

impl State {
    pub fn at_entry() -> Self {
        let passed = |word| (passed_slot(word), Value::of(Term::Passed(word)));
        Self {
            variables: std::array::from_fn(|variable| Value::of(Term::Entry(variable as u8))),
            slots: (0..PASSED_WORDS).map(passed).collect(),
            exposed: Vec::new(),
            fresh: Vec::new(),
        }
    }

    /// For a block that is reached in some unknown way. `anchor` is a register and its distance from the entry's stack
    /// pointer.
    pub fn unknown(block: u32, anchor: Option<(Variable, i64)>, names: &mut Names) -> Self {
        let mut state = Self {
            variables: std::array::from_fn(|variable| {
                Value::of(Term::Merged(block, variable as u8))
            }),
            slots: Vec::new(),
            exposed: Vec::new(),
            fresh: Vec::new(),
        };
        if let Some((variable, offset)) = anchor {
            state.variables[usize::from(variable)] = Value::of(Term::Entry(SP)).plus(offset);
        }
        names.stack_bases.insert(state.get(SP).term);
        state
    }

    pub fn get(&self, variable: Variable) -> Value {
        self.variables[usize::from(variable)]
    }

    pub fn slot(&self, slot: Slot) -> Option<Value> {
        let found = self.slots.iter().find(|(other, _)| *other == slot);
        found.map(|&(_, value)| value)
    }

    /// As much of a slot's value as no other code can change.
    pub fn private(&self, slot: Slot) -> Option<Value> {
        unexposed(&self.exposed, slot, self.slot(slot)?)
    }

    /// What a callee finds in a slot as its argument, and nothing but itself can change.
    pub fn argument(&self, slot: Slot) -> Option<Value> {
        let is_set_up = self.fresh.contains(&slot) || is_passed(slot);
        self.private(slot).filter(|_| is_set_up)
    }

    /// Keeps what holds on both of two paths into a block.
    pub fn merge(&mut self, other: &Self, block: u32, names: &mut Names) {
        other.exposed.iter().for_each(|&slot| self.expose(slot));
        for variable in 0..VARIABLE_COUNT as Variable {
            let (ours, theirs) = (self.get(variable), other.get(variable));
            let merged = Value::of(Term::Merged(block, variable));
            // A loop that brings the block's own value back has not changed it.
            if ours == theirs || theirs == merged {
                continue;
            }
            self.variables[usize::from(variable)] = ours.meet(theirs).unwrap_or(merged);
            if variable == SP {
                names.stack_bases.insert(merged.term);
            } else if variable == FP {
                let slots = [ours, theirs].map(|value| names.slot(value));
                slots.into_iter().flatten().for_each(|at| self.expose(at));
            }
        }
        self.fresh.retain(|slot| other.fresh.contains(slot));
        self.slots.retain_mut(|(slot, value)| {
            let common = other.slot(*slot).and_then(|theirs| value.meet(theirs));
            common.map(|common| *value = common).is_some()
        });
    }

    pub fn apply(&mut self, operation: Operation, step: &mut Step) {
        match operation {
            Operation::Compute {
                to,
                operator,
                left,
                right,
                width,
            } => {
                let sides = [left, right].map(|side| self.source(side).narrowed(width));
                let result = step.names.nodes.compute(operator, sides[0], sides[1]);
                let result = match (width, result.term) {
                    (Width::Low, Term::Zero) => Value::constant((result.offset as u32).into()),
                    _ => result.narrowed(width),
                };
                if to != SP && operator != Operator::Compare {
                    for side in sides.into_iter().filter(|side| side.term != result.term) {
                        self.expose_value(side, step.names);
                    }
                }
                self.set(to, result, step.names);
            }
            Operation::Load {
                to,
                from,
                size,
                is_signed,
            } => {
                let value = self.load(from, size, is_signed, step);
                self.set(to, value, step.names);
            }
            Operation::Store { from, to, size } => self.store(from, to, size, step.names),
            Operation::Clobber(to) => {
                self.set(to, Value::of(Term::Written(step.index, to)), step.names)
            }
        }
    }

    /// What a call does, by the calling convention.
    pub fn call(&mut self, index: u32) {
        for variable in 0..VARIABLE_COUNT as Variable {
            if variable != SP && !CALLEE_SAVED.contains(&Register(variable.into())) {
                self.variables[usize::from(variable)] = Value::of(Term::Written(index, variable));
            }
        }
        self.fresh.clear();
        let top = self.get(SP);
        self.slots
            .retain(|&((base, offset), _)| base != top.term || offset >= top.offset);
        self.forget_exposed();
    }

    fn source(&self, source: Source) -> Value {
        match source {
            Source::Variable(variable) => self.get(variable),
            Source::Constant(constant) => Value::constant(constant),
        }
    }

    fn set(&mut self, variable: Variable, value: Value, names: &mut Names) {
        self.variables[usize::from(variable)] = value;
        if variable == SP {
            if value.term != Term::Entry(SP) {
                names.stack_bases.insert(value.term);
            }
        } else if variable != FP || !self.has_frame_record() {
            self.expose_value(value, names);
        }
    }

    fn has_frame_record(&self) -> bool {
        let pointer = self.get(FP);
        self.slot((pointer.term, pointer.offset)) == Some(Value::of(Term::Entry(FP)))
    }

    fn expose_value(&mut self, value: Value, names: &Names) {
        if let Some(slot) = names.slot(value) {
            self.expose(slot);
        }
    }

    fn expose(&mut self, slot: Slot) {
        if !covers(&self.exposed, slot) {
            self.exposed.retain(|&other| !covers(&[slot], other));
            self.exposed.push(slot);
        }
    }

    fn forget_exposed(&mut self) {
        self.slots.retain_mut(|(slot, value)| {
            let rest = unexposed(&self.exposed, *slot, *value);
            rest.map(|rest| *value = rest).is_some()
        });
    }

    fn address(&self, address: Address) -> (Value, Option<(Value, u8)>) {
        let base = self.source(address.base);
        match address.index.map(|(index, scale)| (self.get(index), scale)) {
            Some((index, 1)) if index.as_constant().is_some() && base.as_constant().is_none() => {
                (index.plus(address.offset), Some((base, 1)))
            }
            index => (base.plus(address.offset), index),
        }
    }

    fn load(&mut self, from: Address, size: u8, is_signed: bool, step: &mut Step) -> Value {
        let (address, index) = self.address(from);
        let slot = step.names.slot(address);
        let slot = slot.filter(|_| index.is_none() && size >= 4);
        let width = if size == 8 { Width::Full } else { Width::Low };
        if let Some(slot) = slot {
            step.names.reloaded.extend((!step.is_pop).then_some(slot));
            if let Some(value) = self.slot(slot) {
                return value.narrowed(width);
            }
        }
        let is_fixed = address
            .as_constant()
            .is_some_and(|address| is_read_only(step.maps, address as u64));
        let value = step.names.nodes.name(Node::Loaded {
            by: (!is_fixed).then_some(step.index),
            address,
            index,
            size,
            is_signed,
        });
        if let Some(slot) = slot {
            self.fill(slot, value.narrowed(width));
        }
        value
    }

    fn store(&mut self, from: Option<Source>, to: Address, size: u32, names: &Names) {
        let value = from.map(|from| self.source(from));
        if let Some(value) = value {
            self.expose_value(value, names);
        }
        let (address, index) = self.address(to);
        let Some((base, start)) = names.slot(address).filter(|_| index.is_none()) else {
            self.expose_value(address, names);
            if let Some((index, _)) = index {
                self.expose_value(index, names);
            }
            return self.forget_exposed();
        };
        // With a frame pointer, the two bases are those of different parts of the frame.
        let are_apart = self.has_frame_record();
        let end = start.saturating_add(size.into());
        self.slots.retain_mut(|((other, offset), held)| {
            if *other != base {
                return are_apart;
            }
            if offset.saturating_add(8) > start && offset.saturating_add(4) <= start {
                *held = held.narrowed(Width::Low);
            }
            offset.saturating_add(4) <= start || *offset >= end
        });
        if !self.fresh.contains(&(base, start)) && self.fresh.len() < MAX_SLOTS {
            self.fresh.push((base, start));
        }
        match (value, size) {
            (Some(value), 8) => self.fill((base, start), value),
            (Some(value), 4) => self.fill((base, start), value.narrowed(Width::Low)),
            _ => {}
        }
    }

    fn fill(&mut self, slot: Slot, value: Value) {
        if self.slots.len() >= MAX_SLOTS {
            // The first ones are the function's own arguments.
            self.slots.remove(MAX_SLOTS / 2);
        }
        self.slots.push((slot, value));
    }
}

fn unexposed(exposed: &[Slot], slot: Slot, value: Value) -> Option<Value> {
    let is_whole = !covers(exposed, (slot.0, slot.1.saturating_add(7)));
    (!covers(exposed, slot))
        .then(|| value.narrowed(if is_whole { Width::Full } else { Width::Low }))
}

/// The function's own variables and the arguments that it was passed are never parts of one object.
fn covers(exposed: &[Slot], slot: Slot) -> bool {
    exposed
        .iter()
        .any(|&from| from.0 == slot.0 && from.1 <= slot.1 && is_passed(from) == is_passed(slot))
}
