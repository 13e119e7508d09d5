//! Merges the ranks' stacks into one tree, from the program's entry down to the call that each rank is in.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hangprobe_model::{FrameId, Job, RankNode};
use rustc_hash::FxHashMap;

use super::places::Group;
use super::position::Locator;
use super::site::{CallSiteId, Step};

/// The calls that are left, innermost first, and the ranks that are in them.
type Path<'a> = (&'a [(Step, FrameId)], &'a [u32]);

pub fn merge(locator: &mut Locator, job: &Job, groups: &[Group]) -> Vec<RankNode> {
    if job.ranks.len() < 2 || job.has_repeats {
        return Vec::new();
    }
    let mut ranks = BTreeMap::<CallSiteId, Vec<u32>>::new();
    for group in groups {
        // Any thread of an OpenMP team may stand for its rank, but only the main one shows how the rank got there.
        let is_in_team = group.members[0]
            .thread
            .is_some_and(|it| locator.is_in_team(it));
        for member in &group.members {
            let of_main = match member.thread {
                Some(thread) if is_in_team => locator.site_of_main(thread),
                _ => None,
            };
            if let Some(site) = of_main.or(group.site) {
                ranks.entry(site).or_default().push(member.number);
            }
        }
    }
    let paths = (ranks.iter()).map(|(&site, ranks)| (&locator.sites[site].steps[..], &ranks[..]));
    branches(paths.collect())
}

/// The depth is that of a site, which is bounded.
fn branches(paths: Vec<Path>) -> Vec<RankNode> {
    let mut by_step = FxHashMap::<Step, (FrameId, Vec<Path>)>::default();
    for (steps, ranks) in paths {
        if let Some((&(step, frame), inner)) = steps.split_last() {
            by_step
                .entry(step)
                .or_insert((frame, Vec::new()))
                .1
                .push((inner, ranks));
        }
    }
    let node = |(frame, paths): (FrameId, Vec<Path>)| {
        let ranks = paths
            .iter()
            .flat_map(|(_, ranks)| ranks.iter().copied())
            .collect();
        RankNode {
            frame,
            ranks,
            children: branches(paths),
        }
    };
    let mut nodes: Vec<_> = by_step.into_values().map(node).collect();
    nodes.sort_by_cached_key(|node| (Reverse(node.ranks.len()), node.ranks.iter().next()));
    nodes
}
