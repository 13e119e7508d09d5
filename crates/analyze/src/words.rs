//! Says in plain words who a thread is, what it does and where.

use std::time::Duration;

use hangprobe_model::{
    Frame, FrameKind, OpenFile, Owner, Proof, SchedulerState, SystemCall, ThreadId, ThreadState,
    Wait, WaitKind, short_name,
};

use crate::conduct::{Situation, ThreadSummary};
use crate::crash::Cause;
use crate::judge::Analysis;
use crate::rules::{Kind, plain_name};

/// The kernel's clock for when a thread last ran differs between CPUs, so a shorter time would be noise.
const NOTABLE_SLEEP: Duration = Duration::from_secs(5);

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 0.95 => format!("{:.0} ms", seconds * 1e3),
        seconds if seconds < 9.95 => format!("{} s", (seconds * 10.0).round() / 10.0),
        seconds if seconds < 119.5 => format!("{seconds:.0} s"),
        seconds if seconds < 7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds if seconds < 172_800.0 => format!("{:.0} h", seconds / 3600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn capitalize(text: &str) -> String {
    let mut characters = text.chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .collect()
}

impl Analysis<'_> {
    /// Such as `thread 24453`, or `the main thread of rank 3 (pid 24438)`.
    pub fn who(&self, thread: ThreadId) -> String {
        let (info, process) = (
            &self.recording[thread].info,
            &self.recording.process_of(thread).info,
        );
        // A thread that was not given a name has its creator's.
        let main_name = self
            .recording
            .process_of(thread)
            .threads
            .first()
            .and_then(|&main| self.recording[main].info.name.as_ref());
        let name = info.python_name.as_ref().or(info
            .name
            .as_ref()
            .filter(|&name| info.tid.is_none() || Some(name) != main_name));
        let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
        let label = match info.tid {
            Some(tid) if info.is_main && self.recording.processes.len() == 1 => {
                format!("the main thread ({tid})")
            }
            _ if info.is_main => "the main thread".to_owned(),
            Some(tid) => format!("thread {tid}{name}"),
            None if self.recording.threads.len() == 1 => "the thread".to_owned(),
            None => format!("a thread{name}"),
        };
        let owner = match &process.rank {
            Some(rank) if !rank.helper => Some(format!("rank {}", rank.number)),
            _ => process
                .script
                .as_deref()
                .or(process.program.as_deref())
                .map(str::to_owned),
        };
        match (owner, process.pid) {
            _ if self.recording.processes.len() == 1 => label,
            (Some(owner), Some(pid)) => format!("{label} of {owner} (pid {pid})"),
            (Some(owner), None) => format!("{label} of {owner}"),
            (None, Some(pid)) => format!("{label} of pid {pid}"),
            (None, None) => label,
        }
    }

    /// The frame to look at first: where the user's code faulted, or made the call.
    pub fn focus(&self, thread: ThreadId) -> Option<usize> {
        let conduct = self.conduct(thread)?;
        match self.crashes[thread.index()] {
            Some(crash) => self.reader.user_frame(
                conduct.stack,
                crash.frame + usize::from(crash.cause == Cause::WildJump),
            ),
            None => self.reader.read(conduct.stack).place.user,
        }
    }

    /// Such as `transfer (bank.c:20)`.
    pub fn site(&self, thread: ThreadId) -> Option<String> {
        Some(
            self.frame_label(
                self.reader
                    .frame(self.conduct(thread)?.stack, self.focus(thread)?),
            ),
        )
    }

    pub fn frame_label(&self, frame: &Frame) -> String {
        let name = match (
            &frame.function,
            self.recording.catalog.module_of(frame),
            frame.function_offset.or(frame.offset),
        ) {
            (Some(name), ..) if frame.kind == FrameKind::Python || !name.contains(['(', '<']) => {
                name.to_string()
            }
            (Some(name), ..) => short_name(name),
            (None, Some(module), Some(offset)) => format!("{}+{offset:#x}", module.file_name()),
            (None, Some(module), None) => module.file_name().to_owned(),
            (None, None, Some(address)) => format!("{address:#x}"),
            (None, None, None) => "unknown code".to_owned(),
        };
        match (
            frame
                .file
                .as_deref()
                .and_then(|path| path.rsplit('/').next()),
            frame.line,
        ) {
            (Some(file), Some(line)) => format!("{name} ({file}:{line})"),
            _ => name,
        }
    }

    /// Fits after "it is": `spinning in MPI_Allreduce`, `blocked on a mutex`.
    pub fn activity(&self, thread: ThreadId) -> String {
        let Some(conduct) = self.conduct(thread) else {
            return "not read".to_owned();
        };
        let state = self.state(thread);
        let verb = match state {
            ThreadState::Spinning | ThreadState::Polling | ThreadState::Blocked => state.name(),
            _ => "waiting",
        };
        let runtime = conduct
            .wait
            .as_ref()
            .filter(|wait| wait.kind.is_runtime() || wait.polls);
        let in_runtime = runtime.map(|wait| {
            if wait.name == wait.what || !matches!(wait.kind, Kind::Ranks | Kind::Gpu) {
                format!("on {}", wait.what)
            } else {
                format!("in {}", wait.name)
            }
        });
        let call = conduct.sample.call.as_deref();
        if let Some(crash) = self.crashes[thread.index()] {
            return match crash.cause {
                Cause::Handler(signal) => format!("stuck in the handler of {signal}"),
                Cause::Signal(signal) => format!("stopped by {signal}"),
                Cause::WildJump => "at an address that is in no module".to_owned(),
            };
        }
        match (conduct.situation, in_runtime) {
            (Situation::Works | Situation::Trickles, Some(place))
                if state == ThreadState::Progressing =>
            {
                format!("progressing, mostly {place}")
            }
            (Situation::Works, _) => "working".to_owned(),
            (Situation::Trickles, _) => "waking now and then to do a little".to_owned(),
            (Situation::Exited, _) => "gone: it ended while observed".to_owned(),
            (Situation::Stopped, _) if conduct.sample.scheduler == SchedulerState::Traced => {
                "stopped by a debugger".to_owned()
            }
            (Situation::Stopped, _) => "stopped by a signal".to_owned(),
            (Situation::Parked, _) => {
                format!(
                    "parked as an idle {}",
                    self.reader
                        .read(conduct.stack)
                        .pool
                        .as_deref()
                        .unwrap_or_default()
                )
            }
            (Situation::Unsure, None) if conduct.is_on_cpu => "running".to_owned(),
            (Situation::Unsure, None) if self.reader.is_empty(conduct.stack) => {
                "unreadable".to_owned()
            }
            (Situation::Unsure, None) => "in no known wait".to_owned(),
            (Situation::Waits(Kind::Kernel), _) if call.is_some() => {
                format!("{verb} {}", call.map(in_call).unwrap_or_default())
            }
            (_, Some(place))
                if conduct.owned.is_none()
                    || runtime.is_some_and(|wait| wait.kind != Kind::Processes) =>
            {
                format!("{verb} {place}")
            }
            _ => self.plain_activity(conduct, verb),
        }
    }

    fn plain_activity(&self, conduct: &ThreadSummary, verb: &str) -> String {
        let call = conduct.sample.call.as_deref();
        let has_no_exit = conduct
            .evidence
            .is_some_and(|evidence| evidence.proof == Proof::EndlessLoop);
        let what = conduct.wait.as_ref().map(|wait| &*wait.what);
        match (
            conduct.situation,
            conduct
                .owned
                .or(conduct.sample.wait.as_ref())
                .map(|wait| wait.kind),
        ) {
            (_, Some(WaitKind::Gil)) => format!("{verb} on the GIL"),
            (_, Some(WaitKind::Join)) | (Situation::Waits(Kind::Join), _) => {
                "waiting for a thread or task to finish".to_owned()
            }
            (_, Some(WaitKind::Child)) | (Situation::Waits(Kind::Processes), _) => {
                "waiting for a child process".to_owned()
            }
            (_, Some(WaitKind::FileLock)) => format!("{verb} on a file lock"),
            (_, Some(WaitKind::Mutex))
                if !matches!(conduct.situation, Situation::Waits(Kind::Lock)) =>
            {
                format!("{verb} on a mutex")
            }
            (_, Some(WaitKind::PipeWrite)) => format!("{verb} writing to a full pipe"),
            (Situation::Watches { spins: true }, _) if has_no_exit => {
                "spinning in a loop that has no way out".to_owned()
            }
            (Situation::Watches { spins: true }, _) => {
                "spinning on a flag that does not change".to_owned()
            }
            (Situation::Watches { .. }, _) => {
                "polling in a loop whose condition does not change".to_owned()
            }
            (Situation::Timer, _) if conduct.woke => "in a loop that only sleeps".to_owned(),
            (Situation::Timer, _) => "sleeping".to_owned(),
            (Situation::Paced, _) => "waking on a timer to do next to nothing".to_owned(),
            (Situation::Paused, _) => "waiting for a signal".to_owned(),
            (Situation::Waits(Kind::Lock | Kind::Condition), _) => {
                format!("{verb} on {}", what.unwrap_or("a futex"))
            }
            _ => match call {
                Some(call) => format!("{verb} {}", in_call(call)).replacen(
                    "waiting reading",
                    "waiting to read",
                    1,
                ),
                None => format!("{verb} for {}", what.unwrap_or("something")),
            },
        }
    }

    /// The activity and the call site.
    pub fn doing(&self, thread: ThreadId) -> String {
        let activity = self.activity(thread);
        let (Some(conduct), Some(site)) = (self.conduct(thread), self.site(thread)) else {
            return activity;
        };
        let Some(wait) = conduct
            .wait
            .as_ref()
            .filter(|wait| activity.ends_with(&format!("in {}", wait.name)))
        else {
            return format!("{activity}, in {site}");
        };
        let entry = self
            .reader
            .entry_call(conduct.stack)
            .and_then(|frame| frame.function.as_deref())
            .map(plain_name);
        // A language binding or a decorator adds nothing.
        let says_more = |entry: &String| {
            !entry.to_lowercase().contains(&wait.name.to_lowercase()) && entry != "wrapper"
        };
        match entry.filter(says_more) {
            Some(entry) => format!("{activity} under {entry}, called from {site}"),
            None => format!("{activity}, called from {site}"),
        }
    }

    /// How long ago a thread that never woke last ran, where that is before it was first seen.
    pub fn last_ran(&self, thread: ThreadId) -> Option<Duration> {
        let before = self.recording[thread]
            .latest()?
            .asleep_before
            .filter(|&before| before >= NOTABLE_SLEEP)?;
        Some(
            before.saturating_add(
                self.recording
                    .process_of(thread)
                    .last_time
                    .unwrap_or_default(),
            ),
        )
    }

    /// Such as `thread 24453`, or `gzip (pid 4242), which was not sampled`.
    pub fn owner_label(&self, thread: ThreadId, wait: &Wait) -> String {
        if let Some(owner) = self.graph.next[thread.index()] {
            return if owner == thread {
                "this same thread".to_owned()
            } else {
                self.who(owner)
            };
        }
        let own_pid = self.recording.process_of(thread).info.pid;
        let is_own = |owner: &&Owner| matches!(owner, Owner::Process { pid, .. } | Owner::Thread { pid, .. } if Some(*pid) == own_pid);
        match wait.owners.iter().find(|owner| !is_own(owner)) {
            Some(Owner::Thread { pid, tid }) => {
                format!("thread {tid} of pid {pid}, which was not sampled")
            }
            Some(Owner::Process { pid, program }) => {
                format!("{program} (pid {pid}), which was not sampled")
            }
            Some(Owner::Exited { tid }) => format!("thread {tid}, which has exited"),
            Some(Owner::LeftInParent { tid }) => {
                format!("thread {tid}, which stayed behind in the parent at fork")
            }
            None => "this same process".to_owned(),
        }
    }

    /// Fits after "waits for": `mutex 0x4040, held by thread 7`.
    pub fn awaited(&self, thread: ThreadId, wait: &Wait) -> String {
        let (object, owner) = (object_label(wait), self.owner_label(thread, wait));
        match wait.kind {
            WaitKind::Join | WaitKind::Child => format!("the end of {owner}"),
            WaitKind::PipeRead => format!("{object}, to be written by {owner}"),
            WaitKind::PipeWrite => format!("{object}, to be read by {owner}"),
            _ => format!("{object}, held by {owner}"),
        }
    }
}

pub fn object_label(wait: &Wait) -> String {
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
        WaitKind::FileLock => format!("the lock on {}", object.unwrap_or("a file")),
        WaitKind::PipeRead => format!("data in {}", object.unwrap_or("a pipe")),
        WaitKind::PipeWrite => format!("room in {}", object.unwrap_or("a pipe")),
        WaitKind::Child => "the child's end".to_owned(),
    }
}

/// Such as `reading /scratch/in.h5 (lustre)`, or `in ioctl AMDKFD_IOC_WAIT_EVENTS on /dev/kfd`.
pub fn in_call(call: &SystemCall) -> String {
    let file = call.file.as_ref().map(
        |OpenFile {
             name, file_system, ..
         }| match file_system {
            Some(file_system) if name.starts_with('/') && !name.starts_with("/dev/") => {
                format!("{name} ({file_system})")
            }
            _ => name.to_string(),
        },
    );
    let request = call
        .request
        .as_ref()
        .map(|request| format!(" {request}"))
        .unwrap_or_default();
    match (&*call.name, file) {
        (name, Some(file)) if name.contains("read") || name.starts_with("recv") => {
            format!("reading {file}")
        }
        (name, Some(file)) if name.contains("write") || name.starts_with("send") => {
            format!("writing to {file}")
        }
        ("page fault", file) => {
            format!(
                "in a page fault{}",
                file.map(|file| format!(" on {file}")).unwrap_or_default()
            )
        }
        (name, Some(file)) => format!("in {name}{request} on {file}"),
        (name, None) => format!("in {name}{request}"),
    }
}
