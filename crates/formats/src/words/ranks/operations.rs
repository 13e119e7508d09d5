//! The arguments of a call between ranks, as parts of sentences.

use hangprobe_model::{Communicator, Operation, OperationKind, Pattern, ThreadId};

use super::super::Words;
use super::label;
use crate::labels::{count, some_of};

/// Of the operations of one call.
const MAX_LISTED: usize = 3;

/// What MPI and PyTorch call the communicator of all ranks. It goes without saying.
const WORLD_NAMES: [&str; 2] = ["MPI_COMM_WORLD", "default_pg"];

impl Words<'_> {
    /// Follows what the thread is doing: `, and waits for tag 5 from rank 0`. Empty where the arguments were not read.
    pub(in crate::words) fn for_whom(&self, thread: ThreadId) -> String {
        let call = self.summary(thread).and_then(|it| it.rank_call.as_deref());
        let Some(call) = call.filter(|call| !call.operations.is_empty()) else {
            return String::new();
        };
        let awaited = call
            .operations
            .iter()
            .map(|operation| match operation.kind {
                OperationKind::Collective { .. } => {
                    format!("the other ranks{}", details(operation, false))
                }
                _ => object(operation),
            });
        format!(", and waits for {}", some_of(awaited, MAX_LISTED))
    }
}

/// Fits after "waits for": `tag 11 from rank 0`, `rank 1 to receive tag 3`.
pub(super) fn object(operation: &Operation) -> String {
    let peer = match operation.peer {
        Some(Pattern::Is(rank)) => format!("rank {rank}"),
        Some(Pattern::Any) => "any rank".to_owned(),
        None => "an unknown rank".to_owned(),
    };
    let message = match operation.tag {
        Some(Pattern::Is(tag)) => format!("tag {tag}"),
        _ => "a message".to_owned(),
    };
    let on = details(operation, false);
    match &operation.kind {
        OperationKind::Receive => format!("{message} from {peer}{on}"),
        OperationKind::Send => format!("{peer} to receive {message}{on}"),
        OperationKind::Collective { name, .. } => format!("{name}{on}"),
        OperationKind::WindowLock { holder: None } => format!("the lock of the window on {peer}"),
        OperationKind::WindowLock {
            holder: Some(holder),
        } => {
            format!("the lock of the window on {peer}, held by rank {holder}")
        }
    }
}

/// Such as ` (on dp, root 2, call 41)`. `in_full` adds what is only news where calls differ.
pub(super) fn details(operation: &Operation, in_full: bool) -> String {
    let is_news = |it: &&Communicator| {
        in_full
            || !it
                .name
                .as_deref()
                .is_some_and(|name| WORLD_NAMES.contains(&name))
    };
    let communicator = operation.communicator.as_deref().filter(is_news);
    let size = match (operation.count, operation.bytes) {
        (Some(elements), Some(bytes)) => Some(format!(
            "count {elements}, {}",
            count(bytes as usize, "byte")
        )),
        (Some(elements), None) => Some(format!("count {elements}")),
        (None, bytes) => bytes.map(|bytes| count(bytes as usize, "byte")),
    };
    let parts = [
        communicator.and_then(name).map(|name| format!("on {name}")),
        operation.root.map(|root| format!("root {root}")),
        size.filter(|_| in_full),
        operation
            .sequence
            .map(|number| format!("collective {number}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        String::new()
    } else {
        format!(" ({})", parts.join(", "))
    }
}

fn name(communicator: &Communicator) -> Option<String> {
    let id = communicator.id.as_ref().map(|id| format!(" {id}"));
    match (&communicator.name, &communicator.members) {
        (Some(name), _) => Some(name.to_string()),
        (None, Some(members)) => Some(format!(
            "communicator{} of {}",
            id.unwrap_or_default(),
            label(members)
        )),
        (None, None) => id.map(|id| format!("communicator{id}")),
    }
}

/// Such as `A message from rank 0 with tag 10 is waiting.`
pub(super) fn arrived(message: &Operation, wanted: &Operation) -> String {
    let from = match message.peer {
        Some(Pattern::Is(rank)) => format!(" from rank {rank}"),
        _ => String::new(),
    };
    let tag = match message.tag {
        Some(Pattern::Is(tag)) => format!(" with tag {tag}"),
        _ => String::new(),
    };
    let elsewhere = (message.communicator.as_deref())
        .filter(|_| message.communicator != wanted.communicator)
        .and_then(name)
        .map(|name| format!(" on {name}"));
    format!(
        "A message{from}{tag} is waiting{}.",
        elsewhere.unwrap_or_default()
    )
}
