//! Says who waits for whom, in the terms of ranks.

mod chain;
mod nccl;
mod no_suspect;
mod operations;
mod peers;
mod phrases;
mod rendezvous;
mod suspects;

use hangprobe_model::{
    Blame, Finding, FindingKind, RankComparison, RankGroup, RankSet, RankSubject, Standing,
};

use super::{FindingText, Words, capitalize};
use crate::labels;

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
