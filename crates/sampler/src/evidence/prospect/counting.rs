//! Tells a loop that counts its way to an end from one that goes on until something happens.

use hangprobe_model::Register;
use hangprobe_model::arch::CALLEE_SAVED;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::arch::{Instruction, Sum};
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

/// Whether each turn of the loop through the region's start steps a counter, and only that counter ends the loop.
pub(super) fn is_counted(code: &mut Code, region: &Region) -> bool {
    let cycle = region.leading_back();
    let instructions: Option<_> = cycle.iter().map(|&at| Some((at, code.decode(at)?))).collect();
    let Some(body) = instructions.map(|instructions| Loop { region, instructions }) else { return false };
    let mut steps = FxHashSet::default();
    for exit in region.ways_out_of(&cycle) {
        let Some(found) = body.tested_by(exit).into_iter().find_map(|cell| body.steps_of(cell)) else { return false };
        steps.extend(found);
    }
    !steps.is_empty() && !region.loops_without(&steps)
}

impl Loop<'_> {
    /// The instruction, and a few before it.
    fn back_from(&self, at: u64) -> impl Iterator<Item = &Instruction> {
        let way = std::iter::successors(Some(at), |at| self.region.came_from.get(at).copied());
        way.map_while(|at| self.instructions.get(&at)).take(2 * LOOK_BACK)
    }

    fn tested_by(&self, branch: u64) -> Vec<Cell> {
        let mut way = self.back_from(branch);
        let Some(test) = way.by_ref().take(LOOK_BACK).find(|before| before.tests.is_some()) else { return Vec::new() };
        let before: Vec<_> = way.take(LOOK_BACK).collect();
        let source = |register| {
            let last = before.iter().find(|before| before.writes.is_some_and(|(written, _)| written == register))?;
            last.reads.map(|(place, _)| Cell::Stack(place))
        };
        let registers = test.tests.into_iter().flatten().flatten();
        let held = registers.flat_map(|register| [Some(Cell::Register(register)), source(register)]);
        let in_memory = test.reads.map(|(place, _)| place).or(test.spills).map(Cell::Stack);
        held.chain([in_memory]).flatten().collect()
    }

    /// The instructions that change the cell, if there are any and each only steps it.
    fn steps_of(&self, cell: Cell) -> Option<Vec<u64>> {
        let changes = |instruction: &Instruction| match cell {
            Cell::Register(register) => {
                CALLEE_SAVED.contains(&register) && instruction.writes.is_some_and(|(written, _)| written == register)
            }
            Cell::Stack(place) => instruction.spills == Some(place),
        };
        let is_step = |&at: &u64| match self.back_from(at).collect::<Vec<_>>()[..] {
            [change, ..] if change.steps => true,
            [_, step, load, ..] => step.steps && load.reads.is_some_and(|(place, _)| Cell::Stack(place) == cell),
            _ => false,
        };
        let all: Vec<_> = self.instructions.iter().filter(|(_, found)| changes(found)).map(|(&at, _)| at).collect();
        (!all.is_empty() && all.iter().all(is_step)).then_some(all)
    }
}
