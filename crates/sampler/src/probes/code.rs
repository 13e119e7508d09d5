//! Reads the machine code of the loop that a thread is seen in, to find whether it only watches and where it is left.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use hangprobe_instructions::{Flow, Instruction, LONGEST_INSTRUCTION};
use hangprobe_model::Callee;
use rustc_hash::FxHashMap;

use super::arch::{self, Effect};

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
    /// The function at the address, or the one that a PLT entry there stands for, and what the rules say of it.
    fn identify(&mut self, address: u64) -> Option<(Arc<str>, Callee)>;
}

/// Which loops are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Question {
    /// One that stores nothing outside its stack.
    Spin,
    /// One around a known test. It may count its turns, read the clock, print and sleep.
    Test,
    /// One that does little but call waits, and has no counter. Its frame looks the same whether or not they return.
    Blind,
}

/// What the code can do from an address on, within the limits of a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// It comes back to the address.
    Loops(Loop),
    Returns,
    Acts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Loop {
    /// The start of the function.
    pub function: u64,
    /// Where it first does something else.
    pub exits: Vec<u64>,
    /// The known test that it calls.
    pub test: Option<Arc<str>>,
    /// It does more arithmetic than counting or timing its turns takes.
    pub computes: bool,
}

pub(super) struct Code<'a> {
    program: &'a mut dyn Program,
    chunks: FxHashMap<u64, Vec<u8>>,
    effort_left: usize,
    /// The return address of the sleep or test that the thread is in.
    pause: Option<u64>,
}

/// All that can be reached from an address within the limits of a question.
#[derive(Default)]
struct Region {
    /// For each instruction, those that can follow it.
    successors: FxHashMap<u64, Vec<u64>>,
    /// The instructions at its edge, which break those limits.
    edge: Vec<u64>,
    returns: Vec<u64>,
    /// The calls that lead to a known test.
    tests: Vec<(u64, Arc<str>)>,
    /// The instructions that compute, and the calls that lead to one.
    computing: Vec<u64>,
}

impl Region {
    /// Whether there is a way of at least one step between two instructions.
    fn leads(&self, from: u64, to: u64) -> bool {
        let (mut unvisited, mut pending) = (self.successors.clone(), vec![from]);
        while let Some(at) = pending.pop() {
            let next = unvisited.remove(&at).unwrap_or_default();
            if next.contains(&to) {
                return true;
            }
            pending.extend(next);
        }
        false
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
        let test = region
            .tests
            .iter()
            .find(|(call, _)| region.leads(*call, address));
        let test = test.map(|(_, name)| name.clone());
        if region.leads(address, address) && (test.is_some() || question != Question::Test) {
            let computes = region.computing.iter().any(|&at| region.leads(at, address));
            let mut exits = [region.edge, region.returns].concat();
            exits.sort_unstable();
            exits.dedup();
            Shape::Loops(Loop {
                function: function.start,
                exits,
                test,
                computes,
            })
        } else if !region.returns.is_empty() || self.is_on_the_way(&region, &function) {
            Shape::Returns
        } else {
            Shape::Acts
        }
    }

    /// In a PLT entry or a harmless function. Whether the call was allowed is asked of the loop that made it.
    fn is_on_the_way(&mut self, region: &Region, function: &Range<u64>) -> bool {
        let jumps_on = region.edge.iter().any(|&at| {
            self.decode(at).is_some_and(|found| {
                found.flow == Flow::ComputedJump || arch::effect(&found).is_none()
            })
        });
        let callee = self.program.identify(function.start);
        jumps_on && region.successors.len() <= PLT_INSTRUCTIONS
            || matches!(callee, Some((_, Callee::Harmless | Callee::Test)))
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
            match region.successors.entry(at) {
                Entry::Occupied(_) => continue,
                Entry::Vacant(entry) => entry.insert(Vec::new()),
            };
            let Some(instruction) = self
                .decode(at)
                .filter(|found| self.allows(question, at, found))
            else {
                region.edge.push(at);
                continue;
            };
            region
                .computing
                .extend(arch::computes(&instruction).then_some(at));
            let next = at + instruction.length;
            let is_the_wait = question == Question::Blind && next == start;
            let mut successors = match instruction.flow {
                Flow::Next => vec![next],
                Flow::Branch(target) => vec![next, target],
                Flow::Jump(target) if function.contains(&target) => vec![target],
                Flow::Call
                    if is_the_wait
                        || self.follow_call(
                            &mut region,
                            question,
                            at..next,
                            instruction.callee,
                            depth,
                        ) =>
                {
                    vec![next]
                }
                Flow::Return => {
                    region.returns.push(at);
                    continue;
                }
                Flow::Call | Flow::Jump(_) | Flow::ComputedJump | Flow::Trap => {
                    region.edge.push(at);
                    continue;
                }
            };
            // A branch to a cold part of the function, which has a table entry of its own, is a way out.
            region
                .edge
                .extend(successors.extract_if(.., |successor| !function.contains(successor)));
            queue.extend(&successors);
            region.successors.insert(at, successors);
        }
        region
    }

    fn allows(&mut self, question: Question, address: u64, instruction: &Instruction) -> bool {
        let Some(effect) = arch::effect(instruction) else {
            return false;
        };
        match (question, effect) {
            (Question::Blind, Effect::Counts) => false,
            (Question::Blind, Effect::Adds) => self
                .decode(address + instruction.length)
                .is_none_or(|next| arch::effect(&next) != Some(Effect::Spills)),
            (Question::Spin, Effect::Updates) | (Question::Spin | Question::Test, Effect::Acts) => {
                false
            }
            _ => true,
        }
    }

    /// Whether the loop may make the call that takes up the addresses of `call`.
    fn follow_call(
        &mut self,
        region: &mut Region,
        question: Question,
        call: Range<u64>,
        target: Option<u64>,
        depth: usize,
    ) -> bool {
        let Some(entry) = self.program.callee(call.end).or(target) else {
            return self.pause == Some(call.end);
        };
        match self.program.identify(entry) {
            Some((name, Callee::Test)) => {
                region.tests.push((call.start, name));
                return true;
            }
            Some((_, Callee::Harmless)) => return true,
            Some((_, Callee::Reports)) => return question == Question::Test,
            Some((_, Callee::Wait)) => return question == Question::Blind,
            Some((_, Callee::Other)) | None if question == Question::Blind || depth == 0 => {
                return false;
            }
            Some((_, Callee::Other)) | None => {}
        }
        let Some(function) = self.program.function(entry) else {
            return false;
        };
        let inner = self.explore(entry, &function, question, depth - 1);
        if inner.returns.is_empty() {
            return false;
        }
        if !inner.computing.is_empty() {
            region.computing.push(call.start);
        }
        match inner.tests.into_iter().next() {
            // A wrapper may deal with a test's success itself, so its ways out are the loop's too.
            Some((_, name)) => {
                region.tests.push((call.start, name));
                region.edge.extend(inner.edge);
                true
            }
            None => question == Question::Spin || inner.edge.is_empty(),
        }
    }

    fn decode(&mut self, address: u64) -> Option<Instruction> {
        self.effort_left = self.effort_left.checked_sub(1)?;
        let start = address / CHUNK * CHUNK;
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let mut bytes = vec![0; (CHUNK + LONGEST_INSTRUCTION) as usize];
            let length = self.program.read(start, &mut bytes);
            bytes.truncate(length);
            bytes
        });
        Instruction::decode(chunk.get((address - start) as usize..)?, address)
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// One function at address 0, all of whose calls go to `MPI_Test`.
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

        fn identify(&mut self, address: u64) -> Option<(Arc<str>, Callee)> {
            (address == 0x1000).then(|| ("MPI_Test".into(), Callee::Test))
        }
    }

    const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];
    /// `cmpl $0, (%rdi)`
    const TEST_FLAG: &[u8] = &[0x83, 0x3f, 0];
    const ADD_TO_MEMORY: &[u8] = &[0x83, 0x06, 1];
    const ADD_TO_ARRAY: &[u8] = &[0x83, 0x04, 0x86, 1];
    const COUNT_IN_EBX: &[u8] = &[0x83, 0xeb, 1];
    const MULTIPLY_DOUBLE: &[u8] = &[0xf2, 0x0f, 0x59, 0xc1];
    const MULTIPLY_VECTOR: &[u8] = &[0x66, 0x0f, 0x59, 0xc1];

    /// What is found in `do { body } while (zero); return;`.
    fn find(body: &[&[u8]], question: Question) -> Option<Loop> {
        let mut code = body.concat();
        code.extend([0x74, (code.len() as u8 + 2).wrapping_neg(), 0xc3]);
        match Code::new(&mut Assembled(code), None).shape(0, question) {
            Shape::Loops(found) => Some(found),
            _ => None,
        }
    }

    #[test]
    fn a_loop_on_a_flag_only_watches() {
        assert_eq!(find(&[TEST_FLAG], Question::Spin).unwrap().exits, [5]);
        assert_eq!(find(&[TEST_FLAG], Question::Test), None);
    }

    #[test]
    fn a_jump_to_itself_has_no_way_out() {
        let shape = Code::new(&mut Assembled(vec![0xeb, 0xfe]), None).shape(0, Question::Spin);
        assert_eq!(
            shape,
            Shape::Loops(Loop {
                function: 0,
                exits: vec![],
                test: None,
                computes: false
            })
        );
    }

    #[test]
    fn work_that_no_register_shows_is_seen_in_the_code() {
        assert_eq!(find(&[ADD_TO_MEMORY, TEST_FLAG], Question::Spin), None);
        assert_eq!(find(&[MULTIPLY_DOUBLE, TEST_FLAG], Question::Spin), None);
    }

    #[test]
    fn a_loop_around_a_test_may_count_and_time_its_turns_but_not_compute() {
        let found = find(
            &[CALL, ADD_TO_MEMORY, COUNT_IN_EBX, MULTIPLY_DOUBLE],
            Question::Test,
        )
        .unwrap();
        assert_eq!(found.test.as_deref(), Some("MPI_Test"));
        assert!(found.computes);
        assert!(
            !find(&[CALL, ADD_TO_MEMORY], Question::Test)
                .unwrap()
                .computes
        );
        assert_eq!(find(&[CALL, ADD_TO_ARRAY], Question::Test), None);
        assert_eq!(find(&[CALL, MULTIPLY_VECTOR], Question::Test), None);
    }

    #[test]
    fn only_a_counter_in_the_frame_makes_frozen_callers_telling() {
        let add_and_spill: &[u8] = &[0x83, 0xc0, 1, 0x89, 0x45, 0xf4];
        assert!(find(&[CALL, ADD_TO_MEMORY], Question::Blind).is_some());
        assert_eq!(find(&[CALL, COUNT_IN_EBX], Question::Blind), None);
        assert_eq!(find(&[CALL, add_and_spill], Question::Blind), None);
    }
}
