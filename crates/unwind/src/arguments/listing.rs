//! The instructions of a function, with those of its cold parts.

use std::ops::Range;

use hangprobe_instructions::Flow;
use hangprobe_model::arch::STACK_POINTER;
use hangprobe_model::{CodeAddress, Register};
use hangprobe_symbols::CfaRule;
use rustc_hash::{FxHashMap, FxHashSet};

use super::operation::{Address, Lowered, Operation, Source};
use crate::arch;
use crate::code::{Call, Code};

/// MPICH inlines its whole transport into some calls.
const MAX_BYTES: u64 = 512 << 10;
const MAX_PARTS: usize = 8;
/// Code that only reports an error, and so may never return, is no longer than this.
const SMALL_FUNCTION: u64 = 2 << 10;

const NEVER_RETURN: &[&str] = &[
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__chk_fail",
    "longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "_Unwind_Resume",
    "__cxa_throw",
    "__cxa_rethrow",
    "std::terminate",
    "_gfortran_runtime_error",
    "_gfortran_runtime_error_at",
    "_gfortran_os_error_at",
    "_gfortran_stop_string",
];

pub(super) struct Listed {
    pub address: u64,
    pub instruction: Lowered,
    operations: Range<u32>,
}

impl Listed {
    pub fn end(&self) -> u64 {
        self.address + self.instruction.length
    }
}

#[derive(Default)]
pub(super) struct Listing {
    /// In address order.
    pub instructions: Vec<Listed>,
    operations: Vec<Operation>,
    parts: Vec<Range<u64>>,
}

impl Listing {
    /// `None` unless a function starts at `entry` and all of it can be decoded. A call that never returns is a trap.
    pub fn read(code: &mut Code, entry: u64) -> Option<Self> {
        let mut listing = Self::default();
        let mut pending = vec![function_at(code, entry)?];
        let whole = pending[0].clone();
        let mut tried = FxHashSet::default();
        while let Some(part) = pending.pop() {
            let first = listing.instructions.len();
            listing.add(code, part)?;
            for listed in &listing.instructions[first..] {
                if let Flow::Jump(target) | Flow::Branch(target) = listed.instruction.flow
                    && !(listing.parts.iter().chain(&pending)).any(|part| part.contains(&target))
                    && tried.insert(target)
                {
                    pending.extend(cold_part(code, target, &whole));
                }
            }
        }
        listing
            .instructions
            .sort_unstable_by_key(|listed| listed.address);
        listing.cut_after_fatal_calls(code);
        Some(listing)
    }

    /// What follows a call that never returns belongs to other paths, which would otherwise lose their values.
    fn cut_after_fatal_calls(&mut self, code: &mut Code) {
        let target = |listed: &Listed| match listed.instruction.flow {
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        };
        let targets: FxHashSet<u64> = self.instructions.iter().filter_map(target).collect();
        let (mut by_name, mut by_code) = (FxHashMap::default(), FxHashMap::default());
        for index in 0..self.instructions.len() {
            let (listed, rest) = (&self.instructions[index], &self.instructions[index + 1..]);
            let (Lowered { flow, callee, .. }, end) = (&listed.instruction, listed.end());
            let key = callee.or_else(|| slot_called(self.operations(index)));
            let (Flow::Call, Some(key)) = (flow, key) else {
                continue;
            };
            // The compiler may not have known, and then the code that follows is only reached from the call.
            let next = rest.iter().find(|next| !next.instruction.is_padding);
            let is_join = next.is_some_and(|next| targets.contains(&next.address));
            if *by_name
                .entry(key)
                .or_insert_with(|| is_fatal_import(code, *callee, key, end))
                || is_join
                    && *by_code
                        .entry(key)
                        .or_insert_with(|| has_no_way_out(code, end) == Some(true))
            {
                self.instructions[index].instruction.flow = Flow::Trap;
            }
        }
    }

    fn add(&mut self, code: &Code, part: Range<u64>) -> Option<()> {
        let size = part.end.checked_sub(part.start)?;
        (size <= MAX_BYTES && self.parts.len() < MAX_PARTS).then_some(())?;
        let mut bytes = vec![0; size as usize];
        code.space.memory().read_exact(part.start, &mut bytes)?;
        let mut address = part.start;
        while address < part.end {
            let first = self.operations.len() as u32;
            let rest = &bytes[(address - part.start) as usize..];
            let listed = Listed {
                address,
                instruction: arch::lower(rest, address, &mut self.operations)?,
                operations: first..self.operations.len() as u32,
            };
            address = listed.end();
            self.instructions.push(listed);
        }
        self.parts.push(part);
        Some(())
    }

    pub fn holds(&self, address: u64) -> bool {
        self.parts.iter().any(|part| part.contains(&address))
    }

    pub fn starting_at(&self, address: u64) -> Option<usize> {
        let instructions = &self.instructions;
        (instructions.binary_search_by_key(&address, |listed| listed.address)).ok()
    }

    pub fn ending_at(&self, address: u64) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, Listed::end)
            .ok()
    }

    pub fn operations(&self, index: usize) -> &[Operation] {
        let range = &self.instructions[index].operations;
        &self.operations[range.start as usize..range.end as usize]
    }
}

/// The register from which the unwind table finds the frame at an address, and how far that is from the stack pointer
/// of the function's entry.
pub(super) fn anchor(code: &mut Code, address: u64) -> Option<(Register, i64)> {
    match code.space.rule(address)?.cfa {
        CfaRule::RegisterPlus(register, offset) => {
            Some((register, (arch::PUSHED_BY_CALL as i64).wrapping_sub(offset)))
        }
        CfaRule::Expression(_) => None,
    }
}

/// A part that is entered with a frame in place is no function.
pub(super) fn function_at(code: &mut Code, entry: u64) -> Option<Range<u64>> {
    let extent = code.space.rule(entry)?.function;
    (extent.start == entry && anchor(code, entry)? == (STACK_POINTER, 0)).then_some(extent)
}

/// The code that a jump out of `function` leads to, unless the jump is a tail call.
fn cold_part(code: &mut Code, target: u64, function: &Range<u64>) -> Option<Range<u64>> {
    if plt_slot(code, target).is_some() {
        return None;
    }
    let Some(extent) = function_at(code, target) else {
        return Some(code.space.rule(target)?.function);
    };
    let jumps_back = |flow: Flow| matches!(flow, Flow::Jump(to) | Flow::Branch(to) if to != function.start && function.contains(&to));
    let flows = flows_of_small(code, &extent)?;
    flows.into_iter().any(jumps_back).then_some(extent)
}

fn flows_of_small(code: &Code, extent: &Range<u64>) -> Option<Vec<Flow>> {
    (extent.end.checked_sub(extent.start)? <= SMALL_FUNCTION).then_some(())?;
    let mut listing = Listing::default();
    listing.add(code, extent.clone())?;
    let instructions = listing.instructions.iter();
    Some(instructions.map(|listed| listed.instruction.flow).collect())
}

pub(super) fn plt_slot(code: &mut Code, address: u64) -> Option<u64> {
    let (_, entry) = code.window(CodeAddress::Exact(address))?;
    arch::plt_slot(&entry, address)
}

/// `key` is the callee, or the slot that is called through.
fn is_fatal_import(code: &mut Code, callee: Option<u64>, key: u64, end: u64) -> bool {
    let slot = callee.map_or(Some(key), |callee| plt_slot(code, callee));
    let Some(name) = slot.and_then(|slot| code.space.import(slot, end - 1)) else {
        return false;
    };
    let name = name.split('(').next().unwrap_or_default();
    NEVER_RETURN.contains(&name) || name.starts_with("std::__throw_")
}

/// Of the function that the call which ends at an address goes to.
fn has_no_way_out(code: &mut Code, end: u64) -> Option<bool> {
    let Call::To { target, .. } = code.place(CodeAddress::Return(end)).call else {
        return None;
    };
    let extent = function_at(code, target)?;
    let leaves = |flow: Flow| match flow {
        Flow::Return | Flow::ComputedJump => true,
        Flow::Jump(to) | Flow::Branch(to) => !extent.contains(&to),
        Flow::Next | Flow::Call | Flow::Trap => false,
    };
    let flows = flows_of_small(code, &extent)?;
    // Assembly may run on into the next function.
    Some(flows.last() != Some(&Flow::Next) && !flows.into_iter().any(leaves))
}

fn slot_called(operations: &[Operation]) -> Option<u64> {
    match *operations {
        [
            Operation::Load {
                from:
                    Address {
                        base: Source::Constant(base),
                        offset,
                        index: None,
                    },
                ..
            },
        ] => Some(base.wrapping_add(offset) as u64),
        _ => None,
    }
}
