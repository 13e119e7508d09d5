//! UCX's tag matching, which both libraries may leave their messages to.
//!
//! Its structures move from one release to the next, but their parts refer to each other in ways that nothing else
//! does. So each offset is found by looking for those references, and only one place may have them.

use std::ops::Range;

use hangprobe_model::Memory;

use crate::bytes::{Object, read_field, read_text};
use crate::implementation::MAX_OPERATIONS;

/// `sizeof(ucp_request_t)`, which comes just before the address that UCX hands out.
const REQUEST_SIZES: Range<u64> = 160..512;
/// How far into a worker its `ucp_tag_match_t` may be.
const WORKER_SEARCH: u64 = 4 << 10;
const HASH_SIZE: u64 = 1021;
const BUCKETS: u64 = 1024;

/// In `ucp_tag_match_t`, which starts with the queue of receives that have a wildcard.
const EXPECTED_HASH: u64 = 24;
const SEQUENCE: u64 = 32;
const UNEXPECTED: u64 = 48;
const UNEXPECTED_HASH: u64 = 64;
const MATCHING_SIZE: u64 = 72;
const QUEUE_SIZE: u64 = 24;

/// In `ucp_recv_desc_t`, which the message's header follows.
const ALL_LIST: u64 = 16;
const LENGTH: u64 = 32;
const PAYLOAD_OFFSET: u64 = 36;
const FLAGS: u64 = 40;
const DESCRIPTOR_SIZE: u64 = 48;
const EAGER: u16 = 1 << 1;
const EAGER_ONLY: u16 = 1 << 2;
const RENDEZVOUS: u16 = 1 << 6;

/// In `ucp_request_t`.
const REQUEST_FLAGS: u64 = 4;
const USER_DATA: u64 = 16;
const ENDPOINT: u64 = 24;
const COMPLETED: i32 = 1;
const SEND_TAG: i32 = 1 << 14;
const RECEIVE_TAG: i32 = 1 << 17;

/// A receive that no message has matched.
pub(crate) struct Receive {
    /// Somewhere in its `ucp_request_t`.
    pub address: u64,
    pub tag: u64,
    pub mask: u64,
}

/// A message that no receive has matched.
pub(crate) struct Arrival {
    pub tag: u64,
    pub bytes: Option<u64>,
}

/// A request that is in use.
pub(crate) struct UcpRequest {
    object: Object,
    /// The worker's pool of requests, which is part of the worker.
    pub pool: u64,
}

impl UcpRequest {
    /// An element of a pool starts with a pointer to the pool while it is in use, and the pool has a name.
    pub fn before(memory: &dyn Memory, handed_out: u64) -> Option<Self> {
        let start = handed_out.checked_sub(REQUEST_SIZES.end)?;
        let bytes = Object::read(memory, start, REQUEST_SIZES.end)?;
        let is_pool = |pool: u64| {
            let data = read_field(memory, pool, 8).and_then(|data| Object::read(memory, data, 96));
            let is_name = |(_, text)| read_text(memory, text).as_deref() == Some("ucp_requests");
            data.is_some_and(|data| {
                data.words()
                    .filter(|(_, word)| is_pointer(*word))
                    .any(is_name)
            })
        };
        // Requests are aligned to cache lines.
        let offsets = (8..=REQUEST_SIZES.end - REQUEST_SIZES.start).rev();
        let mut offsets = offsets.filter(|offset| (start + offset).is_multiple_of(64));
        offsets.find_map(|offset| {
            let pool = bytes
                .word(offset - 8)
                .filter(|&pool| is_pointer(pool) && is_pool(pool))?;
            let object = bytes.part(offset, REQUEST_SIZES.end - offset)?;
            Some(Self { object, pool })
        })
    }

    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.object.address) < self.object.size()
    }

    /// Whether the argument of its callback is this address.
    pub fn refers_to(&self, address: u64) -> bool {
        self.object.word(USER_DATA) == Some(address)
    }

    pub fn is_receive(&self) -> bool {
        self.kind() == Some(RECEIVE_TAG)
    }

    /// Where a send goes.
    pub fn endpoint(&self) -> Option<u64> {
        self.object.word(ENDPOINT).filter(|_| !self.is_receive())
    }

    fn kind(&self) -> Option<i32> {
        Some(self.object.int(REQUEST_FLAGS)? & (SEND_TAG | RECEIVE_TAG))
    }
}

/// The endpoint of whatever looks like an unfinished send among consecutive words.
pub(crate) fn pending_sends(words: &[u64]) -> impl Iterator<Item = u64> {
    words
        .windows(ENDPOINT as usize / 8 + 1)
        .filter_map(|request| {
            let flags = (request[0] >> (8 * REQUEST_FLAGS)) as i32;
            (flags & (COMPLETED | SEND_TAG | RECEIVE_TAG) == SEND_TAG).then_some(*request.last()?)
        })
}

/// A receive with a wildcard is in no bucket.
fn bucket_of(tag: u64, mask: u64) -> Option<u64> {
    (mask == u64::MAX).then_some(((tag & 0xffff_ffff) % HASH_SIZE) ^ ((tag >> 32) % HASH_SIZE))
}

fn is_pointer(word: u64) -> bool {
    (1 << 16..1 << 56).contains(&word)
}

/// The address of a worker's `ucp_tag_match_t`.
#[derive(Clone, Copy)]
pub(crate) struct Matching(u64);

impl Matching {
    /// `worker` is the worker, or a part of it that comes earlier.
    pub fn find(memory: &dyn Memory, worker: u64) -> Option<Self> {
        let bytes = Object::read_up_to(memory, worker, WORKER_SEARCH);
        // Most buckets are empty, and then point to themselves.
        let is_table = |table: u64, size: u64| {
            let buckets = Object::read(memory, table, 16 * size);
            let is_empty =
                |buckets: &Object, at| buckets.word(at * size + 8) == Some(table + at * size);
            buckets.is_some_and(|buckets| (0..16).filter(|&at| is_empty(&buckets, at)).count() >= 8)
        };
        let mut found = bytes.words().filter_map(|(offset, _)| {
            let fields = [
                8,
                EXPECTED_HASH,
                UNEXPECTED,
                UNEXPECTED + 8,
                UNEXPECTED_HASH,
            ];
            let [_, expected, _, _, unexpected] = fields.map(|field| bytes.word(offset + field));
            fields
                .iter()
                .all(|field| bytes.word(offset + field).is_some_and(is_pointer))
                .then_some(())?;
            (is_table(expected?, QUEUE_SIZE) && is_table(unexpected?, 16))
                .then_some(Self(worker + offset))
        });
        found.next()
    }

    /// `is_mask` knows the masks that the MPI library makes. `None` unless all could be read.
    pub fn receives(
        self,
        memory: &dyn Memory,
        is_mask: impl Fn(u64) -> bool,
    ) -> Option<Vec<Receive>> {
        let matching = Object::read(memory, self.0, MATCHING_SIZE)?;
        let buckets = Object::read(memory, matching.word(EXPECTED_HASH)?, BUCKETS * QUEUE_SIZE)?;
        let next_sequence = matching.word(SEQUENCE)?;
        let queues = (0..BUCKETS).map(|bucket| (&buckets, bucket * QUEUE_SIZE, Some(bucket)));
        let mut receives = Vec::new();
        for (object, offset, bucket) in std::iter::once((&matching, 0, None)).chain(queues) {
            // A queue has its head, and the address of its last link.
            let (mut next, last) = (object.word(offset)?, object.word(offset + 8)?);
            let mut link = object.address + offset;
            while link != last {
                (receives.len() < MAX_OPERATIONS).then_some(())?;
                let element = Object::read_up_to(memory, next, REQUEST_SIZES.end / 2);
                // The tag and its mask are followed by the receive's number. Other fields may hold anything.
                let mut envelopes = element.words().skip(2).filter_map(|(at, mask)| {
                    let (tag, sequence) = (element.word(at - 8)?, element.word(at + 8)?);
                    (is_mask(mask) && bucket_of(tag, mask) == bucket && sequence < next_sequence)
                        .then_some((tag, mask))
                });
                let (tag, mask) = envelopes.next()?;
                envelopes.all(|other| other == (tag, mask)).then_some(())?;
                receives.push(Receive {
                    address: next,
                    tag,
                    mask,
                });
                (link, next) = (next, element.word(0)?);
            }
        }
        Some(receives)
    }

    /// As far as the list is sound.
    pub fn arrivals(self, memory: &dyn Memory) -> Vec<Arrival> {
        let head = self.0 + UNEXPECTED;
        let (mut previous, mut next) = (head, read_field(memory, head, 8));
        let arrival = || {
            let link = next.filter(|&link| link != head)?;
            let descriptor =
                Object::read(memory, link.checked_sub(ALL_LIST)?, DESCRIPTOR_SIZE + 8)?;
            (descriptor.word(ALL_LIST)? == previous).then_some(())?;
            (previous, next) = (link, descriptor.word(ALL_LIST + 8));
            let flags = descriptor.short(FLAGS)?;
            let (length, header) = (descriptor.int(LENGTH)?, descriptor.int(PAYLOAD_OFFSET)?);
            ((flags & EAGER == 0) != (flags & RENDEZVOUS == 0)).then_some(())?;
            let bytes = u64::try_from(length.checked_sub(header)?).ok();
            Some(Arrival {
                tag: descriptor.word(DESCRIPTOR_SIZE)?,
                bytes: bytes.filter(|_| flags & EAGER_ONLY != 0),
            })
        };
        std::iter::from_fn(arrival).take(MAX_OPERATIONS).collect()
    }
}
