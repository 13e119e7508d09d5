//! The rows that ranks have in the chains of waits.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use hangprobe_model::{
    Blame, Finding, FindingKind, RankComparison, RankGroup, RankPosition, RankSet, RankWait,
    Standing, ThreadId,
};

use super::super::chain::{ChainPlace, ChainRow, Chains, MAX_COMPARED, MAX_ROWS};
use super::{Narrator, label};
use crate::labels::gather;
use crate::words::Words;

/// Of the waits that are shown on the way to a cause, and of the suspects that each get their own.
const MAX_LEAD: usize = 3;
const MAX_CYCLES: usize = 2;

impl Chains<'_> {
    /// After the last finding of a job come those of its ranks that have no row yet.
    pub(in crate::words) fn add_ranks(
        &mut self,
        finding: &Finding,
        comparison: &RankComparison,
        group: Option<usize>,
        closes_job: bool,
    ) {
        let words = self.words;
        let narrator = Narrator { words, comparison };
        let is_one_wait = comparison.groups.len() == 1 && comparison.waits.len() < 2;
        if comparison.job.has_repeats || is_one_wait && !narrator.has_suspect() {
            return;
        }
        match (group, finding.kind) {
            (Some(group), _) => {
                let group = &comparison.groups[group];
                self.add_suspect(
                    &narrator,
                    group,
                    &group.members[0],
                    finding.chain.get(1..).unwrap_or_default(),
                );
                // Each of the others may hold up ranks of its own.
                for member in group.members.iter().take(MAX_LEAD) {
                    if let Some(thread) = member.thread.filter(|&it| !self.has(it)) {
                        self.add_suspect(&narrator, group, member, &[thread]);
                    }
                }
            }
            (_, FindingKind::RankCycle | FindingKind::MismatchedCall) => {
                (narrator.cycles().iter().take(MAX_CYCLES))
                    .for_each(|it| self.add_cycle(&narrator, it))
            }
            _ => {
                if let Some(wait) = narrator.unexplained_wait() {
                    let (parent, _) = self.add_lead(&narrator, wait.ranks());
                    self.add(parent, narrator.wait_row(wait, true));
                }
            }
        }
        if closes_job {
            self.add_bystanders(&narrator);
        }
    }

    /// `path` leads from the member's main thread to the end of its waits.
    fn add_suspect(
        &mut self,
        narrator: &Narrator,
        group: &RankGroup,
        member: &RankPosition,
        path: &[ThreadId],
    ) {
        let comparison = narrator.comparison;
        let (parent, lead) = match comparison.crowd_group() {
            Some(crowd) if matches!(comparison.blame, Blame::Places | Blame::Counts) => {
                (Some(self.add(None, narrator.group_row(crowd, false))), None)
            }
            _ => self.add_lead(narrator, [member.number].into_iter().collect()),
        };

        let is_its = |wait: &&RankWait| wait.waiters.iter().any(|it| it.number == member.number);
        let row = match comparison.waits.iter().find(is_its) {
            _ if group.standing != Standing::Waiting => {
                let is_awaited = |it: &&RankPosition| {
                    path.len() == 1 && lead.is_none_or(|lead| lead.awaited.contains(it.number))
                };
                let alike = group
                    .members
                    .iter()
                    .filter(|&it| it != member)
                    .filter(is_awaited);
                let alike: Vec<_> = alike.filter_map(|it| it.thread).collect();
                return self.add_path(parent, path, &alike, true);
            }
            Some(wait) => narrator.wait_row(wait, true),
            None => narrator.group_row(group, true),
        };
        self.add(parent, row);
    }

    /// One way round the cycle, from where the other ranks run into it.
    fn add_cycle(&mut self, narrator: &Narrator, cycle: &[&RankWait]) {
        let members = cycle.iter().flat_map(|wait| &wait.in_cycle).copied();
        let (mut parent, mut last) = self.add_lead(narrator, members.collect());
        let suspects = &self.words.diagnosis.suspect_ranks;
        let is_cause = |wait: &RankWait| wait.in_cycle.iter().any(|&rank| suspects.contains(rank));
        for _ in 0..MAX_ROWS {
            let comes_next = |wait: &&&RankWait| {
                let is_awaited =
                    |last: &RankWait| wait.in_cycle.iter().any(|&it| last.awaited.contains(it));
                self.lacks(wait) && last.is_none_or(is_awaited)
            };
            let Some(&wait) = cycle
                .iter()
                .filter(comes_next)
                .min_by_key(|it| (is_cause(it), Reverse(it.waiters.len())))
            else {
                return;
            };
            (parent, last) = (
                Some(self.add(parent, narrator.wait_row(wait, is_cause(wait)))),
                Some(wait),
            );
        }
        self.add_remainder(parent, &threads_of(cycle), "rank");
    }

    fn lacks(&self, wait: &RankWait) -> bool {
        wait.waiters[0].thread.is_some_and(|it| !self.has(it))
    }

    /// The largest waits that lead to these ranks. Gives the last of them, and its row.
    fn add_lead<'n>(
        &mut self,
        narrator: &Narrator<'n>,
        mut ranks: RankSet,
    ) -> (Option<usize>, Option<&'n RankWait>) {
        let mut lead: Vec<&RankWait> = Vec::new();
        let mut seen = ranks.clone();
        while lead.len() < MAX_LEAD {
            let leads_there = |wait: &&RankWait| {
                !seen.contains(wait.waiters[0].number) && wait.awaited.intersects(&ranks)
            };
            let waits = narrator.comparison.waits.iter().rev().filter(leads_there);
            let Some(wait) = waits.max_by_key(|wait| wait.waiters.len()) else {
                break;
            };
            ranks = wait.ranks();
            seen = seen.iter().chain(ranks.iter()).collect();
            lead.push(wait);
        }
        let add = |parent, wait: &&RankWait| Some(self.add(parent, narrator.wait_row(wait, false)));
        (lead.iter().rev().fold(None, add), lead.first().copied())
    }

    fn add_bystanders(&mut self, narrator: &Narrator) {
        let (comparison, suspects) = (narrator.comparison, &self.words.diagnosis.suspect_ranks);
        let waits: Vec<_> = comparison
            .waits
            .iter()
            .filter(|it| self.lacks(it))
            .collect();
        for wait in waits.iter().take(MAX_ROWS) {
            self.add(
                None,
                narrator.wait_row(wait, suspects.contains(wait.waiters[0].number)),
            );
        }
        self.add_remainder(None, &threads_of(&waits), "waiting rank");

        let (mut others, mut rows) = (Vec::new(), 0);
        for group in &comparison.groups {
            let rest = group.members.iter();
            let rest = rest.filter(|it| it.thread.is_none_or(|thread| !self.has(thread)));
            let rest = RankGroup {
                members: rest.copied().collect(),
                site: group.site.clone(),
                standing: group.standing,
            };
            if rest.members.is_empty() {
                continue;
            }
            if rest.standing == Standing::Waiting && rows < MAX_ROWS {
                let is_cause = suspects.contains(rest.members[0].number);
                self.add(None, narrator.group_row(&rest, is_cause));
                rows += 1;
            } else {
                others.extend(rest.threads());
            }
        }
        self.add_others(&others, "rank");
    }
}

impl<'a> Words<'a> {
    /// Ranks outside cycles whose rows would read the same get one wait, as the workers of a manager do.
    pub(in crate::words) fn with_equal_waits_merged(self, job: usize) -> Cow<'a, RankComparison> {
        let (words, comparison) = (self, &self.diagnosis.comparisons[job]);
        let (narrator, waits) = (Narrator { words, comparison }, &comparison.waits);
        if waits.len() > MAX_COMPARED {
            return Cow::Borrowed(comparison);
        }
        let key = |(index, wait): (usize, &RankWait)| {
            let own_row = wait.cycle.map(|_| index);
            (
                own_row,
                narrator.call_name(wait),
                narrator.awaits(wait, false),
            )
        };
        let keys: Vec<_> = waits.iter().enumerate().map(key).collect();
        let equal: Vec<_> = gather(keys.iter().zip(waits)).collect();
        let merge = |(_, waits): &(_, Vec<&RankWait>)| {
            let mut waiters: Vec<_> = waits.iter().flat_map(|it| &it.waiters).copied().collect();
            waiters.sort_by_key(|it| it.number);
            RankWait {
                waiters,
                ..waits[0].clone()
            }
        };
        if equal.len() == waits.len() {
            return Cow::Borrowed(comparison);
        }
        Cow::Owned(RankComparison {
            waits: equal.iter().map(merge).collect(),
            ..comparison.clone()
        })
    }
}

impl Narrator<'_> {
    fn wait_row(&self, wait: &RankWait, is_cause: bool) -> ChainRow {
        let places: BTreeSet<_> = self
            .groups_of(wait)
            .map(|group| self.place(group))
            .collect();
        let in_full = self.comparison.blame == Blame::Mismatch && !wait.in_cycle.is_empty();
        ChainRow {
            who: label(&wait.ranks()),
            what: format!(
                "{} in {}{}",
                verb(wait.waiters.len()),
                self.call_name(wait),
                self.awaits(wait, in_full)
            ),
            place: match places.len() {
                0 | 1 => places.into_iter().next().unwrap_or_default(),
                several => ChainPlace {
                    location: format!("{several} places"),
                    function: None,
                },
            },
            threads: threads_of(&[wait]),
            is_cause,
            ..ChainRow::default()
        }
    }

    /// For ranks whose calls' arguments were not read.
    fn group_row(&self, group: &RankGroup, is_cause: bool) -> ChainRow {
        let call = group.site.as_ref().and_then(|site| site.call.as_deref());
        ChainRow {
            who: label(&group.ranks()),
            what: format!(
                "{} in {}{}",
                verb(group.members.len()),
                call.unwrap_or("a call"),
                self.by_way_of(group)
            ),
            place: self.place(group),
            threads: group.threads().collect(),
            is_cause,
            ..ChainRow::default()
        }
    }

    fn place(&self, group: &RankGroup) -> ChainPlace {
        let frame = group.site.as_ref().and_then(|site| site.place);
        frame.map_or_else(ChainPlace::default, |it| {
            self.words.place(&self.words.recording.catalog[it])
        })
    }
}

fn threads_of(waits: &[&RankWait]) -> Vec<ThreadId> {
    let waiters = waits.iter().flat_map(|wait| &wait.waiters);
    waiters.filter_map(|it| it.thread).collect()
}

pub(super) fn verb(waiters: usize) -> &'static str {
    if waiters == 1 { "waits" } else { "wait" }
}
