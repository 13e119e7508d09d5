//! Follows every path through some machine code.
//!
//! From a function's entry, that tells how large its frame is at an instruction. From an instruction to the
//! function's return, it tells where the return address is.

use std::ops::Range;

use hangprobe_instructions::{Flow, INSTRUCTION_ALIGNMENT, LONGEST_INSTRUCTION};
use hangprobe_model::CodeAddress;
use hangprobe_symbols::AddressSpace;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch;
use crate::flow::{State, Step, Tracked};

/// MKL's unrolled matrix kernels have tens of thousands.
const INSTRUCTION_LIMIT: usize = 1 << 16;
const CHUNK: u64 = 1024;

/// The instructions that can be reached, and the state before each.
pub(crate) struct Paths {
    visited: FxHashMap<u64, (Step, State)>,
    /// No path was cut short by a limit, or by code that could not be read.
    pub is_whole: bool,
}

impl Paths {
    /// Calls are taken to return. Given the function's extent, the cases of its switches are followed too.
    pub fn explore(
        space: &AddressSpace,
        start: u64,
        state: State,
        within: Option<Range<u64>>,
    ) -> Self {
        let mut paths = Self {
            visited: FxHashMap::default(),
            is_whole: true,
        };
        let mut reader = Reader::new(space);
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
            } else if let Some(instruction) = reader
                .decode(address)
                .filter(|_| self.len() < INSTRUCTION_LIMIT)
            {
                self.visited.insert(address, (instruction, state));
            } else {
                self.is_whole = false;
                continue;
            }
            let (instruction, before) = &self.visited[&address];
            let after = before.after(instruction, address);
            pending.extend(successors(instruction, address).map(|next| (next, after)));
        }
    }

    /// Jump tables are not read: any code that nothing else reaches is taken for a case. The cases may hold switches
    /// of their own, so this goes on until the state at the jumps has settled.
    fn follow_cases(&mut self, reader: &mut Reader, extent: &Range<u64>) {
        let (mut cases, mut last) = (Vec::new(), None);
        loop {
            let is_tail_call = |state: &State| state.holds_initial(Tracked::Stack);
            let jumps = self.with_flow(Flow::ComputedJump).map(|(_, state)| *state);
            let state = jumps
                .filter(|state| !is_tail_call(state))
                .chain(last)
                .reduce(State::meet);
            let Some(state) = state.filter(|&state| Some(state) != last) else {
                return;
            };
            last = Some(state);
            cases
                .iter()
                .for_each(|&case| self.follow(reader, case, state, extent));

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
        let matching = self
            .visited
            .iter()
            .filter(move |(_, (instruction, _))| instruction.flow == flow);
        matching.map(|(address, (instruction, state))| {
            (address.wrapping_add(instruction.length), state)
        })
    }

    /// The stretches of code in which the state does not change, in address order.
    pub fn runs(&self) -> Vec<(Range<u64>, State)> {
        let mut visited: Vec<_> = self.visited.iter().collect();
        visited.sort_unstable_by_key(|&(&address, _)| address);
        let mut runs: Vec<(Range<u64>, State)> = Vec::new();
        for (&address, (instruction, state)) in visited {
            let end = address + instruction.length;
            match runs.last_mut() {
                Some((run, same)) if run.end == address && same == state => run.end = end,
                _ => runs.push((address..end, *state)),
            }
        }
        runs
    }

    pub fn state_at(&self, address: CodeAddress) -> Option<State> {
        match address {
            CodeAddress::Exact(address) => self.visited.get(&address).map(|&(_, state)| state),
            CodeAddress::Return(address) => self
                .with_flow(Flow::Call)
                .find(|&(end, _)| end == address)
                .map(|(_, &state)| state),
        }
    }

    /// One state for each place where a return expects its address.
    pub fn states_after_return(&self) -> Vec<State> {
        let mut states: Vec<State> = Vec::new();
        for (&address, (instruction, before)) in self
            .visited
            .iter()
            .filter(|(_, (it, _))| it.flow == Flow::Return)
        {
            let state = before.after(instruction, address);
            match states
                .iter_mut()
                .find(|other| other.value(Tracked::Link) == state.value(Tracked::Link))
            {
                Some(other) => *other = other.meet(state),
                None => states.push(state),
            }
        }
        states
    }
}

fn successors(instruction: &Step, address: u64) -> impl Iterator<Item = u64> + use<> {
    let next = Some(address.wrapping_add(instruction.length));
    let both = match instruction.flow {
        Flow::Next | Flow::Call => [next, None],
        Flow::Jump(target) => [Some(target), None],
        Flow::Branch(target) => [Some(target), next],
        Flow::ComputedJump | Flow::Return | Flow::Trap => [None; 2],
    };
    both.into_iter().flatten()
}

/// The first instruction in `code`, and before `goal`, that takes room on the stack and leads to `goal` within `code`.
pub(crate) fn frame_start(space: &AddressSpace, code: Range<u64>, goal: u64) -> Option<u64> {
    let mut reader = Reader::new(space);
    // What an earlier start led to does not lead to the goal.
    let mut visited = FxHashSet::default();
    (code.start..goal)
        .step_by(INSTRUCTION_ALIGNMENT)
        .find(|&start| {
            if !reader
                .decode(start)
                .is_some_and(|first| first.takes_stack())
            {
                return false;
            }
            let mut pending = vec![start];
            while let Some(address) = pending.pop() {
                if address == goal {
                    return true;
                }
                if code.contains(&address)
                    && visited.insert(address)
                    && let Some(instruction) = reader.decode(address)
                {
                    pending.extend(successors(&instruction, address));
                }
            }
            false
        })
}

struct Reader<'a> {
    space: &'a AddressSpace,
    chunks: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Reader<'a> {
    fn new(space: &'a AddressSpace) -> Self {
        Self {
            space,
            chunks: FxHashMap::default(),
        }
    }

    fn bytes(&mut self, address: u64) -> Option<&[u8]> {
        let start = address - address % CHUNK;
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let room = self
                .space
                .maps()
                .find(start)
                .filter(|mapping| mapping.executable)
                .map_or(0, |at| at.end - start);
            let mut chunk = vec![0; room.min(CHUNK + LONGEST_INSTRUCTION) as usize];
            let length = self.space.memory().read(start, &mut chunk);
            chunk.truncate(length);
            chunk
        });
        chunk.get((address - start) as usize..)
    }

    fn decode(&mut self, address: u64) -> Option<Step> {
        arch::step(self.bytes(address)?, address)
    }

    fn padding(&mut self, address: u64) -> Option<u64> {
        arch::padding(self.bytes(address)?)
    }
}
