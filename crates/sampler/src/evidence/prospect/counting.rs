//! Tells a loop that counts its way to an end from one that goes on until something happens.

use hangprobe_model::Register;
use hangprobe_model::arch::CALLEE_SAVED;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::arch::{Flow, Instruction, Sum};
use crate::evidence::code::{Code, Region};

/// How far a test may be from its branch, and a load from its test.
const LOOK_BACK: usize = 4;

/// Where a count can outlast a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cell {
    Register(Register),
    Stack(Sum),
}

struct Loop<'a> {
    region: &'a Region,
    instructions: FxHashMap<u64, Instruction>,
}

/// Whether there are loops through the regions' starts, and each counts towards its end.
pub(super) fn are_counted(code: &mut Code, regions: &[Region]) -> bool {
    // A computed jump may lead round a loop that is out of sight.
    let is_tail_call = |&at: &u64| {
        code.decode(at)
            .is_some_and(|found| matches!(found.flow, Flow::Jump(_)))
    };
    let is_all_seen = regions
        .iter()
        .flat_map(|region| &region.edge)
        .all(is_tail_call);
    let mut loops = regions
        .iter()
        .filter(|region| !region.leading_back().is_empty())
        .peekable();
    is_all_seen && loops.peek().is_some() && loops.all(|region| is_counted(code, region))
}

/// Whether each turn steps and tests a counter, and nothing else ends the loop.
fn is_counted(code: &mut Code, region: &Region) -> bool {
    let cycle = region.leading_back();
    let instructions: Option<_> = cycle
        .iter()
        .map(|&at| Some((at, code.decode(at)?)))
        .collect();
    let Some(body) = instructions.map(|instructions| Loop {
        region,
        instructions,
    }) else {
        return false;
    };
    let exits = region.ways_out_of(&cycle);
    let step_for = |&exit: &u64| {
        body.tested_by(exit)
            .into_iter()
            .find_map(|cell| body.step_of(cell))
    };
    let steps: Option<FxHashSet<_>> = exits.iter().map(step_for).collect();
    steps.is_some_and(|steps| !region.loops_without(&steps) && !region.loops_without(&exits))
}

impl Loop<'_> {
    /// The instruction, and a few before it.
    fn back_from(&self, at: u64) -> impl Iterator<Item = &Instruction> {
        let way = std::iter::successors(Some(at), |at| self.region.came_from.get(at).copied());
        way.map_while(|at| self.instructions.get(&at))
            .take(2 * LOOK_BACK)
    }

    fn tested_by(&self, branch: u64) -> Vec<Cell> {
        let mut way = self.back_from(branch);
        let Some(test) = way
            .by_ref()
            .take(LOOK_BACK)
            .find(|before| before.tests.is_some())
        else {
            return Vec::new();
        };
        let before: Vec<_> = way.take(LOOK_BACK).collect();
        let source = |register| {
            let last = before.iter().find(|before| {
                before
                    .writes
                    .is_some_and(|(written, _)| written == register)
            })?;
            last.reads.map(|(place, _)| Cell::Stack(place))
        };
        let registers = test.tests.into_iter().flatten().flatten();
        let held =
            registers.flat_map(|register| [Some(Cell::Register(register)), source(register)]);
        let in_memory = test
            .reads
            .map(|(place, _)| place)
            .or(test.spills)
            .map(Cell::Stack);
        held.chain([in_memory]).flatten().collect()
    }

    /// The one instruction that changes the cell, if it only steps it.
    fn step_of(&self, cell: Cell) -> Option<u64> {
        let changes = |instruction: &Instruction| match cell {
            Cell::Register(register) => {
                CALLEE_SAVED.contains(&register)
                    && instruction
                        .writes
                        .is_some_and(|(written, _)| written == register)
            }
            Cell::Stack(place) => instruction.spills == Some(place),
        };
        let is_step = |&at: &u64| match self.back_from(at).collect::<Vec<_>>()[..] {
            [change, ..] if change.steps => true,
            [_, step, load, ..] => {
                step.steps
                    && load
                        .reads
                        .is_some_and(|(place, _)| Cell::Stack(place) == cell)
            }
            _ => false,
        };
        let mut all = self
            .instructions
            .iter()
            .filter(|(_, found)| changes(found))
            .map(|(&at, _)| at);
        all.next()
            .filter(|only| all.next().is_none() && is_step(only))
    }
}
