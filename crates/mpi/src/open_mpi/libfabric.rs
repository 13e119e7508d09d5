//! The requests of cm, with which Open MPI leaves matching to the network's library, and what its libfabric part adds.

use hangprobe_model::{OperationKind, Pattern};

use super::objects;
use super::{COMMUNICATOR, CONVERTOR, MESSAGE_TYPE, Reading, is_pending};
use crate::bytes::Object;
use crate::implementation::{Abi, Coverage, MAX_OPERATIONS, Queues, Reader, Request};

/// Each free list has the larger of two kinds, and uses it for both.
const SEND: &str = "mca_pml_cm_hvy_send_request_t";
const RECEIVE: &str = "mca_pml_cm_hvy_recv_request_t";
/// Persistent and buffered requests keep their arguments. The others do not.
const HEAVY_SEND: i32 = 0;
const THIN_SEND: i32 = 1;
const HEAVY_RECEIVE: i32 = 2;
const THIN_RECEIVE: i32 = 3;

/// From the end of the convertor, and for a send from a word later.
const PEER: u64 = 16;
const TAG: u64 = 20;

/// In `ompi_mtl_ofi_request_t`, from its pointer to the convertor.
const BACK_TO_COMMUNICATOR: u64 = 32;
const MATCH_BITS: u64 = 16;
const SOURCE_ADDRESS: u64 = 32;
const NO_ADDRESS: u64 = u64::MAX;
/// Where the source travels beside the match bits, those have 32 of tag, 2 of protocol, and then the communicator.
const CONTEXT_SHIFT: u32 = 34;

impl Reading<'_> {
    /// `None` unless cm carries the messages. A blocking call has its request on the stack, so the lists are not whole.
    pub(super) fn cm_queues(&self) -> Option<Queues> {
        let (classes, [sends, receives]) = (&self.library.classes, self.library.request_lists);
        let in_use =
            |list, class| objects::free_list(classes, self.memory, list, class, is_pending);
        let (mut requests, sends) = (in_use(receives, RECEIVE)?, in_use(sends, SEND));
        let has_sends = sends.map(|sends| requests.extend(sends)).is_some();
        let read = (requests.iter().take(MAX_OPERATIONS)).filter_map(|it| self.cm_request(it));
        let (pending, others): (_, Vec<_>) = read.partition(|it| it.operation.peer.is_some());
        Some(Queues {
            pending,
            unaddressed: others.into_iter().map(|it| it.operation).collect(),
            coverage: match has_sends && requests.len() <= MAX_OPERATIONS {
                true => Coverage::Whole,
                false => Coverage::Partial,
            },
            ..Queues::default()
        })
    }

    pub(super) fn cm_request(&self, request: &Object) -> Option<Request> {
        let rest = CONVERTOR
            + self
                .library
                .classes
                .part(self.memory, request, CONVERTOR, "opal_convertor_t")?;
        let handle = request.word(COMMUNICATOR)?;
        let comm = self.communicator(handle)?;
        let kept = |kind, at: u64| {
            let (peer, tag) = (request.int(at + PEER)?, request.int(at + TAG)?);
            comm.message(
                kind,
                Some(Abi::OpenMpi.peer(peer)),
                Some(Abi::OpenMpi.tag(tag)),
            )
        };
        let operation = match request.int(MESSAGE_TYPE)? {
            HEAVY_SEND => kept(OperationKind::Send, rest + 8)?,
            HEAVY_RECEIVE => kept(OperationKind::Receive, rest)?,
            THIN_SEND => comm.operation(OperationKind::Send),
            THIN_RECEIVE => {
                let mut operation = comm.operation(OperationKind::Receive);
                if let Some((source, tag)) = self.envelope(request, rest, handle) {
                    (tag >= 0).then_some(())?;
                    operation.peer = Some(Pattern::Is(source));
                    // The mask is not kept, so `MPI_ANY_TAG` looks the same as 0.
                    operation.tag = (tag > 0).then_some(Pattern::Is(tag));
                }
                operation
            }
            _ => return None,
        };
        Some(Request {
            address: request.address,
            operation,
            buffer: None,
        })
    }

    /// The source's world rank and the tag, where libfabric was given the source as an address.
    fn envelope(&self, request: &Object, rest: u64, comm: u64) -> Option<(u32, i32)> {
        (request.word(rest)? == request.address).then_some(())?;
        let mut fields = request.words().filter(|&(at, _)| at > rest);
        let (at, _) = fields.find(|&(at, word)| {
            word == request.address + CONVERTOR
                && request.word(at - BACK_TO_COMMUNICATOR) == Some(comm)
        })?;
        let (bits, source) = (
            request.word(at + MATCH_BITS)?,
            request.word(at + SOURCE_ADDRESS)?,
        );
        let index = usize::try_from(bits >> CONTEXT_SHIFT).ok()?;
        (source != NO_ADDRESS && self.all_comms()?.get(index) == Some(&comm)).then_some(())?;
        Some((self.rank_at(source, Self::fabric_address)?, bits as i32))
    }

    /// The endpoint is a list item, a pointer to its module, and then the address.
    fn fabric_address(&self, endpoint: u64) -> Option<u64> {
        let endpoint = self.object(endpoint, "mca_mtl_ofi_endpoint_t")?;
        endpoint.word(48).filter(|_| endpoint.size() == 56)
    }
}
