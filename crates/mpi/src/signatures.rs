//! The MPI functions that may wait for other ranks, and the positions of their arguments.

/// An array of elements: the positions of its count and its datatype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Data {
    pub count: usize,
    pub datatype: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    /// A probe has none. The buffer comes just before the count.
    pub data: Option<Data>,
    pub peer: usize,
    pub tag: usize,
}

/// When no member can return from a collective before all have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Synchronizes {
    Always,
    /// Each member's result depends on the data of all, unless there is none.
    WithData,
    /// The same, where the count is an array with an element for each member.
    WithAllCounts(Data),
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Messages {
        send: Option<Message>,
        receive: Option<Message>,
        communicator: usize,
    },
    Requests {
        /// Without it there is one request.
        count: Option<usize>,
        array: usize,
        needs_any: bool,
    },
    Collective {
        communicator: usize,
        root: Option<usize>,
        /// What all members must agree on the size of: as the root gives it, and as the others do.
        data: Option<(Data, Data)>,
        synchronizes: Synchronizes,
    },
    WindowCollective {
        window: usize,
    },
    WindowLock {
        peer: usize,
        window: usize,
    },
}

const fn data(count: usize) -> Data {
    Data {
        count,
        datatype: count + 1,
    }
}

const fn message(data: Option<Data>, peer: usize) -> Option<Message> {
    Some(Message {
        data,
        peer,
        tag: peer + 1,
    })
}

const fn messages(send: Option<Message>, receive: Option<Message>, communicator: usize) -> Shape {
    Shape::Messages {
        send,
        receive,
        communicator,
    }
}

const fn requests(needs_any: bool) -> Shape {
    Shape::Requests {
        count: Some(0),
        array: 1,
        needs_any,
    }
}

const fn rooted(data: Option<(Data, Data)>, root: usize) -> Shape {
    Shape::Collective {
        communicator: root + 1,
        root: Some(root),
        data,
        synchronizes: Synchronizes::Never,
    }
}

const fn uniform(count: usize, communicator: usize, synchronizes: Synchronizes) -> Shape {
    Shape::Collective {
        communicator,
        root: None,
        data: Some((data(count), data(count))),
        synchronizes,
    }
}

const fn plain(communicator: usize, synchronizes: Synchronizes) -> Shape {
    Shape::Collective {
        communicator,
        root: None,
        data: None,
        synchronizes,
    }
}

const SEND: Shape = messages(message(Some(data(1)), 3), None, 5);
const PROBE: Shape = messages(None, message(None, 0), 2);
const ONE_REQUEST: Shape = Shape::Requests {
    count: None,
    array: 0,
    needs_any: false,
};
/// The members agree on the new communicator's context, or exchange the arguments of the call.
const CONSTRUCTOR: Shape = plain(0, Always);

use Synchronizes::{Always, Never, WithAllCounts, WithData};

/// These return at once, so only a loop around them waits.
pub(crate) const TESTS: &[(&str, Shape)] = &[
    ("MPI_Iprobe", PROBE),
    ("MPI_Improbe", PROBE),
    ("MPI_Test", ONE_REQUEST),
    ("MPI_Testall", requests(false)),
    ("MPI_Testany", requests(true)),
    ("MPI_Testsome", requests(true)),
];

pub(crate) const WAITS: &[(&str, Shape)] = &[
    ("MPI_Send", SEND),
    ("MPI_Ssend", SEND),
    ("MPI_Rsend", SEND),
    ("MPI_Recv", messages(None, message(Some(data(1)), 3), 5)),
    ("MPI_Probe", PROBE),
    ("MPI_Mprobe", PROBE),
    (
        "MPI_Sendrecv",
        messages(message(Some(data(1)), 3), message(Some(data(6)), 8), 10),
    ),
    (
        "MPI_Sendrecv_replace",
        messages(message(Some(data(1)), 3), message(Some(data(1)), 5), 7),
    ),
    ("MPI_Wait", ONE_REQUEST),
    ("MPI_Waitall", requests(false)),
    ("MPI_Waitany", requests(true)),
    ("MPI_Waitsome", requests(true)),
    ("MPI_Barrier", plain(0, Always)),
    ("MPI_Bcast", rooted(Some((data(1), data(1))), 3)),
    ("MPI_Reduce", rooted(Some((data(2), data(2))), 5)),
    ("MPI_Gather", rooted(Some((data(4), data(1))), 6)),
    ("MPI_Scatter", rooted(Some((data(1), data(4))), 6)),
    ("MPI_Gatherv", rooted(None, 7)),
    ("MPI_Scatterv", rooted(None, 7)),
    ("MPI_Allreduce", uniform(2, 5, WithData)),
    ("MPI_Allgather", uniform(4, 6, WithData)),
    ("MPI_Alltoall", uniform(4, 6, WithData)),
    ("MPI_Reduce_scatter_block", uniform(2, 5, WithData)),
    ("MPI_Scan", uniform(2, 5, Never)),
    ("MPI_Exscan", uniform(2, 5, Never)),
    (
        "MPI_Allgatherv",
        plain(
            7,
            WithAllCounts(Data {
                count: 4,
                datatype: 6,
            }),
        ),
    ),
    ("MPI_Reduce_scatter", plain(5, WithAllCounts(data(2)))),
    ("MPI_Alltoallv", plain(8, Never)),
    ("MPI_Alltoallw", plain(8, Never)),
    ("MPI_Neighbor_allgather", plain(6, Never)),
    ("MPI_Neighbor_allgatherv", plain(7, Never)),
    ("MPI_Neighbor_alltoall", plain(6, Never)),
    ("MPI_Neighbor_alltoallv", plain(8, Never)),
    ("MPI_Neighbor_alltoallw", plain(8, Never)),
    ("MPI_Comm_dup", CONSTRUCTOR),
    ("MPI_Comm_dup_with_info", CONSTRUCTOR),
    ("MPI_Comm_create", CONSTRUCTOR),
    ("MPI_Comm_split", CONSTRUCTOR),
    ("MPI_Comm_split_type", CONSTRUCTOR),
    ("MPI_Cart_create", CONSTRUCTOR),
    ("MPI_Cart_sub", CONSTRUCTOR),
    ("MPI_Graph_create", CONSTRUCTOR),
    ("MPI_Dist_graph_create", CONSTRUCTOR),
    ("MPI_Dist_graph_create_adjacent", CONSTRUCTOR),
    ("MPI_Win_create", plain(4, Never)),
    ("MPI_Win_allocate", plain(3, Never)),
    ("MPI_Win_allocate_shared", plain(3, Never)),
    ("MPI_Win_create_dynamic", plain(1, Never)),
    ("MPI_Win_fence", Shape::WindowCollective { window: 1 }),
    ("MPI_Win_lock", Shape::WindowLock { peer: 1, window: 3 }),
];
