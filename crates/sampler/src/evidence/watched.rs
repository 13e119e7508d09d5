//! Finds the variables that a loop tests. While another thread keeps changing one, the loop is not stuck.

use hangprobe_model::arch::{CALLEE_SAVED, FIRST_ARGUMENT, STACK_POINTER};
use hangprobe_model::{Callee, Memory, Register, Registers};
use rustc_hash::FxHashMap;

use super::arch::{Flow, Sum, Value};
use super::code::{Code, Region};

const MAX_VARIABLES: usize = 16;
const MAX_POINTERS: usize = 4;

/// A value in terms of the registers where the loop was entered: a sum, then a load and an offset for each pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Path {
    start: Sum,
    pointers: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Variable {
    address: Path,
    size: u8,
}

impl Variable {
    /// The thread may have changed its stack since the look, so `stack` comes before `memory`.
    pub fn read(
        &self,
        registers: &Registers,
        stack: &dyn Memory,
        memory: &dyn Memory,
    ) -> Option<u64> {
        let load = |address, size: u8| {
            let mut bytes = [0; 8];
            let part = &mut bytes[..usize::from(size.min(8))];
            stack
                .read_exact(address, part)
                .or_else(|| memory.read_exact(address, part))?;
            Some(u64::from_le_bytes(bytes))
        };
        let Path { start, pointers } = &self.address;
        let first = start
            .base
            .map_or(Some(0), |base| registers.get(base))?
            .wrapping_add(start.offset);
        load(
            pointers
                .iter()
                .try_fold(first, |at, &offset| Some(load(at, 8)?.wrapping_add(offset)))?,
            self.size,
        )
    }
}

/// The registers that were written on the way to an instruction. `None` for a value that is not followed.
#[derive(Clone, Default)]
struct Written(FxHashMap<Register, Option<Path>>);

impl Written {
    fn path(&self, sum: Sum) -> Option<Path> {
        let Some(known) = sum.base.and_then(|base| self.0.get(&base)) else {
            return Some(Path {
                start: sum,
                pointers: Vec::new(),
            });
        };
        let mut path = known.clone()?;
        let last = path.pointers.last_mut().unwrap_or(&mut path.start.offset);
        *last = last.wrapping_add(sum.offset);
        Some(path)
    }

    fn pointer_at(&self, sum: Sum) -> Option<Path> {
        let mut path = self
            .path(sum)
            .filter(|path| path.pointers.len() < MAX_POINTERS)?;
        path.pointers.push(0);
        Some(path)
    }

    fn forget_scratch_registers(&mut self) {
        let is_scratch =
            |register: &Register| !CALLEE_SAVED.contains(register) && *register != STACK_POINTER;
        self.0.extend(
            (0..32)
                .map(Register)
                .filter(is_scratch)
                .map(|register| (register, None)),
        );
    }
}

/// What the loop through the region's start reads, along the shortest way to each of its instructions.
pub(super) fn variables(code: &mut Code, region: &Region) -> Vec<Variable> {
    let (mut variables, mut after) = (Vec::new(), FxHashMap::<u64, Written>::default());
    let cycle = region.leading_back();
    for &at in region.visited.iter().filter(|at| cycle.contains(at)) {
        let Some(instruction) = code.decode(at) else {
            break;
        };
        let mut written = region
            .came_from
            .get(&at)
            .and_then(|from| after.get(from))
            .cloned()
            .unwrap_or_default();
        // Unoptimized code reads an atomic through a call. Its size is not known, but a count changes its lowest byte.
        let read = match instruction.flow {
            Flow::Call(Some(entry))
                if matches!(code.program.kind_of(entry), Callee::Other | Callee::System) =>
            {
                Some((
                    Sum {
                        base: Some(FIRST_ARGUMENT),
                        offset: 0,
                    },
                    1,
                ))
            }
            _ => instruction.reads,
        };
        variables.extend(read.and_then(|(sum, size)| {
            Some(Variable {
                address: written.path(sum)?,
                size,
            })
        }));
        if matches!(instruction.flow, Flow::Call(_)) {
            written.forget_scratch_registers();
        } else if let Some((register, value)) = instruction.writes {
            let path = match value {
                Value::Sum(sum) => written.path(sum),
                Value::Loaded => read
                    .filter(|&(_, size)| size == 8)
                    .and_then(|(sum, _)| written.pointer_at(sum)),
                Value::Other => None,
            };
            written.0.insert(register, path);
        }
        after.insert(at, written);
    }
    variables.truncate(MAX_VARIABLES);
    variables
}
