//! What all the threads of a process hold and run. It is read once, for all that wait.

use rustc_hash::FxHashMap;

use super::claims::Claims;
use crate::{Frame, Object, Objects, ThreadStack};

const POOL: &str = "concurrent/futures/thread.py";
const MAX_QUEUED: u64 = 1 << 14;

/// Thread ids are those of the process's own namespace.
#[derive(Default)]
pub struct Holdings {
    pub(super) locks: Claims<u32>,
    /// Inside the `with` block that takes the interpreter's lock on imports.
    pub(super) importers: Vec<u32>,
    /// By the address of the future.
    running: FxHashMap<u64, u32>,
    /// For a future that waits its turn: the index of its pool.
    queued: FxHashMap<u64, usize>,
    /// The workers of each pool that can start no more.
    pools: Vec<Vec<u32>>,
    /// Where each thread was.
    places: FxHashMap<u32, Option<u64>>,
    /// Nothing was left unread for lack of time.
    pub(super) is_whole: bool,
}

impl Holdings {
    pub fn read(objects: &Objects, threads: &[ThreadStack]) -> Self {
        objects.allow_reads(crate::reader::READS * 4);
        let mut holdings = Self::default();
        let mut pools: FxHashMap<Object, (Frame, Vec<u32>)> = FxHashMap::default();
        for stack in threads {
            holdings.places.insert(stack.tid, place(stack));
            holdings.locks.add(stack.tid, objects.frames(stack));
            for frame in objects.frames(stack) {
                if frame.is(POOL, "run") {
                    let future = frame.local("self").and_then(|it| it.attribute("future"));
                    (holdings.running).extend(future.map(|future| (future.address(), stack.tid)));
                } else if frame.is(POOL, "_worker")
                    && let Some(queue) = frame.local("work_queue")
                {
                    let (_, workers) = pools.entry(queue).or_insert((frame, Vec::new()));
                    workers.push(stack.tid);
                } else if frame.file().contains("importlib")
                    && (frame.contexts().iter()).any(|it| it.is_instance("_ImportLockContext"))
                {
                    holdings.importers.push(stack.tid);
                }
            }
        }
        for (queue, (frame, workers)) in pools {
            if is_full(&frame, workers.len()) == Some(true) {
                let items = queued_items(queue).unwrap_or_default().into_iter();
                let futures = items.filter_map(|item| item.attribute("future"));
                let index = holdings.pools.len();
                (holdings.queued).extend(futures.map(|future| (future.address(), index)));
                holdings.pools.push(workers);
            }
        }
        holdings.is_whole = !objects.is_spent();
        holdings
    }

    /// The worker that runs a `concurrent.futures.Future`, or else all of which one will.
    pub(crate) fn runners(&self, future: Object) -> Option<&[u32]> {
        let running = self.running.get(&future.address());
        (running.map(std::slice::from_ref))
            .or_else(|| Some(&self.pools[*self.queued.get(&future.address())?]))
    }

    /// Whether the thread was still where `stack` has it. If not, it may have got the lock that it waited for.
    pub(super) fn agrees_with(&self, stack: &ThreadStack) -> bool {
        self.places.get(&stack.tid) == Some(&place(stack))
    }

    pub(super) fn is_queued(&self, future: Object) -> bool {
        !self.running.contains_key(&future.address())
    }
}

fn place(stack: &ThreadStack) -> Option<u64> {
    stack.fingerprint().map(|print| print.instructions)
}

/// Whether a pool can have no workers but these.
fn is_full(worker: &Frame, workers: usize) -> Option<bool> {
    let executor = worker.local("executor_reference")?.field(0)?;
    Some(executor.is_none() || executor.attribute("_max_workers")?.int()? == workers as i64)
}

/// The items of a `SimpleQueue`.
fn queued_items(queue: Object<'_>) -> Option<Vec<Object<'_>>> {
    let (objects, queue) = (queue.objects, queue.of_type("_queue.SimpleQueue")?);
    if objects.version.0 < 13 {
        // `lst`, in which the items that were taken are `None`.
        return queue.field(16)?.elements(MAX_QUEUED as usize);
    }
    // A ring: `get_idx`, `items`, `items_cap` and `num_items`.
    let [first, items, capacity, count] = [16, 24, 32, 40].map(|offset| queue.word(offset));
    (0..count?.min(MAX_QUEUED))
        .map(|index| objects.through(items? + (first? + index).checked_rem(capacity?)? * 8))
        .collect()
}
