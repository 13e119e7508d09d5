//! The group of a wait that has no function of torch.distributed on its stack: DistributedDataParallel's backward pass,
//! and `wait()` on an asynchronous collective of Gloo.
//!
//! The C++ object that waits points to its group, or to that group's context. It counts only if exactly one group fits.

use std::sync::Arc;

use hangprobe_model::{Frame, Memory, Operation, OperationKind, RankCall};
use hangprobe_python::Objects;

use super::Counters;
use super::group::Group;

/// The reducer's group, and a work's context, lie within this many bytes of its start.
const WAITER_BYTES: u64 = 256;
/// So does a backend's vector of contexts.
const BACKEND_BYTES: u64 = 1024;
const MAX_GROUPS: usize = 256;
/// `gloo::Context` starts with the rank and the size, in some versions after a table of methods.
const CONTEXT_RANK: [u64; 2] = [0, 8];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiter {
    Reducer,
    Work,
}

impl Waiter {
    pub fn of(frame: &Frame) -> Option<Self> {
        match frame.function.as_deref()?.split('(').next()? {
            "c10d::Reducer::finalize_backward" => Some(Self::Reducer),
            "c10d::Work::wait" => Some(Self::Work),
            _ => None,
        }
    }
}

pub(crate) fn read_work(
    objects: &Objects,
    waiter: Waiter,
    address: u64,
    counters: &Counters,
    memory: &dyn Memory,
) -> Option<RankCall> {
    let held = Vec::from_iter(words(address, WAITER_BYTES, memory));
    let module = objects.module("torch.distributed.distributed_c10d")?;
    let groups =
        (module.attribute("_pg_group_ranks")?.items()).filter(|all| all.len() <= MAX_GROUPS)?;
    let has_context = |group: &Group| {
        let native = group.native.as_ref()?;
        let (backend, _) = counters.backend(native.tables, memory)?;
        let expected = u64::from(native.rank) | (group.members.len() as u64) << 32;
        let mut firsts = words(backend, BACKEND_BYTES, memory).filter_map(|it| memory.read_u64(it));
        let is_context = |context: u64| {
            (CONTEXT_RANK.iter())
                .any(|&at| memory.read_u64(context.wrapping_add(at)) == Some(expected))
        };
        firsts.find(|&it| held.contains(&it) && is_context(it))
    };
    let mut found = groups.into_iter().filter_map(|(object, _)| {
        let read = || Group::read(object, |name| module.attribute(name), memory);
        match waiter {
            Waiter::Reducer => held.contains(&object.word(0)?).then(read)?,
            Waiter::Work => read().filter(|group| has_context(group).is_some()),
        }
    });
    let group = found.next().filter(|_| found.next().is_none())?;
    let kind = OperationKind::Collective {
        name: match waiter {
            Waiter::Reducer => "all_reduce".into(),
            Waiter::Work => "an asynchronous collective".into(),
        },
        synchronizes: waiter == Waiter::Reducer,
    };
    Some(RankCall {
        operations: vec![Operation {
            communicator: Some(Arc::new(group.describe()?)),
            ..Operation::new(kind)
        }],
        is_indirect: true,
        ..RankCall::default()
    })
}

/// Those that can be pointers.
fn words(start: u64, length: u64, memory: &dyn Memory) -> impl Iterator<Item = u64> + use<> {
    let mut bytes = vec![0; length as usize];
    let length = memory.read(start, &mut bytes);
    let words = Vec::from_iter(
        bytes[..length]
            .as_chunks()
            .0
            .iter()
            .map(|&it| u64::from_le_bytes(it)),
    );
    words
        .into_iter()
        .filter(|&word| word >= 1 << 16 && word.is_multiple_of(8))
}
