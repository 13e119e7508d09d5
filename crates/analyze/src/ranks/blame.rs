//! Picks the ranks that the others wait for, from the best facts that there are: peers, NCCL's counts, or places.

use hangprobe_model::{
    Basis, Blame, Job, NcclComparison, OperationKind, RankComparison, RankGroup, RankSet, RankSite,
    RankWait, Scope, Standing,
};
use rustc_hash::FxHashSet;

use super::places::{self, Group};
use super::site::CallSites;
use super::waits::JobWaits;

pub fn blame(
    job: &Job,
    groups: Vec<Group>,
    sites: &CallSites,
    waits: &JobWaits,
    nccl: Option<NcclComparison>,
) -> RankComparison {
    let (blame, named) = named_by_facts(&groups, waits, nccl.as_ref());
    let names_waiters = matches!(blame, Blame::Cycle | Blame::Mismatch | Blame::Counts);
    let groups = split(groups, &named, names_waiters, sites);
    let is_named = |group: &Group| named.contains(group.members[0].number);
    let waiting = (0..groups.len()).filter(|&index| groups[index].standing == Standing::Waiting);
    let crowd = waiting.min_by_key(|&index| {
        let group = &groups[index];
        let has_finished = group
            .site
            .is_some_and(|site| sites[site].scope == Scope::Finalize);
        is_named(group) && (names_waiters || has_finished)
    });

    let crowds_site = crowd.and_then(|crowd| groups[crowd].site);
    let marks = |mark: &dyn Fn(&Group) -> bool| groups.iter().map(mark).collect::<Vec<_>>();
    let marks = Marks {
        is_named: marks(&is_named),
        is_beside_crowd: marks(&|it| it.standing == Standing::Working && it.site == crowds_site),
        awaits_message: marks(&|it| it.site.is_some_and(|site| sites[site].awaits_message)),
    };
    let describe = |group: Group| RankGroup {
        standing: group.standing,
        site: group.site.map(|site| &sites[site]).map(|site| RankSite {
            call: site.call.clone(),
            scope: site.scope,
            place: site.place,
            by_way_of: crowds_site.and_then(|theirs| site.fork_from(&sites[theirs])),
        }),
        members: group.members,
    };
    let mut comparison = RankComparison {
        job: job.clone(),
        groups: groups.into_iter().map(describe).collect(),
        crowd,
        suspects: Vec::new(),
        blames_lost: false,
        blame,
        basis: Basis::Suspected,
        waits: waits.waits.clone(),
        nccl,
        not_joined: RankSet::default(),
    };
    if !job.has_repeats {
        (comparison.suspects, comparison.blames_lost) = suspects(&comparison, &marks, &named);
    }
    let is_blameless = comparison.suspect_ranks().next().is_none();
    // Beside ranks that work, or in one look, it may only be a large message.
    let is_still = waits.is_timed && comparison.count(Standing::Working) == 0;
    if blame == Blame::Peers && is_blameless && is_still && ends_in_transfer(&comparison) {
        comparison.blame = Blame::Transfer;
    }
    comparison.basis = basis(&comparison, waits);
    comparison
}

/// Each has an entry for each group.
struct Marks {
    is_named: Vec<bool>,
    /// It works inside the call that the crowd waits in.
    is_beside_crowd: Vec<bool>,
    awaits_message: Vec<bool>,
}

/// The ranks that the facts point at.
fn named_by_facts(
    groups: &[Group],
    waits: &JobWaits,
    nccl: Option<&NcclComparison>,
) -> (Blame, RankSet) {
    let cycle: Vec<_> = (waits.waits.iter().filter(|wait| !wait.in_cycle.is_empty())).collect();
    // The call may be a listener's, beside which its rank does something else.
    let members = RankWait::ranks_in_cycle(&waits.waits);
    let mut elsewhere = (groups
        .iter()
        .filter(|group| group.standing != Standing::Waiting))
    .flat_map(|group| &group.members);
    if waits.is_deadlocked || !cycle.is_empty() && !elsewhere.any(|it| members.contains(it.number))
    {
        return named_by_cycle(&cycle, &members);
    }
    if let Some(nccl) = nccl.filter(|nccl| !nccl.suspects.is_empty()) {
        return (Blame::Counts, nccl.suspects.clone());
    }
    // The wait for such a rank leads on to another, by a lock or by something unseen.
    let is_obscure = |group: &Group| {
        group.standing > Standing::Waiting
            && (group.members.iter()).any(|member| waits.awaited.contains(member.number))
    };
    if waits.is_complete && !groups.iter().any(is_obscure) {
        (Blame::Peers, waits.awaited.clone())
    } else {
        (Blame::Places, RankSet::default())
    }
}

/// Ranks in a collective are all in the cycle if they are awaited as a crowd. Those in the largest are not blamed for that.
fn named_by_cycle(cycle: &[&RankWait], in_cycle: &RankSet) -> (Blame, RankSet) {
    let (collectives, messages): (Vec<&RankWait>, Vec<_>) = (cycle.iter())
        .partition(|wait| matches!(wait.operation.kind, OperationKind::Collective { .. }));
    let largest = collectives.iter().map(|wait| wait.waiters.len()).max();
    let minorities = (collectives.iter()).filter(|wait| Some(wait.waiters.len()) < largest);
    let members = |wait: &&'_ RankWait| wait.in_cycle.clone();
    let peers = (messages.iter().filter(|wait| wait.awaited.len() == 1))
        .flat_map(|wait| wait.awaited.iter())
        .filter(|&peer| in_cycle.contains(peer));
    let named = minorities.chain(&messages).flat_map(members).chain(peers);
    let blame = if messages.is_empty() {
        Blame::Mismatch
    } else {
        Blame::Cycle
    };
    (blame, named.collect())
}

/// Parts the named ranks from the others at their place. Ranks that wait are parted only if they can be suspects.
fn split(
    groups: Vec<Group>,
    named: &RankSet,
    names_waiters: bool,
    sites: &CallSites,
) -> Vec<Group> {
    let halves = |group: Group| {
        let has_finished = group
            .site
            .is_some_and(|site| sites[site].scope == Scope::Finalize);
        let may_part = group.standing != Standing::Waiting || names_waiters || has_finished;
        let (odd, rest) =
            (group.members.iter()).partition(|member| may_part && named.contains(member.number));
        [rest, odd].map(|members| Group { members, ..group })
    };
    let halves = groups.into_iter().flat_map(halves);
    halves.filter(|group| !group.members.is_empty()).collect()
}

/// The groups, and whether ranks that have no process are to blame.
fn suspects(comparison: &RankComparison, marks: &Marks, named: &RankSet) -> (Vec<usize>, bool) {
    let RankComparison {
        job, groups, blame, ..
    } = comparison;
    let those = |is_one: &dyn Fn(usize, Standing) -> bool| -> Vec<usize> {
        (0..groups.len())
            .filter(|&index| is_one(index, groups[index].standing))
            .collect()
    };
    let is_faulty = |standing| standing <= Standing::Stopped;
    if matches!(blame, Blame::Cycle | Blame::Mismatch | Blame::Counts) {
        return (
            those(&|index, standing| marks.is_named[index] || is_faulty(standing)),
            false,
        );
    }
    let is_by_peers = *blame == Blame::Peers;
    // Where most ranks work, as around a manager that waits for results, nobody is late.
    let is_held_up = comparison.count(Standing::Working) <= comparison.count(Standing::Waiting);
    let Some(crowd) = comparison.crowd.filter(|_| is_held_up) else {
        let faulty = those(&|_, standing| is_faulty(standing));
        let is_everyone = faulty.len() == groups.len();
        return (if is_everyone { Vec::new() } else { faulty }, false);
    };
    let mut lost = job.exited.iter().map(|rank| rank.0).chain(job.gone.iter());
    let has_lost_ranks =
        !job.lost.is_empty() || lost.any(|rank| !is_by_peers || named.contains(rank));
    let is_absent = |index: usize, standing| {
        is_faulty(standing)
            || standing < Standing::Waiting && (!is_by_peers || marks.is_named[index])
    };
    // A rank that works inside the crowd's own call has got there, so it is late only if no other is.
    let mut absent =
        those(&|index, standing| is_absent(index, standing) && !marks.is_beside_crowd[index]);
    if absent.is_empty() {
        absent = those(&is_absent);
    }
    if !absent.is_empty() || has_lost_ranks {
        return (absent, has_lost_ranks);
    }
    if is_by_peers {
        let has_finished = |index: usize| groups[index].scope() == Scope::Finalize;
        return (
            those(&|index, _| marks.is_named[index] && has_finished(index)),
            false,
        );
    }
    (
        places::outliers(comparison, crowd, &marks.awaits_message),
        false,
    )
}

/// Whether every wait leads to calls that match.
fn ends_in_transfer(comparison: &RankComparison) -> bool {
    let waits = || comparison.waits.iter();
    let waiters: RankSet = waits()
        .flat_map(|wait| &wait.waiters)
        .map(|it| it.number)
        .collect();
    let awaited: FxHashSet<_> = waits().map(|wait| &wait.awaited).collect();
    waits().any(|wait| wait.is_matched)
        && waits().all(|wait| wait.is_matched || !wait.awaited.is_empty())
        && awaited
            .into_iter()
            .flat_map(RankSet::iter)
            .all(|rank| waiters.contains(rank))
}

fn basis(comparison: &RankComparison, waits: &JobWaits) -> Basis {
    let is_proven = match comparison.blame {
        Blame::Cycle => waits.is_deadlocked,
        Blame::Counts => comparison
            .nccl
            .as_ref()
            .is_some_and(|nccl| !nccl.is_by_minority),
        Blame::Peers => {
            let is_sure = |rank| waits.surely_awaited.contains(rank);
            let mut live = comparison
                .suspect_groups()
                .filter(|it| it.standing > Standing::Stopped);
            live.all(|group| group.members.iter().all(|member| is_sure(member.number)))
        }
        Blame::Mismatch | Blame::Transfer | Blame::Places => false,
    };
    if is_proven {
        Basis::Proven
    } else {
        Basis::Suspected
    }
}
