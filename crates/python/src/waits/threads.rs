//! From Python's `Thread` objects and idents to the ids of threads.

use rustc_hash::FxHashMap;

use super::{Holder, Sleeper};
use crate::threads::Runtime;
use crate::{Object, Objects};

const MAX_THREADS: usize = 1 << 15;
/// The size of a `ThreadHandle`, which holds the event that a joiner is parked on.
const HANDLE_SIZE: u64 = 72;

impl Sleeper<'_, '_> {
    /// Until 3.12 a thread holds a lock for as long as it lives, and later it has a handle.
    pub(super) fn joined(&self, lock: Option<Object>) -> Option<Vec<u32>> {
        let is_awaited = |thread: Object| {
            if let Some(lock) = lock {
                return thread.attribute("_tstate_lock") == Some(lock);
            }
            let handle = (thread.attribute("_os_thread_handle")).or(thread.attribute("_handle"));
            let handle = handle.and_then(|handle| handle.word(0));
            (handle.zip(self.parked_on))
                .is_some_and(|(handle, event)| (handle..handle + HANDLE_SIZE).contains(&event))
        };
        let mut threads = self.frames[0].global("_active")?.items()?;
        let awaited = threads.iter().find(|&&(_, thread)| is_awaited(thread))?.1;
        // At exit they are joined in turn, and the one that comes first is no more awaited than the rest.
        let is_exiting = self.frames[0].function() == "_shutdown";
        let is_daemon = |thread: Object| thread.attribute("_daemonic")?.bool();
        threads.retain(|&(_, it)| it == awaited || is_exiting && is_daemon(it) == Some(false));
        let states = (self.objects).read(|heap| self.objects.runtime.thread_states(heap))?;
        let tids: FxHashMap<_, _> = states.iter().map(|it| (it.pthread, it.tid)).collect();
        let tid = |(ident, _): (Object, _)| *tids.get(&ident.int()?.try_into().ok()?)?;
        let others = (threads.into_iter().filter_map(tid)).filter(|&tid| tid != self.tid);
        Some(others.collect())
    }
}

impl Objects<'_> {
    /// The thread whose `get_ident()` this is, or was.
    pub(super) fn holder(&self, ident: u64) -> Option<Holder> {
        self.at(ident)?;
        let by_libc = self.read(|heap| Runtime::tid_of(heap, ident));
        let states = self.read(|heap| self.runtime.thread_states(heap))?;
        if let Some(state) = states.iter().find(|state| state.pthread == ident) {
            return state.tid.map(Holder::Thread);
        }
        // A native thread has a state only while it is in Python, and may come back.
        if by_libc.is_some_and(|tid| tid > 0) {
            return None;
        }
        Some(Holder::Gone(self.former_tid(ident)))
    }

    /// An ident is given out again, so none is taken if several threads have had it.
    fn former_tid(&self, ident: u64) -> Option<u32> {
        let all = self.module("threading")?.attribute("_dangling")?;
        let all = all.attribute("data")?.elements(MAX_THREADS)?.into_iter();
        let number = |thread: Object, name| thread.attribute(name)?.int();
        let mut threads = (all.filter_map(Object::referent))
            .filter(|&thread| number(thread, "_ident") == ident.try_into().ok());
        let only = threads.next().filter(|_| threads.next().is_none())?;
        number(only, "_native_id")?.try_into().ok()
    }
}
