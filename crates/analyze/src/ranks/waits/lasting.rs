//! The call to other ranks that a thread was in throughout a window.

use std::sync::Arc;

use hangprobe_model::OperationKind::Collective;
use hangprobe_model::{Observation, Operation, RankCall};

/// How much can be read depends on where a sample catches the thread. This gives the fullest reading, if none contradicts it.
pub(crate) fn lasting_call(recent: &[Observation]) -> Option<Arc<RankCall>> {
    let calls = || recent.iter().flat_map(|seen| &seen.rank_call);
    let fullest = calls().max_by_key(|call| {
        let known: usize = call.operations.iter().map(known_values).sum();
        (!call.needs_any, known)
    })?;
    let agrees = |call: &Arc<RankCall>| {
        let (ours, theirs) = (&fullest.operations, &call.operations);
        // Where neither may list too much or too little, a shorter list means that something has completed.
        let may_differ = fullest.needs_any || call.needs_any;
        call == fullest
            || (may_differ || ours.len() == theirs.len())
                && (is_within(ours, theirs) || is_within(theirs, ours))
    };
    calls().all(agrees).then(|| fullest.clone())
}

fn known_values(operation: &Operation) -> usize {
    let known = [
        true,
        operation.communicator.is_some(),
        operation.peer.is_some(),
        operation.tag.is_some(),
        operation.root.is_some(),
        operation.bytes.is_some(),
        operation.is_matched || operation.is_unmatched,
    ];
    known.into_iter().filter(|&is_known| is_known).count()
}

fn is_within(part: &[Operation], whole: &[Operation]) -> bool {
    part.iter()
        .all(|one| whole.iter().any(|other| may_be_same(one, other)))
}

/// Whether nothing that is known of both differs.
pub fn may_be_same(one: &Operation, other: &Operation) -> bool {
    fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
        one.zip(other).is_none_or(|(one, other)| one == other)
    }
    let id = |operation: &'_ Operation| operation.communicator.as_ref()?.id.clone();
    let is_same_kind = match (&one.kind, &other.kind) {
        (Collective { name: ours, .. }, Collective { name: theirs, .. }) => ours == theirs,
        (ours, theirs) => ours == theirs,
    };
    is_same_kind
        && agree(id(one), id(other))
        && agree(one.peer, other.peer)
        && agree(one.tag, other.tag)
        && agree(one.root, other.root)
        && agree(one.bytes, other.bytes)
        && agree(one.sequence, other.sequence)
}
