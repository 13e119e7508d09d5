//! Groups the ranks by what they do and where, and tells the odd ones out by that alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hangprobe_model::{Job, RankComparison, RankGroup, RankPosition, Scope, Standing};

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

/// Of a job in which every rank waits: the groups that probably wait in the wrong place.
///
/// `awaits_message` says whether a group is in a call between two ranks.
pub fn outliers(comparison: &RankComparison, crowd: usize, awaits_message: &[bool]) -> Vec<usize> {
    let RankComparison { job, groups, .. } = comparison;
    let mut others: Vec<_> = (0..groups.len())
        .filter(|&index| index != crowd && groups[index].standing == Standing::Waiting)
        .collect();
    // A manager is unlike its workers, and a rank in a collective may have run ahead of those that await messages.
    if awaits_message[crowd] {
        others.retain(|&other| groups[other].scope() == Scope::Finalize);
    }
    let crowd = &groups[crowd];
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
    others
}
