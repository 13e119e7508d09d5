//! Matches sends with receives.

use hangprobe_model::{Communicator, Operation, OperationKind, Pattern, RankCall};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// None was found, but one could have been missed.
    Unknown,
    /// Nothing that was read tells them apart.
    Maybe,
    Yes,
}

/// The sends and receives that a job's ranks have begun.
#[derive(Default)]
pub struct Messages<'a> {
    calls: FxHashMap<u32, &'a RankCall>,
    /// By the rank that has begun them, and their peer. `None` stands for any peer, or an unknown one.
    begun: FxHashMap<(u32, Option<u32>), Vec<&'a Operation>>,
    sends_to: FxHashMap<u32, Vec<&'a Operation>>,
    /// Some rank has a send whose peer is not known.
    has_unaddressed_send: bool,
    /// Some rank has a receive that may have found its message.
    has_open_receive: bool,
    is_partial: bool,
}

impl<'a> Messages<'a> {
    pub fn add(&mut self, rank: u32, call: &'a RankCall) {
        self.calls.insert(rank, call);
        self.is_partial |= call.is_partial;
        for operation in call.operations.iter().chain(&call.posted) {
            let peer = named_peer(operation);
            match (&operation.kind, peer) {
                (OperationKind::Send, Some(peer)) => {
                    self.sends_to.entry(peer).or_default().push(operation);
                }
                (OperationKind::Send, None) => self.has_unaddressed_send = true,
                (OperationKind::Receive, _) => self.has_open_receive |= !operation.is_unmatched,
                _ => continue,
            }
            self.begun.entry((rank, peer)).or_default().push(operation);
        }
    }

    /// Whether the other side of `operation`, which is in `call` of `rank`, has been begun.
    pub fn counterpart(&self, rank: u32, call: &RankCall, operation: &Operation) -> Match {
        if operation.is_matched {
            return Match::Yes;
        }
        let peer = named_peer(operation);
        let peers_call = peer.and_then(|peer| self.calls.get(&peer));
        let lists = match peer {
            Some(peer) => [Some(rank), None].map(|to| self.begun.get(&(peer, to))),
            None => [self.sends_to.get(&rank), None],
        };
        let theirs = lists.into_iter().flatten().flatten();
        let listed = theirs
            .filter(|other| other.kind != operation.kind)
            .map(|other| compare(operation, other));
        let may_be_anyones = peer.is_none()
            && match operation.kind {
                OperationKind::Send => self.has_open_receive,
                _ => self.has_unaddressed_send,
            };
        let begun = listed.chain(may_be_anyones.then_some(Match::Maybe)).max();
        let is_unmatched = operation.is_unmatched
            || peers_call.is_some_and(|theirs| is_waiting_at(theirs, rank, operation));
        let (lacks_transfers, is_partial) = match peers_call {
            Some(theirs) => (theirs.lacks_transfers, theirs.is_partial),
            None => (peer.is_none() && call.lacks_transfers, self.is_partial),
        };
        let found = match begun {
            Some(Match::Maybe) if is_unmatched => Match::Unknown,
            Some(found @ (Match::Maybe | Match::Yes)) => found,
            _ if is_unmatched => Match::No,
            _ if lacks_transfers => Match::Maybe,
            _ if is_partial => Match::Unknown,
            _ => Match::No,
        };
        // The queues are read while the library runs, so such a message may have been taken since.
        let arrived = from_peer(call, operation).map(|it| compare(operation, it).min(Match::Maybe));
        arrived.fold(found, Match::max)
    }
}

/// Whether the message that `sender` sends is among those that have matched nothing at its peer.
fn is_waiting_at(peer: &RankCall, sender: u32, send: &Operation) -> bool {
    // Only a small message has its size there, and that one's send has ended.
    let may_be_it = |message: &Operation| message.bytes.is_none_or(|it| Some(it) == send.bytes);
    send.kind == OperationKind::Send
        && peer.unmatched.iter().any(|message| {
            named_peer(message) == Some(sender)
                && compare(send, message) != Match::No
                && may_be_it(message)
        })
}

pub fn named_peer(operation: &Operation) -> Option<u32> {
    match operation.peer {
        Some(Pattern::Is(peer)) => Some(peer),
        _ => None,
    }
}

/// The first message from a receive's source that has arrived and is not the one that it wants.
pub fn near_miss<'a>(call: &'a RankCall, operation: &'a Operation) -> Option<&'a Operation> {
    from_peer(call, operation).find(|message| compare(operation, message) == Match::No)
}

fn from_peer<'a>(
    call: &'a RankCall,
    operation: &'a Operation,
) -> impl Iterator<Item = &'a Operation> {
    call.unmatched.iter().filter(|message| {
        let is_from_source = named_peer(operation).is_none() || message.peer == operation.peer;
        operation.kind == OperationKind::Receive && is_from_source
    })
}

fn compare(one: &Operation, other: &Operation) -> Match {
    let peers = match one.peer.and(other.peer) {
        Some(_) => Match::Yes,
        None => Match::Maybe,
    };
    let tags = match one.tag.zip(other.tag) {
        Some((Pattern::Is(ours), Pattern::Is(theirs))) if ours != theirs => Match::No,
        Some(_) => Match::Yes,
        None => Match::Maybe,
    };
    let communicators = (one.communicator.as_deref())
        .zip(other.communicator.as_deref())
        .map_or(Match::Maybe, |(ours, theirs)| is_same(ours, theirs));
    peers.min(tags).min(communicators)
}

fn is_same(one: &Communicator, other: &Communicator) -> Match {
    fn equal<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> Option<bool> {
        Some(one.as_ref()? == other.as_ref()?)
    }
    match (
        equal(&one.id, &other.id),
        equal(&one.members, &other.members),
    ) {
        (Some(false), _) | (_, Some(false)) => Match::No,
        (Some(true), _) => Match::Yes,
        (None, _) => Match::Maybe,
    }
}
