//! The queues of ob1, with which Open MPI matches messages itself.

use hangprobe_model::{Operation, OperationKind, Pattern, RankSet};
use rustc_hash::FxHashSet;

use super::objects::{self, HEADER, ITEM, LIST, MUTEX};
use super::{
    COMMUNICATOR, CONVERTOR, MESSAGE_TYPE, REQUEST_OBJECT, REQUEST_SIZE, Reading, is_pending,
};
use crate::bytes::Object;
use crate::implementation::{Abi, Coverage, MAX_OPERATIONS, Queues, Reader, Request};

const SEND: &str = "mca_pml_ob1_send_request_t";
const RECEIVE: &str = "mca_pml_ob1_recv_request_t";

/// In `mca_pml_base_request_t`.
const DATATYPE: u64 = REQUEST_SIZE + 24;
/// From the end of the convertor, which is larger in a build for GPUs.
const COUNT: u64 = 8;
const PEER: u64 = 16;
const TAG: u64 = 20;
const REST: u64 = 40;
const TYPE_SEND: i32 = 1;
const TYPE_RECEIVE: i32 = 2;

/// In `mca_pml_ob1_comm_t`.
const WILD_RECEIVES: u64 = HEADER + 8 + MUTEX;
const PEERS: u64 = WILD_RECEIVES + LIST + MUTEX;
const COMM_SIZE: u64 = PEERS + 24;

/// In `mca_pml_ob1_comm_proc_t`.
const SPECIFIC_RECEIVES: u64 = HEADER + 24;
const UNEXPECTED: u64 = SPECIFIC_RECEIVES + LIST;
const PEER_SIZE: u64 = UNEXPECTED + LIST;

/// In `mca_pml_ob1_recv_frag_t`, whose header follows the free list's item.
const FRAGMENT_SOURCE: u64 = ITEM + 4;
const FRAGMENT_TAG: u64 = ITEM + 8;
const FRAGMENT_LENGTH: u64 = ITEM + 16;
const EAGER: u8 = 65;
const RENDEZVOUS: u8 = 66;
const REMOTE_GET: u8 = 67;

/// How many peers' queues one reading may look at.
const MAX_PEERS: usize = 8192;

/// What the matching queues of the communicators hold.
#[derive(Default)]
struct Lists {
    receives: FxHashSet<u64>,
    unmatched: Vec<Operation>,
    /// The communicators all of whose queues were read.
    whole: FxHashSet<u64>,
    peers_read: usize,
}

impl Reading<'_> {
    pub(super) fn ob1_queues(&self) -> Queues {
        let pending = |index: usize, class| {
            let list = self.library.request_lists[index];
            objects::free_list(&self.library.classes, self.memory, list, class, is_pending)
                .filter(|requests| requests.len() <= MAX_OPERATIONS)
        };
        let (sends, receives) = (pending(0, SEND), pending(1, RECEIVE));
        let mut queues = Queues {
            has_all_sends: sends.is_some(),
            has_all_receives: receives.is_some(),
            ..Queues::default()
        };
        let mut lists = Lists::default();
        for &comm in self.all_comms().unwrap_or_default() {
            if comm != 0 && self.read_lists(comm, &mut lists).is_some() {
                lists.whole.insert(comm);
            }
        }
        let mut requests = Vec::from_iter(sends.into_iter().chain(receives).flatten());
        // A probe's request is on the stack, and in no free list.
        let mut others = lists.receives.clone();
        requests
            .iter()
            .for_each(|request| _ = others.remove(&request.address));
        let mut others = Vec::from_iter(others);
        others.sort_unstable();
        requests.extend(
            others
                .into_iter()
                .filter_map(|address| self.object(address, RECEIVE)),
        );
        for request in requests {
            match self.ob1_request(&request, &lists) {
                Some(read) => queues.pending.extend(read),
                None => (queues.has_all_sends, queues.has_all_receives) = (false, false),
            }
        }
        if queues.has_all_sends && queues.has_all_receives {
            queues.coverage = Coverage::Whole;
        }
        queues.unmatched = lists.unmatched;
        queues
    }

    /// The inner `None` is for a request that the library made for a collective, which has a negative tag.
    fn ob1_request(&self, request: &Object, lists: &Lists) -> Option<Option<Request>> {
        let classes = &self.library.classes;
        let rest = CONVERTOR + classes.part(self.memory, request, CONVERTOR, "opal_convertor_t")?;
        let class = classes.at(self.memory, request.word(0)?)?;
        (class.size_of("mca_pml_base_request_t")? == rest + REST).then_some(())?;
        let (peer, tag) = (request.int(rest + PEER)?, request.int(rest + TAG)?);
        if tag < -1 {
            return Some(None);
        }
        let (handle, request_type) = (request.word(COMMUNICATOR)?, request.int(MESSAGE_TYPE)?);
        let is_send = class.name() == SEND;
        let has_data = is_send || request_type == TYPE_RECEIVE;
        (is_send == (request_type == TYPE_SEND) && request.word(REQUEST_OBJECT)? == handle)
            .then_some(())?;
        let kind = if is_send {
            OperationKind::Send
        } else {
            OperationKind::Receive
        };
        let (peer, tag) = (Abi::OpenMpi.peer(peer), Abi::OpenMpi.tag(tag));
        let mut operation = self
            .communicator(handle)?
            .message(kind, Some(peer), Some(tag))?;
        if has_data {
            let (count, size) = (
                request.word(rest + COUNT)?,
                self.datatype_size(request.word(DATATYPE)?),
            );
            (operation.count, operation.bytes) =
                (Some(count), size.and_then(|size| size.checked_mul(count)));
        }
        operation.is_matched =
            !is_send && lists.whole.contains(&handle) && !lists.receives.contains(&request.address);
        Some(Some(Request {
            address: request.address,
            operation,
            buffer: request.word(rest).filter(|_| has_data),
        }))
    }

    fn read_lists(&self, comm: u64, lists: &mut Lists) -> Option<()> {
        let list = |owner: &Object, offset| {
            objects::list(&self.library.classes, self.memory, owner, offset)
        };
        let matching = self
            .comm_object(comm)?
            .word(self.library.layout.messaging)?;
        let matching = self
            .object(matching, "mca_pml_ob1_comm_t")
            .filter(|it| it.size() == COMM_SIZE)?;
        lists.receives.extend(list(&matching, WILD_RECEIVES)?);
        let count = matching
            .word(PEERS + 8)
            .filter(|&count| count <= RankSet::MAX_SIZE.into())?;
        let peers = Object::read(self.memory, matching.word(PEERS)?, count * 8)?;
        for (offset, peer) in peers.words().filter(|&(_, peer)| peer != 0) {
            lists.peers_read += 1;
            (lists.peers_read <= MAX_PEERS && lists.receives.len() <= MAX_OPERATIONS)
                .then_some(())?;
            let peer = self
                .object(peer, "mca_pml_ob1_comm_proc_t")
                .filter(|it| it.size() == PEER_SIZE)?;
            lists.receives.extend(list(&peer, SPECIFIC_RECEIVES)?);
            if lists.unmatched.len() < MAX_OPERATIONS {
                let fragments = list(&peer, UNEXPECTED).unwrap_or_default().into_iter();
                let source = (offset / 8) as i32;
                lists
                    .unmatched
                    .extend(fragments.filter_map(|at| self.fragment(at, comm, source)));
            }
        }
        Some(())
    }

    fn fragment(&self, address: u64, comm: u64, source: i32) -> Option<Operation> {
        let fragment = self.object(address, "mca_pml_ob1_recv_frag_t")?;
        (fragment.int(FRAGMENT_SOURCE)? == source).then_some(())?;
        let bytes = match fragment.byte(ITEM)? {
            EAGER => None,
            RENDEZVOUS | REMOTE_GET => fragment.word(FRAGMENT_LENGTH),
            _ => return None,
        };
        let (source, tag) = (
            Pattern::Is(source),
            Pattern::Is(fragment.int(FRAGMENT_TAG)?),
        );
        let operation =
            self.communicator(comm)?
                .message(OperationKind::Receive, Some(source), Some(tag))?;
        Some(Operation { bytes, ..operation })
    }
}
