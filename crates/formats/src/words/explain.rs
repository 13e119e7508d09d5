//! The decision itself: which threads the job needs, what classed each, and the waits that were followed.

use hangprobe_model::{Activity, Basis, Liveness, NamedWait, Role, ThreadId};

use super::{Words, capitalize};
use crate::labels::{Labels, count, gather, some_of};

/// Of groups of needed threads, and of the threads in one chain.
const MAX_LISTED: usize = 24;

/// A sentence, and those that go under it.
pub type Paragraph = (String, Vec<String>);

impl Words<'_> {
    pub fn explanation(&self) -> Vec<Paragraph> {
        let (labels, diagnosis) = (Labels::new(self.recording), self.diagnosis);
        let class = |thread: ThreadId| (&diagnosis[thread].role, diagnosis[thread].liveness);
        let in_groups = diagnosis
            .groups
            .iter()
            .flat_map(|group| gather(group.threads.iter().map(|&thread| (class(thread), thread))));
        let (needed, others): (Vec<_>, Vec<_>) =
            in_groups.partition(|((role, _), _)| role.is_needed());

        let mut paragraphs: Vec<Paragraph> = Vec::new();
        for ((role, _), threads) in needed.iter().take(MAX_LISTED) {
            let reason = match role {
                Role::Task(name) => format!("the rule {name:?} says that it runs a task"),
                Role::Waiter => "no idle thread waits as it does".to_owned(),
                _ => "it is the main thread of the user's program".to_owned(),
            };
            paragraphs.push((
                format!("Needed: {}, since {reason}.", labels.threads(threads, 3)),
                self.follow(threads[0]),
            ));
        }
        if let Some(unlisted) = needed
            .get(MAX_LISTED..)
            .filter(|unlisted| !unlisted.is_empty())
        {
            let number = unlisted.iter().map(|(_, threads)| threads.len()).sum();
            paragraphs.push((
                format!("Needed too: {}.", count(number, "more thread")),
                Vec::new(),
            ));
        }
        let loops = self.event_loops().into_iter();
        paragraphs.extend(loops.filter_map(|it| it.explanation()).take(MAX_LISTED));
        let by_role = gather(
            others
                .iter()
                .map(|((role, _), threads)| (*role, threads.len())),
        )
        .map(|(role, numbers)| {
            let number = numbers.into_iter().sum();
            match role {
                Role::Helper(name) => format!(
                    "{} by the rule {name:?}, whose own activity is no progress",
                    count(number, "helper")
                ),
                Role::Parked(name) => format!("{number} parked by the rule {name:?}"),
                _ => format!("{} that a wait may be for", count(number, "other thread")),
            }
        });
        let by_role = some_of(by_role, MAX_LISTED);
        if !by_role.is_empty() {
            paragraphs.push((format!("Not needed: {by_role}."), Vec::new()));
        }
        paragraphs.push((
            format!(
                "So the verdict is {}: {}.",
                diagnosis.verdict.name(),
                self.headline()
            ),
            Vec::new(),
        ));
        paragraphs
    }

    /// A line for each thread that this one's liveness comes by, and one for what is at the end.
    fn follow(&self, start: ThreadId) -> Vec<String> {
        let onwards = |thread: ThreadId| {
            self.diagnosis[thread]
                .depends_on
                .or(self.diagnosis[thread].next.map(|(next, _)| next))
        };
        let (mut lines, mut seen) = (Vec::new(), Vec::new());
        for thread in std::iter::successors(Some(start), |&thread| onwards(thread)).take(MAX_LISTED)
        {
            if seen.contains(&thread) {
                break;
            }
            let is_owner = seen
                .last()
                .is_none_or(|&waiter| self.diagnosis[waiter].next == Some((thread, Basis::Proven)));
            let who = if is_owner {
                capitalize(&self.who(thread))
            } else {
                format!(
                    "Of the threads that could end that wait, the most active is {}. It",
                    self.who(thread)
                )
            };
            let progress = self
                .of_progress(thread, None)
                .map(|sentence| format!(" {sentence}"))
                .unwrap_or_default();
            lines.push(format!(
                "{who} {}{}.{progress}",
                self.wait_of(thread),
                self.classed_by(thread)
            ));
            seen.push(thread);
        }
        let is_dead_end =
            (seen.last()).is_some_and(|&last| self.diagnosis[last].liveness <= Liveness::Dead);
        let end = match self.diagnosis[start].liveness {
            _ if self
                .summary(start)
                .is_some_and(|summary| summary.crash.is_some()) =>
            {
                "a fatal signal, which is `crashed`"
            }
            Liveness::Deadlocked => "a cycle, or an owner that is gone, which is `deadlock`",
            _ if !self.is_timed(start) => "a thread that was seen only once, which is `unknown`",
            Liveness::Dead => "something that gave no sign of life, which is `hung`",
            Liveness::Pending if is_dead_end => {
                "something that gave no sign of life, but a wait on the way may end without it, which is `stalled`"
            }
            Liveness::Pending => {
                "something alive that has not delivered, or ranks that were not sampled, which is `stalled`"
            }
            Liveness::Sleeping => "its own sleep or its own input, which is `idle`",
            Liveness::Idle => "a server that awaits clients, or a terminal, which is `idle`",
            Liveness::Unknown => "something out of sight, which is `unknown`",
            Liveness::Advancing | Liveness::Working => "work, which is `progressing`",
        };
        lines.push(format!("At the end is {end}."));
        lines
    }

    fn classed_by(&self, thread: ThreadId) -> String {
        let Some(summary) = self.summary(thread) else {
            return String::new();
        };
        // The system call overrules a rule for a primitive, as where `syscall` was called for no futex.
        let is_overruled = |wait: &&NamedWait| {
            let agrees = wait
                .resource
                .is_none_or(|it| summary.activity == Activity::Waits(it));
            summary.call.is_some() && !wait.is_runtime && !wait.polls && !agrees
        };
        let rule = (summary.wait.as_ref())
            .filter(|wait| !is_overruled(wait))
            .map(|wait| format!("rule {:?}", wait.what));
        let call = summary
            .call
            .as_ref()
            .map(|call| format!("system call {}", call.name));
        let facts = some_of(rule.into_iter().chain(call), 2);
        if facts.is_empty() {
            facts
        } else {
            format!(" [{facts}]")
        }
    }
}
