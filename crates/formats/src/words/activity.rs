//! What a thread is doing.

use hangprobe_model::{
    Activity, CallClass, CrashCause, NamedWait, OpenFile, Resource, Role, SchedulerState,
    SystemCall, ThreadId, ThreadState, ThreadSummary, WaitKind,
};

use super::Words;
use crate::labels;

impl<'a> Words<'a> {
    /// Fits after "it is": `spinning in MPI_Allreduce`, `blocked on a mutex`.
    pub(super) fn activity(&self, thread: ThreadId) -> String {
        let Some(summary) = self.summary(thread) else {
            return "not read".to_owned();
        };
        let judged = &self.diagnosis[thread];
        let verb = match judged.state {
            state @ (ThreadState::Spinning | ThreadState::Blocked) => state.name(),
            _ => "waiting",
        };
        let is_unread = self.recording.catalog[summary.stack].frames.is_empty();
        let kernel_call = summary
            .call
            .as_deref()
            .filter(|_| summary.activity == Activity::Waits(Resource::Kernel));
        let text = match (
            summary.crash.map(|crash| crash.cause),
            summary.activity,
            &judged.role,
            kernel_call.map(in_call).or_else(|| runtime_place(summary)),
        ) {
            (Some(CrashCause::Handler(signal)), ..) => {
                return format!("stuck in the handler of {}", signal_name(signal));
            }
            (Some(CrashCause::Signal(signal)), ..) => return format!("stopped by {signal}"),
            (Some(CrashCause::WildJump), ..) => "at an address that is in no module",
            (_, Activity::Unclear, ..) if self.has_raised(thread) => "stopped by an error",
            (_, Activity::Exited, ..) => "gone: it ended while observed",
            (_, Activity::Stopped, ..) if summary.scheduler == SchedulerState::Traced => {
                "stopped by a debugger"
            }
            (_, Activity::Stopped, ..) => "stopped by a signal",
            (_, _, Role::Parked(name), _) => return format!("parked as an idle {name}"),
            (
                _,
                Activity::Works | Activity::Advances | Activity::Unclear,
                Role::Helper(name),
                _,
            ) => return format!("running as a {name}"),
            (_, Activity::Works | Activity::Advances, _, Some(place)) => {
                return format!("progressing, mostly {place}");
            }
            (_, Activity::Works, ..) => "working",
            (_, Activity::Advances, ..) if summary.details.transfer.is_some() => {
                "transferring data"
            }
            (_, Activity::Advances, ..) if judged.state == ThreadState::Polling => {
                "waking now and then"
            }
            (_, Activity::Advances, ..) => "mostly waiting, but making progress",
            (.., Some(place)) => return format!("{verb} {place}"),
            (_, Activity::Unclear, ..) if summary.is_on_cpu => "running",
            (_, Activity::Unclear, ..) if is_unread => "unreadable",
            (_, Activity::Unclear, ..) => "in no known wait",
            (_, Activity::Sleeps, ..) => "sleeping",
            (_, Activity::Polls, ..) => "polling in a loop that sleeps",
            (_, Activity::Spins, ..) => "spinning on a flag that does not change",
            (_, Activity::LoopsForever, ..) => "spinning in a loop that has no way out",
            _ if self.only_runs_tasks(thread) => "waiting in its event loop",
            (_, Activity::Waits(resource), ..) => return plain_wait(summary, resource, verb),
        };
        text.to_owned()
    }

    /// The activity and the call site.
    pub(super) fn doing(&self, thread: ThreadId) -> String {
        let activity = self.activity(thread);
        let Some((summary, site)) = self.summary(thread).zip(self.site(thread)) else {
            return activity;
        };
        let names_call = summary.crash.is_none()
            && !matches!(
                summary.activity,
                Activity::Stopped | Activity::Waits(Resource::Kernel)
            );
        if !names_call || !summary.wait.as_ref().is_some_and(is_known_by_call) {
            return format!("{activity}, in {site}");
        }
        match summary.entry.and_then(|entry| self.frame(thread, entry)) {
            Some(entry) => format!(
                "{activity} under {}, called from {site}",
                labels::name(&self.recording.catalog, entry)
            ),
            None => format!("{activity}, called from {site}"),
        }
    }
}

pub(super) fn signal_name(signal: Option<&'static str>) -> &'static str {
    signal.unwrap_or("a fatal signal")
}

fn is_known_by_call(wait: &NamedWait) -> bool {
    wait.name != wait.what && matches!(wait.resource, Some(Resource::Ranks | Resource::Gpu))
}

/// Such as `in MPI_Allreduce`, or `on DataLoader workers`.
fn runtime_place(summary: &ThreadSummary) -> Option<String> {
    let wait = summary
        .wait
        .as_ref()
        .filter(|wait| wait.is_runtime || wait.polls)?;
    match wait.resource {
        Some(Resource::Processes) if summary.owned.is_some() => None,
        _ if summary.details.lock_file.is_some() => Some(format!(
            "on the lock file {}",
            summary.details.lock_file.as_ref()?.path
        )),
        _ if is_known_by_call(wait) => Some(format!("in {}", wait.name)),
        Some(Resource::Clients | Resource::Peer | Resource::OtherNodes)
            if !wait.polls && summary.activity == Activity::Advances =>
        {
            None
        }
        _ => Some(format!("on {}", wait.what)),
    }
}

fn plain_wait(summary: &ThreadSummary, resource: Resource, verb: &str) -> String {
    let what = summary.wait.as_ref().map(|wait| &*wait.what);
    let call = summary.call.as_deref();
    match (resource, summary.owned.as_ref().map(|wait| wait.kind), call) {
        _ if summary.awaits_gil => format!("{verb} on the GIL"),
        (_, Some(WaitKind::Join), _) | (Resource::Thread, ..) => {
            "waiting for a thread or task to finish".to_owned()
        }
        (Resource::Processes, ..) => "waiting for a child process".to_owned(),
        (_, Some(WaitKind::PythonLock | WaitKind::PythonRLock), _) => {
            format!("{verb} on a Python lock")
        }
        (_, Some(WaitKind::ImportLock), _) => format!("{verb} on an import lock"),
        (_, Some(WaitKind::QueueLock), _) => format!("{verb} on a queue's write lock"),
        (_, Some(WaitKind::FileLock), _) => format!("{verb} on a file lock"),
        (Resource::Condition, Some(WaitKind::Mutex), _) => format!("{verb} on a mutex"),
        (_, Some(WaitKind::PipeWrite), _) => format!("{verb} writing to a full pipe"),
        (.., Some(call)) if call.class() == CallClass::Signal => "waiting for a signal".to_owned(),
        (
            ..,
            Some(SystemCall {
                watched: Some(files),
                ..
            }),
        ) => match (resource, files.first()) {
            (Resource::Clients, Some(file)) => format!("waiting for clients on {}", file.name),
            (Resource::Condition, _) | (_, None) => {
                format!("{verb} in an event loop that watches no socket or pipe")
            }
            (_, Some(file)) => format!("waiting for {}", file.name),
        },
        (Resource::Lock | Resource::Condition, ..)
            if call.is_none_or(|call| call.file.is_none()) =>
        {
            format!("{verb} on {}", what.unwrap_or("a futex"))
        }
        (
            ..,
            Some(
                call @ SystemCall {
                    file: Some(file), ..
                },
            ),
        ) if verb == "waiting" && call.class() == CallClass::Read => {
            format!("waiting to read {}", file.name)
        }
        (.., Some(call)) => format!("{verb} {}", in_call(call)),
        (Resource::Kernel, _, None) => "blocked in the kernel".to_owned(),
        (.., None) => format!("{verb} for {}", what.unwrap_or("something")),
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
    match (call.class(), file) {
        (CallClass::Read, Some(file)) => format!("reading {file}"),
        (CallClass::Write, Some(file)) => format!("writing to {file}"),
        (CallClass::PageFault, Some(file)) => format!("in a page fault on {file}"),
        (CallClass::PageFault, None) => "in a page fault".to_owned(),
        (_, Some(file)) => format!("in {}{request} on {file}", call.name),
        (_, None) => format!("in {}{request}", call.name),
    }
}
