//! What threads, places, locks and their owners are called inside a sentence.

use hangprobe_model::{Frame, FrameKind, Owner, ThreadId, Wait, WaitKind, file_name, short_name};

use super::Words;
use crate::labels::{function, rank_number};

impl<'a> Words<'a> {
    /// Such as `thread 24453`, or `the main thread of rank 3 (pid 24438)`.
    pub(super) fn who(&self, thread: ThreadId) -> String {
        let (info, process) = (
            &self.recording[thread].info,
            self.recording.process_of(thread),
        );
        let is_alone = self.recording.processes.len() == 1;
        // A thread that was not given a name has its creator's.
        let main_name = process
            .threads
            .first()
            .and_then(|&main| self.recording[main].info.name.as_ref());
        let own_name = info
            .name
            .as_ref()
            .filter(|&name| info.tid.is_none() || Some(name) != main_name);
        let name = info
            .python_name
            .as_ref()
            .or(own_name)
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        let label = match info.tid {
            Some(tid) if info.is_main && is_alone => format!("the main thread ({tid})"),
            _ if info.is_main => "the main thread".to_owned(),
            Some(tid) => format!("thread {tid}{name}"),
            None if self.recording.threads.len() == 1 => "the thread".to_owned(),
            None => format!("a thread{name}"),
        };
        let process = &process.info;
        let program = || {
            process
                .script
                .as_deref()
                .or(process.program.as_deref())
                .map(str::to_owned)
        };
        match (
            rank_number(process)
                .map(|number| format!("rank {number}"))
                .or_else(program),
            process.pid,
        ) {
            _ if is_alone => label,
            (Some(owner), Some(pid)) => format!("{label} of {owner} (pid {pid})"),
            (Some(owner), None) => format!("{label} of {owner}"),
            (None, Some(pid)) => format!("{label} of pid {pid}"),
            (None, None) => label,
        }
    }

    pub(super) fn frame(&self, thread: ThreadId, index: usize) -> Option<&'a Frame> {
        self.recording
            .catalog
            .frames_of(self.summary(thread)?.stack)
            .nth(index)
    }

    /// Where the user's code is, such as `transfer (bank.c:20)`.
    pub(super) fn site(&self, thread: ThreadId) -> Option<String> {
        Some(self.frame_label(self.frame(thread, self.summary(thread)?.focus?)?))
    }

    pub(super) fn frame_label(&self, frame: &Frame) -> String {
        let name = function(&self.recording.catalog, frame);
        let has_signature = frame.function.is_some()
            && frame.kind != FrameKind::Python
            && name.contains(['(', '<']);
        let name = if has_signature {
            short_name(&name)
        } else {
            name.into_owned()
        };
        match frame.file.as_deref().zip(frame.line) {
            Some((file, line)) => format!("{name} ({}:{line})", file_name(file)),
            None => name,
        }
    }

    /// Such as `thread 24453`, or `gzip (pid 4242), which was not sampled`.
    pub(super) fn owner(&self, thread: ThreadId, wait: &Wait) -> String {
        match self.diagnosis[thread].next {
            Some((owner, _)) if owner == thread => return "this same thread".to_owned(),
            Some((owner, _)) => return self.who(owner),
            None => {}
        }
        match self.other_owner(thread, wait) {
            Some(Owner::Thread { pid, tid }) => {
                format!("thread {tid} of pid {pid}, which was not sampled")
            }
            Some(Owner::Process { pid, program }) => {
                let host = &self.recording.process_of(thread).info.host;
                let mut processes = self.recording.processes.iter().map(|process| &process.info);
                if processes.any(|info| info.pid == Some(*pid) && info.host == *host) {
                    format!("{program} (pid {pid})")
                } else {
                    format!("{program} (pid {pid}), which was not sampled")
                }
            }
            Some(Owner::Exited { tid: 0 }) => "a thread that the process no longer has".to_owned(),
            Some(Owner::Exited { tid }) => format!("thread {tid}, which has exited"),
            Some(Owner::LeftInParent { tid }) => {
                format!("thread {tid}, which stayed behind in the parent at fork")
            }
            None => "this same process".to_owned(),
        }
    }

    /// The first that is not in the waiter's own process.
    pub(super) fn other_owner<'w>(&self, thread: ThreadId, wait: &'w Wait) -> Option<&'w Owner> {
        let own_pid = self.recording.process_of(thread).info.pid;
        let is_own = |owner: &Owner| matches!(owner, Owner::Process { pid, .. } | Owner::Thread { pid, .. } if Some(*pid) == own_pid);
        wait.owners.iter().find(|owner| !is_own(owner))
    }

    /// Fits after "waits for": `mutex 0x4040, held by thread 7`.
    pub(super) fn awaited(&self, thread: ThreadId, wait: &Wait) -> String {
        let (object, owner) = (object(wait), self.owner(thread, wait));
        if let Some(text) = self.python_awaited(thread, wait, &owner) {
            return text;
        }
        match wait.kind {
            WaitKind::Join | WaitKind::Child => format!("the end of {owner}"),
            WaitKind::PipeRead | WaitKind::SocketRead => {
                format!("{object}, to be written by {owner}")
            }
            WaitKind::PipeWrite | WaitKind::SocketWrite => {
                format!("{object}, to be read by {owner}")
            }
            WaitKind::ConditionWaiters => format!("{owner} to stop waiting on {object}"),
            _ => format!("{object}, held by {owner}"),
        }
    }
}

pub(super) fn object(wait: &Wait) -> String {
    let object = wait.object.as_deref();
    match wait.kind {
        WaitKind::Mutex => {
            object.map_or("a mutex".to_owned(), |address| format!("mutex {address}"))
        }
        WaitKind::RwLock => object.map_or("a read-write lock".to_owned(), |address| {
            format!("read-write lock {address}")
        }),
        WaitKind::Join => "the thread's end".to_owned(),
        WaitKind::Gil => "the GIL".to_owned(),
        WaitKind::PythonLock => "a Lock".to_owned(),
        WaitKind::PythonRLock => "an RLock".to_owned(),
        WaitKind::ImportLock => "an import lock".to_owned(),
        WaitKind::Future => "a future".to_owned(),
        WaitKind::FileLock => format!("the lock on {}", object.unwrap_or("a file")),
        WaitKind::PipeRead => format!("data in {}", object.unwrap_or("a pipe")),
        WaitKind::PipeWrite => format!("room in {}", object.unwrap_or("a pipe")),
        WaitKind::SocketRead => format!("data on {}", object.unwrap_or("a socket")),
        WaitKind::SocketWrite => format!("room on {}", object.unwrap_or("a socket")),
        WaitKind::ConditionWaiters => "a condition that it is destroying".to_owned(),
        WaitKind::Child => "the child's end".to_owned(),
    }
}
