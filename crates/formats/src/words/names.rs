//! What threads, places, locks and their owners are called inside a sentence.

use hangprobe_model::{Frame, Owner, ProcessId, PythonFrame, ThreadId, Wait, WaitKind};

use super::Words;
use super::chain::ChainPlace;
use crate::labels::{self, rank_number};

impl<'a> Words<'a> {
    /// Such as `thread 24453`. Of several processes, each goes by its main thread: `rank 3 (pid 24438)`.
    pub(super) fn who(&self, thread: ThreadId) -> String {
        let info = &self.recording[thread].info;
        match self.process_label(info.process) {
            Some(process) if info.is_main => process,
            Some(process) => format!("{} of {process}", self.who_in_process(thread)),
            None => self.who_in_process(thread),
        }
    }

    /// `None` where there is only one, or nothing is known of it.
    pub(super) fn process_label(&self, id: ProcessId) -> Option<String> {
        let info = &self.recording[id].info;
        let name = match rank_number(info) {
            Some(number) => Some(format!("rank {number}")),
            None => labels::program(self.recording, id).map(|name| format!("process {name}")),
        };
        match (name, info.pid) {
            _ if self.recording.processes.len() == 1 => None,
            (Some(name), Some(pid)) => Some(format!("{name} (pid {pid})")),
            (None, Some(pid)) => Some(format!("pid {pid}")),
            (name, None) => name,
        }
    }

    /// For a sentence that is about `other`, whose process need not be named again.
    fn who_beside(&self, thread: ThreadId, other: ThreadId) -> String {
        if self.recording[thread].info.process == self.recording[other].info.process {
            self.who_in_process(thread)
        } else {
            self.who(thread)
        }
    }

    pub(super) fn who_in_process(&self, thread: ThreadId) -> String {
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
        match info.tid {
            Some(tid) if info.is_main && is_alone => format!("the main thread ({tid})"),
            _ if info.is_main => "the main thread".to_owned(),
            Some(tid) => format!("thread {tid}{name}"),
            None if self.recording.threads.len() == 1 => "the thread".to_owned(),
            None => format!("a thread{name}"),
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
        let ChainPlace { location, function } = self.place(frame);
        match function {
            Some(function) => format!("{function} ({location})"),
            None => location,
        }
    }

    /// Such as `Engine.generate (server.py:12)`.
    pub fn python_frame_label(&self, frame: &PythonFrame) -> String {
        let name = labels::python_name(frame.qualified_name.as_ref().unwrap_or(&frame.function));
        let path = labels::python_path(self.diagnosis, &frame.file);
        format!("{name} ({})", labels::with_line(path, frame.line))
    }

    /// Such as `thread 24453`, or `gzip (pid 4242), which was not sampled`.
    pub(super) fn owner(&self, thread: ThreadId, wait: &Wait) -> String {
        match self.diagnosis[thread].next {
            Some((owner, _)) if owner == thread => return "this same thread".to_owned(),
            Some((owner, _)) => return self.who_beside(owner, thread),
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

    /// Fits after "waits for", where the owner is named elsewhere.
    pub(super) fn awaited_object(&self, thread: ThreadId, wait: &Wait) -> String {
        match wait.kind {
            WaitKind::Join => "a thread to end".to_owned(),
            WaitKind::Child if self.is_in_vfork(thread) => {
                "a child process to call exec".to_owned()
            }
            WaitKind::Child => "a child process to end".to_owned(),
            WaitKind::ConditionWaiters => {
                "the waiters of a condition that it is destroying".to_owned()
            }
            _ => (self.python_object(thread, wait)).unwrap_or_else(|| object(wait)),
        }
    }

    /// Fits after "waits for": `mutex 0x4040, held by thread 7`.
    pub(super) fn awaited(&self, thread: ThreadId, wait: &Wait) -> String {
        let (object, owner) = (object(wait), self.owner(thread, wait));
        if let Some(text) = self.python_awaited(thread, wait, &owner) {
            return text;
        }
        match wait.kind {
            WaitKind::Child if self.is_in_vfork(thread) => format!("{owner} to call exec"),
            WaitKind::Join | WaitKind::Child => format!("the end of {owner}"),
            WaitKind::PipeRead | WaitKind::SocketRead => {
                format!("{object}, to be written by {owner}")
            }
            WaitKind::PipeWrite | WaitKind::SocketWrite => {
                format!("{object}, to be read by {owner}")
            }
            WaitKind::ActorMethod => format!("{object}, to be run by {owner}"),
            WaitKind::ConditionWaiters => format!("{owner} to stop waiting on {object}"),
            _ => format!("{object}, held by {owner}"),
        }
    }

    fn is_in_vfork(&self, thread: ThreadId) -> bool {
        let call = self.summary(thread).and_then(|it| it.call.as_ref());
        call.is_some_and(|call| call.is_in_vfork())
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
        WaitKind::QueueLock => "a queue's write lock".to_owned(),
        WaitKind::ActorMethod => "the result of an actor's method".to_owned(),
        WaitKind::FileLock => format!("the lock on {}", object.unwrap_or("a file")),
        WaitKind::PipeRead => format!("data in {}", object.unwrap_or("a pipe")),
        WaitKind::PipeWrite => format!("room in {}", object.unwrap_or("a pipe")),
        WaitKind::SocketRead => format!("data on {}", object.unwrap_or("a socket")),
        WaitKind::SocketWrite => format!("room on {}", object.unwrap_or("a socket")),
        WaitKind::ConditionWaiters => "a condition that it is destroying".to_owned(),
        WaitKind::Child => "the child's end".to_owned(),
    }
}
