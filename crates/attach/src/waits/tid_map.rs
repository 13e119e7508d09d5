use std::io;
use std::sync::Arc;

use hangprobe_model::Owner;
use rustc_hash::FxHashMap;

use crate::Process;
use crate::proc::{IS_COPY, ProcDir, Task, is_gone};
use hangprobe_model::ProcessFiles;

/// Turns the thread ids that a process keeps in its memory, which are of its own namespace, into owners.
pub trait Owners {
    /// One of the process's own.
    fn live_thread(&self, inner_tid: u32) -> Option<Owner>;

    /// The owner of a lock that is private to the process. `None` if a read failed, since that shows no exit.
    fn owner(&self, inner_tid: u32) -> Option<Owner>;

    /// The owner of a lock in memory that processes share. It is not told where a namespace leaves room for doubt.
    fn shared_owner(&self, inner_tid: u32) -> Option<Owner>;
}

/// The owners in a live process.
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

    fn unlisted_owner(&self, inner_tid: u32) -> io::Result<Owner> {
        let directory = &self.process.directory;
        if let Some(tid) = self.find_in(directory, inner_tid)? {
            return Ok(Owner::Thread {
                pid: directory.pid(),
                tid,
            });
        }
        let parent = directory
            .stat(&directory.shared("stat"))?
            .ppid
            .cast_unsigned();
        let in_parent =
            ProcDir::open(parent).and_then(|parent| self.find_in(&Arc::new(parent), inner_tid));
        match in_parent {
            Ok(Some(tid)) => return Ok(Owner::LeftInParent { tid }),
            // The parent may be gone, as a daemon's is, or another user's.
            Err(error) if !is_gone(&error) && error.kind() != io::ErrorKind::PermissionDenied => {
                return Err(error);
            }
            _ => {}
        }
        // An id below the process's own was given out before the fork.
        let is_older = inner_tid < self.process.files.inner_pid();
        Ok(
            if is_older && directory.stat("stat")?.flags & IS_COPY != 0 {
                Owner::LeftInParent { tid: inner_tid }
            } else {
                Owner::Exited { tid: inner_tid }
            },
        )
    }

    fn is_in_another_namespace(&self) -> bool {
        self.process.files.inner_pid() != self.process.pid()
    }

    fn find_in(&self, process: &Arc<ProcDir>, inner_tid: u32) -> io::Result<Option<u32>> {
        let candidates = if self.is_in_another_namespace() {
            process.list_threads()?
        } else {
            vec![inner_tid]
        };
        for tid in candidates {
            match Task::new(process.clone(), tid).status() {
                Ok(status)
                    if status.inner_tid == inner_tid && !matches!(status.state, b'Z' | b'X') =>
                {
                    return Ok(Some(tid));
                }
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Owners for TidMap {
    fn live_thread(&self, inner_tid: u32) -> Option<Owner> {
        self.by_inner_tid.get(&inner_tid).map(|&tid| Owner::Thread {
            pid: self.process.pid(),
            tid,
        })
    }

    fn owner(&self, inner_tid: u32) -> Option<Owner> {
        self.live_thread(inner_tid)
            .or_else(|| self.unlisted_owner(inner_tid).ok())
    }

    fn shared_owner(&self, inner_tid: u32) -> Option<Owner> {
        let own = self.live_thread(inner_tid);
        if own.is_some() || self.is_in_another_namespace() {
            return own;
        }
        let thread = match ProcDir::open(inner_tid) {
            Ok(thread) if thread.is_alive(inner_tid) => thread,
            Err(error) if !is_gone(&error) => return None,
            _ => return Some(Owner::Exited { tid: inner_tid }),
        };
        let pid = crate::proc::field(&thread.text("status").ok()?, "Tgid")?
            .parse()
            .ok()?;
        Some(Owner::Thread {
            pid,
            tid: inner_tid,
        })
    }
}
