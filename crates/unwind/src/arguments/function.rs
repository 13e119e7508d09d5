//! Follows values along every path through a function.

use std::collections::BTreeSet;
use std::ops::Range;

use hangprobe_instructions::Flow;
use hangprobe_model::{CodeAddress, Maps};
use rustc_hash::FxHashMap;

use super::listing::{self, Listing};
use super::operation::{TARGET, Variable};
use super::state::{FP, Names, SP, State, Step};
use super::switch;
use super::value::{Term, Value};
use crate::code::Code;

/// How deep switches may be nested.
const MAX_ROUNDS: usize = 6;
/// How often a block may be visited, on average, before the values have settled.
const VISITS_PER_BLOCK: usize = 40;

pub(crate) struct Function {
    listing: Listing,
    pub(super) names: Names,
    blocks: Vec<Block>,
    /// The instruction at which it is entered.
    entry: usize,
    /// The instructions to which each computed jump may lead.
    cases: FxHashMap<usize, BTreeSet<usize>>,
}

#[derive(Default)]
struct Block {
    instructions: Range<usize>,
    successors: Vec<usize>,
    /// Those that can be reached, with one that is not reached through this block first.
    predecessors: Vec<usize>,
    /// For the entry, and for code that nothing jumps to.
    root: Option<State>,
    after: Option<State>,
}

/// A jump to another function.
pub(super) struct TailCall {
    pub target: Value,
    pub state: State,
}

impl Function {
    /// `None` where some path cannot be followed, since it might change any value.
    pub(super) fn analyze(code: &mut Code, entry: u64) -> Option<Self> {
        let listing = Listing::read(code, entry)?;
        let mut function = Self {
            entry: listing.starting_at(entry)?,
            listing,
            names: Names::default(),
            blocks: Vec::new(),
            cases: FxHashMap::default(),
        };
        let mut has_all_roots = false;
        for _ in 0..MAX_ROUNDS {
            function.split()?;
            if has_all_roots {
                function.add_roots(code);
            }
            function.settle(code.space.maps())?;
            if function.find_cases(code)? {
                continue;
            }
            if has_all_roots || function.unreached().next().is_none() {
                return Some(function);
            }
            has_all_roots = true;
        }
        None
    }

    pub fn len(&self) -> usize {
        self.listing.instructions.len()
    }

    pub(super) fn holds(&self, address: CodeAddress) -> bool {
        self.listing.holds(address.lookup())
    }

    /// Before the instruction at an exact address, or as the call that returns to an address is made.
    pub(super) fn state_at(&mut self, address: CodeAddress, maps: &Maps) -> Option<State> {
        match address {
            CodeAddress::Exact(address) => self.before(self.listing.starting_at(address)?, maps),
            CodeAddress::Return(address) => {
                let index = self.listing.ending_at(address)?;
                let mut state = self.before(index, maps)?;
                self.operate(&mut state, index, maps);
                Some(state)
            }
        }
    }

    pub(super) fn tail_calls(&self) -> Vec<TailCall> {
        let mut calls = Vec::new();
        for index in 0..self.blocks.len() {
            let block = &self.blocks[index];
            let last = block.instructions.end - 1;
            let Some(state) = &block.after else { continue };
            let target = match self.listing.instructions[last].instruction.flow {
                Flow::Jump(to) | Flow::Branch(to) if !self.listing.holds(to) => {
                    Value::constant(to as i64)
                }
                Flow::ComputedJump if !self.cases.contains_key(&last) => state.get(TARGET),
                _ => continue,
            };
            let state = state.clone();
            calls.push(TailCall { target, state });
        }
        calls
    }

    fn block_of(&self, instruction: usize) -> usize {
        self.blocks
            .partition_point(|block| block.instructions.end <= instruction)
    }

    /// The instructions that may run after one.
    fn next(&self, index: usize) -> Option<Vec<usize>> {
        let listed = &self.listing.instructions[index];
        let following = self.listing.instructions.get(index + 1);
        let following = following.filter(|next| next.address == listed.end());
        let mut next = Vec::new();
        let flow = listed.instruction.flow;
        if let Flow::Next | Flow::Call | Flow::Branch(_) = flow {
            next.extend(following.map(|_| index + 1));
        }
        match flow {
            Flow::Jump(to) | Flow::Branch(to) if self.listing.holds(to) => {
                next.push(self.listing.starting_at(to)?)
            }
            Flow::ComputedJump => next.extend(self.cases.get(&index).into_iter().flatten()),
            _ => {}
        }
        Some(next)
    }

    fn split(&mut self) -> Option<()> {
        let instructions = &self.listing.instructions;
        let mut starts = vec![0, self.entry, instructions.len()];
        for (index, listed) in instructions.iter().enumerate() {
            let is_cut = instructions
                .get(index + 1)
                .is_some_and(|next| next.address != listed.end());
            if is_cut || !matches!(listed.instruction.flow, Flow::Next | Flow::Call) {
                starts.push(index + 1);
                starts.extend(self.next(index)?);
            }
        }
        starts.sort_unstable();
        starts.dedup();
        let block = |pair: &[usize]| Block {
            instructions: pair[0]..pair[1],
            ..Block::default()
        };
        self.blocks = starts.windows(2).map(block).collect();
        for index in 0..self.blocks.len() {
            let mut next = self.next(self.blocks[index].instructions.end - 1)?;
            next.iter_mut().for_each(|to| *to = self.block_of(*to));
            self.blocks[index].successors = next;
        }
        self.names = Names::default();
        let entry = self.block_of(self.entry);
        self.blocks[entry].root = Some(State::at_entry());
        Some(())
    }

    /// Blocks that no known path reaches, each with its first instruction that is no padding.
    fn unreached(&self) -> impl Iterator<Item = (usize, u64)> {
        let mut is_reached = vec![false; self.blocks.len()];
        self.order()
            .into_iter()
            .for_each(|at| is_reached[at] = true);
        let blocks = self.blocks.iter().enumerate();
        blocks
            .filter(move |&(index, _)| !is_reached[index])
            .filter_map(|(index, block)| {
                let instructions = &self.listing.instructions[block.instructions.clone()];
                let first = instructions.iter().find(|at| !at.instruction.is_padding)?;
                (first.instruction.flow != Flow::Trap).then_some((index, first.address))
            })
    }

    /// An exception's handler is such code, and may lead back into the function with other values.
    fn add_roots(&mut self, code: &mut Code) {
        for (index, address) in Vec::from_iter(self.unreached()) {
            let anchor = listing::anchor(code, address)
                .map(|(register, offset)| (register.0 as Variable, offset))
                .filter(|(variable, _)| [SP, FP].contains(variable));
            self.blocks[index].root = Some(State::unknown(index as u32, anchor, &mut self.names));
        }
    }

    /// The blocks that can be reached, in reverse postorder.
    fn order(&self) -> Vec<usize> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; self.blocks.len()]);
        let roots = (0..self.blocks.len()).filter(|&index| self.blocks[index].root.is_some());
        for root in std::iter::once(self.block_of(self.entry)).chain(roots) {
            let is_new = !std::mem::replace(&mut is_seen[root], true);
            let mut path = Vec::from_iter(is_new.then_some((root, 0)));
            while let Some((block, tried)) = path.pop() {
                let Some(&next) = self.blocks[block].successors.get(tried) else {
                    order.push(block);
                    continue;
                };
                path.push((block, tried + 1));
                if !std::mem::replace(&mut is_seen[next], true) {
                    path.push((next, 0));
                }
            }
        }
        order.reverse();
        order
    }

    fn settle(&mut self, maps: &Maps) -> Option<()> {
        let order = self.order();
        for &from in &order {
            for to in self.blocks[from].successors.clone() {
                self.blocks[to].predecessors.push(from);
            }
        }
        let mut is_stale = vec![true; self.blocks.len()];
        let mut visits_left = order.len() * VISITS_PER_BLOCK;
        while order.iter().any(|&index| is_stale[index]) {
            for &index in &order {
                if !std::mem::take(&mut is_stale[index]) {
                    continue;
                }
                visits_left = visits_left.checked_sub(1)?;
                let after = self.run(index, self.blocks[index].instructions.end, maps);
                let block = &mut self.blocks[index];
                if block.after != after {
                    block.after = after;
                    block.successors.iter().for_each(|&to| is_stale[to] = true);
                }
            }
        }
        Some(())
    }

    fn before(&mut self, index: usize, maps: &Maps) -> Option<State> {
        self.run(self.block_of(index), index, maps)
    }

    fn run(&mut self, index: usize, until: usize, maps: &Maps) -> Option<State> {
        let block = self.blocks.get(index)?;
        let predecessors = block.predecessors.iter();
        let incoming = predecessors.filter_map(|&from| self.blocks[from].after.as_ref());
        let mut incoming = block.root.iter().chain(incoming);
        let mut state = incoming.next()?.clone();
        incoming.for_each(|other| state.merge(other, index as u32, &mut self.names));
        for at in block.instructions.start..until {
            self.operate(&mut state, at, maps);
            if self.listing.instructions[at].instruction.flow == Flow::Call {
                state.call(at as u32);
            }
        }
        Some(state)
    }

    fn operate(&mut self, state: &mut State, index: usize, maps: &Maps) {
        let mut step = Step {
            index: index as u32,
            is_pop: self.listing.instructions[index].instruction.is_pop,
            names: &mut self.names,
            maps,
        };
        for &operation in self.listing.operations(index) {
            state.apply(operation, &mut step);
        }
    }

    /// Whether there were new ones. `None` for a jump that is neither a switch nor a tail call.
    fn find_cases(&mut self, code: &Code) -> Option<bool> {
        let (mut has_grown, mut is_lost) = (false, false);
        for block in &self.blocks {
            let last = block.instructions.end - 1;
            let flow = self.listing.instructions[last].instruction.flow;
            let (Flow::ComputedJump, Some(state)) = (flow, &block.after) else {
                continue;
            };
            let cases = switch::cases(state, &self.names.nodes, code.space, |address| {
                self.listing.starting_at(address)
            });
            for case in cases {
                has_grown |= self.cases.entry(last).or_default().insert(case);
            }
            let is_tail_call = state.get(SP) == Value::of(Term::Entry(SP));
            is_lost |= !is_tail_call && !self.cases.contains_key(&last);
        }
        (has_grown || !is_lost).then_some(has_grown)
    }
}
