//! Picks the ranks that the others wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hangprobe_model::{RankSet, Recording};

use super::job::Job;
use super::position::{Locator, Position, Standing};
use super::site::{CallSite, CallSiteId, CallSites};

/// Ranks that do the same thing at the same place.
pub struct Group {
    pub standing: Standing,
    pub site: Option<CallSiteId>,
    /// By number.
    pub members: Vec<Position>,
}

impl Group {
    pub fn ranks(&self) -> RankSet {
        self.members.iter().map(|member| member.number).collect()
    }
}

/// How surely a rank in a call waits for every rank that is not in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// It has left the computation, and will take part in nothing more.
    Finalizing,
    /// It waits for a message, a request or a GPU, and so perhaps for one rank only.
    Unclear,
    Collective,
}

impl Reach {
    pub fn of(site: &CallSite) -> Self {
        let call = site.call.as_deref().unwrap_or_default().to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| call.contains(word));
        if has(&["backward"]) {
            Self::Collective
        } else if has(&["finalize", "destroy"]) {
            Self::Finalizing
        } else if has(&[
            "barrier",
            "reduce",
            "gather",
            "scatter",
            "bcast",
            "broadcast",
            "alltoall",
            "all_to_all",
            "scan",
        ]) || has(&["init", "comm_", "fence", "_all"])
        {
            Self::Collective
        } else {
            Self::Unclear
        }
    }
}

pub struct Comparison<'a> {
    pub job: &'a Job,
    /// By standing, and the largest first.
    pub groups: Vec<Group>,
    /// The index of the group that most of the waiting ranks are in.
    pub crowd: Option<usize>,
    /// The indexes of the groups that the others wait for.
    pub suspects: Vec<usize>,
    /// The others wait for ranks that have no process.
    pub blames_lost: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(job: &'a Job, locator: &mut Locator) -> Self {
        let mut by_place = BTreeMap::<_, Vec<Position>>::new();
        for &(number, process) in &job.ranks {
            let position = locator.locate(number, process);
            by_place
                .entry((position.standing, position.site))
                .or_default()
                .push(position);
        }
        let sites = &locator.sites;
        let mut groups: Vec<_> = by_place
            .into_iter()
            .map(|((standing, site), members)| Group {
                standing,
                site,
                members,
            })
            .collect();
        groups.sort_by_key(|group| {
            (
                group.standing,
                Reverse(weight(group, sites)),
                group.members[0].number,
            )
        });
        let crowd = groups
            .iter()
            .position(|group| group.standing == Standing::Waiting);
        if let Some(crowd) = crowd {
            join_cut_stacks(&mut groups, crowd, sites);
        }
        let mut comparison = Self {
            job,
            groups,
            crowd,
            suspects: Vec::new(),
            blames_lost: false,
        };
        if !job.has_repeats {
            comparison.blame(sites);
        }
        comparison
    }

    fn blame(&mut self, sites: &CallSites) {
        let those = |is_one: &dyn Fn(&Group) -> bool| -> Vec<usize> {
            (0..self.groups.len())
                .filter(|&index| is_one(&self.groups[index]))
                .collect()
        };
        let faulty = those(&|group| group.standing.is_fault());
        // Where most ranks work, as around a manager that waits for results, nobody is late.
        let is_held_up =
            self.crowd.is_some() && self.count(Standing::Working) <= self.count(Standing::Waiting);
        let Some(crowd) = self.crowd.filter(|_| is_held_up) else {
            self.suspects = if faulty.len() < self.groups.len() {
                faulty
            } else {
                Vec::new()
            };
            return;
        };
        self.blames_lost = self.job.has_lost_ranks();
        // A rank that works inside the crowd's own call has got there, so it is late only if no other is.
        let absent =
            those(&|group| group.standing < Standing::Waiting && !self.works_beside(group, crowd));
        self.suspects = if absent.is_empty() {
            those(&|group| group.standing < Standing::Waiting)
        } else {
            absent
        };
        if !self.suspects.is_empty() || self.blames_lost {
            return;
        }

        // Every rank waits, so it can only be that some wait in the wrong place.
        let others = those(&|group| group.standing == Standing::Waiting).split_off(1);
        let is_outweighed = |&other: &usize| {
            weight(&self.groups[other], sites) < weight(&self.groups[crowd], sites)
        };
        if others.iter().all(is_outweighed) {
            let has_hidden_ranks =
                !self.job.unsampled.is_empty() || self.count(Standing::Unseen) > 0;
            // Ranks may be at any two places while they wait for one that is slow, unless those exclude each other.
            let collective = |group: usize| {
                let site = &sites[self.groups[group].site?];
                site.call
                    .as_ref()
                    .filter(|_| Reach::of(site) != Reach::Unclear)
            };
            let clashes = |other| {
                collective(other)
                    .zip(collective(crowd))
                    .is_some_and(|(one, other)| one != other)
            };
            self.suspects = others
                .into_iter()
                .filter(|&other| !has_hidden_ranks || clashes(other))
                .collect();
        }
    }

    fn works_beside(&self, group: &Group, crowd: usize) -> bool {
        group.standing == Standing::Working && group.site == self.groups[crowd].site
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.groups
            .iter()
            .filter(|group| group.standing == standing)
            .map(|group| group.members.len())
            .sum()
    }

    pub fn suspects(&self) -> impl Iterator<Item = &Position> {
        self.suspects
            .iter()
            .flat_map(|&group| &self.groups[group].members)
    }

    pub fn suspect_ranks(&self) -> impl Iterator<Item = u32> {
        let live = self.suspects().map(|suspect| suspect.number);
        let lost = self
            .job
            .exited
            .iter()
            .map(|&(number, _)| number)
            .chain(self.job.gone.iter());
        live.chain(lost.filter(|_| self.blames_lost))
    }

    /// Whether a rank that was not seen might yet set the waiting ones going.
    pub fn may_wait_for_unsampled(&self, recording: &Recording) -> bool {
        let is_whole =
            self.job.unsampled.is_empty() && (self.job.size.is_some() || recording.whole_job);
        self.crowd.is_some() && (!is_whole || self.job.has_repeats)
    }
}

fn weight(group: &Group, sites: &CallSites) -> (usize, Reach) {
    (
        group.members.len(),
        group
            .site
            .map_or(Reach::Unclear, |site| Reach::of(&sites[site])),
    )
}

/// A stack that could not be walked to its end is no evidence that its rank is somewhere else.
fn join_cut_stacks(groups: &mut Vec<Group>, crowd: usize, sites: &CallSites) {
    let Some(theirs) = groups[crowd].site else {
        return;
    };
    let belongs = |group: &mut Group| {
        group.standing == Standing::Waiting
            && group
                .site
                .is_none_or(|site| sites[site].may_be(&sites[theirs]))
    };
    let joined: Vec<_> = groups
        .extract_if(crowd + 1.., belongs)
        .flat_map(|group| group.members)
        .collect();
    groups[crowd].members.extend(joined);
    groups[crowd].members.sort_by_key(|member| member.number);
}
