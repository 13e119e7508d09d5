//! Picks the ranks that the others wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hangprobe_model::{Job, RankComparison, RankGroup, RankPosition, RankSite, Scope, Standing};

use super::position::Locator;
use super::site::{CallSiteId, CallSites};

/// Ranks that do the same thing at the same place.
pub struct Group {
    pub standing: Standing,
    pub site: Option<CallSiteId>,
    /// By number.
    pub members: Vec<RankPosition>,
}

/// By standing, and the largest first.
pub fn group(job: &Job, locator: &mut Locator) -> Vec<Group> {
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for &(number, process) in &job.ranks {
        let (standing, site, thread) = locator.locate(process);
        by_place
            .entry((standing, site))
            .or_default()
            .push(RankPosition {
                number,
                process,
                thread,
            });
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
    let scope = |group: &Group| group.site.map_or(Scope::Any, |site| sites[site].scope);
    groups.sort_by_key(|group| {
        (
            group.standing,
            Reverse((group.members.len(), scope(group))),
            group.members[0].number,
        )
    });
    if let Some(crowd) = groups
        .iter()
        .position(|group| group.standing == Standing::Waiting)
    {
        join_cut_stacks(&mut groups, crowd, sites);
    }
    groups
}

pub fn blame(job: &Job, groups: Vec<Group>, sites: &CallSites) -> RankComparison {
    let crowd = groups
        .iter()
        .position(|group| group.standing == Standing::Waiting);
    let crowds_site = crowd.and_then(|crowd| groups[crowd].site);
    let is_beside_crowd: Vec<_> = groups
        .iter()
        .map(|group| group.standing == Standing::Working && group.site == crowds_site)
        .collect();
    let describe = |Group {
                        standing,
                        site,
                        members,
                    }| {
        let site = site.map(|site| &sites[site]).map(|site| RankSite {
            call: site.call.clone(),
            scope: site.scope,
            place: site.place,
            by_way_of: crowds_site.and_then(|theirs| site.fork_from(&sites[theirs])),
        });
        RankGroup {
            standing,
            site,
            members,
        }
    };
    let groups = groups.into_iter().map(describe).collect();
    let mut comparison = RankComparison {
        job: job.clone(),
        groups,
        crowd,
        suspects: Vec::new(),
        blames_lost: false,
    };
    if !job.has_repeats {
        (comparison.suspects, comparison.blames_lost) = suspects(&comparison, &is_beside_crowd);
    }
    comparison
}

/// The groups, and whether ranks that have no process are to blame. `is_beside_crowd` marks those that work in its call.
fn suspects(comparison: &RankComparison, is_beside_crowd: &[bool]) -> (Vec<usize>, bool) {
    let RankComparison { job, groups, .. } = comparison;
    let those = |is_one: &dyn Fn(usize, Standing) -> bool| -> Vec<usize> {
        (0..groups.len())
            .filter(|&index| is_one(index, groups[index].standing))
            .collect()
    };
    // Where most ranks work, as around a manager that waits for results, nobody is late.
    let is_held_up = comparison.count(Standing::Working) <= comparison.count(Standing::Waiting);
    let Some(crowd) = comparison
        .crowd
        .filter(|_| is_held_up)
        .map(|crowd| &groups[crowd])
    else {
        let faulty = those(&|_, standing| standing <= Standing::Stopped);
        return (
            if faulty.len() < groups.len() {
                faulty
            } else {
                Vec::new()
            },
            false,
        );
    };
    let has_lost_ranks = !job.exited.is_empty() || !job.gone.is_empty() || !job.lost.is_empty();
    // A rank that works inside the crowd's own call has got there, so it is late only if no other is.
    let mut absent =
        those(&|index, standing| standing < Standing::Waiting && !is_beside_crowd[index]);
    if absent.is_empty() {
        absent = those(&|_, standing| standing < Standing::Waiting);
    }
    if !absent.is_empty() || has_lost_ranks {
        return (absent, has_lost_ranks);
    }

    // Every rank waits, so it can only be that some wait in the wrong place.
    let mut others = those(&|_, standing| standing == Standing::Waiting).split_off(1);
    let weight = |group: &RankGroup| (group.members.len(), group.scope());
    if others
        .iter()
        .any(|&other| weight(&groups[other]) >= weight(crowd))
    {
        // However the rest are split, a rank that has left the computation will not come.
        others.retain(|&other| {
            groups[other].scope() == Scope::Finalize && crowd.scope() == Scope::Collective
        });
    }
    // Ranks may be at any two places while they wait for one that is slow, unless those exclude each other.
    if !job.unsampled.is_empty() || comparison.count(Standing::Unseen) > 0 {
        let collective = |group: &RankGroup| {
            group
                .site
                .as_ref()
                .filter(|site| site.scope != Scope::Any)?
                .call
                .clone()
        };
        others.retain(|&other| {
            collective(&groups[other])
                .zip(collective(crowd))
                .is_some_and(|(one, other)| one != other)
        });
    }
    (others, false)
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
