//! Reads the table through which a switch jumps.

use hangprobe_symbols::AddressSpace;

use super::operation::{COMPARISON, Operator, TARGET};
use super::state::{State, is_read_only};
use super::value::{Node, Nodes, Term, Value, apply};

const MAX_CASES: i64 = 1024;
const MAX_DEPTH: usize = 6;

/// Where a computed jump may go. `instruction` gives the function's instruction at an address.
///
/// Where the switch's size is not known, the table ends at the first entry that leads elsewhere. A case too many costs
/// only precision.
pub(super) fn cases(
    state: &State,
    nodes: &Nodes,
    space: &AddressSpace,
    instruction: impl Fn(u64) -> Option<usize>,
) -> Vec<usize> {
    let target = state.get(TARGET);
    let Some(entry) = table_entry(target, nodes, MAX_DEPTH) else {
        return Vec::new();
    };
    let Some(Node::Loaded {
        address,
        index: Some((index, _)),
        size,
        is_signed,
        ..
    }) = nodes.get(entry)
    else {
        return Vec::new();
    };
    let count = match nodes.get(state.get(COMPARISON).term) {
        Some(Node::Computed(Operator::Compare, compared, limit))
            if compared.meet(index).is_some() && limit.term == Term::Zero =>
        {
            limit.offset.saturating_add(1).clamp(0, MAX_CASES)
        }
        _ => MAX_CASES,
    };
    let start = address.offset as u64;
    let mut table = vec![0; count as usize * usize::from(size)];
    let length = match is_read_only(space.maps(), start) {
        true => space.memory().read(start, &mut table),
        false => 0,
    };
    let case = |bytes: &[u8]| {
        let number = from_bytes(bytes, is_signed);
        instruction(evaluate(target, (entry, number), nodes, MAX_DEPTH)? as u64)
    };
    let entries = table[..length].chunks_exact(size.into());
    entries.map_while(case).collect()
}

pub(super) fn from_bytes(bytes: &[u8], is_signed: bool) -> i64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    let bits = if is_signed { bytes.len() * 8 } else { 64 };
    apply(Operator::SignExtend, i64::from_le_bytes(word), bits as i64)
}

/// The load from a fixed address and an index on which the value depends.
fn table_entry(value: Value, nodes: &Nodes, depth: usize) -> Option<Term> {
    let depth = depth.checked_sub(1)?;
    match nodes.get(value.term)? {
        Node::Loaded { address, index, .. } => index.and(address.as_constant()).map(|_| value.term),
        Node::Computed(_, left, right) => {
            table_entry(left, nodes, depth).or_else(|| table_entry(right, nodes, depth))
        }
    }
}

fn evaluate(value: Value, given: (Term, i64), nodes: &Nodes, depth: usize) -> Option<i64> {
    let depth = depth.checked_sub(1)?;
    let side = |side| evaluate(side, given, nodes, depth);
    let term = match (value.term, nodes.get(value.term)) {
        (Term::Zero, _) => 0,
        (term, _) if term == given.0 => given.1,
        (_, Some(Node::Computed(operator, left, right))) => {
            apply(operator, side(left)?, side(right)?)
        }
        _ => return None,
    };
    Some(term.wrapping_add(value.offset))
}
