//! What a call that waits for other ranks is about. A value that could not be read and checked is absent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::RankSet;

/// Every rank number in it is a rank of the whole job, whatever the communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RankCall {
    /// What the call still waits for. Empty where that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<Operation>,
    /// The call may return before all of `operations` are done, as `MPI_Waitany` does, or there may be more than were read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_any: bool,
    /// The operations run on a GPU, in turn with other work, so the call may be waiting for something earlier.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_device: bool,
    /// The operations were begun by an earlier call, and others of the process may be under way beside them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_indirect: bool,
    /// The process's other sends and receives that have begun and not ended, also those whose peer is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posted: Vec<Operation>,
    /// Messages that have arrived and matched no receive. Each is given as a receive from its sender.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<Operation>,
    /// The library's queues could not be read, or were too long to list.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// The queues show only what has matched nothing, so `posted` lacks sends, and receives whose data is on the way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_transfers: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    pub kind: OperationKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub communicator: Option<Arc<Communicator>>,
    /// The source of a receive or a probe, the destination of a send, or the target of a window's lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Pattern<u32>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<Pattern<i32>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<u32>,
    /// In elements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// `count` times the size of the datatype. Ranks may describe the same data by different counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// How many collectives the rank has begun on this communicator, this one included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    /// The receive has found its message, and only the data is still on the way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_matched: bool,
    /// The receive is known not to have found one. With neither of the two, the library does not tell.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unmatched: bool,
}

impl Operation {
    pub fn new(kind: OperationKind) -> Self {
        Self {
            kind,
            communicator: None,
            peer: None,
            tag: None,
            root: None,
            count: None,
            bytes: None,
            sequence: None,
            is_matched: false,
            is_unmatched: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    Send,
    /// Or a probe.
    Receive,
    Collective {
        /// The same from every language, such as `MPI_Allreduce` or `all_reduce`.
        name: Arc<str>,
        /// No member returns before all have come. From a broadcast or a reduction, some may.
        synchronizes: bool,
    },
    /// It waits for whichever rank holds the lock of the window at `peer`.
    WindowLock {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        holder: Option<u32>,
    },
}

/// A source or a tag, which a receive may leave open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern<T> {
    Any,
    Is(T),
}

/// An MPI communicator, or a process group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Communicator {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    /// The same on all members, and different for any other communicator of the same members.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u32>,
    /// Absent for an intercommunicator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<RankSet>,
}
