use std::sync::Arc;

use hangprobe_model::Owner;
use rustc_hash::FxHashMap;

use crate::Process;
use crate::proc::{ProcDir, Task};
use hangprobe_model::ProcessFiles;

/// `PF_FORKNOEXEC`: the process still runs the copy of its parent that `fork` made.
const IS_COPY: u32 = 0x40;

/// Turns the thread ids that a process keeps in its memory, which are of its own namespace, into owners.
pub struct TidMap {
    process: Arc<Process>,
    by_inner_tid: FxHashMap<u32, u32>,
}

impl TidMap {
    /// `threads` gives each live thread's inner id, and its id as we see it.
    pub fn new(process: Arc<Process>, threads: impl IntoIterator<Item = (u32, u32)>) -> Self {
        Self {
            process,
            by_inner_tid: threads.into_iter().collect(),
        }
    }

    pub fn thread_count(&self) -> usize {
        self.by_inner_tid.len()
    }

    pub(super) fn live_thread(&self, inner_tid: u32) -> Option<Owner> {
        self.by_inner_tid.get(&inner_tid).map(|&tid| Owner::Thread {
            pid: self.process.pid(),
            tid,
        })
    }

    /// The owner of a lock that is private to the process.
    pub fn owner(&self, inner_tid: u32) -> Owner {
        let directory = &self.process.directory;
        let started_since = || {
            Some(Owner::Thread {
                pid: directory.pid(),
                tid: self.find_in(directory, inner_tid)?,
            })
        };
        let left_in_parent = || {
            let parent = directory
                .stat(&directory.shared("stat"))
                .ok()?
                .ppid
                .cast_unsigned();
            Some(Owner::LeftInParent {
                tid: self.find_in(&Arc::new(ProcDir::open(parent).ok()?), inner_tid)?,
            })
        };
        // The parent may be gone, as a daemon's is. An id below the process's own was given out before the fork.
        let older_than_process = || {
            let is_copy = || {
                directory
                    .stat("stat")
                    .is_ok_and(|stat| stat.flags & IS_COPY != 0)
            };
            (inner_tid < self.process.files.inner_pid() && is_copy())
                .then_some(Owner::LeftInParent { tid: inner_tid })
        };
        (self
            .live_thread(inner_tid)
            .or_else(started_since)
            .or_else(left_in_parent)
            .or_else(older_than_process))
        .unwrap_or(Owner::Exited { tid: inner_tid })
    }

    /// The owner of a lock in memory that processes share. It is not told where a namespace leaves room for doubt.
    pub(super) fn shared_owner(&self, inner_tid: u32) -> Option<Owner> {
        let own = self.live_thread(inner_tid);
        if own.is_some() || self.is_in_another_namespace() {
            return own;
        }
        let thread = ProcDir::open(inner_tid)
            .ok()
            .filter(|thread| thread.is_alive(inner_tid));
        let Some(thread) = thread else {
            return Some(Owner::Exited { tid: inner_tid });
        };
        let pid = crate::proc::field(&thread.text("status").ok()?, "Tgid")?
            .parse()
            .ok()?;
        Some(Owner::Thread {
            pid,
            tid: inner_tid,
        })
    }

    fn is_in_another_namespace(&self) -> bool {
        self.process.files.inner_pid() != self.process.pid()
    }

    fn find_in(&self, process: &Arc<ProcDir>, inner_tid: u32) -> Option<u32> {
        let candidates = if self.is_in_another_namespace() {
            process.thread_ids()
        } else {
            vec![inner_tid]
        };
        candidates.into_iter().find(|&tid| {
            let status = Task::new(process.clone(), tid).status();
            status.is_ok_and(|status| {
                status.inner_tid == inner_tid && !matches!(status.state, b'Z' | b'X')
            })
        })
    }
}
