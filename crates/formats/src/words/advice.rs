//! What to check next. It follows from a finding's kind and facts, and is left out where they do not support it.

use hangprobe_model::{
    Activity, Finding, FindingKind, Liveness, Owner, Resource, Role, StackEnd, ThreadId, WaitKind,
};

use super::Words;

impl Words<'_> {
    /// For a finding whose cause is `thread`. `is_awaited` says that others wait for it.
    pub(super) fn advice(
        &self,
        thread: ThreadId,
        kind: FindingKind,
        is_awaited: bool,
    ) -> Option<String> {
        let (summary, judged) = (self.summary(thread)?, &self.diagnosis[thread]);
        let other_owner = summary
            .owned
            .as_deref()
            .and_then(|wait| self.other_owner(thread, wait));
        let is_timed = self.is_timed(thread);
        let is_lone_dump = !is_timed && summary.call.is_none() && self.recording.threads.len() == 1;
        let waits_for_threads = matches!(
            summary.activity,
            Activity::Sleeps
                | Activity::Waits(
                    Resource::Thread | Resource::Condition | Resource::Lock | Resource::Team
                )
        );
        let owned = summary.owned.as_ref().map(|wait| wait.kind);
        let is_held_up = is_timed && judged.liveness <= Liveness::Pending;
        let by_facts = match kind {
            FindingKind::StaleLock | FindingKind::SilentPeer | FindingKind::NoWaker
                if is_held_up =>
            {
                (self.lock_file_advice(summary))
                    .or_else(|| self.connection_advice(thread).map(str::to_owned))
            }
            _ => None,
        };
        if by_facts.is_some() {
            return by_facts;
        }
        let text = match kind {
            FindingKind::Crash if self.recording.threads.len() > 1 => {
                "Debug the crash first: other threads may only wait because of it."
            }
            FindingKind::Crash => {
                let has_memory = self.recording.process_of(thread).info.is_from_core
                    || self.recording.schedule.is_some();
                (has_memory && !self.diagnosis.variables.were_read)
                    .then_some("With --locals, the variables of its frames are shown.")?
            }
            _ if is_lone_dump && waits_for_threads => {
                "It only waits, so the cause is likely in a thread that the dump leaves out."
            }
            FindingKind::Work => return None,
            FindingKind::DeadChild => self.death_advice(summary)?,
            FindingKind::OwnerExited => {
                "Look for a return, an exception or a cancellation on a path that holds the lock."
            }
            FindingKind::OwnerInParent => {
                "Fork before starting threads, or start children with spawn or exec."
            }
            FindingKind::NoWaker | FindingKind::UnknownWaker
                if is_held_up && summary.details.is_alone_after_fork =>
            {
                "If a thread of the parent was to end this wait, fork before starting threads, or use spawn."
            }
            FindingKind::Stopped => {
                "`kill -CONT` lets a stopped process go on; a debugger must continue or detach."
            }
            FindingKind::UnsampledProcess => {
                match (self.recording.process_of(thread).info.pid, other_owner) {
                    (Some(own), Some(Owner::Process { pid, .. } | Owner::Thread { pid, .. })) => {
                        return Some(format!(
                            "That process may only be slow. To see: hangprobe attach {own} {pid}"
                        ));
                    }
                    _ if summary.activity == Activity::Waits(Resource::OtherNodes) => {
                        "`hangprobe job` samples the other nodes."
                    }
                    _ => {
                        "What it waits for may only be slow. With --tree its child processes are sampled too."
                    }
                }
            }
            FindingKind::Unclear
                if is_timed
                    && self.recording.catalog[summary.stack].end == StackEnd::NotStopped =>
            {
                "`hangprobe doctor` says how to allow perf events, with which its stack can be read."
            }
            FindingKind::Unclear if is_timed && summary.is_on_cpu && summary.wait.is_some() => {
                "A hardware breakpoint would tell whether the call returns: `hangprobe doctor` says how to allow one."
            }
            _ if is_awaited
                && summary.activity == Activity::Waits(Resource::Processes)
                && self.is_awaited_by_child_for_lock(thread) =>
            {
                "Release the lock before waiting for workers that need it."
            }
            _ if is_awaited && self.is_awaited_by_destroyer(thread) => {
                "End this thread before the condition is destroyed, or never destroy it."
            }
            _ if is_awaited && matches!(judged.role, Role::Parked(_)) => {
                "It is idle, so it was never told to stop, or did not release what it took."
            }
            FindingKind::EndlessLoop => {
                "A plain C or C++ flag may never be read again: make it atomic."
            }
            FindingKind::PollingLoop if judged.liveness == Liveness::Pending => {
                "If this loop waits for something, look for the thread or process that should bring it about."
            }
            _ if owned == Some(WaitKind::PipeRead) && other_owner.is_none() => {
                "Only this process has the pipe's other end open. Close the end that it does not use."
            }
            _ if owned == Some(WaitKind::PipeWrite) && other_owner.is_none() => {
                "Only this process has the pipe's other end open, so whatever was to read it is gone."
            }
            FindingKind::Sleep if is_awaited && is_timed => {
                "Check how long it sleeps, and whether the others have to wait for it."
            }
            FindingKind::Input | FindingKind::SilentPeer
                if is_awaited
                    && is_timed
                    && !summary.has_timeout()
                    && judged.liveness <= Liveness::Sleeping =>
            {
                "It waits while others depend on it: give the wait a limit, or let go of what they need first."
            }
            _ => {
                let by_rule = summary.wait.as_ref().and_then(|wait| wait.hint.as_deref());
                let by_rule = by_rule.filter(|_| judged.liveness <= Liveness::Pending || !is_timed);
                let is_in_kernel = matches!(kind, FindingKind::KernelWait | FindingKind::GpuWait);
                by_rule.or(is_in_kernel.then_some(
                    "Check dmesg, and whether the file system or device answers other programs.",
                ))?
            }
        };
        Some(text.to_owned())
    }

    fn is_awaited_by_child_for_lock(&self, thread: ThreadId) -> bool {
        let holder = &self.recording.process_of(thread).info;
        self.threads().any(|other| {
            let (wait, info) = (
                self.summary(other)
                    .and_then(|summary| summary.owned.as_ref()),
                &self.recording.process_of(other).info,
            );
            wait.is_some_and(|wait| wait.kind == WaitKind::FileLock)
                && self.diagnosis[other].root == thread
                && (info.parent_pid, &info.host) == (holder.pid, &holder.host)
        })
    }

    fn is_awaited_by_destroyer(&self, thread: ThreadId) -> bool {
        let live = &self.recording.process_of(thread).live_threads;
        live.iter().any(|&other| {
            let wait = self
                .summary(other)
                .and_then(|summary| summary.owned.as_ref());
            wait.is_some_and(|wait| wait.kind == WaitKind::ConditionWaiters)
                && self.diagnosis[other].root == thread
        })
    }

    pub(super) fn cycle_advice(&self, finding: &Finding) -> &'static str {
        let members = || {
            finding
                .chain
                .iter()
                .filter(|&&thread| self.diagnosis[thread].in_cycle)
        };
        let has = |kind| {
            members().any(|&thread| {
                self.summary(thread)
                    .and_then(|summary| summary.owned.as_ref())
                    .is_some_and(|wait| wait.kind == kind)
            })
        };
        if has(WaitKind::Gil) {
            "Release the GIL before taking the lock, or the lock before calling into Python."
        } else if has(WaitKind::ActorMethod) {
            "An actor runs one method at a time. Pass the value along with the call, or give the actor a max_concurrency."
        } else if has(WaitKind::SocketWrite) {
            "One side must read while the other writes: a socket holds only so much."
        } else if has(WaitKind::SocketRead) {
            "Check that the request was sent whole and flushed, with the end mark that the other side reads up to."
        } else if has(WaitKind::PipeWrite) {
            "Read the pipe while the other process writes: it holds only 64 KiB."
        } else if has(WaitKind::PipeRead) {
            "Flush what is written before waiting for the answer, and close the ends that are not used."
        } else if has(WaitKind::Join) || has(WaitKind::Child) {
            "Release the lock before waiting for the other to end."
        } else if members().count() == 1 {
            "It took the lock further out in its own stack, or on an earlier path that did not release it."
        } else {
            "Take these locks in the same order everywhere."
        }
    }
}
