//! Says who waits for whom, in the terms of ranks.

mod chain;
mod nccl;
mod operations;
mod peers;
mod phrases;
mod rendezvous;

use hangprobe_model::{
    Basis, Blame, Finding, FindingKind, RankComparison, RankGroup, RankSet, RankSubject, Scope,
    Standing, ThreadId, Verdict,
};

use super::{FindingText, Words, capitalize};
use crate::labels::{self, count};

/// Of the ranges in a list of ranks.
pub(super) const MAX_RANGES: usize = 10;
/// Of other places where ranks wait, and of hosts. The tree and the JSON have them all.
const MAX_LISTED: usize = 6;

struct Narrator<'a> {
    words: Words<'a>,
    comparison: &'a RankComparison,
}

impl Words<'_> {
    /// The first finding of a job also says where most of its ranks wait.
    pub(super) fn of_ranks(
        &self,
        finding: &Finding,
        subject: RankSubject,
        opens_job: bool,
    ) -> FindingText {
        let comparison = &self.diagnosis.comparisons[subject.comparison];
        let narrator = Narrator {
            words: *self,
            comparison,
        };
        let mut text = match comparison.crowd_group() {
            Some(crowd) if finding.kind != FindingKind::DuplicateRanks => {
                let mut text = narrator.finding(finding, subject, crowd);
                if opens_job {
                    narrator.add_the_rest(&mut text, crowd, subject.comparison);
                }
                text
            }
            _ => narrator.repeats(),
        };
        if matches!(
            finding.kind,
            FindingKind::AllRanksWait | FindingKind::StuckTransfer
        ) && let Some((hint, more)) = text.hint.as_mut().zip(self.variables_hint())
        {
            *hint = format!("{hint} {more}");
        }
        if let Some(name) = comparison
            .job
            .name
            .as_ref()
            .filter(|_| opens_job && self.diagnosis.comparisons.len() > 1)
        {
            text.summary = format!("Job {name}: {}", text.summary);
        }
        text
    }
}

impl Narrator<'_> {
    fn finding(&self, finding: &Finding, subject: RankSubject, crowd: &RankGroup) -> FindingText {
        match (subject.group, finding.kind, &self.comparison.nccl) {
            (Some(group), ..) => self.suspect(finding, &self.comparison.groups[group], crowd),
            (_, FindingKind::MissingRank, _) => self.lost(),
            (_, FindingKind::RankCycle, _) => self.cycle(finding),
            (_, FindingKind::MismatchedCall, _) => self.mismatch(),
            (_, FindingKind::StuckTransfer, _) => self.transfer(),
            (_, FindingKind::BehindRank, Some(nccl)) => self.behind(nccl),
            (_, kind, _) => self.no_suspect(kind, crowd),
        }
    }

    fn has_suspect(&self) -> bool {
        let comparison = self.comparison;
        comparison.blames_lost
            || !comparison.suspects.is_empty()
            || comparison.blame == Blame::Counts
    }

    fn add_the_rest(&self, text: &mut FindingText, crowd: &RankGroup, index: usize) {
        let RankComparison { job, blame, .. } = self.comparison;
        let has_suspect = self.has_suspect();
        let tells_waits = matches!(blame, Blame::Cycle | Blame::Mismatch | Blame::Transfer);
        let first_suspect = self.comparison.suspect_groups().next();
        let opening = first_suspect
            .and_then(|group| self.wait_for(group))
            .filter(|_| *blame == Blame::Peers);
        if has_suspect && !tells_waits {
            let waits = match opening {
                Some(wait) => self.sentence(wait),
                None => format!("{}.", capitalize(&self.waits(crowd, false))),
            };
            text.waits.insert(0, waits);
        }
        text.evidence
            .extend(self.comparison.nccl.iter().flat_map(nccl::evidence));
        let waiter = crowd.threads().next();
        text.evidence.extend(
            waiter
                .and_then(|thread| self.words.of_rendezvous(thread))
                .filter(|it| !text.evidence.contains(it) && !text.summary.contains(it)),
        );
        text.evidence.extend(self.more_suspects(index));
        if *blame == Blame::Peers {
            let sentences = self
                .comparison
                .waits
                .iter()
                .take(MAX_LISTED)
                .map(|wait| self.sentence(wait));
            let new: Vec<_> = sentences
                .filter(|it| !text.summary.contains(it) && !text.waits.contains(it))
                .collect();
            text.waits.extend(new);
        }
        if job.ranks.len() > 1 {
            text.waits.extend(self.bystanders(has_suspect));
            let suspects = self.comparison.suspect_groups();
            let waiting =
                suspects.filter(|group| group.standing == Standing::Waiting && tells_waits);
            let mut members = waiting.chain([crowd]).flat_map(|group| &group.members);
            text.measurements
                .extend(members.find_map(|it| self.words.of_progress(it.thread?, Some(it.number))));
        }
        if has_suspect && !job.unsampled.is_empty() {
            text.evidence.push(format!(
                "{}. To include them: {}",
                capitalize(&self.unsampled()),
                self.command()
            ));
        }
    }

    /// Those that have no finding of their own, and share none.
    fn more_suspects(&self, index: usize) -> Option<String> {
        let RankComparison {
            groups,
            suspects,
            blame,
            ..
        } = self.comparison;
        let subjects = self
            .words
            .diagnosis
            .findings
            .iter()
            .filter_map(|finding| finding.ranks);
        let listed: Vec<_> = subjects
            .filter(|it| it.comparison == index)
            .filter_map(|it| it.group)
            .collect();
        let share_finding = matches!(blame, Blame::Cycle | Blame::Mismatch | Blame::Counts);
        let unlisted: RankSet = (suspects.iter())
            .filter(|group| !listed.contains(group))
            .map(|&group| &groups[group])
            .filter(|group| !share_finding || group.standing != Standing::Waiting)
            .flat_map(|group| &group.members)
            .map(|member| member.number)
            .collect();
        (!unlisted.is_empty()).then(|| format!("There are more suspects: {}.", label(&unlisted)))
    }

    fn suspect(&self, finding: &Finding, group: &RankGroup, crowd: &RankGroup) -> FindingText {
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

    fn lost(&self) -> FindingText {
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

    fn no_suspect(&self, kind: FindingKind, crowd: &RankGroup) -> FindingText {
        let RankComparison { job, groups, .. } = self.comparison;
        let is_alike = crowd.members.len() == job.ranks.len();
        let waits = capitalize(&self.waits(crowd, is_alike));
        let other_place = groups
            .iter()
            .filter(|group| group.standing == Standing::Waiting)
            .nth(1);
        let rendezvous = crowd
            .threads()
            .find_map(|thread| self.words.of_rendezvous(thread));
        if let Some(rendezvous) = rendezvous.filter(|_| !self.comparison.not_joined.is_empty()) {
            let hint = "Check that every rank was started, with the same address and size, and that its node can reach that address.";
            plain(format!("{waits}. {rendezvous}"), hint.to_owned())
        } else if kind == FindingKind::UnsampledRanks {
            let unsampled = match job.unsampled.is_empty() {
                true => "The job may have ranks that were not sampled, and those may only be slow."
                    .to_owned(),
                false => format!("{}, and may only be slow.", capitalize(&self.unsampled())),
            };
            // A rank that is alone has a finding of its own, which says where it waits.
            let (summary, waits) = match job.ranks.len() {
                1 => (
                    unsampled,
                    Vec::from_iter(
                        self.comparison
                            .waits
                            .is_empty()
                            .then(|| format!("{waits}.")),
                    ),
                ),
                _ => (format!("{waits}. {unsampled}"), Vec::new()),
            };
            let hint = match self.words.recording.unreached.is_empty() {
                true => format!("Include every rank: {}", self.command()),
                false => "Look first at the nodes that did not answer.".to_owned(),
            };
            FindingText {
                waits,
                ..plain(summary, hint)
            }
        } else if self.comparison.waits.iter().any(|wait| wait.may_be_moving) {
            let summary = "The ranks wait for messages that may only be slow: their other sides may have been begun, and no counter shows whether data moves.";
            let hint = "Compare the time waited with the size of the messages, and look at the traffic on the links.";
            plain(summary.to_owned(), hint.to_owned())
        } else if let Some(wait) = self.unexplained_wait() {
            let hint = "Compare the paths to these calls, and what each rank did before them.";
            plain(
                format!(
                    "Other ranks wait for {}, and who holds that up could not be read.",
                    label(&wait.ranks())
                ),
                hint.to_owned(),
            )
        } else if let Some(other) = other_place {
            let summary = "The ranks wait in different places, and neither side stands out.";
            let hint = "Not all peers could be read. Compare the paths to these calls.";
            FindingText {
                waits: vec![format!("{waits}, and {}.", self.waits(other, false))],
                ..plain(summary.to_owned(), hint.to_owned())
            }
        } else if is_alike && job.ranks.len() > 1 {
            plain(
                format!("{waits}, and none stands out."),
                self.alike_hint(crowd),
            )
        } else {
            plain(
                format!("{waits}."),
                "Nothing shows what the other ranks do.".to_owned(),
            )
        }
    }

    fn alike_hint(&self, crowd: &RankGroup) -> String {
        let is_read = !self.comparison.waits.is_empty();
        match crowd.scope() {
            _ if self.comparison.nccl.as_ref().is_some_and(|nccl| nccl.launched > 0 && nccl.lags.is_empty()) => {
                "Look for collectives of different sizes, a send with no receive, a kernel that does not end, or a fault of a GPU or a link."
            }
            _ if is_read => "Not all that these calls wait for could be read.",
            Scope::Any => "Their peers could not be read. Check whether each waits for another to go first.",
            _ => "The call's arguments could not be read. Compare them on each rank, such as counts and communicators.",
        }
        .to_owned()
    }

    fn repeats(&self) -> FindingText {
        let pairs = self.comparison.job.ranks.windows(2);
        let repeated = pairs
            .filter(|pair| pair[0].0 == pair[1].0)
            .map(|pair| pair[0].0)
            .collect();
        let hint = "They may belong to different jobs: give one launcher's pid with --tree, or one Slurm step.";
        plain(
            format!(
                "Several processes claim {}, so the ranks were not compared.",
                label(&repeated)
            ),
            hint.to_owned(),
        )
    }

    /// The ranks that are neither in the crowd nor suspects.
    fn bystanders(&self, has_suspect: bool) -> impl Iterator<Item = String> {
        let RankComparison {
            groups,
            crowd,
            suspects,
            blame,
            waits,
            ..
        } = self.comparison;
        let tells_waits = !matches!(blame, Blame::Places | Blame::Counts);
        let told: RankSet = waits
            .iter()
            .flat_map(|wait| &wait.waiters)
            .map(|it| it.number)
            .collect();
        let others = (0..groups.len()).filter(move |index| {
            let is_told = if tells_waits {
                groups[*index]
                    .members
                    .iter()
                    .all(|member| told.contains(member.number))
            } else {
                Some(*index) == *crowd
            };
            !is_told && suspects.binary_search(index).is_err()
        });
        let reason = if has_suspect {
            ", perhaps only for the same reason"
        } else {
            ""
        };
        others
            .take(MAX_LISTED)
            .map(|index| &groups[index])
            .map(move |group| match group.standing {
                Standing::Waiting => format!("{}{reason}.", capitalize(&self.waits(group, false))),
                Standing::Unseen => format!("No stack could be read of {}.", label(&group.ranks())),
                _ => {
                    let is = if group.members.len() == 1 {
                        "is"
                    } else {
                        "are"
                    };
                    format!(
                        "{} {is} {}.",
                        capitalize(&label(&group.ranks())),
                        self.doing(&group.members[0])
                    )
                }
            })
    }
}

fn plain(summary: String, hint: String) -> FindingText {
    FindingText {
        summary,
        hint: Some(hint),
        ..FindingText::default()
    }
}

fn label(ranks: &RankSet) -> String {
    labels::ranks(ranks, MAX_RANGES)
}
