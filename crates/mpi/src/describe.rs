//! Puts a call's arguments and the library's queues together.

use std::hash::Hash;
use std::iter::repeat_n;
use std::rc::Rc;

use hangprobe_model::{Memory, Operation, OperationKind, Pattern, RankCall};
use rustc_hash::FxHashSet;

use crate::Call;
use crate::bytes::Object;
use crate::communicator::Comm;
use crate::implementation::{Abi, Coverage, MAX_OPERATIONS, Reader, Request, Status};
use crate::signatures::{Data, Message, Shape, Synchronizes};

/// No more of each list than this goes into a sample.
const MAX_LISTED: usize = 256;

/// What one call waits for.
#[derive(Default)]
struct Wait {
    operations: Vec<Operation>,
    needs_any: bool,
    /// The kinds of its own requests that are among the queues' `unaddressed` ones.
    unaddressed: Vec<OperationKind>,
}

/// One direction of a point-to-point call.
struct Half {
    operation: Operation,
    /// `None` where the queues do not tell.
    is_pending: Option<bool>,
}

struct Describer<'a> {
    call: &'a Call,
    abi: Abi,
    reader: &'a dyn Reader,
    memory: &'a dyn Memory,
}

pub(crate) fn describe(
    calls: &[Call],
    abi: Abi,
    reader: &dyn Reader,
    memory: &dyn Memory,
) -> Option<RankCall> {
    let (mut described, queues) = (RankCall::default(), reader.queues());
    let mut unaddressed = queues.unaddressed.clone();
    for call in calls {
        let describer = Describer {
            call,
            abi,
            reader,
            memory,
        };
        let wait = describer.wait().unwrap_or_default();
        // A loop may test other things too, and end on any of them.
        described.needs_any |= wait.needs_any || call.function.is_test();
        described.operations.extend(wait.operations);
        for kind in wait.unaddressed {
            // Which one is the call's own cannot be told, so those that are left keep only their kind.
            let others = unaddressed.extract_if(.., |it| it.kind == kind).count();
            unaddressed.extend(repeat_n(Operation::new(kind), others.saturating_sub(1)));
        }
    }
    let own: FxHashSet<_> = described.operations.iter().map(envelope).collect();
    let posted = queues.pending.iter().map(|request| &request.operation);
    let posted = (posted.chain(&unaddressed)).filter(|it| !own.contains(&envelope(it)));
    described.posted = shortened(posted.cloned().collect());
    described.unmatched = shortened(queues.unmatched.clone());
    let operations = std::mem::take(&mut described.operations);
    let is_cut = operations.len() > MAX_LISTED || described.posted.len() == MAX_LISTED;
    // To leave out one of several ways in which a wait can end would be to show a dead end where there is none.
    if !described.needs_any || operations.len() <= MAX_LISTED {
        described.operations = shortened(operations);
    }
    described.needs_any &= !described.operations.is_empty();
    (described != RankCall::default()).then_some(RankCall {
        is_partial: is_cut || queues.coverage == Coverage::Partial,
        lacks_transfers: queues.coverage == Coverage::Unmatched,
        ..described
    })
}

/// What a message is matched by. The library may have several requests for one operation.
fn envelope(operation: &Operation) -> impl Hash + Eq + use<> {
    let id = operation.communicator.as_ref().map(|comm| comm.id.clone());
    (operation.kind.clone(), id, operation.peer, operation.tag)
}

fn shortened(mut operations: Vec<Operation>) -> Vec<Operation> {
    operations.dedup();
    operations.truncate(MAX_LISTED);
    operations
}

impl Describer<'_> {
    /// `None` where an argument that is needed is unknown, or any that is known makes no sense.
    fn wait(&self) -> Option<Wait> {
        let only = |operation| Wait {
            operations: vec![operation],
            ..Wait::default()
        };
        let collective = |synchronizes| OperationKind::Collective {
            name: self.call.function.name().into(),
            synchronizes,
        };
        match self.call.function.shape() {
            Shape::Messages {
                send,
                receive,
                communicator,
            } => self.messages(send, receive, communicator),
            Shape::Requests {
                count,
                array,
                needs_any,
            } => {
                let count = count.map_or(Some(1), |count| self.call.int(count))?;
                self.requests(self.call.word(array)?, count.try_into().ok()?, needs_any)
            }
            Shape::Collective {
                communicator,
                root,
                data,
                synchronizes,
            } => {
                let comm = self.reader.communicator(self.call.word(communicator)?)?;
                if comm.is_inter {
                    // Its two groups give different roots and counts.
                    return Some(only(comm.operation(collective(false))));
                }
                let root = root.and_then(|root| self.call.int(root));
                let data = data.and_then(|(at_root, elsewhere)| match at_root == elsewhere {
                    true => Some(at_root),
                    false => Some(if root? == comm.rank? {
                        at_root
                    } else {
                        elsewhere
                    }),
                });
                let (count, bytes) = self.amount(data)?;
                let synchronizes = match synchronizes {
                    Synchronizes::Always => true,
                    Synchronizes::WithData => bytes.or(count).is_some_and(|amount| amount > 0),
                    Synchronizes::WithAllCounts(data) => {
                        self.has_all_counts(data, &comm) == Some(true)
                    }
                    Synchronizes::Never => false,
                };
                let root = match root {
                    Some(root) => Some(comm.peers.world_rank(root)?),
                    None => None,
                };
                Some(only(Operation {
                    root,
                    count,
                    bytes,
                    ..comm.operation(collective(synchronizes))
                }))
            }
            Shape::WindowCollective { window } => {
                let comm = self.reader.window(self.call.word(window)?)?;
                Some(only(comm.operation(collective(false))))
            }
            Shape::WindowLock { peer, window } => {
                let comm = self.reader.window(self.call.word(window)?)?;
                let kind = OperationKind::WindowLock { holder: None };
                Some(only(comm.message(
                    kind,
                    self.call.int(peer).map(Pattern::Is),
                    None,
                )?))
            }
        }
    }

    /// The count and the bytes. `None` for a negative count.
    fn amount(&self, data: Option<Data>) -> Option<(Option<u64>, Option<u64>)> {
        let Some((data, count)) = data.and_then(|data| Some((data, self.call.word(data.count)?)))
        else {
            return Some((None, None));
        };
        i64::try_from(count).ok()?;
        let size = self.element_size(data);
        Some((Some(count), size.and_then(|size| size.checked_mul(count))))
    }

    fn element_size(&self, data: Data) -> Option<u64> {
        self.reader.datatype_size(self.call.word(data.datatype)?)
    }

    fn has_all_counts(&self, data: Data, comm: &Comm) -> Option<bool> {
        let width = if self.call.function.has_large_counts {
            8
        } else {
            4
        };
        let size = u64::from(comm.described.size?);
        let counts = Object::read(self.memory, self.call.word(data.count)?, size * width)?;
        let mut offsets = (0..size).map(|member| member * width);
        Some(
            self.element_size(data) != Some(0)
                && offsets.all(|offset| counts.int(offset) > Some(0)),
        )
    }

    fn requests(&self, array: u64, count: usize, needs_any: bool) -> Option<Wait> {
        (count <= MAX_OPERATIONS || !needs_any).then_some(())?;
        let width = if self.abi == Abi::OpenMpi { 8 } else { 4 };
        let handles = Object::read(self.memory, array, count.min(MAX_OPERATIONS) as u64 * width)?;
        let mut wait = Wait {
            needs_any,
            ..Wait::default()
        };
        for offset in (0..handles.size()).step_by(width as usize) {
            let handle = match self.abi {
                Abi::OpenMpi => handles.word(offset)?,
                Abi::Mpich => handles.int(offset)? as u64,
            };
            if wait.operations.len() > MAX_LISTED {
                break;
            }
            match self.reader.request(handle) {
                Some(Status::Done) => {}
                Some(Status::Pending(request)) => wait.operations.push(request.operation),
                // It might be the one that ends the wait.
                None if needs_any => return None,
                None => {}
            }
        }
        Some(wait)
    }

    fn messages(
        &self,
        send: Option<Message>,
        receive: Option<Message>,
        communicator: usize,
    ) -> Option<Wait> {
        let comm = match self.call.word(communicator) {
            Some(handle) => Some(self.reader.communicator(handle)?),
            None => None,
        };
        let is_alone = send.is_none() || receive.is_none();
        let mut halves = Vec::new();
        for (kind, message) in [
            (OperationKind::Send, send),
            (OperationKind::Receive, receive),
        ] {
            let is_null =
                |message: &Message| self.call.int(message.peer) == Some(self.abi.proc_null());
            if let Some(message) = message.filter(|message| !is_null(message)) {
                halves.push(self.half(kind, message, comm.as_ref(), is_alone)?);
            }
        }
        let is_certain = halves.iter().any(|half| half.is_pending == Some(true));
        // The call has not returned, so one of them is pending, if only because its data is still on the way.
        let wanted = [Some(true), None, Some(false)]
            .into_iter()
            .find(|&wanted| halves.iter().any(|half| half.is_pending == wanted))?;
        halves.retain(|half| half.is_pending == wanted);
        // MPICH has a request in its pools for a blocking call too, but none for a probe.
        let is_pooled = self.abi == Abi::Mpich && receive.is_none_or(|it| it.data.is_some());
        let unaddressed = match &halves[..] {
            [only] if is_pooled && wanted.is_none() => vec![only.operation.kind.clone()],
            _ => Vec::new(),
        };
        Some(Wait {
            unaddressed,
            needs_any: halves.len() > 1 && !is_certain,
            operations: halves.into_iter().map(|half| half.operation).collect(),
        })
    }

    fn half(
        &self,
        kind: OperationKind,
        message: Message,
        comm: Option<&Rc<Comm>>,
        is_alone: bool,
    ) -> Option<Half> {
        let call = self.call;
        let peer = call.int(message.peer).map(|peer| self.abi.peer(peer));
        let tag = call.int(message.tag).map(|tag| self.abi.tag(tag));
        let mut operation = match comm {
            Some(comm) => comm.message(kind.clone(), peer, tag)?,
            None => Operation::new(kind.clone()),
        };
        (operation.count, operation.bytes) = self.amount(message.data)?;
        // A probe returns as soon as it has found a message.
        operation.is_unmatched = message.data.is_none();
        let mut half = Half {
            operation,
            is_pending: None,
        };
        if call.function.is_test() {
            return Some(half);
        }

        if kind == OperationKind::Send && peer.is_none() && is_alone {
            half.operation.peer = self.reader.destination(call).map(Pattern::Is);
        }
        let queues = self.reader.queues();
        // MPI_Sendrecv_replace copies one of its halves.
        let buffer = message.data.and_then(|data| call.word(data.count - 1));
        let buffer = buffer.filter(|_| call.function.name() != "MPI_Sendrecv_replace");
        let is_probe = message.data.is_none();
        let is_own = |request: &&Request| call.frames.contains(&request.address);
        let mut candidates = Vec::from_iter(queues.pending.iter().filter(|request| {
            let other = &request.operation;
            other.kind == kind
                && agree(&other.communicator, &half.operation.communicator)
                && agree(&other.peer, &half.operation.peer)
                && agree(&other.tag, &half.operation.tag)
                && agree(&request.buffer, &buffer)
                && (!is_probe || is_own(request))
        }));
        let is_whole = match kind {
            OperationKind::Send => queues.has_all_sends,
            _ => queues.has_all_receives,
        };
        if candidates.is_empty() && is_whole && !is_probe {
            half.is_pending = Some(false);
            half.operation.is_matched = kind == OperationKind::Receive && is_alone;
        }
        // Any request with the same envelope is pending for the same reason.
        let is_alike = |it: &&&Request| envelope(&it.operation) == envelope(&half.operation);
        if let Some(alike) = candidates.iter().find(is_alike)
            && peer.and(tag).is_some()
        {
            half.is_pending = Some(true);
            half.operation.is_unmatched |= alike.operation.is_unmatched;
        }
        if candidates.iter().any(is_own) {
            candidates.retain(is_own);
        } else if candidates.len() > 1 {
            candidates.retain(|request| call.held.contains(&request.address));
        }
        let [request] = candidates[..] else {
            return Some(half);
        };
        // Another operation could be taken for the call's own, if that is done or could not be read.
        let is_identified = is_own(&request)
            || request.buffer.is_some() && request.buffer == buffer
            || request.operation.peer.is_some() && half.operation.peer.is_some() && tag.is_some()
            || is_alone && is_whole && call.held.contains(&request.address);
        if is_identified {
            let (ours, theirs) = (&mut half.operation, request.operation.clone());
            ours.communicator = ours.communicator.take().or(theirs.communicator);
            ours.peer = ours.peer.or(theirs.peer);
            ours.tag = ours.tag.or(theirs.tag);
            ours.count = ours.count.or(theirs.count);
            ours.bytes = ours.bytes.or(theirs.bytes);
            ours.is_matched = theirs.is_matched;
            ours.is_unmatched |= theirs.is_unmatched;
            half.is_pending = Some(true);
        }
        Some(half)
    }
}

fn agree<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
    one.is_none() || other.is_none() || one == other
}
