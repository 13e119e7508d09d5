//! Merges the ranks' stacks into one tree, from the program's entry down to the call that each rank is in.

use std::cmp::Reverse;

use hangprobe_model::{FrameId, Job, RankNode};
use rustc_hash::FxHashMap;

use super::places::Group;
use super::site::{CallSites, Step};

type Path<'a> = (&'a [(Step, FrameId)], &'a Group);

pub fn merge(sites: &CallSites, job: &Job, groups: &[Group]) -> Vec<RankNode> {
    if job.ranks.len() < 2 || job.has_repeats {
        return Vec::new();
    }
    let paths = groups
        .iter()
        .filter_map(|group| Some((&sites[group.site?].steps[..], group)));
    branches(paths.collect())
}

/// The depth is that of a site, which is bounded.
fn branches(paths: Vec<Path>) -> Vec<RankNode> {
    let mut by_step = FxHashMap::<Step, (FrameId, Vec<Path>)>::default();
    for (steps, group) in paths {
        if let Some((&(step, frame), inner)) = steps.split_last() {
            by_step
                .entry(step)
                .or_insert((frame, Vec::new()))
                .1
                .push((inner, group));
        }
    }
    let node = |(frame, paths): (FrameId, Vec<Path>)| {
        let ranks = paths
            .iter()
            .flat_map(|(_, group)| &group.members)
            .map(|member| member.number)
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
