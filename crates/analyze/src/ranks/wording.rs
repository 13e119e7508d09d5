//! Says who waits for whom, in the terms of ranks.

use hangprobe_model::{Finding, RankSet, Recording, ThreadId, Verdict};
use rustc_hash::FxHashSet;

use super::blame::{Comparison, Group, Reach};
use super::phrases::label;
use super::position::{Standing, main_thread};
use super::site::CallSites;
use crate::judge::Analysis;
use crate::words::{capitalize, count};

/// Of suspects, of other places where ranks wait, and of hosts. The tree and the JSON have them all.
const MAX_LISTED: usize = 6;

pub struct Narrator<'a> {
    pub case: &'a Analysis<'a>,
    pub sites: &'a CallSites<'a>,
    pub comparison: &'a Comparison<'a>,
}

impl Narrator<'_> {
    /// Most important first. Each takes over from `known` the findings about the threads that it speaks of.
    pub fn findings(&self, known: &mut Vec<Finding>) -> Vec<Finding> {
        let Comparison {
            job,
            groups,
            suspects,
            blames_lost,
            ..
        } = self.comparison;
        if job.has_repeats {
            return vec![self.repeats()];
        }
        let Some(crowd) = self.comparison.crowd.map(|crowd| &groups[crowd]) else {
            return Vec::new();
        };
        let mut findings: Vec<_> = blames_lost.then(|| self.lost()).into_iter().collect();
        findings.extend(
            suspects
                .iter()
                .take(MAX_LISTED)
                .map(|&group| self.suspect(&groups[group], crowd, known)),
        );
        if findings.is_empty() && self.comparison.count(Standing::Working) == 0 {
            findings.push(self.no_suspect(crowd));
        } else if let Some(first) = findings.first_mut() {
            first.summary = format!(
                "{}. {}",
                capitalize(&self.waits(crowd, false)),
                first.summary
            );
        }
        let Some(first) = findings.first_mut() else {
            return findings;
        };

        if let Some(unlisted) = suspects
            .get(MAX_LISTED..)
            .filter(|unlisted| !unlisted.is_empty())
        {
            let ranks = unlisted
                .iter()
                .flat_map(|&group| &groups[group].members)
                .map(|member| member.number);
            first.evidence.push(format!(
                "There are more suspects: {}.",
                label(&ranks.collect())
            ));
        }
        if job.ranks.len() > 1 {
            first.evidence.extend(self.bystanders());
            first.evidence.extend(self.proof(crowd));
            first.threads.extend(threads(crowd));
            let waiting: FxHashSet<_> = groups
                .iter()
                .filter(|it| it.standing == Standing::Waiting)
                .flat_map(threads)
                .collect();
            let suspected: FxHashSet<_> = self.comparison.suspect_ranks().collect();
            // Launchers and helpers that merely wait are no news beside the ranks.
            let is_told = |&thread: &ThreadId| {
                let process = self.case.recording[thread].info.process;
                waiting.contains(&thread)
                    || matches!(self.case.processes[process.index()].verdict, Verdict::Idle)
                        && self.case.recording[process]
                            .info
                            .rank
                            .as_ref()
                            .is_none_or(|rank| rank.helper && !suspected.contains(&rank.number))
            };
            known.retain(|finding| !finding.threads.first().is_some_and(is_told));
        }
        if !job.unsampled.is_empty() && (*blames_lost || !suspects.is_empty()) {
            first.evidence.push(format!(
                "{}. To include them: {}",
                capitalize(&self.unsampled()),
                self.command()
            ));
        }
        findings
    }

    fn suspect(&self, group: &Group, crowd: &Group, known: &mut Vec<Finding>) -> Finding {
        let first = &group.members[0];
        let who = capitalize(&self.who(group));
        let is_one = group.members.len() == 1;
        let is = |one, many| if is_one { one } else { many };
        let subject = if is_one {
            "it".to_owned()
        } else {
            format!("rank {}", first.number)
        };
        let doing = format!("{} is {}", self.actor(first, &subject), self.doing(first));
        let summary = match group.standing {
            Standing::Crashed => format!("{who} crashed: {doing}."),
            Standing::Deadlocked => format!("{who} {} deadlocked: {doing}.", is("is", "are")),
            Standing::Stopped => format!("{who} cannot run: {doing}."),
            Standing::Working => format!(
                "{who} {}: {doing}.",
                is("is the straggler", "are the stragglers")
            ),
            Standing::Waiting => format!(
                "{who} {} {} instead.",
                is("is", "are"),
                self.call(group, Some(crowd))
            ),
            _ if self.is_timed() => format!("{who} never got there: {doing}."),
            _ => format!("{who} {} not there: {doing}.", is("is", "are")),
        };
        let mut finding = self.finding(summary, threads(group).collect());
        let about_first = |finding: &Finding| {
            finding
                .threads
                .first()
                .is_some_and(|&lead| threads(group).any(|it| it == lead))
        };
        // A cycle keeps its own finding, which says more than this one can.
        if group.standing != Standing::Deadlocked {
            if let Some(own) = known
                .iter()
                .position(about_first)
                .map(|index| known.remove(index))
            {
                (finding.evidence, finding.hint) = (own.evidence, own.hint);
            } else {
                finding.evidence = first
                    .thread
                    .map(|thread| self.case.grounds(thread))
                    .unwrap_or_default();
            }
        }
        if group.standing == Standing::Waiting {
            let main = main_thread(self.case.recording, first.process)
                .filter(|&main| Some(main) != first.thread);
            finding
                .evidence
                .extend(main.map(|main| format!("Its main thread is {}.", self.case.doing(main))));
            finding.hint = Some(self.mismatch_hint(group, crowd).to_owned());
        }
        finding
    }

    fn mismatch_hint(&self, group: &Group, crowd: &Group) -> &'static str {
        match (self.reach(group), self.reach(crowd)) {
            (_, Reach::Finalizing) => {
                "The others have finished. Look for a send or a collective call that they skipped."
            }
            (Reach::Finalizing, Reach::Unclear) => {
                "It has finished. Look for a send that it skipped, or made with another tag or to another rank."
            }
            (Reach::Unclear, _) => {
                "Look for what it waits for: a message that no rank sends, or a GPU that does not finish."
            }
            _ => {
                "Every rank must make the same collective calls in the same order. Look for a branch or an early return."
            }
        }
    }

    fn lost(&self) -> Finding {
        let job = self.comparison.job;
        let exited: RankSet = job.exited.iter().map(|&(number, _)| number).collect();
        let mut clauses = Vec::new();
        match job.exited[..] {
            [] => {}
            [(number, process)] => clauses.push(format!(
                "{} exited while observed",
                self.named(number, process)
            )),
            _ => clauses.push(format!("{} exited while observed", label(&exited))),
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
        Finding {
            hint: Some(hint.to_owned()),
            ..self.finding(
                format!("{}.", capitalize(&clauses.join(", and "))),
                Vec::new(),
            )
        }
    }

    fn no_suspect(&self, crowd: &Group) -> Finding {
        let Comparison { job, groups, .. } = self.comparison;
        let is_alike = crowd.members.len() == job.ranks.len();
        let waits = capitalize(&self.waits(crowd, is_alike));
        let other_place = groups
            .iter()
            .filter(|group| group.standing == Standing::Waiting)
            .nth(1);
        let (summary, hint) = if !job.unsampled.is_empty() {
            let hint = match self.case.recording.unreached.is_empty() {
                true => format!("Include every rank: {}", self.command()),
                false => "Look first at the nodes that did not answer.".to_owned(),
            };
            (
                format!(
                    "{waits}. {}, and may only be slow.",
                    capitalize(&self.unsampled())
                ),
                hint,
            )
        } else if self.is_timed() && self.comparison.may_wait_for_unsampled(self.case.recording) {
            let summary = format!(
                "{waits}. The job may have ranks that were not sampled, and those may only be slow."
            );
            (summary, format!("Include every rank: {}", self.command()))
        } else if let Some(other) = other_place {
            let summary = format!(
                "{waits}, and {}: neither side stands out.",
                self.waits(other, false)
            );
            (
                summary,
                "Compare the paths to these calls: the ranks disagree on what comes next."
                    .to_owned(),
            )
        } else if is_alike && job.ranks.len() > 1 {
            (
                format!("{waits}, and none stands out."),
                self.alike_hint(crowd),
            )
        } else {
            (
                format!("{waits}."),
                "Nothing shows what the other ranks do.".to_owned(),
            )
        };
        Finding {
            hint: Some(hint),
            ..self.finding(summary, Vec::new())
        }
    }

    fn alike_hint(&self, crowd: &Group) -> String {
        let transport = threads(crowd)
            .find_map(|thread| self.case.conduct(thread)?.wait.as_ref()?.transport.clone());
        let transport = transport
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        match self.reach(crowd) {
            Reach::Unclear => format!(
                "Either each waits for another to go first, or the transport{transport} or a device has failed."
            ),
            _ => format!(
                "Suspect the transport{transport}, or arguments that differ between the ranks, such as counts or communicators."
            ),
        }
    }

    fn repeats(&self) -> Finding {
        let ranks = &self.comparison.job.ranks;
        let repeated = ranks
            .windows(2)
            .filter(|pair| pair[0].0 == pair[1].0)
            .map(|pair| pair[0].0)
            .collect();
        let summary = format!(
            "Several processes claim {}, so the ranks were not compared.",
            label(&repeated)
        );
        let hint = "They may belong to different jobs: give one launcher's pid with --tree, or one Slurm step.";
        Finding {
            hint: Some(hint.to_owned()),
            ..self.finding(summary, Vec::new())
        }
    }

    /// The ranks that are neither in the crowd nor suspects.
    fn bystanders(&self) -> impl Iterator<Item = String> {
        let Comparison {
            groups,
            crowd,
            suspects,
            blames_lost,
            ..
        } = self.comparison;
        let others = (0..groups.len())
            .filter(move |index| Some(*index) != *crowd && suspects.binary_search(index).is_err());
        let reason = if suspects.is_empty() && !blames_lost {
            ""
        } else {
            ", perhaps only for the same reason"
        };
        others
            .take(MAX_LISTED)
            .map(move |index| match &groups[index] {
                group if group.standing == Standing::Waiting => {
                    format!("{}{reason}.", capitalize(&self.waits(group, false)))
                }
                group if group.standing == Standing::Unseen => {
                    format!("No stack could be read of {}.", label(&group.ranks()))
                }
                group => {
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

    fn proof(&self, crowd: &Group) -> Option<String> {
        let first = crowd.members.iter().find(|member| {
            member
                .thread
                .is_some_and(|thread| self.case.is_timed(thread))
        })?;
        let grounds = self.case.grounds(first.thread?);
        // Any other first word is a function's name.
        let ground =
            ["It ", "Its ", "The "]
                .iter()
                .fold(grounds.first()?.clone(), |ground, word| {
                    ground
                        .strip_prefix(word)
                        .map(|rest| word.to_lowercase() + rest)
                        .unwrap_or(ground)
                });
        Some(format!(
            "Of the waiting ranks, rank {}: {ground}",
            first.number
        ))
    }

    fn is_timed(&self) -> bool {
        self.case.recording[self.comparison.job.ranks[0].1]
            .observed()
            .is_some_and(|time| !time.is_zero())
    }

    fn finding(&self, summary: String, threads: Vec<ThreadId>) -> Finding {
        let observed = self.case.recording[self.comparison.job.ranks[0].1].observed();
        Finding {
            summary,
            evidence: Vec::new(),
            hint: None,
            observed,
            threads,
        }
    }
}

fn threads(group: &Group) -> impl Iterator<Item = ThreadId> {
    group.members.iter().filter_map(|member| member.thread)
}

pub fn unreached(recording: &Recording) -> Option<Finding> {
    let (summary, listed) = match &recording.unreached[..] {
        [] => return None,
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
    Some(Finding {
        summary,
        evidence,
        hint: Some(hint.to_owned()),
        observed: None,
        threads: Vec::new(),
    })
}
