//! The text of each finding.

use hangprobe_model::{
    Activity, Basis, CrashCause, Finding, FindingKind, RankSet, ThreadId, ThreadSummary, Verdict,
};

use super::activity::signal_name;
use super::chain::MAX_COMPARED;
use super::ranks::MAX_RANGES;
use super::{FindingText, Words, capitalize};
use crate::labels::{self, count, duration, gather, rank_number};

/// Of the threads that a cause holds up, of a cycle's members, and of hosts.
const MAX_LISTED: usize = 8;

impl Words<'_> {
    /// One for each finding of the diagnosis.
    pub fn findings(&self) -> Vec<FindingText> {
        let findings = &self.diagnosis.findings;
        let text = |(index, finding): (usize, &Finding)| match (finding.ranks, finding.kind) {
            (Some(subject), _) => {
                let job_of = |finding: &Finding| finding.ranks.map(|subject| subject.comparison);
                let opens_job = index == 0 || job_of(&findings[index - 1]) != job_of(finding);
                self.of_ranks(finding, subject, opens_job)
            }
            (_, FindingKind::UnreachedNode) => self.of_unreached_nodes(),
            (
                _,
                FindingKind::FirstFailure
                | FindingKind::FailedWait
                | FindingKind::BlockedTask
                | FindingKind::JobEnded,
            ) => self.of_log(),
            (_, FindingKind::GpuError) => self.of_gpu_error(finding),
            (_, FindingKind::ProgressFile) => self.of_progress_file(),
            _ => (self.of_tasks(finding)).unwrap_or_else(|| self.of_threads(finding, index == 0)),
        };
        let with_exit = |(index, finding)| {
            let mut text = text((index, finding));
            self.add_exit(finding, &mut text);
            text
        };
        findings.iter().enumerate().map(with_exit).collect()
    }

    fn of_threads(&self, finding: &Finding, is_first: bool) -> FindingText {
        let first = finding.threads[0];
        let waiters = finding.threads[finding.subjects..].iter().copied();
        let waiters: Vec<_> = waiters
            .filter(|&waiter| self.diagnosis[waiter].root == first)
            .collect();
        let cycle: Vec<_> = finding
            .chain
            .iter()
            .copied()
            .filter(|&thread| self.diagnosis[thread].in_cycle)
            .collect();
        let mut text = match finding.kind {
            FindingKind::LockCycle => self.of_cycle(finding, &cycle),
            kind => FindingText {
                // Where the process is exiting, the finding opens with what is held up.
                summary: self.cause(finding, self.exit_in(finding).map_or(waiters.len(), |_| 0)),
                hint: self.advice(first, kind, finding.is_cause && !waiters.is_empty()),
                ..self.evidence(first, is_first)
            },
        };
        let listed = &cycle[..cycle.len().min(MAX_LISTED)];
        let behind_links = self.of_links(finding);
        text.waits.extend(
            self.of_waiters(
                waiters
                    .into_iter()
                    .filter(|waiter| !listed.contains(waiter)),
            ),
        );
        text.evidence.extend(behind_links);
        if finding.kind == FindingKind::LockCycle && finding.subjects > 1 {
            text.evidence
                .push(format!("There are {} such cycles.", finding.subjects));
        }
        text
    }

    /// What is known of the first socket or lock file on the way to the cause.
    fn of_links(&self, finding: &Finding) -> Vec<String> {
        let links = finding
            .chain
            .iter()
            .filter(|&&thread| self.diagnosis[thread].next.is_some());
        let sentences = |&thread: &ThreadId| {
            let summary = self
                .summary(thread)
                .filter(|summary| summary.owned.is_some())?;
            let (who, facts) = (
                capitalize(&self.who(thread)),
                self.of_connections(thread, summary),
            );
            let of_socket = (!facts.is_empty()).then(|| format!("{who}: {}", facts.join(" ")));
            let all = [
                Vec::from_iter(of_socket),
                self.of_lock_file(thread, summary),
            ]
            .concat();
            (!all.is_empty()).then_some(all)
        };
        links
            .take(MAX_LISTED)
            .find_map(sentences)
            .unwrap_or_default()
    }

    /// A sentence for each way in which they wait.
    pub(super) fn of_waiters(&self, waiters: impl Iterator<Item = ThreadId>) -> Vec<String> {
        let waits: Vec<_> = waiters
            .take(MAX_COMPARED)
            .map(|waiter| (self.wait_of(waiter), waiter))
            .collect();
        let sentence = |(wait, threads): (&String, Vec<ThreadId>)| {
            let verbs = if self.has_owner(threads[0]) {
                ["does", "do"]
            } else {
                ["is", "are"]
            };
            let likewise = match threads.len() - 1 {
                0 => String::new(),
                others => format!(
                    " So {} {}.",
                    verbs[usize::from(others > 1)],
                    count(others, "other thread")
                ),
            };
            format!("{} {wait}.{likewise}", capitalize(&self.who(threads[0])))
        };
        gather(waits.iter().map(|(wait, waiter)| (wait, *waiter)))
            .take(MAX_LISTED)
            .map(sentence)
            .collect()
    }

    fn has_owner(&self, thread: ThreadId) -> bool {
        self.summary(thread)
            .is_some_and(|summary| summary.owned.is_some())
    }

    /// Follows the thread's name: `waits in transfer (bank.c:20) for mutex 0x4040, held by thread 7`.
    pub(super) fn wait_of(&self, thread: ThreadId) -> String {
        match self
            .summary(thread)
            .and_then(|summary| summary.owned.as_deref())
        {
            Some(wait) => format!(
                "waits{} for {}",
                self.in_site(thread),
                self.awaited(thread, wait)
            ),
            None => format!("is {}{}", self.doing(thread), self.for_whom(thread)),
        }
    }

    fn in_site(&self, thread: ThreadId) -> String {
        self.site(thread)
            .map(|site| format!(" in {site}"))
            .unwrap_or_default()
    }

    fn of_cycle(&self, finding: &Finding, cycle: &[ThreadId]) -> FindingText {
        let listed = &cycle[..cycle.len().min(MAX_LISTED)];
        let process = self.recording[cycle[0]].info.process;
        let is_in_one_process =
            (cycle.iter()).all(|&it| self.recording[it].info.process == process);
        let name = |&thread: &ThreadId| match is_in_one_process {
            true => self.who_in_process(thread),
            false => self.who(thread),
        };
        let names: Vec<_> = listed.iter().map(name).collect();
        let sentence = match &names[..] {
            [one] => format!("{one} {}.", self.wait_of(cycle[0])),
            [one, other] => format!("{one} and {other} wait for each other in a cycle."),
            _ => format!("{} threads wait for each other in a cycle.", cycle.len()),
        };
        let summary = match self.process_label(process).filter(|_| is_in_one_process) {
            Some(process) => format!("In {process}, {sentence}"),
            None => capitalize(&sentence),
        };
        let members = listed.iter().filter(|_| cycle.len() > 1);
        let waits =
            members.map(|&it| format!("{} {}.", capitalize(&self.who(it)), self.wait_of(it)));
        let lasted = cycle
            .iter()
            .map(|&thread| self.summary(thread)?.quiet_for)
            .min()
            .flatten();
        let lasted = match lasted {
            Some(time) => format!("No wait of the cycle ended in {}.", duration(time.into())),
            None => "Each of these waits names its owner, so one look proves the cycle.".to_owned(),
        };
        // A thread that asks for the GIL or polls a lock wakes at each timeout, and goes on waiting.
        let awaits_timeout = |it: &ThreadSummary| it.has_timeout() && it.has_counters && !it.woke;
        let timed = (cycle.iter()).find(|&&it| self.summary(it).is_some_and(awaits_timeout));
        let timeout = timed.map(|it| {
            format!(
                "The wait of {} has a timeout, which has not run out.",
                name(it)
            )
        });
        FindingText {
            summary,
            evidence: Vec::from_iter(timeout),
            measurements: vec![lasted],
            waits: waits.collect(),
            hint: Some(
                (self.python_cycle_advice(cycle))
                    .unwrap_or_else(|| self.cycle_advice(finding))
                    .to_owned(),
            ),
        }
    }

    fn cause(&self, finding: &Finding, held_up: usize) -> String {
        let thread = finding.threads[0];
        let (who, site) = (capitalize(&self.who(thread)), self.in_site(thread));
        let subjects = &finding.threads[..finding.subjects.min(MAX_COMPARED)];
        let likewise = match finding.subjects - 1 {
            0 => String::new(),
            others if self.shared_activity(subjects).is_none() => {
                format!(
                    ", with {} in a similar state",
                    count(others, "other thread")
                )
            }
            others => {
                let rank = |&it: &ThreadId| {
                    rank_number(&self.recording.process_of(it).info)
                        .filter(|_| self.recording[it].info.is_main)
                };
                let ranks: Option<RankSet> = finding.threads[1..finding.subjects]
                    .iter()
                    .map(rank)
                    .collect();
                let who = ranks.map_or_else(
                    || count(others, "other thread"),
                    |it| labels::ranks(&it, MAX_RANGES),
                );
                format!(", as {} {who}", if others == 1 { "is" } else { "are" })
            }
        };
        match self
            .summary(thread)
            .and_then(|summary| summary.crash)
            .map(|crash| crash.cause)
        {
            Some(CrashCause::Handler(signal)) => {
                return format!(
                    "{who} crashed with {}{site} and is stuck in the signal handler{likewise}.",
                    signal_name(signal)
                );
            }
            Some(CrashCause::Signal(signal)) => {
                return format!("{who} crashed with {signal}{site}.");
            }
            Some(CrashCause::WildJump) => {
                return format!(
                    "{who} is at an address that is in no module, reached from a call{site}: this is probably a crash, not a hang."
                );
            }
            None => {}
        }
        if let Some(text) = self.of_anonymous_stacks(finding) {
            return text;
        }
        let doing = self.wait_of(thread)
            + if self.has_owner(thread) {
                ""
            } else {
                &likewise
            };
        let clause = self.summary(thread).and_then(|summary| match finding.kind {
            FindingKind::DeadChild => Some(self.death_clause(summary)),
            FindingKind::OwnerInParent if summary.owned.is_none() => {
                Some(self.fork_clause(summary))
            }
            FindingKind::StaleLock => Some("which is probably stale"),
            _ => None,
        });
        if let Some(clause) = clause {
            return format!("{who} {doing}, {clause}.");
        }
        let probably = if finding.basis == Basis::Suspected {
            "probably "
        } else {
            ""
        };
        if finding.is_cause && held_up > 0 {
            format!(
                "{who} {probably}holds up {}: it {doing}.",
                count(held_up, "other thread")
            )
        } else {
            format!("{who} {doing}.")
        }
    }

    /// Stacks of no thread in particular, such as valgrind's, are told by the outermost function that has a name.
    fn of_anonymous_stacks(&self, finding: &Finding) -> Option<String> {
        let (thread, catalog) = (finding.threads[0], &self.recording.catalog);
        let summary = self
            .summary(thread)
            .filter(|summary| summary.activity == Activity::Unclear && summary.wait.is_none())?;
        if self.recording[thread].info.tid.is_some() || finding.subjects == 1 {
            return None;
        }
        let outermost = catalog
            .frames_of(summary.stack)
            .rfind(|frame| frame.function.is_some())?;
        let module = catalog
            .frames_of(summary.stack)
            .rev()
            .find_map(|frame| catalog.module_of(frame));
        let from = module
            .map(|module| format!(", reached from {}", module.file_name()))
            .unwrap_or_default();
        Some(format!(
            "{} of the {} stacks are under {}{from}.",
            finding.subjects,
            self.recording.threads.len(),
            self.frame_label(outermost)
        ))
    }

    fn of_unreached_nodes(&self) -> FindingText {
        let (summary, listed) = match &self.recording.unreached[..] {
            [one] => (
                format!(
                    "Node {} could not be sampled: {}.",
                    one.host,
                    one.reason.trim_end_matches('.')
                ),
                &[][..],
            ),
            all => (
                format!("{} nodes could not be sampled.", all.len()),
                &all[..all.len().min(MAX_LISTED)],
            ),
        };
        let evidence = listed
            .iter()
            .map(|node| format!("{}: {}", node.host, node.reason))
            .collect();
        let hint =
            "A node that is down hangs the whole job. For one that is only slow, raise --timeout.";
        FindingText {
            summary,
            evidence,
            hint: Some(hint.to_owned()),
            ..FindingText::default()
        }
    }

    fn of_progress_file(&self) -> FindingText {
        let summary = self.recording.progress.as_ref().map(|file| {
            match (self.diagnosis.verdict, duration(file.unchanged_for)) {
                (Verdict::Stalled, time) => format!(
                    "The progress file {} has not changed for {time}.",
                    file.path
                ),
                (_, time) => format!(
                    "The progress file {} changed {time} ago, so the waits below are no hang.",
                    file.path
                ),
            }
        });
        FindingText {
            summary: summary.unwrap_or_default(),
            ..FindingText::default()
        }
    }
}
