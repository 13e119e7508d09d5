//! The ranks' merged stacks, cut into the runs of calls between the places where ranks part ways.

use std::iter::successors;

use hangprobe_model::{Diagnosis, Frame, RankNode, RankSet, Recording};

use crate::tree::depth_first;

pub struct Branch<'a> {
    pub depth: usize,
    /// No later branch has the same parent.
    pub is_last: bool,
    pub ranks: &'a RankSet,
    /// Outermost first. Never empty.
    pub calls: Vec<&'a Frame>,
    /// Every one of its ranks is a suspect.
    pub is_suspect: bool,
}

/// Each comes before those that grow from it.
pub fn branches<'a>(recording: &'a Recording, report: &'a Diagnosis) -> Vec<Branch<'a>> {
    let suspects: Vec<_> = report.suspect_ranks.iter().collect();
    let mut branches = Vec::new();
    depth_first(&report.rank_tree, |first: &RankNode, depth, is_last| {
        let run = successors(Some(first), |node| match &node.children[..] {
            [only] if only.ranks == node.ranks => Some(only),
            _ => None,
        });
        let run: Vec<_> = run.collect();
        branches.push(Branch {
            depth,
            is_last,
            ranks: &first.ranks,
            calls: run
                .iter()
                .map(|node| &recording.catalog[node.frame])
                .collect(),
            is_suspect: first
                .ranks
                .iter()
                .all(|rank| suspects.binary_search(&rank).is_ok()),
        });
        &run[run.len() - 1].children
    });
    branches
}
