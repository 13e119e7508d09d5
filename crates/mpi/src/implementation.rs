//! What differs between MPI libraries.

use std::rc::Rc;

use hangprobe_model::{Memory, Operation, OperationKind, Pattern};

use crate::Call;
use crate::communicator::Comm;

/// Of each kind, no more operations than this are read.
pub(crate) const MAX_OPERATIONS: usize = 4096;

/// The size of `pthread_mutex_t`, which both libraries put in their objects.
pub(crate) const PTHREAD_MUTEX: u64 = if cfg!(target_arch = "aarch64") {
    48
} else {
    40
};

/// The types of handles and the values of constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abi {
    OpenMpi,
    Mpich,
}

impl Abi {
    pub fn proc_null(self) -> i32 {
        match self {
            Self::OpenMpi => -2,
            Self::Mpich => -1,
        }
    }

    pub fn peer(self, rank: i32) -> Pattern<i32> {
        match (self, rank) {
            (Self::OpenMpi, -1) | (Self::Mpich, -2) => Pattern::Any,
            _ => Pattern::Is(rank),
        }
    }

    pub fn tag(self, tag: i32) -> Pattern<i32> {
        match tag {
            -1 => Pattern::Any,
            _ => Pattern::Is(tag),
        }
    }
}

pub(crate) trait Implementation {
    fn reader<'a>(&'a self, memory: &'a dyn Memory) -> Box<dyn Reader + 'a>;
}

/// Lives for one reading, and may keep what it has read for that long.
pub(crate) trait Reader {
    fn communicator(&self, handle: u64) -> Option<Rc<Comm>>;

    /// The communicator that a window keeps for itself.
    fn window(&self, handle: u64) -> Option<Rc<Comm>>;

    fn datatype_size(&self, handle: u64) -> Option<u64>;

    /// `None` for one that cannot be read, or is of an unknown kind.
    fn request(&self, handle: u64) -> Option<Status>;

    fn queues(&self) -> &Queues;

    /// The world rank to which a blocking send goes, where its frames show that and the queues do not.
    fn destination(&self, _call: &Call) -> Option<u32> {
        None
    }
}

pub(crate) enum Status {
    /// Complete, inactive or null.
    Done,
    Pending(Request),
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// Of the library's object, or of something in it.
    pub address: u64,
    pub operation: Operation,
    pub buffer: Option<u64>,
}

impl Request {
    /// The libraries do not keep which collective it is.
    pub fn nonblocking_collective(address: u64, comm: &Comm) -> Self {
        Self {
            address,
            operation: comm.operation(OperationKind::Collective {
                name: "a nonblocking collective".into(),
                synchronizes: false,
            }),
            buffer: None,
        }
    }
}

/// The program's own operations. Those that the library makes for a collective are left out.
#[derive(Default)]
pub(crate) struct Queues {
    pub pending: Vec<Request>,
    pub unmatched: Vec<Operation>,
    /// Whether `pending` has every send.
    pub has_all_sends: bool,
    /// Whether it has every receive that no message has matched yet.
    pub has_all_receives: bool,
    /// Pending operations that keep no peer. They may be a collective's.
    pub unaddressed: Vec<Operation>,
    pub coverage: Coverage,
}

/// How much of what a process has begun is in `pending` and `unaddressed` together.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Coverage {
    #[default]
    Partial,
    /// Only the receives that no message has matched.
    Unmatched,
    Whole,
}
