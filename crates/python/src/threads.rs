//! The runtime's lists of interpreters and thread states, and which thread of the process each state belongs to.

use crate::objects::Heap;
use crate::read_cache::Torn;

const MAX_INTERPRETERS: usize = 1 << 10;
const MAX_THREADS: usize = 1 << 15;

/// Where glibc's `struct pthread` has the thread's id. Debuggers rely on it, and it has never moved.
const PTHREAD_TID: u64 = if cfg!(target_arch = "x86_64") {
    0x2d0
} else {
    0xd0
};

/// Where a process keeps Python's global state.
#[derive(Clone, Copy)]
pub struct Runtime {
    pub address: u64,
    /// In the process's own namespace, as are all thread ids here.
    pub pid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadState {
    pub address: u64,
    pub interpreter: u64,
    pub pthread: u64,
    pub tid: Option<u32>,
}

impl Runtime {
    /// Newest first.
    pub fn interpreters(self, heap: &mut Heap) -> Result<Vec<u64>, Torn> {
        let first = heap
            .memory
            .word(self.address + heap.layout.first_interpreter)?;
        heap.memory
            .list(first, heap.layout.interpreter.next, MAX_INTERPRETERS)
    }

    pub fn thread_states(self, heap: &mut Heap) -> Result<Vec<ThreadState>, Torn> {
        self.newest_states(heap, MAX_THREADS)
    }

    /// A state is added at the head of its list, so while the heads stay the same no thread has a new one.
    pub fn list_heads(self, heap: &mut Heap) -> Result<Vec<ThreadState>, Torn> {
        self.newest_states(heap, 1)
    }

    fn newest_states(self, heap: &mut Heap, limit: usize) -> Result<Vec<ThreadState>, Torn> {
        let mut states = Vec::new();
        for interpreter in self.interpreters(heap)? {
            let first = heap
                .memory
                .word(interpreter + heap.layout.interpreter.first_thread)?;
            for address in heap.memory.list(first, heap.layout.thread.next, limit)? {
                let state = self.thread_state(heap, address)?;
                if state.interpreter != interpreter || states.len() == MAX_THREADS {
                    return Err(Torn);
                }
                states.push(state);
            }
        }
        Ok(states)
    }

    /// What libc has as the id of the thread with this `pthread_t`. It clears that when the thread ends.
    pub fn tid_of(heap: &mut Heap, pthread: u64) -> Result<i32, Torn> {
        heap.memory.int(pthread + PTHREAD_TID)
    }

    pub fn thread_state(self, heap: &mut Heap, address: u64) -> Result<ThreadState, Torn> {
        let (layout, memory) = (heap.layout.thread, &mut heap.memory);
        let pthread = memory.word(address + layout.pthread)?;
        let by_libc = (pthread != 0)
            .then(|| memory.int(pthread + PTHREAD_TID).ok())
            .flatten();
        let tid = match layout.native_id {
            // After a fork, Python's own record may still be the parent's.
            Some(field) if by_libc != Some(self.pid as i32) => Some(memory.int(address + field)?),
            _ => by_libc,
        };
        let tid = tid.filter(|&tid| tid > 0).map(|tid| tid as u32);
        Ok(ThreadState {
            address,
            interpreter: memory.word(address + layout.interpreter)?,
            pthread,
            tid,
        })
    }
}
