//! Says who waits for whom, in the terms of ranks.

mod phrases;

use hangprobe_model::{
    Finding, FindingKind, RankComparison, RankGroup, RankSet, RankSubject, Scope, Standing,
    ThreadId,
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
        let mut text = match (
            comparison.crowd.map(|crowd| &comparison.groups[crowd]),
            finding.kind,
        ) {
            (Some(crowd), kind) if kind != FindingKind::DuplicateRanks => {
                let mut text = match subject.group {
                    Some(group) => narrator.suspect(finding, &comparison.groups[group], crowd),
                    None if kind == FindingKind::MissingRank => narrator.lost(),
                    None => narrator.no_suspect(kind, crowd),
                };
                if opens_job {
                    narrator.add_the_rest(&mut text, crowd, subject.comparison);
                }
                text
            }
            _ => narrator.repeats(),
        };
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
    fn add_the_rest(&self, text: &mut FindingText, crowd: &RankGroup, index: usize) {
        let RankComparison {
            job,
            groups,
            suspects,
            blames_lost,
            ..
        } = self.comparison;
        let has_suspect = *blames_lost || !suspects.is_empty();
        if has_suspect {
            text.summary = format!(
                "{}. {}",
                capitalize(&self.waits(crowd, false)),
                text.summary
            );
        }
        let subjects = || {
            self.words
                .diagnosis
                .findings
                .iter()
                .filter_map(|finding| finding.ranks)
        };
        let listed = subjects()
            .filter(|subject| subject.comparison == index && subject.group.is_some())
            .count();
        let unlisted: RankSet = suspects[listed..]
            .iter()
            .flat_map(|&group| &groups[group].members)
            .map(|member| member.number)
            .collect();
        if !unlisted.is_empty() {
            text.evidence
                .push(format!("There are more suspects: {}.", label(&unlisted)));
        }
        if job.ranks.len() > 1 {
            text.evidence.extend(self.bystanders(has_suspect));
            text.evidence.extend(
                crowd
                    .members
                    .iter()
                    .find_map(|member| self.words.of_progress(member.thread?, Some(member.number))),
            );
        }
        if has_suspect && !job.unsampled.is_empty() {
            text.evidence.push(format!(
                "{}. To include them: {}",
                capitalize(&self.unsampled()),
                self.command()
            ));
        }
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
        let summary = match group.standing {
            Standing::Crashed => format!("{who} crashed: {doing}."),
            Standing::Deadlocked => format!("{who} {} deadlocked: {doing}.", is("is", "are")),
            Standing::Stopped => format!("{who} cannot run: {doing}."),
            Standing::Working => format!(
                "{who} {}: {doing}.",
                is("is the straggler", "are the stragglers")
            ),
            Standing::Waiting => format!(
                "{who} {} {} instead, and probably to blame.",
                is("is", "are"),
                self.call(group)
            ),
            _ if first.thread.is_some_and(|thread| words.is_timed(thread)) => {
                format!("{who} never got there: {doing}.")
            }
            _ => format!("{who} {} not there: {doing}.", is("is", "are")),
        };
        // A cycle has a finding of its own, which says more than this one can.
        let Some(thread) = first
            .thread
            .filter(|_| group.standing != Standing::Deadlocked)
        else {
            return FindingText {
                summary,
                evidence: Vec::new(),
                hint: None,
            };
        };
        let on_the_way: Vec<_> = finding
            .chain
            .iter()
            .copied()
            .skip(1)
            .take_while(|&waiter| waiter != thread)
            .collect();
        let mut evidence = words.evidence(thread, true);
        evidence.extend(words.of_waiters(on_the_way.into_iter()));
        if group.standing != Standing::Waiting {
            return FindingText {
                summary,
                evidence,
                hint: words.advice(thread, words.diagnosis[thread].kind, true),
            };
        }
        let is_other_main = |&main: &ThreadId| words.recording[main].info.is_main && main != thread;
        let main = words.recording[first.process]
            .live_threads
            .iter()
            .copied()
            .find(is_other_main);
        evidence.extend(main.map(|main| format!("Its main thread is {}.", words.doing(main))));
        let hint = match (group.scope(), crowd.scope()) {
            (_, Scope::Finalize) => {
                "The others have finished. Look for a send or a collective call that they skipped."
            }
            (Scope::Finalize, Scope::Any) => {
                "It has finished. Look for a send that it skipped, or made with another tag or to another rank."
            }
            (Scope::Any, _) => {
                "Look for what it waits for: a message that no rank sends, or a GPU that does not finish."
            }
            _ => {
                "Every rank must make the same collective calls in the same order. Look for a branch or an early return."
            }
        };
        FindingText {
            summary,
            evidence,
            hint: Some(hint.to_owned()),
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
        if kind == FindingKind::UnsampledRanks {
            let summary = match job.unsampled.is_empty() {
                true => format!(
                    "{waits}. The job may have ranks that were not sampled, and those may only be slow."
                ),
                false => format!(
                    "{waits}. {}, and may only be slow.",
                    capitalize(&self.unsampled())
                ),
            };
            let hint = match self.words.recording.unreached.is_empty() {
                true => format!("Include every rank: {}", self.command()),
                false => "Look first at the nodes that did not answer.".to_owned(),
            };
            plain(summary, hint)
        } else if let Some(other) = other_place {
            let summary = format!(
                "{waits}, and {}: neither side stands out.",
                self.waits(other, false)
            );
            plain(
                summary,
                "Compare the paths to these calls: the ranks disagree on what comes next."
                    .to_owned(),
            )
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
        let transport = crowd
            .threads()
            .find_map(|thread| self.words.summary(thread)?.wait.as_ref()?.transport.clone());
        let transport = transport
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        match crowd.scope() {
            Scope::Any => format!(
                "Either each waits for another to go first, or the transport{transport} or a device has failed."
            ),
            _ => format!(
                "Compare the call's arguments on each rank, such as counts and communicators. If they agree, suspect the transport{transport}."
            ),
        }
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
            ..
        } = self.comparison;
        let others = (0..groups.len())
            .filter(move |index| Some(*index) != *crowd && suspects.binary_search(index).is_err());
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
        evidence: Vec::new(),
        hint: Some(hint),
    }
}

fn label(ranks: &RankSet) -> String {
    labels::ranks(ranks, MAX_RANGES)
}
