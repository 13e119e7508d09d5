//! How Open MPI puts its messages to UCX: 24 bits of tag, 20 of source and 20 of the communicator's index.

use hangprobe_model::{Memory, Operation, OperationKind, Pattern};

use super::{Reading, is_pending};
use crate::bytes::Object;
use crate::communicator::Comm;
use crate::implementation::{Coverage, Queues, Reader, Request};
use crate::ucx::{self, Matching, UcpRequest};
use crate::{Call, Symbols};

const CONTEXT: u64 = (1 << 20) - 1;
const SOURCE: u64 = CONTEXT << 20;
/// The sign of the tag is always matched, so that `MPI_ANY_TAG` takes no message of a collective.
const TAG: u64 = 0x7f_ffff << 40;
/// The worker follows the table of the component's functions, whose size depends on the version.
const WORKER_OFFSETS: [u64; 2] = [200, 192];

/// `None` unless UCX carries the messages.
pub(super) fn find(symbols: &mut dyn Symbols, memory: &dyn Memory) -> Option<Matching> {
    let module = symbols.address("ompi_pml_ucx");
    let module = module.or_else(|| symbols.address_in("mca_pml_ucx.so", "ompi_pml_ucx"))?;
    let module = Object::read(memory, module, WORKER_OFFSETS[0] + 8)?;
    // The table of the component that was chosen is copied.
    (memory.read_u64(symbols.address("mca_pml")?)? == module.word(0)?).then_some(())?;
    let workers = WORKER_OFFSETS
        .into_iter()
        .filter_map(|offset| module.word(offset));
    workers
        .filter(|&worker| worker != 0)
        .find_map(|worker| Matching::find(memory, worker))
}

impl Reading<'_> {
    pub(super) fn ucx_queues(&self, matching: Matching) -> Queues {
        let is_mask = |mask: u64| [0, SOURCE, TAG, SOURCE | TAG].contains(&!mask);
        let receives = matching.receives(self.memory, is_mask);
        let mut queues = Queues {
            has_all_receives: receives.is_some(),
            ..Queues::default()
        };
        let receives = receives.into_iter().flatten();
        for receive in receives.filter(|receive| receive.tag as i64 >= 0) {
            match self.ucx_message(receive.tag, receive.mask) {
                Some(operation) => queues.pending.push(Request {
                    address: receive.address,
                    operation: Operation {
                        is_unmatched: true,
                        ..operation
                    },
                    buffer: None,
                }),
                None => queues.has_all_receives = false,
            }
        }
        if queues.has_all_receives {
            queues.coverage = Coverage::Unmatched;
        }
        for arrival in matching.arrivals(self.memory) {
            let (operation, bytes) = (self.ucx_message(arrival.tag, u64::MAX), arrival.bytes);
            queues
                .unmatched
                .extend(operation.map(|operation| Operation { bytes, ..operation }));
        }
        queues
    }

    fn ucx_message(&self, bits: u64, mask: u64) -> Option<Operation> {
        let comm = self.communicator(*self.all_comms()?.get((bits & CONTEXT) as usize)?)?;
        let pattern = |field, value| {
            if mask & field == 0 {
                Pattern::Any
            } else {
                Pattern::Is(value)
            }
        };
        let source = pattern(SOURCE, ((bits & SOURCE) >> 20) as i32);
        let tag = pattern(TAG, (bits as i64 >> 40) as i32);
        comm.message(OperationKind::Receive, Some(source), Some(tag))
    }

    fn rank_of_endpoint(&self, endpoint: u64) -> Option<u32> {
        self.rank_at(endpoint, |_, endpoint| Some(endpoint))
    }

    /// A synchronous send has a request from the pool, and any other has one in its frame. Another operation's may be
    /// left over there, so all that are found must agree.
    pub(super) fn ucx_destination(&self, call: &Call) -> Option<u32> {
        let from_pool = |&word: &u64| {
            self.object(word, "ompi_request_t").filter(is_pending)?;
            UcpRequest::before(self.memory, word)?.endpoint()
        };
        let endpoints: Vec<_> = match call.function.name() {
            "MPI_Ssend" => call.held.iter().filter_map(from_pool).collect(),
            _ => ucx::pending_sends(&call.held).collect(),
        };
        let mut ranks = endpoints
            .into_iter()
            .filter_map(|endpoint| self.rank_of_endpoint(endpoint));
        ranks
            .next()
            .filter(|&first| ranks.all(|rank| rank == first))
    }

    pub(super) fn ucx_request(&self, address: u64, comm: &Comm) -> Option<Request> {
        let (request, queues) = (UcpRequest::before(self.memory, address)?, self.queues());
        if let Some(listed) = queues
            .pending
            .iter()
            .find(|listed| request.holds(listed.address))
        {
            return (listed.operation.communicator.as_ref() == Some(&comm.described))
                .then(|| listed.clone());
        }
        let operation = match request.endpoint() {
            Some(endpoint) => Operation {
                peer: self.rank_of_endpoint(endpoint).map(Pattern::Is),
                ..comm.operation(OperationKind::Send)
            },
            None => Operation {
                is_matched: queues.has_all_receives,
                ..comm.operation(OperationKind::Receive)
            },
        };
        Some(Request {
            address,
            operation,
            buffer: None,
        })
    }
}
