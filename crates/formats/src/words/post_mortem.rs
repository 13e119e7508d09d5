//! Says which process of a dead job failed first, and which only followed.

use hangprobe_model::{
    Basis, Cause, EndReason, FailureGroup, FailureId, FailureKind, FrameKind, LogPlace, Operation,
    OperationKind, Part, PostMortem, RankSet, Symptom, ThreadId,
};

use super::ranks::MAX_RANGES;
use super::{FindingText, Words, capitalize};
use crate::dumps::signal_name;
use crate::labels::{self, count, duration, rank_number};

/// Of groups. The JSON has every process's failures.
const MAX_LISTED: usize = 8;
/// The kernel's frames around every wait and every system call start with these.
const KERNEL_GLUE: [&str; 12] = [
    "schedule",
    "switch_to",
    "io_schedule",
    "x64_sys_",
    "arm64_sys_",
    "se_sys_",
    "do_sys",
    "entry_",
    "el0",
    "invoke_syscall",
    "ret_from_",
    "do_el0",
];

impl Words<'_> {
    /// `None` where the log adds nothing to the verdict.
    pub(super) fn headline_of_log(&self) -> Option<String> {
        let post_mortem = self.diagnosis.post_mortem.as_ref()?;
        let suspects = || labels::ranks(&post_mortem.suspects, MAX_RANGES);
        let has = |part| post_mortem.groups.iter().any(|group| group.part == part);
        let waited = if has(Part::TimedOut) {
            "timed out"
        } else {
            "lost a peer"
        };
        Some(match (&post_mortem.cause, &post_mortem.groups[..]) {
            (Cause::Failure, [_, next, ..]) if next.part == Part::First => {
                "several processes failed".to_owned()
            }
            (Cause::Failure, [only]) => format!("{} failed", self.members(only)),
            (Cause::Failure, [first, ..]) => format!("{} failed first", self.members(first)),
            (Cause::Behind, _) => format!("the others timed out waiting for {}", suspects()),
            (Cause::Mismatch, _) => "ranks timed out in different collectives".to_owned(),
            (Cause::Silent, _) => {
                format!("the others {waited}, probably because of {}", suspects())
            }
            (Cause::Unclear(_), _) => format!("ranks {waited}, and none is clearly to blame"),
            (Cause::Blocked, _) => "a task was stuck in the kernel".to_owned(),
            _ if self.recording.threads.is_empty() => "it was ended, and left no stack".to_owned(),
            _ => return None,
        })
    }

    pub(super) fn of_log(&self) -> FindingText {
        let post_mortem = (self.diagnosis.post_mortem.as_ref()).expect("the finding is made of it");
        let groups = &post_mortem.groups[..];
        let ends = &self.recording.log.ends[..];
        // How many of the groups and of the scheduler's messages the summary tells of.
        let (summary, told, hint) = match (&post_mortem.cause, groups) {
            (Cause::Failure, [first, rest @ ..]) => (
                self.of_first(post_mortem, first, rest),
                (1, 0),
                Some(self.advice_on(first)),
            ),
            (Cause::Blocked, [first, ..]) => {
                let thread = first.members[0].thread(self.recording);
                let by_rule =
                    thread.and_then(|it| self.summary(it)?.wait.as_ref()?.hint.as_deref());
                let general = "No signal ends such a wait. Look at the device or the file system that these functions serve, and at the kernel's messages before this one.";
                (
                    self.sentence(first, false),
                    (1, 0),
                    Some(by_rule.unwrap_or(general)),
                )
            }
            (Cause::Ended, _) | (_, []) => {
                let hint = (self.recording.threads.is_empty())
                    .then_some("To have stacks next time, start the job under `hangprobe run`.");
                match (ends, groups) {
                    ([end, ..], _) => (self.of_end(end), (0, 1), hint),
                    (_, [first, ..]) => (self.sentence(first, false), (1, 0), hint),
                    _ => (String::new(), (0, 0), hint),
                }
            }
            (_, [first, ..]) => {
                let (blame, hint) = self.of_awaited(post_mortem);
                (
                    format!("{} {blame}", self.sentence(first, false)),
                    (1, 0),
                    Some(hint),
                )
            }
        };
        let rest = &groups[told.0..];
        let has_cause = post_mortem.cause == Cause::Failure;
        let mut evidence: Vec<_> = (rest.iter().take(MAX_LISTED))
            .map(|group| self.sentence(group, has_cause))
            .collect();
        if let Some(unlisted) = rest.get(MAX_LISTED..).filter(|it| !it.is_empty()) {
            let number = unlisted.iter().map(|group| group.members.len()).sum();
            evidence.push(format!(
                "The log has {} of other kinds.",
                count(number, "more failure")
            ));
        }
        evidence.extend(groups.first().and_then(|group| self.of_counts(group)));
        evidence.extend(ends[told.1..].iter().map(|end| self.of_end(end)));
        FindingText {
            summary,
            evidence,
            hint: hint.map(str::to_owned),
            ..FindingText::default()
        }
    }

    /// Whether its stack is that of an exception, and so shows no wait.
    pub(super) fn has_raised(&self, thread: ThreadId) -> bool {
        let process = self.recording.process_of(thread);
        process.log.failures.iter().any(|failure| {
            let is_its = failure
                .thread
                .is_some_and(|index| process.threads[index] == thread);
            is_its && matches!(failure.kind, FailureKind::Exception { .. })
        })
    }

    fn of_first(
        &self,
        post_mortem: &PostMortem,
        first: &FailureGroup,
        rest: &[FailureGroup],
    ) -> String {
        let (who, what) = (capitalize(&self.named(first)), self.deed(first));
        match rest.first() {
            None => format!("{who} {what}."),
            Some(next) if next.part == Part::First => {
                format!("{who} {what}. The logs have no times to show whether that came first.")
            }
            Some(_) => {
                let probably = if post_mortem.basis == Basis::Suspected {
                    "probably "
                } else {
                    ""
                };
                format!("{who} {probably}failed first: {} {what}.", pronoun(first))
            }
        }
    }

    /// Who is to blame for the timeouts, and the advice.
    fn of_awaited(&self, post_mortem: &PostMortem) -> (String, &'static str) {
        const FIND_OUT: &str = "The suspect may be stuck, slow or dead, or have skipped the call. Read its last output, and its node's kernel log.";
        let label = |ranks: &RankSet| capitalize(&labels::ranks(ranks, MAX_RANGES));
        let suspects = &post_mortem.suspects;
        let (who, is) = (
            label(suspects),
            if suspects.len() == 1 { "is" } else { "are" },
        );
        match &post_mortem.cause {
            Cause::Behind => (
                format!("{who} never got there{}.", self.counts_of(suspects)),
                FIND_OUT,
            ),
            Cause::Silent => (
                format!("{who} reported nothing of the kind, and so {is} the suspect."),
                FIND_OUT,
            ),
            Cause::Mismatch => (
                format!("{who} made another call than most, and {is} probably to blame."),
                "Every rank must make the same collective calls in the same order, with the same sizes.",
            ),
            Cause::Unclear(silent) if !silent.is_empty() => (
                format!(
                    "{} reported nothing of the kind, but may have been ended first.",
                    label(silent)
                ),
                "Give the logs of all nodes. `hangprobe run` takes every rank's stack before such a timeout.",
            ),
            _ => (
                "No rank in the log stands out.".to_owned(),
                "Check that the log has every rank. If it does, look for a fault of a GPU, a link or a node.",
            ),
        }
    }

    /// Of the first of these ranks.
    fn counts_of(&self, ranks: &RankSet) -> String {
        let first = ranks.iter().next();
        let mut processes = self.recording.processes.iter();
        match processes
            .find(|it| rank_number(&it.info) == first)
            .map(|it| &it.log.counts[..])
        {
            Some([counts]) => format!(
                ": the last work that {} enqueued was number {}",
                match ranks.len() {
                    1 => "it".to_owned(),
                    _ => format!("rank {}", first.unwrap_or_default()),
                },
                counts.enqueued
            ),
            _ => String::new(),
        }
    }

    fn of_counts(&self, group: &FailureGroup) -> Option<String> {
        let id = group.members[0];
        let FailureKind::Timeout(operation, _) = &id.get(self.recording).kind else {
            return None;
        };
        let mut counts = self.recording[id.process].log.counts.iter();
        let counts = counts.find(|it| it.failed.is_some() && it.failed == operation.sequence)?;
        let group = (counts.group.as_ref()).map_or("the default process group".to_owned(), |it| {
            format!("process group {it}")
        });
        Some(format!(
            "In {group}, rank {} had enqueued work up to number {}, and completed it up to {}.",
            id.rank(self.recording)?,
            counts.enqueued,
            counts.completed
        ))
    }

    fn sentence(&self, group: &FailureGroup, has_cause: bool) -> String {
        let (who, what) = (capitalize(&self.named(group)), self.deed(group));
        match group.part {
            // That may be one of the processes whose traces have no rank.
            Part::Later if group.members[0].get(self.recording).by_launcher => {
                format!("The launcher says that {} {what}.", self.named(group))
            }
            Part::Later => format!("{who} failed later: {} {what}.", pronoun(group)),
            Part::Printed => format!("{who} {what}, and may have handled it."),
            Part::LostPeer | Part::TimedOut | Part::Ended if has_cause => {
                format!("{who} only followed: {} {what}.", pronoun(group))
            }
            _ => format!("{who} {what}."),
        }
    }

    /// What happened, where in the program, and where in the log.
    fn deed(&self, group: &FailureGroup) -> String {
        let id = group.members[0];
        let failure = id.get(self.recording);
        let was = if group.members.len() == 1 {
            "was"
        } else {
            "were"
        };
        let thread = id.thread(self.recording);
        let is_python = thread.is_some_and(|it| self.recording[it].info.python_name.is_some());
        let what = match &failure.kind {
            FailureKind::Signal(number) => {
                let name = signal_name(*number).map_or(format!("signal {number}"), str::to_owned);
                match hangprobe_model::fatal_signal_name(*number) {
                    Some(name) => format!("crashed with {name}"),
                    None if *number == 9 => format!("{was} killed with {name}"),
                    None => format!("got {name}"),
                }
            }
            FailureKind::Status(status) => format!("exited with status {status}"),
            FailureKind::OutOfMemory => format!("{was} killed for lack of memory"),
            FailureKind::MpiAbort => "called MPI_Abort".to_owned(),
            FailureKind::Exception { class, symptom, .. } => match (symptom, class) {
                (Some(Symptom::LostPeer), _) => "lost a connection to another rank".to_owned(),
                (Some(Symptom::TimedOut), _) => "timed out waiting for other ranks".to_owned(),
                (_, Some(class)) if is_python => format!("raised {class}"),
                (_, Some(class)) => format!("stopped with {class}"),
                (_, None) => "raised an exception".to_owned(),
            },
            FailureKind::Timeout(operation, after) => {
                format!(
                    "timed out after {} in {}",
                    duration(*after),
                    operation_label(operation)
                )
            }
            FailureKind::Blocked(time) => format!(
                "{was} blocked in the kernel for more than {}",
                duration(*time)
            ),
        };
        let site = thread.and_then(|it| self.kernel_site(it).or_else(|| self.site(it)));
        let site = site.map(|site| format!(" in {site}")).unwrap_or_default();
        let first = if group.members.len() == 1 {
            ""
        } else {
            "first "
        };
        format!(
            "{what}{site}, {first}at {}",
            self.place_label(&failure.place)
        )
    }

    /// The call that sleeps, and the one by which the system call came to it.
    fn kernel_site(&self, thread: ThreadId) -> Option<String> {
        let frames = self
            .recording
            .catalog
            .frames_of(self.summary(thread)?.stack);
        let is_glue = |name: &&str| {
            KERNEL_GLUE
                .iter()
                .any(|glue| name.trim_start_matches('_').starts_with(glue))
        };
        let mut names = (frames.filter(|frame| frame.kind == FrameKind::Kernel))
            .filter_map(|frame| frame.function.as_deref())
            .filter(|name| !is_glue(name));
        let inner = names.next()?;
        Some(
            names
                .next_back()
                .map_or(inner.to_owned(), |outer| format!("{inner} under {outer}")),
        )
    }

    /// Such as `ranks 0-2`, `pid 4100`, or `rank 1 and 2 processes`.
    fn members(&self, group: &FailureGroup) -> String {
        let ranks: RankSet = group
            .members
            .iter()
            .filter_map(|id| id.rank(self.recording))
            .collect();
        let rankless = |id: &&FailureId| id.rank(self.recording).is_none();
        let others: Vec<_> = group.members.iter().filter(rankless).collect();
        let others = match others[..] {
            [] => None,
            [one] => Some(match self.recording[one.process].info.pid {
                Some(pid) => format!("pid {pid}"),
                None => "a process".to_owned(),
            }),
            _ => Some(format!("{} processes", others.len())),
        };
        let ranks = (!ranks.is_empty()).then(|| labels::ranks(&ranks, MAX_RANGES));
        Vec::from_iter(ranks.into_iter().chain(others)).join(" and ")
    }

    /// With the pid and the host of a lone member.
    fn named(&self, group: &FailureGroup) -> String {
        let name = self.members(group);
        let [only] = group.members[..] else {
            return name;
        };
        let info = &self.recording[only.process].info;
        let host = info
            .host
            .as_ref()
            .map(|host| format!(" on {host}"))
            .unwrap_or_default();
        match info.pid.filter(|_| info.rank.is_some()) {
            Some(pid) => format!("{name} (pid {pid}{host})"),
            None => name + &host,
        }
    }

    fn of_end(&self, (reason, place): &(EndReason, LogPlace)) -> String {
        let what = match reason {
            EndReason::TimeLimit => "Slurm ended the job for its time limit",
            EndReason::Preemption => "Slurm preempted the job",
            EndReason::NodeFailure => "Slurm ended the job for the failure of a node",
            EndReason::Cancellation => "Slurm cancelled the job or its step",
            EndReason::OutOfMemory => "Slurm saw a process killed for lack of memory",
        };
        format!("{what}, at {}.", self.place_label(place))
    }

    fn place_label(&self, place: &LogPlace) -> String {
        let failures = self
            .recording
            .processes
            .iter()
            .flat_map(|it| &it.log.failures);
        let ends = self.recording.log.ends.iter().map(|(_, place)| place);
        match failures
            .map(|it| &it.place)
            .chain(ends)
            .all(|it| it.file == place.file)
        {
            true => format!("line {} of the log", place.line),
            false => format!("line {} of {}", place.line, place.file),
        }
    }

    fn advice_on(&self, first: &FailureGroup) -> &'static str {
        match first.members[0].get(self.recording).kind {
            FailureKind::Signal(9) => {
                "SIGKILL leaves no trace. Look for the out-of-memory killer in that node's kernel log."
            }
            FailureKind::OutOfMemory => {
                "Ask for more memory, or find what made that rank use more."
            }
            FailureKind::Signal(_) => "Debug that crash first.",
            FailureKind::Exception { .. } => "Read the error's message at that line.",
            _ => "Look in its output before that line for why.",
        }
    }
}

fn pronoun(group: &FailureGroup) -> &'static str {
    if group.members.len() == 1 {
        "it"
    } else {
        "they"
    }
}

/// Such as `ALLREDUCE number 42 (64 elements)`.
fn operation_label(operation: &Operation) -> String {
    let name = match &operation.kind {
        OperationKind::Collective { name, .. } => name,
        OperationKind::Send => "SEND",
        _ => "RECV",
    };
    let number = operation.sequence.map(|it| format!(" number {it}"));
    let size = operation
        .count
        .map(|it| format!(" ({})", count(it as usize, "element")));
    format!(
        "{name}{}{}",
        number.unwrap_or_default(),
        size.unwrap_or_default()
    )
}
