//! The evidence for what is said of one thread, a sentence for each piece.

use std::time::Duration;

use hangprobe_model::{
    Activity, CallClass, Connection, ConnectionState, CrashCause, Liveness, NamedWait, Proof,
    Resource, Role, SchedulerState, ThreadId, ThreadRecord, ThreadSummary,
};

use super::activity::in_call;
use super::connections::size;
use super::{FindingText, Words};
use crate::labels::{count, duration};

/// The kernel's clock for when a thread last ran differs between CPUs, so a shorter time would be noise.
const NOTABLE_SLEEP: Duration = Duration::from_secs(5);

impl Words<'_> {
    /// All of a finding about this thread but its summary and hint.
    ///
    /// Only the first finding says that a snapshot shows no movement.
    pub(super) fn evidence(&self, thread: ThreadId, is_first: bool) -> FindingText {
        let mut text = FindingText::default();
        let Some(summary) = self.summary(thread) else {
            return text;
        };
        let has_connections = !summary.details.connections.is_empty();
        let behind_wait = [
            Vec::from_iter(self.evidence_of_python_wait(thread)),
            // It names the socket whose other end comes next.
            Vec::from_iter(of_kernel(summary).filter(|_| has_connections)),
            self.of_connections(thread, summary),
            self.of_lock_file(thread, summary),
            self.of_deaths(thread, summary),
        ];
        text.evidence.extend(behind_wait.into_iter().flatten());
        self.add_tasks(thread, &mut text);
        let facts = [
            self.of_fork(thread, summary),
            self.of_crash(thread, summary),
            self.of_rendezvous(thread),
            self.of_gpus(thread),
            self.of_waker(thread, summary),
            // The age of its last byte says the same.
            self.last_ran(thread)
                .filter(|_| !has_connections)
                .map(|time| format!("It last ran about {} ago.", duration(time))),
            of_kernel(summary).filter(|_| !has_connections),
            of_transport(summary),
        ];
        text.evidence.extend(facts.into_iter().flatten());
        let measurements = [
            self.of_progress(thread, None)
                .filter(|_| !has_advancing_tasks(summary)),
            of_usage(summary, &self.recording[thread]),
            self.of_snapshots(thread, "It")
                .filter(|_| is_first || self.recording.process_of(thread).samples > 1),
        ];
        text.measurements.extend(measurements.into_iter().flatten());
        text
    }

    /// How long ago a thread that never woke last ran, where that is before it was first seen.
    pub(super) fn last_ran(&self, thread: ThreadId) -> Option<Duration> {
        let before = self.recording[thread]
            .latest()?
            .asleep_before()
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

    fn of_crash(&self, thread: ThreadId, summary: &ThreadSummary) -> Option<String> {
        let crash = summary.crash?;
        let label = |index| Some(self.frame_label(self.frame(thread, index)?));
        match crash.cause {
            CrashCause::WildJump => Some(format!(
                "It got to {} from {}, most likely through a bad pointer.",
                label(0)?,
                label(1)?
            )),
            _ if summary.focus == Some(crash.frame) => None,
            _ => Some(format!("The signal came in {}.", label(crash.frame)?)),
        }
    }

    fn of_snapshots(&self, thread: ThreadId, subject: &str) -> Option<String> {
        let summary = self
            .summary(thread)
            .filter(|summary| summary.quiet_for.is_none())?;
        match (
            self.recording.process_of(thread).samples,
            self.recording[thread].stacks.iter().len(),
        ) {
            (0 | 1, _) if summary.crash.is_some() => None,
            (0 | 1, _) => Some(format!(
                "{subject} was seen only once, which does not show whether it moves."
            )),
            (dumps, 1) => Some(format!(
                "Its stack is the same in {dumps} dumps, as it would also be in a healthy loop."
            )),
            (dumps, stacks) => Some(format!(
                "{subject} has {stacks} different stacks in {dumps} dumps."
            )),
        }
    }

    /// What shows that it did not get on. `rank` names it, where the sentence is not about the finding's own subject.
    pub(super) fn of_progress(&self, thread: ThreadId, rank: Option<u32>) -> Option<String> {
        let summary = self.summary(thread)?;
        let quiet = duration(summary.quiet_for?.into());
        let it = rank.map_or("It".to_owned(), |rank| format!("Rank {rank}"));
        let named = summary
            .wait
            .as_ref()
            .filter(|wait| wait.name != wait.what)
            .map(|wait| &*wait.name);
        let call = match rank {
            Some(rank) => format!("On rank {rank}, {}", named.unwrap_or("the call")),
            None => named.unwrap_or("The call").to_owned(),
        };
        let is_unread = self.recording.catalog[summary.stack].frames.is_empty();
        let evidence = summary
            .proof
            .and(self.recording[thread].latest()?.evidence());
        Some(match (summary.activity, evidence) {
            (Activity::Works | Activity::Exited, _) => return None,
            (Activity::Advances, _) if summary.details.transfer.is_some() => return None,
            (Activity::Advances, _) => {
                "Its waits keep ending, or its variables keep changing.".to_owned()
            }
            (Activity::Unclear, _) if is_unread => {
                "Its stack could not be read, so work cannot be told from a spin.".to_owned()
            }
            (Activity::Unclear, _) => {
                format!("{it} ran, and there is too little evidence to tell whether it got on.")
            }
            _ if !summary.woke && !summary.has_counters => {
                format!("{it} was asleep in the same place in every sample for {quiet}.")
            }
            _ if !summary.woke => format!(
                "{it} did not wake once in {}.",
                duration(summary.still_for?.into())
            ),
            (_, Some(evidence)) => {
                let time = duration(
                    self.recording
                        .process_of(thread)
                        .last_time?
                        .saturating_sub(evidence.since),
                );
                let looks = count(evidence.looks as usize, "look");
                let is_test = summary.wait.as_ref().is_some_and(|wait| wait.polls);
                match evidence.proof {
                    Proof::NoReturn => format!(
                        "{call} did not return once in {time}: a hardware breakpoint watched for it."
                    ),
                    Proof::FrozenCallers => format!(
                        "{call} seems not to have returned in {time}: its callers' registers and stack were the same in all {looks}."
                    ),
                    Proof::ComputingLoop => format!(
                        "{call} was called over and over for {time}, and the loop was never left. It also computes, which may be work."
                    ),
                    Proof::WatchingLoop | Proof::RepeatedState if is_test => format!(
                        "{call} was called over and over for {time}, and the loop was never left."
                    ),
                    Proof::WatchingLoop | Proof::EndlessLoop | Proof::RepeatedState => format!(
                        "{it} only reads and tests, and its variables were the same for {time} ({looks})."
                    ),
                    _ => format!(
                        "{it} only woke and slept again for {quiet}, and no readable variable changed."
                    ),
                }
            }
            _ => {
                format!("{it} woke and went back to sleep, with next to no CPU time, for {quiet}.")
            }
        })
    }

    /// Why a wait that has not ended is no sure hang.
    fn of_waker(&self, thread: ThreadId, summary: &ThreadSummary) -> Option<String> {
        let judged = &self.diagnosis[thread];
        let Activity::Waits(resource) = summary.activity else {
            return None;
        };
        summary
            .quiet_for
            .filter(|_| summary.crash.is_none() && summary.owned.is_none())?;
        let is_between_threads = matches!(
            resource,
            Resource::Lock | Resource::Team | Resource::Thread | Resource::Condition
        );
        let call = summary.call.as_deref();
        let is_file_lock = call.is_some_and(|call| call.class() == CallClass::FileLock);
        let has_other_threads = self.recording.process_of(thread).live_threads.len() > 1;
        let text = match (
            judged.liveness,
            judged
                .depends_on
                .map(|other| (other, &self.diagnosis[other])),
        ) {
            _ if summary.details.is_alone_after_fork && judged.liveness == Liveness::Dead => {
                return None;
            }
            (Liveness::Dead, _) if is_between_threads && has_other_threads => {
                "Every other thread that could end the wait is waiting too."
            }
            (Liveness::Dead, _) if is_between_threads => {
                "No other thread is alive that could end the wait."
            }
            (Liveness::Pending, Some((other, theirs))) if theirs.liveness == Liveness::Working => {
                return Some(format!(
                    "It does not wait for {}, which is {}.",
                    self.who(other),
                    self.doing(other)
                ));
            }
            (Liveness::Pending, _) if summary.details.has_turnover && !is_file_lock => {
                "Other threads came and went meanwhile, and the next of them could still end the wait."
            }
            (Liveness::Pending, Some((other, theirs))) if is_between_threads => {
                let about = match &theirs.role {
                    Role::Helper(name) | Role::Parked(name) => format!("a {name}"),
                    _ => self.doing(other),
                };
                return Some(format!(
                    "It could still be woken by {}, which is {about}.",
                    self.who(other)
                ));
            }
            (Liveness::Pending, None) if is_file_lock => {
                "No process that can be seen here holds the lock: it may be in another container, or on another node."
            }
            (Liveness::Pending, None)
                if is_between_threads && summary.may_be_shared(self.recording) =>
            {
                "What it waits on may be shared, so another process could still end the wait."
            }
            (Liveness::Pending, None)
                if summary.wait.as_ref().is_some_and(|wait| wait.polls) && is_between_threads =>
            {
                return None;
            }
            // It tries again after each timeout, so the next will not end the wait either.
            (Liveness::Pending, None) if resource == Resource::Lock && summary.woke => return None,
            (Liveness::Pending, None)
                if is_between_threads
                    && (summary.woke || call.is_some_and(|call| call.timed != Some(false))) =>
            {
                "The wait has a timeout."
            }
            (Liveness::Pending, None) if is_between_threads && summary.has_counters => {
                "The process has a signal handler, so this may be its wait for shutdown or an alarm."
            }
            (Liveness::Pending, _) if resource == Resource::Peer && may_only_be_slow(summary) => {
                "The other side may only be slow."
            }
            _ => return None,
        };
        Some(text.to_owned())
    }
}

/// No fact says that there is nobody on the other side.
fn may_only_be_slow(summary: &ThreadSummary) -> bool {
    let details = &summary.details;
    let is_open = |connection: &Connection| connection.state == ConnectionState::Open;
    details.lock_file.is_none()
        && details.peers.is_empty()
        && details.death.is_none()
        && details.connections.iter().all(is_open)
}

/// The thread's own variables then say nothing.
fn has_advancing_tasks(summary: &ThreadSummary) -> bool {
    let mut tasks = summary.tasks.iter().flat_map(|judged| &judged.tasks);
    tasks.any(|task| task.has_advanced)
}

fn of_usage(summary: &ThreadSummary, thread: &ThreadRecord) -> Option<String> {
    let length = summary.window.length(thread);
    let used = summary
        .used(thread)
        .filter(|used| used.cpu_nanos > 0 && !length.is_zero())?;
    let share = |nanos: u64| (100.0 * nanos as f64 / length.as_nanos() as f64).min(100.0);

    let parts = [
        (share(used.cpu_nanos) >= 1.0)
            .then(|| format!("used {:.0}% of a CPU", share(used.cpu_nanos))),
        (share(used.queued_nanos) >= 20.0).then(|| {
            format!(
                "waited for a free CPU {:.0}% of the time",
                share(used.queued_nanos)
            )
        }),
        (used.sleeps > 0 && !summary.is_on_cpu)
            .then(|| format!("woke {}", count(used.sleeps as usize, "time"))),
        (used.bytes_read > 0).then(|| format!("read {}", size(used.bytes_read))),
        (used.bytes_written > 0).then(|| format!("wrote {}", size(used.bytes_written))),
    ];
    let mut parts: Vec<_> = parts.into_iter().flatten().collect();
    let last = parts.pop()?;
    Some(if parts.is_empty() {
        format!("It {last}.")
    } else {
        format!("It {} and {last}.", parts.join(", "))
    })
}

fn of_transport(summary: &ThreadSummary) -> Option<String> {
    let transport = summary.wait.as_ref()?.transport.as_ref()?;
    (summary.activity != Activity::Works).then(|| format!("It is polling {transport}."))
}

fn of_kernel(summary: &ThreadSummary) -> Option<String> {
    let Some(call) = summary.call.as_deref() else {
        return match summary.wait.as_ref()? {
            NamedWait {
                resource: Some(Resource::Gpu),
                name,
                what,
                ..
            } if name != what => Some(format!("The call waits for {what}.")),
            _ => None,
        };
    };
    if summary.scheduler == SchedulerState::Uninterruptible {
        let function = call
            .wchan
            .as_ref()
            .map(|function| format!(" (kernel function {function})"))
            .unwrap_or_default();
        return Some(format!(
            "It is {}{function}, in an uninterruptible sleep.",
            in_call(call)
        ));
    }
    let is_in_runtime = summary.wait.as_ref().is_some_and(|wait| wait.is_runtime);
    match summary.activity {
        Activity::Waits(_) if is_in_runtime && (call.file.is_some() || call.request.is_some()) => {
            Some(format!("It is {}.", in_call(call)))
        }
        Activity::Sleeps if !summary.woke => {
            Some("Its sleep has a time limit, and will end by itself.".to_owned())
        }
        _ => None,
    }
}
