//! Follows every path through some machine code, and keeps track of what it does to the stack.
//!
//! From a function's entry, that tells how large its frame is at an instruction. From an instruction to the
//! function's return, it tells where the return address is.

use std::ops::Range;

use hangprobe_model::CodeAddress;
use hangprobe_symbols::AddressSpace;
use rustc_hash::FxHashMap;

use crate::arch;

const INSTRUCTION_LIMIT: usize = 1 << 15;
const CHUNK: u64 = 1024;

/// The registers that lead to the caller. On x86-64, `Link` stands for the return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tracked {
    Stack,
    Frame,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Add { to: Tracked, from: Tracked, offset: i64 },
    Load { to: Tracked, base: Tracked, offset: i64 },
    Store { from: Tracked, base: Tracked, offset: i64 },
    Clobber(Tracked),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    Call,
    Jump(u64),
    Branch(u64),
    ComputedJump,
    Return,
    Trap,
}

pub(crate) struct Instruction {
    pub length: u64,
    pub effects: Vec<Effect>,
    pub flow: Flow,
}

/// A value that is not known, but that others can be measured from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Base {
    /// What the register held where the paths start.
    Initial(Tracked),
    /// The stack pointer after the instruction at this address realigned it, or made room for an array.
    Moved(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        if let Self::Sum(base, offset) = self { Self::Sum(base, offset.wrapping_add(more)) } else { Self::Unknown }
    }

    pub fn minus(self, other: Self) -> Option<i64> {
        match (self, other) {
            (Self::Sum(base, one), Self::Sum(same, other)) if base == same => Some(one.wrapping_sub(other)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct State {
    values: [Value; 3],
    /// Where each register's initial value was stored.
    homes: [Value; 3],
}

impl State {
    pub fn unchanged() -> Self {
        Self { values: [Tracked::Stack, Tracked::Frame, Tracked::Link].map(Value::initial), homes: [Value::Unknown; 3] }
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
        self.value(Tracked::Frame).minus(self.value(Tracked::Stack))?.try_into().ok()
    }

    pub fn has_frame_record(&self) -> bool {
        self.value(Tracked::Frame).minus(self.home(Tracked::Frame)) == Some(0)
    }

    pub fn may_be_frameless(&self) -> bool {
        self.value(Tracked::Stack).minus(Value::initial(Tracked::Stack)).is_none_or(|depth| depth == 0)
    }

    fn apply(&mut self, effect: Effect, address: u64) {
        match effect {
            Effect::Add { to, from, offset } => self.values[to as usize] = self.value(from).plus(offset),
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
            Effect::Clobber(Tracked::Stack) => {
                self.values[Tracked::Stack as usize] = Value::Sum(Base::Moved(address), 0)
            }
            Effect::Clobber(register) => self.values[register as usize] = Value::Unknown,
        }
    }

    fn after(mut self, instruction: &Instruction, address: u64) -> Self {
        instruction.effects.iter().for_each(|&effect| self.apply(effect, address));
        self
    }

    /// What holds on both paths.
    fn meet(self, other: Self) -> Self {
        let common = |ours: [Value; 3], theirs: [Value; 3]| {
            std::array::from_fn(|index| if ours[index] == theirs[index] { ours[index] } else { Value::Unknown })
        };
        Self { values: common(self.values, other.values), homes: common(self.homes, other.homes) }
    }
}

/// The instructions that can be reached, and the state before each.
pub(crate) struct Paths {
    visited: FxHashMap<u64, (Instruction, State)>,
    /// No path was cut short by a limit, or by code that could not be read.
    pub is_whole: bool,
}

impl Paths {
    /// Calls are taken to return. Given the function's extent, the cases of its switches are followed too.
    pub fn explore(space: &AddressSpace, start: u64, state: State, within: Option<Range<u64>>) -> Self {
        let mut paths = Self { visited: FxHashMap::default(), is_whole: true };
        let mut reader = Reader { space, chunks: FxHashMap::default() };
        let extent = within.clone().unwrap_or(0..u64::MAX);
        paths.follow(&mut reader, start, state, &extent);
        if within.is_some() {
            paths.follow_cases(&mut reader, &extent);
        }
        paths
    }

    fn follow(&mut self, reader: &mut Reader, start: u64, state: State, extent: &Range<u64>) {
        let mut pending = vec![(start, state)];
        while let Some((address, state)) = pending.pop() {
            if let Some((_, known)) = self.visited.get_mut(&address) {
                let common = known.meet(state);
                if std::mem::replace(known, common) == common {
                    continue;
                }
            } else if !extent.contains(&address) {
                continue;
            } else if let Some(instruction) = reader.decode(address).filter(|_| self.len() < INSTRUCTION_LIMIT) {
                self.visited.insert(address, (instruction, state));
            } else {
                self.is_whole = false;
                continue;
            }
            let (instruction, before) = &self.visited[&address];
            let (next, after) = (address.wrapping_add(instruction.length), before.after(instruction, address));
            match instruction.flow {
                Flow::Next | Flow::Call => pending.push((next, after)),
                Flow::Jump(target) => pending.push((target, after)),
                Flow::Branch(target) => pending.extend([(target, after), (next, after)]),
                Flow::ComputedJump | Flow::Return | Flow::Trap => {}
            }
        }
    }

    /// Jump tables are not read: any code that nothing else reaches is taken for a case. The cases may hold switches
    /// of their own, so this goes on until the state at the jumps has settled.
    fn follow_cases(&mut self, reader: &mut Reader, extent: &Range<u64>) {
        let (mut cases, mut last) = (Vec::new(), None);
        loop {
            let is_tail_call = |state: &State| state.holds_initial(Tracked::Stack);
            let jumps = self.with_flow(Flow::ComputedJump).map(|(_, state)| *state);
            let state = jumps.filter(|state| !is_tail_call(state)).chain(last).reduce(State::meet);
            let Some(state) = state.filter(|&state| Some(state) != last) else { return };
            last = Some(state);
            cases.iter().for_each(|&case| self.follow(reader, case, state, extent));

            let mut address = extent.start;
            while address < extent.end && self.is_whole {
                if let Some((instruction, _)) = self.visited.get(&address) {
                    address += instruction.length;
                } else if let Some(length) = reader.padding(address) {
                    address += length;
                } else {
                    cases.push(address);
                    self.follow(reader, address, state, extent);
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.visited.len()
    }

    /// The end of each instruction of a kind, and the state before it.
    pub fn with_flow(&self, flow: Flow) -> impl Iterator<Item = (u64, &State)> {
        let matching = self.visited.iter().filter(move |(_, (instruction, _))| instruction.flow == flow);
        matching.map(|(address, (instruction, state))| (address.wrapping_add(instruction.length), state))
    }

    pub fn state_at(&self, address: CodeAddress) -> Option<State> {
        match address {
            CodeAddress::Exact(address) => self.visited.get(&address).map(|&(_, state)| state),
            CodeAddress::Return(address) => {
                self.with_flow(Flow::Call).find(|&(end, _)| end == address).map(|(_, &state)| state)
            }
        }
    }

    /// One state for each place where a return expects its address.
    pub fn states_after_return(&self) -> Vec<State> {
        let mut states: Vec<State> = Vec::new();
        for (&address, (instruction, before)) in self.visited.iter().filter(|(_, (it, _))| it.flow == Flow::Return) {
            let state = before.after(instruction, address);
            match states.iter_mut().find(|other| other.value(Tracked::Link) == state.value(Tracked::Link)) {
                Some(other) => *other = other.meet(state),
                None => states.push(state),
            }
        }
        states
    }
}

struct Reader<'a> {
    space: &'a AddressSpace,
    chunks: FxHashMap<u64, Vec<u8>>,
}

impl Reader<'_> {
    fn bytes(&mut self, address: u64) -> Option<&[u8]> {
        let start = address - address % CHUNK;
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let room =
                self.space.maps().find(start).filter(|mapping| mapping.executable).map_or(0, |at| at.end - start);
            let mut chunk = vec![0; room.min(CHUNK + arch::LONGEST_INSTRUCTION) as usize];
            let length = self.space.memory().read(start, &mut chunk);
            chunk.truncate(length);
            chunk
        });
        chunk.get((address - start) as usize..)
    }

    fn decode(&mut self, address: u64) -> Option<Instruction> {
        arch::decode(self.bytes(address)?, address)
    }

    fn padding(&mut self, address: u64) -> Option<u64> {
        arch::padding(self.bytes(address)?)
    }
}
