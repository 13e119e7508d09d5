//! The rows that ranks have in the chains of waits.

use hangprobe_model::{
    Blame, Finding, FindingKind, RankGroup, RankSet, RankSubject, RankWait, Standing,
};

use super::super::chain::{ChainRow, Chains, MAX_ROWS};
use super::{Narrator, label};

/// Of the waits that are shown on the way to a cause.
const MAX_LEAD: usize = 3;

impl Chains<'_> {
    /// After the last finding of a job come those of its ranks that have no row yet.
    pub(in crate::words) fn add_ranks(
        &mut self,
        finding: &Finding,
        subject: RankSubject,
        closes_job: bool,
    ) {
        let comparison = &self.words.diagnosis.comparisons[subject.comparison];
        let narrator = Narrator {
            words: self.words,
            comparison,
        };
        let is_one_wait = comparison.groups.len() == 1 && comparison.waits.len() < 2;
        if comparison.job.has_repeats || is_one_wait && !narrator.has_suspect() {
            return;
        }
        match (subject.group, finding.kind) {
            (Some(group), _) => self.add_suspect(&narrator, finding, &comparison.groups[group]),
            (_, FindingKind::RankCycle | FindingKind::MismatchedCall) => {
                self.add_cycle(&narrator, finding)
            }
            _ => {
                if let Some(wait) = narrator.unexplained_wait() {
                    let parent = self.add_lead(&narrator, wait.ranks());
                    self.add(parent, narrator.wait_row(wait, true));
                }
            }
        }
        if closes_job {
            self.add_bystanders(&narrator);
        }
    }

    fn add_suspect(&mut self, narrator: &Narrator, finding: &Finding, group: &RankGroup) {
        let comparison = narrator.comparison;
        let parent = match comparison.crowd_group() {
            Some(crowd) if matches!(comparison.blame, Blame::Places | Blame::Counts) => {
                Some(self.add(None, narrator.group_row(crowd, false)))
            }
            _ => self.add_lead(narrator, group.ranks()),
        };
        let first = group.members[0].number;
        let is_its = |wait: &&RankWait| wait.waiters.iter().any(|it| it.number == first);
        let row = match comparison.waits.iter().find(is_its) {
            _ if group.standing != Standing::Waiting => {
                let threads: Vec<_> = group.threads().collect();
                return self.add_path(
                    parent,
                    finding.chain.get(1..).unwrap_or_default(),
                    &threads,
                    true,
                );
            }
            Some(wait) => narrator.wait_row(wait, true),
            None => narrator.group_row(group, true),
        };
        self.add(parent, row);
    }

    fn add_cycle(&mut self, narrator: &Narrator, finding: &Finding) {
        let mut cycle: Vec<_> = narrator.waits_in_cycle().collect();
        let members = cycle.iter().flat_map(|wait| &wait.in_cycle).copied();
        let parent = self.add_lead(narrator, members.collect());
        let round = &finding.chain[..finding.chain.len().min(MAX_ROWS)];
        cycle.sort_by_cached_key(|wait| {
            let is_its = |&thread| wait.waiters.iter().any(|it| it.thread == Some(thread));
            round.iter().position(is_its).unwrap_or(MAX_ROWS)
        });
        let (listed, unlisted) = cycle.split_at(cycle.len().min(MAX_ROWS));
        let suspects = &self.words.diagnosis.suspect_ranks;
        for wait in listed {
            let is_cause = wait.in_cycle.iter().any(|&rank| suspects.contains(rank));
            self.add(parent, narrator.wait_row(wait, is_cause));
        }
        self.add_remainder(
            parent,
            unlisted.iter().map(|it| it.in_cycle.len()).sum(),
            "rank",
        );
    }

    /// The largest waits that lead to these ranks. Gives the row of the last.
    fn add_lead(&mut self, narrator: &Narrator, mut ranks: RankSet) -> Option<usize> {
        let mut lead: Vec<&RankWait> = Vec::new();
        let mut seen = ranks.clone();
        while lead.len() < MAX_LEAD {
            let leads_there = |wait: &&RankWait| {
                !seen.contains(wait.waiters[0].number)
                    && wait.awaited.iter().any(|it| ranks.contains(it))
            };
            let waits = narrator.comparison.waits.iter().rev().filter(leads_there);
            let Some(wait) = waits.max_by_key(|wait| wait.waiters.len()) else {
                break;
            };
            ranks = wait.ranks();
            seen = seen.iter().chain(ranks.iter()).collect();
            lead.push(wait);
        }
        (lead.iter().rev()).fold(None, |parent, wait| {
            Some(self.add(parent, narrator.wait_row(wait, false)))
        })
    }

    fn add_bystanders(&mut self, narrator: &Narrator) {
        let comparison = narrator.comparison;
        let is_new = |wait: &&RankWait| {
            wait.in_cycle.is_empty() && wait.waiters[0].thread.is_some_and(|it| !self.has(it))
        };
        let waits: Vec<_> = comparison.waits.iter().filter(is_new).collect();
        let (listed, unlisted) = waits.split_at(waits.len().min(MAX_ROWS));
        for wait in listed {
            self.add(None, narrator.wait_row(wait, false));
        }
        self.add_remainder(
            None,
            unlisted.iter().map(|it| it.waiters.len()).sum(),
            "waiting rank",
        );

        let with_peers: RankSet = (comparison.waits.iter().flat_map(|it| &it.waiters))
            .map(|it| it.number)
            .collect();
        let (mut others, mut rows) = (Vec::new(), 0);
        for group in &comparison.groups {
            let rest = group
                .members
                .iter()
                .filter(|it| !with_peers.contains(it.number));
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
                let is_cause = self
                    .words
                    .diagnosis
                    .suspect_ranks
                    .contains(rest.members[0].number);
                self.add(None, narrator.group_row(&rest, is_cause));
                rows += 1;
            } else {
                others.extend(rest.threads());
            }
        }
        self.add_others(&others, "rank");
    }
}

impl Narrator<'_> {
    fn wait_row(&self, wait: &RankWait, is_cause: bool) -> ChainRow {
        let group = self.group_of(wait);
        let in_full = self.comparison.blame == Blame::Mismatch && !wait.in_cycle.is_empty();
        ChainRow {
            who: label(&wait.ranks()),
            what: format!(
                "{} in {}{}",
                verb(wait.waiters.len()),
                self.call_name(wait),
                self.awaits(wait, in_full)
            ),
            place: group.map(|group| self.place(group)).unwrap_or_default(),
            threads: wait.waiters.iter().filter_map(|it| it.thread).collect(),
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

    fn place(&self, group: &RankGroup) -> String {
        let frame = group.site.as_ref().and_then(|site| site.place);
        frame.map_or_else(String::new, |it| {
            self.words.place(&self.words.recording.catalog[it])
        })
    }
}

pub(super) fn verb(waiters: usize) -> &'static str {
    if waiters == 1 { "waits" } else { "wait" }
}
