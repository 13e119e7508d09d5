//! Reads machine code to see whether it only watches: no stores outside its stack, and no arithmetic out of sight.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::arch::{self, Flow, Instruction};

/// Instructions that one question may take, in all the functions that it leads to.
const EFFORT: usize = 4096;
const CALL_DEPTH: usize = 4;
const CHUNK: u64 = 512;

/// The target's code.
pub(super) trait Program {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;
    fn function(&mut self, address: u64) -> Option<Range<u64>>;
    /// Where the call that returns to the address goes.
    fn callee(&mut self, return_address: u64) -> Option<u64>;
    /// Whether the rules know the function at the address as one that only sleeps or tests.
    fn is_harmless(&mut self, address: u64) -> bool;
}

/// What the code can do from an address on, while it only watches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// It comes back to the address.
    Loops {
        /// The start of the function.
        start: u64,
        /// There is a way out.
        ends: bool,
        /// Where it first does something else.
        exits: Vec<u64>,
    },
    Returns,
    Acts,
}

pub(super) struct Code<'a> {
    program: &'a mut dyn Program,
    chunks: FxHashMap<u64, Vec<u8>>,
    effort_left: usize,
}

/// All that can be reached from an address without acting.
#[derive(Default)]
struct Region {
    /// Each instruction, and the one before it on the shortest way there.
    came_from: FxHashMap<u64, u64>,
    /// The instructions at its edge, which act.
    acts: Vec<u64>,
    returns: Vec<u64>,
}

impl<'a> Code<'a> {
    pub fn new(program: &'a mut dyn Program) -> Self {
        Self { program, chunks: FxHashMap::default(), effort_left: EFFORT }
    }

    /// A thread that `sleeps` is never seen at the rest of its loop, so none of that may act or count.
    pub fn shape(&mut self, address: u64, sleeps: bool) -> Shape {
        let Some(function) = self.program.function(address) else { return Shape::Acts };
        let region = self.explore(address, &function, sleeps, CALL_DEPTH);
        let Some(&last) = region.came_from.get(&address) else {
            let returns = !region.returns.is_empty() || self.is_in_harmless_leaf(&region, &function);
            return if returns { Shape::Returns } else { Shape::Acts };
        };
        let back = std::iter::successors(Some(last), |at| region.came_from.get(at).copied().filter(|_| *at != address));
        let cycle: Vec<_> = back.collect();
        let body = cycle.iter().min().copied().unwrap_or(address)..=cycle.iter().max().copied().unwrap_or(address);
        let counts = cycle.iter().any(|&at| self.decode(at).is_none_or(|instruction| instruction.counts));
        if sleeps && (counts || region.acts.iter().any(|at| body.contains(at))) {
            return Shape::Acts;
        }
        let exits = [region.acts, region.returns].concat();
        Shape::Loops { start: function.start, ends: !exits.is_empty(), exits }
    }

    /// Unoptimized Rust reads an atomic through a jump table, which cannot be followed.
    fn is_in_harmless_leaf(&mut self, region: &Region, function: &Range<u64>) -> bool {
        let is_computed_jump =
            |code: &mut Self, at| code.decode(at).is_some_and(|instruction| instruction.flow == Flow::Unknown);
        region.acts.iter().any(|&at| is_computed_jump(self, at)) && self.program.is_harmless(function.start)
    }

    fn explore(&mut self, start: u64, function: &Range<u64>, is_strict: bool, depth: usize) -> Region {
        let mut region = Region::default();
        let mut queue = VecDeque::from([start]);
        while let Some(at) = queue.pop_front() {
            let Some(Instruction { length, flow, acts: false, .. }) = self.decode(at) else {
                region.acts.push(at);
                continue;
            };
            let next = at + length;
            let successors = match flow {
                Flow::Next => [Some(next), None],
                Flow::Branch(target) => [Some(next), Some(target)],
                Flow::Jump(target) if function.contains(&target) => [Some(target), None],
                Flow::Call
                    if self.program.callee(next).is_some_and(|callee| self.only_watches(callee, is_strict, depth)) =>
                {
                    [Some(next), None]
                }
                Flow::Return => {
                    region.returns.push(at);
                    continue;
                }
                Flow::Call | Flow::Jump(_) | Flow::Unknown => {
                    region.acts.push(at);
                    continue;
                }
            };
            for successor in successors.into_iter().flatten().filter(|successor| function.contains(successor)) {
                if let Entry::Vacant(entry) = region.came_from.entry(successor) {
                    entry.insert(at);
                    queue.extend((successor != start).then_some(successor));
                }
            }
        }
        region
    }

    fn only_watches(&mut self, entry: u64, is_strict: bool, depth: usize) -> bool {
        if self.program.is_harmless(entry) {
            return true;
        }
        let Some(function) = self.program.function(entry).filter(|_| depth > 0) else { return false };
        let region = self.explore(entry, &function, is_strict, depth - 1);
        !region.returns.is_empty() && (!is_strict || region.acts.is_empty())
    }

    fn decode(&mut self, address: u64) -> Option<Instruction> {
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

        fn is_harmless(&mut self, address: u64) -> bool {
            address == 0x1000
        }
    }

    const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];
    /// `cmpl $0, (%rdi)`
    const TEST_FLAG: &[u8] = &[0x83, 0x3f, 0];

    /// The shape of `do { body } while (zero); return;`.
    fn shape_of_loop(body: &[&[u8]], sleeps: bool) -> Shape {
        let mut code = body.concat();
        code.extend([0x74, (code.len() as u8 + 2).wrapping_neg(), 0xc3]);
        Code::new(&mut Assembled(code)).shape(0, sleeps)
    }

    #[test]
    fn a_loop_on_a_flag_only_watches() {
        assert_eq!(shape_of_loop(&[TEST_FLAG], false), Shape::Loops { start: 0, ends: true, exits: vec![5] });
        assert_eq!(shape_of_loop(&[CALL, TEST_FLAG], true), Shape::Loops { start: 0, ends: true, exits: vec![10] });
    }

    #[test]
    fn a_jump_to_itself_has_no_way_out() {
        assert_eq!(
            Code::new(&mut Assembled(vec![0xeb, 0xfe])).shape(0, false),
            Shape::Loops { start: 0, ends: false, exits: vec![] }
        );
    }

    #[test]
    fn work_that_no_register_shows_is_seen_in_the_code() {
        let (add_to_memory, multiply_doubles): (&[u8], &[u8]) = (&[0x83, 0x06, 1], &[0xf2, 0x0f, 0x59, 0xc1]);
        assert_eq!(shape_of_loop(&[add_to_memory, TEST_FLAG], false), Shape::Acts);
        assert_eq!(shape_of_loop(&[multiply_doubles, TEST_FLAG], false), Shape::Acts);
    }

    #[test]
    fn a_sleeping_loop_may_neither_count_nor_have_work_on_a_side_path() {
        let (count_in_ebx, perhaps_store): (&[u8], &[u8]) = (&[0x83, 0xeb, 1], &[0x74, 3, 0x83, 0x06, 1]);
        assert_eq!(shape_of_loop(&[CALL, count_in_ebx], true), Shape::Acts);
        assert_eq!(shape_of_loop(&[CALL, perhaps_store, TEST_FLAG], true), Shape::Acts);
    }
}
