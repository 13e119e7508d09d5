//! MPICH's requests. It matches messages itself over shared memory, and leaves that to UCX or libfabric otherwise.

use hangprobe_model::{Operation, OperationKind, Pattern};

use super::Reading;
use super::communicators::Version;
use super::pools::{Handle, Kind};
use crate::bytes::Object;
use crate::implementation::{Abi, Coverage, MAX_OPERATIONS, Queues, Reader, Request, Status};
use crate::ucx::{Matching, UcpRequest};

/// In `MPIR_Request`.
const KIND: u64 = 8;
const COUNTER_ADDRESS: u64 = 16;
const COUNTER: u64 = 24;
const SEND: i32 = 1;
const RECEIVE: i32 = 2;
const PERSISTENT_SEND: i32 = 3;
const PERSISTENT_RECEIVE: i32 = 4;

/// From the communicator, which the status follows.
const SOURCE: u64 = 16;
const TAG: u64 = 20;
/// The request that stands for a persistent one while it is active.
const STARTED: u64 = 32;

/// From version 4.2 on, this says that MPICH matches the message itself. The request then ends with the arguments.
const IS_MATCHED_HERE: u64 = 248;
/// From the buffer.
const COUNT: u64 = 8;
const DATATYPE: u64 = 16;

/// The low bits of a context are set for collectives, and for the communicators that the library makes for them.
const INTERNAL_CONTEXT: i32 = 0xf;

/// In a tag for UCX, the context has 16 bits, the source 16 and the tag the rest.
const UCX_SOURCE: u64 = 0xffff << 32;
/// No tag of a program has these bits. Some report errors, and a receive may ignore those.
const UCX_ERRORS: u64 = 0xf << 28;

/// Where a receive that MPICH matches itself has its arguments.
struct Arguments {
    buffer: u64,
    context: u64,
    source: u64,
    tag: u64,
}

impl Version {
    fn communicator(self) -> u64 {
        if self == Self::V4_0 { 40 } else { 32 }
    }

    fn collective_kind(self) -> i32 {
        if self == Self::V4_0 { 10 } else { 11 }
    }

    fn arguments(self, request: &Object) -> Option<Arguments> {
        let (end, at) = (request.size(), self.communicator());
        (request.int(IS_MATCHED_HERE)? == 1).then_some(())?;
        let (buffer, context, source, tag) = match self {
            Self::V4_0 => return None,
            Self::V4_1 => (end - 32, end - 8, end - 12, end - 4),
            Self::V4_3 => (end - 32, end - 12, at + SOURCE, at + TAG),
            Self::V5 => (end - 48, end - 24, at + SOURCE, at + TAG),
        };
        let datatype = Handle(request.int(buffer + DATATYPE)? as u32);
        datatype.is_of(Kind::Datatype).then_some(Arguments {
            buffer,
            context,
            source,
            tag,
        })
    }
}

fn is_pending(request: &Object) -> bool {
    request.word(COUNTER_ADDRESS) == Some(request.address + COUNTER)
        && request.int(COUNTER) > Some(0)
}

impl Reading<'_> {
    pub(super) fn read_request(&self, handle: Handle) -> Option<Status> {
        if handle.is_null(Kind::Request) || handle.is_builtin(Kind::Request) {
            return Some(Status::Done);
        }
        let (pools, version) = (&self.library.pools, self.library.world?.layout.version);
        let mut request = pools.object(self.memory, handle, Kind::Request)?;
        (request.int(4)? > 0).then_some(())?;
        if let PERSISTENT_SEND | PERSISTENT_RECEIVE = request.int(KIND)? {
            let started = request.word(version.communicator() + STARTED)?;
            if started == 0 {
                return Some(Status::Done);
            }
            let handle = Handle(self.memory.read_u32(started)?);
            if handle.is_builtin(Kind::Request) {
                return Some(Status::Done);
            }
            request = pools
                .object(self.memory, handle, Kind::Request)
                .filter(|it| it.address == started)?;
        }
        if !is_pending(&request) {
            return (self.memory.read_u32(request.word(COUNTER_ADDRESS)?)? == 0)
                .then_some(Status::Done);
        }
        let pending = &self.queues().pending;
        if let Some(listed) = pending
            .iter()
            .find(|listed| listed.address == request.address)
        {
            return Some(Status::Pending(listed.clone()));
        }
        if request.int(KIND)? == version.collective_kind() {
            let comm = self.comm_at(request.word(version.communicator())?)?;
            let collective = Request::nonblocking_collective(request.address, &comm);
            return Some(Status::Pending(collective));
        }
        Some(Status::Pending(Request {
            address: request.address,
            operation: self.unaddressed(&request, version)?,
            buffer: None,
        }))
    }

    /// What any send or receive tells.
    fn unaddressed(&self, request: &Object, version: Version) -> Option<Operation> {
        let kind = match request.int(KIND)? {
            SEND => OperationKind::Send,
            RECEIVE => OperationKind::Receive,
            _ => return None,
        };
        let comm = self.comm_at(request.word(version.communicator())?);
        Some(comm.map_or(Operation::new(kind.clone()), |comm| comm.operation(kind)))
    }

    pub(super) fn read_queues(&self) -> Option<Queues> {
        let version = self.library.world?.layout.version;
        let mut requests = self.library.pools.in_use(self.memory, Kind::Request)?;
        requests.retain(is_pending);
        (requests.len() <= MAX_OPERATIONS).then_some(())?;
        let is_of = |kind| move |request: &&Object| request.int(KIND) == Some(kind);
        // A send keeps no destination that could be trusted.
        let sends = requests.iter().filter(is_of(SEND));
        let sends = Vec::from_iter(sends.filter_map(|send| self.unaddressed(send, version)));
        let mut queues = Queues {
            has_all_sends: sends.is_empty(),
            has_all_receives: true,
            unaddressed: sends,
            coverage: Coverage::Whole,
            ..Queues::default()
        };
        let mut carried = Vec::new();
        for request in requests.iter().filter(is_of(RECEIVE)) {
            let read = match version.arguments(request) {
                Some(arguments) => self.add_matched_here(request, &arguments, version, &mut queues),
                None => (self.ucp_request(request)).map(|ucp| carried.push((request.address, ucp))),
            };
            if read.is_none() {
                queues.has_all_receives = false;
                (queues.unaddressed).extend(self.unaddressed(request, version));
            }
        }
        if self.library.ucx.get().is_none() {
            self.library.ucx.set(
                carried
                    .first()
                    .and_then(|(_, ucp)| Matching::find(self.memory, ucp.pool)),
            );
        }
        let has_carried = match self.library.ucx.get() {
            Some(matching) => self.add_carried(matching, &carried, &mut queues).is_some(),
            None => carried.is_empty(),
        };
        if !has_carried {
            (queues.has_all_receives, queues.coverage) = (false, Coverage::Partial);
        }
        Some(queues)
    }

    fn add_matched_here(
        &self,
        request: &Object,
        arguments: &Arguments,
        version: Version,
        queues: &mut Queues,
    ) -> Option<()> {
        let (context, at) = (
            i32::from(request.short(arguments.context)?),
            version.communicator(),
        );
        if context & INTERNAL_CONTEXT != 0 {
            return Some(());
        }
        let comm = self.comm(self.handle_for(context)?)?;
        let (peer, tag) = (
            Abi::Mpich.peer(request.int(arguments.source)?),
            Abi::Mpich.tag(request.int(arguments.tag)?),
        );
        let mut operation = comm.message(OperationKind::Receive, Some(peer), Some(tag))?;
        let count = request.word(arguments.buffer + COUNT)?;
        let size = self.datatype_size(request.int(arguments.buffer + DATATYPE)? as u64);
        let bytes = size.and_then(|size| size.checked_mul(count));
        // A message that nothing has matched gets a request too, but no communicator.
        if request.word(at)? == 0 {
            operation.bytes = bytes;
            queues.unmatched.push(operation);
            return Some(());
        }
        (self.comm_at(request.word(at)?)?.described == comm.described).then_some(())?;

        (operation.count, operation.bytes) = (Some(count), bytes);
        queues.pending.push(Request {
            address: request.address,
            operation,
            buffer: request.word(arguments.buffer),
        });
        Some(())
    }

    /// UCX's request for one of MPICH's, which point to each other.
    fn ucp_request(&self, request: &Object) -> Option<UcpRequest> {
        let fields = request
            .words()
            .filter(|&(offset, word)| offset >= 128 && word >= 1 << 16);
        let mut ours = fields.filter(|&(_, word)| word != request.address);
        ours.find_map(|(_, word)| {
            let ucp = UcpRequest::before(self.memory, word)?;
            (ucp.refers_to(request.address) || self.memory.read_u64(word)? == request.address)
                .then_some(ucp)
        })
    }

    fn add_carried(
        &self,
        matching: Matching,
        carried: &[(u64, UcpRequest)],
        queues: &mut Queues,
    ) -> Option<()> {
        for arrival in matching.arrivals(self.memory) {
            let (operation, bytes) = (self.ucx_message(arrival.tag, u64::MAX), arrival.bytes);
            queues
                .unmatched
                .extend(operation.map(|operation| Operation { bytes, ..operation }));
        }
        let is_mask = |mask: u64| {
            let tag = !(mask | UCX_ERRORS) as u32;
            // No tag is negative, so no receive ignores the sign.
            [0, UCX_SOURCE].contains(&(!mask >> 32 << 32))
                && tag & tag.wrapping_add(1) == 0
                && (mask as i32) < 0
        };
        let receives = matching.receives(self.memory, is_mask)?;
        for (address, ucp) in carried {
            let operation = match receives.iter().find(|receive| ucp.holds(receive.address)) {
                Some(receive) if (receive.tag >> 48) as i32 & INTERNAL_CONTEXT != 0 => continue,
                Some(receive) => Operation {
                    is_unmatched: true,
                    ..self.ucx_message(receive.tag, receive.mask)?
                },
                // It has left the queues, and with them its envelope.
                None => Operation {
                    is_matched: true,
                    ..Operation::new(OperationKind::Receive)
                },
            };
            queues.pending.push(Request {
                address: *address,
                operation,
                buffer: None,
            });
        }
        Some(())
    }

    fn ucx_message(&self, bits: u64, mask: u64) -> Option<Operation> {
        let context =
            Some((bits >> 48) as i32).filter(|context| context & INTERNAL_CONTEXT == 0)?;
        (bits & UCX_ERRORS == 0).then_some(())?;
        let pattern = |field, value| {
            if mask & field == 0 {
                Pattern::Any
            } else {
                Pattern::Is(value)
            }
        };
        let (source, tag) = (
            pattern(UCX_SOURCE, ((bits & UCX_SOURCE) >> 32) as i32),
            pattern(1, bits as i32),
        );
        self.comm(self.handle_for(context)?)?.message(
            OperationKind::Receive,
            Some(source),
            Some(tag),
        )
    }
}
