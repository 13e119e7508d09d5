//! Reads machine code to see whether it only watches: no stores outside its stack, and no arithmetic out of sight.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::{Range, RangeInclusive};

use hangprobe_model::Callee;
use rustc_hash::{FxHashMap, FxHashSet};

use super::arch::{self, Effect, Flow, Instruction};
use super::watched::{self, Variable};

/// Instructions that one question may take, in all the functions that it leads to.
const EFFORT: usize = 8192;
const CALL_DEPTH: usize = 4;
const PLT_INSTRUCTIONS: usize = 6;
const CHUNK: u64 = 512;

/// The target's code.
pub(super) trait Program {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;
    fn function(&mut self, address: u64) -> Option<Range<u64>>;
    /// Where the call that returns to the address goes.
    fn callee(&mut self, return_address: u64) -> Option<u64>;
    /// What the rules say of the function at the address, or of the one that a PLT entry there stands for.
    fn kind_of(&mut self, address: u64) -> Callee;
    fn is_same_module(&self, one: u64, other: u64) -> bool;
}

/// Which loops are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Question {
    /// One that only watches, with the thread on the CPU.
    Spin,
    /// The same with sleeps. The thread is never seen in the rest of the loop, so none of it may act or count.
    Poll,
    /// The same, but it may also say that it waits. In any thread but the main one, that would be a heartbeat.
    TalkativePoll,
    /// One that does little but call waits, and has no counter. Its frame looks the same whether or not they return.
    Blind,
    /// Any at all.
    Any,
}

/// What the code can do from an address on, within the limits of a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// It comes back to the address.
    Loops {
        /// The start of the function.
        function: u64,
        body: RangeInclusive<u64>,
        /// Where it first does something else.
        exits: Vec<u64>,
        variables: Vec<Variable>,
    },
    Returns,
    Acts,
}

pub(super) struct Code<'a> {
    pub program: &'a mut dyn Program,
    chunks: FxHashMap<u64, Vec<u8>>,
    effort_left: usize,
    /// The return address of the sleep or test that the thread is in.
    pause: Option<u64>,
}

/// All that can be reached from an address within the limits of a question.
#[derive(Default)]
pub(super) struct Region {
    /// Nearest first.
    pub visited: Vec<u64>,
    /// Each instruction, and the one before it on the shortest way there.
    pub came_from: FxHashMap<u64, u64>,
    predecessors: FxHashMap<u64, Vec<u64>>,
    /// The instructions at its edge, which break those limits.
    pub edge: Vec<u64>,
    returns: Vec<u64>,
    /// Where the thread's sleep is found to have been interrupted.
    retries: Vec<u64>,
}

impl Region {
    /// The instructions from which the first can be reached again.
    pub fn leading_back(&self) -> FxHashSet<u64> {
        self.leading_to(self.visited.first().copied(), &FxHashSet::default())
    }

    /// Whether the first instruction can be reached again by a way that passes none of `avoided`.
    pub fn loops_without(&self, avoided: &FxHashSet<u64>) -> bool {
        self.visited
            .first()
            .is_some_and(|&first| self.leading_to([first], avoided).contains(&first))
    }

    /// The branches by which `cycle` is left, other than to sleep again after a signal.
    pub fn ways_out_of(&self, cycle: &FxHashSet<u64>) -> FxHashSet<u64> {
        let to_retry = self.leading_to(self.retries.iter().copied(), cycle);
        let is_outside =
            |at: &&u64| !cycle.contains(at) && !to_retry.contains(at) && !self.retries.contains(at);
        let before = self
            .visited
            .iter()
            .filter(is_outside)
            .filter_map(|at| self.predecessors.get(at))
            .flatten();
        before.copied().filter(|at| cycle.contains(at)).collect()
    }

    fn leading_to(
        &self,
        goals: impl IntoIterator<Item = u64>,
        avoided: &FxHashSet<u64>,
    ) -> FxHashSet<u64> {
        let (mut found, mut pending) = (FxHashSet::default(), Vec::from_iter(goals));
        while let Some(at) = pending.pop() {
            let before = self.predecessors.get(&at).into_iter().flatten().copied();
            pending.extend(
                before.filter(|&before| !avoided.contains(&before) && found.insert(before)),
            );
        }
        found
    }

    pub fn can_leave(&self) -> bool {
        !self.returns.is_empty() || !self.edge.is_empty()
    }
}

impl<'a> Code<'a> {
    pub fn new(program: &'a mut dyn Program, pause: Option<u64>) -> Self {
        Self {
            program,
            chunks: FxHashMap::default(),
            effort_left: EFFORT,
            pause,
        }
    }

    pub fn shape(&mut self, address: u64, question: Question) -> Shape {
        let Some(function) = self.program.function(address) else {
            return Shape::Returns;
        };
        let region = self.explore(address, &function, question, CALL_DEPTH);
        let Some(&last) = region.came_from.get(&address) else {
            let returns = !region.returns.is_empty() || self.is_on_the_way(&region, &function);
            return if returns { Shape::Returns } else { Shape::Acts };
        };
        let back = std::iter::successors(Some(last), |at| {
            region.came_from.get(at).copied().filter(|_| *at != address)
        });
        let cycle: Vec<_> = back.collect();
        let body = cycle.iter().min().copied().unwrap_or(address)
            ..=cycle.iter().max().copied().unwrap_or(address);
        if matches!(question, Question::Poll | Question::TalkativePoll)
            && (region.edge.iter().any(|at| body.contains(at))
                || cycle.iter().any(|&at| self.effect(at) == Effect::Counts))
        {
            return Shape::Acts;
        }
        let variables = if question == Question::Blind {
            Vec::new()
        } else {
            watched::variables(self, &region)
        };
        Shape::Loops {
            function: function.start,
            body,
            exits: [region.edge, region.returns].concat(),
            variables,
        }
    }

    /// All that can follow the address in its function.
    pub fn reach(&mut self, address: u64) -> Option<Region> {
        let function = self.program.function(address)?;
        Some(self.explore(address, &function, Question::Any, 0))
    }

    /// In a PLT entry or a harmless function. Whether the call was allowed is asked of the loop that made it.
    fn is_on_the_way(&mut self, region: &Region, function: &Range<u64>) -> bool {
        let jumps_on = region.edge.iter().any(|&at| {
            self.decode(at)
                .is_some_and(|found| found.flow == Flow::Unknown)
        });
        jumps_on && region.came_from.len() < PLT_INSTRUCTIONS
            || self.program.kind_of(function.start) == Callee::Harmless
    }

    fn explore(
        &mut self,
        start: u64,
        function: &Range<u64>,
        question: Question,
        depth: usize,
    ) -> Region {
        let mut region = Region::default();
        let mut queue = VecDeque::from([start]);
        while let Some(at) = queue.pop_front() {
            region.visited.push(at);
            let Some(Instruction { length, flow, .. }) = self
                .decode(at)
                .filter(|found| self.allows(question, at, found))
            else {
                region.edge.push(at);
                continue;
            };
            let next = at + length;
            let successors = match flow {
                Flow::Next => [Some(next), None],
                Flow::Branch(target) => [Some(next), Some(target)],
                Flow::Jump(target) if function.contains(&target) => [Some(target), None],
                Flow::Call(Some(target)) if self.retries_pause(&region, at, target) => {
                    region.retries.push(at);
                    continue;
                }
                Flow::Call(Some(target))
                    if question == Question::Any
                        && self.program.kind_of(target) == Callee::Exits =>
                {
                    continue;
                }
                Flow::Call(target)
                    if question == Question::Any
                        || question == Question::Blind && next == start
                        || self.allows_call(question, target, next, depth) =>
                {
                    [Some(next), None]
                }
                Flow::Return => {
                    region.returns.push(at);
                    continue;
                }
                Flow::Call(_) | Flow::Jump(_) | Flow::Unknown => {
                    region.edge.push(at);
                    continue;
                }
            };
            for successor in successors
                .into_iter()
                .flatten()
                .filter(|successor| function.contains(successor))
            {
                region.predecessors.entry(successor).or_default().push(at);
                if let Entry::Vacant(entry) = region.came_from.entry(successor) {
                    entry.insert(at);
                    queue.extend((successor != start).then_some(successor));
                }
            }
        }
        region
    }

    /// `sleep_for` sleeps again after a signal. That loop is never gone round, and would hide the one that is.
    fn retries_pause(&mut self, region: &Region, call: u64, target: u64) -> bool {
        let Some(pause) = self
            .pause
            .filter(|pause| region.visited.first() == Some(pause))
        else {
            return false;
        };
        let way = std::iter::successors(Some(call), |at| {
            region.came_from.get(at).copied().filter(|_| *at != pause)
        });
        self.program.kind_of(target) == Callee::Errno
            && !way.skip(1).any(|at| {
                self.decode(at)
                    .is_some_and(|found| matches!(found.flow, Flow::Call(_)))
            })
    }

    fn allows(&mut self, question: Question, address: u64, instruction: &Instruction) -> bool {
        match (question, instruction.effect) {
            (Question::Blind, Effect::Counts) => false,
            (Question::Blind, Effect::Adds) => {
                self.effect(address + instruction.length) != Effect::Spills
            }
            (Question::Spin | Question::Poll | Question::TalkativePoll, Effect::Acts) => false,
            _ => true,
        }
    }

    fn allows_call(
        &mut self,
        question: Question,
        target: Option<u64>,
        return_address: u64,
        depth: usize,
    ) -> bool {
        let Some(entry) = self.program.callee(return_address).or(target) else {
            return self.pause == Some(return_address);
        };
        let kind = self.program.kind_of(entry);
        if !matches!(kind, Callee::Other | Callee::System) || question == Question::Blind {
            return matches!(kind, Callee::Harmless | Callee::Errno)
                || kind == Callee::Prints && question == Question::TalkativePoll
                || kind == Callee::Wait && question == Question::Blind;
        }
        let Some(function) = self.program.function(entry).filter(|_| depth > 0) else {
            return false;
        };
        let region = self.explore(entry, &function, question, depth - 1);
        !region.returns.is_empty() && (question == Question::Spin || region.edge.is_empty())
    }

    fn effect(&mut self, address: u64) -> Effect {
        self.decode(address)
            .map_or(Effect::Acts, |instruction| instruction.effect)
    }

    pub fn decode(&mut self, address: u64) -> Option<Instruction> {
        self.effort_left = self.effort_left.checked_sub(1)?;
        let start = address / CHUNK * CHUNK;
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let mut bytes = vec![0; (CHUNK + arch::LONGEST_INSTRUCTION) as usize];
            let length = self.program.read(start, &mut bytes);
            bytes.truncate(length);
            bytes
        });
        arch::decode(chunk.get((address - start) as usize..)?, address)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// One function at address 0, all of whose calls go to `usleep`.
    struct Assembled(Vec<u8>);

    impl Program for Assembled {
        fn read(&self, _: u64, buffer: &mut [u8]) -> usize {
            buffer[..self.0.len()].copy_from_slice(&self.0);
            self.0.len()
        }

        fn function(&mut self, _: u64) -> Option<Range<u64>> {
            Some(0..self.0.len() as u64)
        }

        fn callee(&mut self, _: u64) -> Option<u64> {
            Some(0x1000)
        }

        fn kind_of(&mut self, address: u64) -> Callee {
            if address == 0x1000 {
                Callee::Harmless
            } else {
                Callee::Other
            }
        }

        fn is_same_module(&self, _: u64, _: u64) -> bool {
            false
        }
    }

    const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];
    /// `cmpl $0, (%rdi)`
    const TEST_FLAG: &[u8] = &[0x83, 0x3f, 0];

    /// The shape of `do { body } while (zero); return;`.
    fn shape_of_loop(body: &[&[u8]], question: Question) -> Shape {
        let mut code = body.concat();
        code.extend([0x74, (code.len() as u8 + 2).wrapping_neg(), 0xc3]);
        Code::new(&mut Assembled(code), None).shape(0, question)
    }

    #[test]
    fn a_loop_on_a_flag_only_watches() {
        assert!(
            matches!(shape_of_loop(&[TEST_FLAG], Question::Spin), Shape::Loops { exits, .. } if exits == [5])
        );
        assert!(
            matches!(shape_of_loop(&[CALL, TEST_FLAG], Question::Poll), Shape::Loops { exits, .. } if exits == [10])
        );
    }

    #[test]
    fn a_jump_to_itself_has_no_way_out() {
        assert_eq!(
            Code::new(&mut Assembled(vec![0xeb, 0xfe]), None).shape(0, Question::Spin),
            Shape::Loops {
                function: 0,
                body: 0..=0,
                exits: vec![],
                variables: vec![]
            }
        );
    }

    #[test]
    fn work_that_no_register_shows_is_seen_in_the_code() {
        let (add_to_memory, multiply_doubles): (&[u8], &[u8]) =
            (&[0x83, 0x06, 1], &[0xf2, 0x0f, 0x59, 0xc1]);
        assert_eq!(
            shape_of_loop(&[add_to_memory, TEST_FLAG], Question::Spin),
            Shape::Acts
        );
        assert_eq!(
            shape_of_loop(&[multiply_doubles, TEST_FLAG], Question::Spin),
            Shape::Acts
        );
    }

    #[test]
    fn a_sleeping_loop_may_neither_count_nor_have_work_on_a_side_path() {
        let (count_in_ebx, perhaps_store): (&[u8], &[u8]) =
            (&[0x83, 0xeb, 1], &[0x74, 3, 0x83, 0x06, 1]);
        assert_eq!(
            shape_of_loop(&[CALL, count_in_ebx], Question::Poll),
            Shape::Acts
        );
        assert_eq!(
            shape_of_loop(&[CALL, perhaps_store, TEST_FLAG], Question::Poll),
            Shape::Acts
        );
    }

    #[test]
    fn only_a_counter_in_the_frame_makes_frozen_callers_telling() {
        let (count_in_ebx, count_in_memory): (&[u8], &[u8]) = (&[0x83, 0xeb, 1], &[0x83, 0x06, 1]);
        let add_and_spill: &[u8] = &[0x83, 0xc0, 1, 0x89, 0x45, 0xf4];
        assert!(matches!(
            shape_of_loop(&[CALL, count_in_memory], Question::Blind),
            Shape::Loops { .. }
        ));
        assert_eq!(
            shape_of_loop(&[CALL, count_in_ebx], Question::Blind),
            Shape::Acts
        );
        assert_eq!(
            shape_of_loop(&[CALL, add_and_spill], Question::Blind),
            Shape::Acts
        );
    }
}
