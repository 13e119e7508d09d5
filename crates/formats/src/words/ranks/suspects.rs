//! Says what a rank that is blamed does, or that it is gone.

use hangprobe_model::{
    Basis, Blame, Finding, RankComparison, RankGroup, Scope, Standing, ThreadId, Verdict,
};

use super::{MAX_LISTED, Narrator, label, peers, plain};
use crate::labels::count;
use crate::words::{FindingText, capitalize};

impl Narrator<'_> {
    pub(super) fn suspect(
        &self,
        finding: &Finding,
        group: &RankGroup,
        crowd: &RankGroup,
    ) -> FindingText {
        let (words, first) = (self.words, &group.members[0]);
        let who = capitalize(&self.who(group));
        let is = |one, many| if group.members.len() == 1 { one } else { many };
        let doing = format!(
            "{} is {}",
            self.actor(first, group.members.len() == 1),
            self.doing(first)
        );
        let wait = self
            .wait_for(group)
            .filter(|_| self.comparison.blame == Blame::Peers);
        let owes_message = wait.is_some_and(|wait| !peers::is_collective(wait));
        let probably = if finding.basis == Basis::Suspected {
            "probably "
        } else {
            ""
        };
        let holds_up = match words.diagnosis.verdict {
            Verdict::Idle => format!(
                "{} {probably}awaited by {}",
                is("is", "are"),
                self.held_up()
            ),
            _ => format!("{probably}{} up {}", is("holds", "hold"), self.held_up()),
        };
        let summary = match group.standing {
            Standing::Crashed => format!("{who} crashed: {doing}."),
            Standing::Deadlocked => {
                format!("{who} {} deadlocked, and {holds_up}.", is("is", "are"))
            }
            Standing::Stopped => format!("{who} cannot run: {doing}."),
            Standing::Working => format!(
                "{who} {} {probably}the {}: {doing}.",
                is("is", "are"),
                is("straggler", "stragglers")
            ),
            Standing::Waiting if wait.is_some() => format!(
                "{who} {holds_up}: {} gone on, and {} {}.",
                is("it has", "they have"),
                is("is", "are"),
                self.call(group)
            ),
            Standing::Waiting => format!(
                "{who} {} probably to blame: unlike the others, {} {}.",
                is("is", "are"),
                is("it is", "they are"),
                self.call(group)
            ),
            _ => format!("{who} {holds_up}: {doing}."),
        };
        // A cycle has a finding of its own, which says more than this one can.
        let Some(thread) = first
            .thread
            .filter(|_| group.standing != Standing::Deadlocked)
        else {
            return FindingText {
                summary,
                ..FindingText::default()
            };
        };
        let on_the_way: Vec<_> = finding
            .chain
            .iter()
            .copied()
            .skip(1)
            .take_while(|&waiter| waiter != thread)
            .collect();
        let mut text = FindingText {
            summary,
            ..words.evidence(thread, true)
        };
        text.waits.extend(words.of_waiters(on_the_way.into_iter()));
        text.evidence.extend(wait.and_then(peers::near_miss));
        if group.standing != Standing::Waiting {
            return FindingText {
                hint: words.advice(thread, words.diagnosis[thread].kind, true),
                ..text
            };
        }
        let is_other_main = |&main: &ThreadId| words.recording[main].info.is_main && main != thread;
        let main = words.recording[first.process]
            .live_threads
            .iter()
            .copied()
            .find(is_other_main);
        text.evidence
            .extend(main.map(|main| format!("Its main thread is {}.", words.doing(main))));
        let hint = match (group.scope(), crowd.scope()) {
            (Scope::Finalize, theirs) if owes_message || theirs == Scope::Any => {
                "It has finished. Look for a send or a receive that it skipped, or made with another tag or rank."
            }
            (Scope::Finalize, _) => {
                "It ended before that collective call. Look in its output for an error, and then for an early return."
            }
            (_, Scope::Finalize) => {
                "The others have finished. Look for a send or a collective call that they skipped."
            }
            (Scope::Any, _) => "Look for what it waits for, and why the others do not.",
            _ => {
                "Every rank must make the same collective calls in the same order. Look for a branch or an early return."
            }
        };
        FindingText {
            hint: Some(hint.to_owned()),
            ..text
        }
    }

    /// Such as `7 other ranks`.
    fn held_up(&self) -> String {
        let RankComparison {
            groups, suspects, ..
        } = self.comparison;
        let waits = |index: &usize| {
            matches!(
                groups[*index].standing,
                Standing::Waiting | Standing::HeldUp
            ) && suspects.binary_search(index).is_err()
        };
        let sizes = (0..groups.len())
            .filter(waits)
            .map(|index| groups[index].members.len());
        match (sizes.sum(), suspects.len()) {
            (ranks @ 1.., 1) => count(ranks, "other rank"),
            _ => "other ranks".to_owned(),
        }
    }

    pub(super) fn lost(&self) -> FindingText {
        let job = &self.comparison.job;
        let mut clauses = Vec::new();
        match job.exited[..] {
            [] => {}
            [(number, process)] => clauses.push(format!(
                "{} exited while observed",
                self.named(number, process)
            )),
            _ => clauses.push(format!(
                "{} exited while observed",
                label(&job.exited.iter().map(|&(number, _)| number).collect())
            )),
        }
        if !job.gone.is_empty() {
            let (is, has) = if job.gone.len() == 1 {
                ("is", "it has")
            } else {
                ("are", "they have")
            };
            clauses.push(format!("{} {is} gone: {has} no process", label(&job.gone)));
        }
        for (host, &lost) in job.lost.iter().take(MAX_LISTED) {
            let host = host
                .as_ref()
                .map_or("this node".to_owned(), |host| format!("node {host}"));
            clauses.push(format!(
                "{host} has lost {} of those started there",
                count(lost as usize, "rank")
            ));
        }
        let hint = "Look in the job's output for why: an exception, an early exit, or the kernel's out-of-memory killer.";
        plain(
            format!("{}.", capitalize(&clauses.join(", and "))),
            hint.to_owned(),
        )
    }
}
