//! The rank tree.

use hangprobe_model::{Frame, RankSet};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Report;
use super::stacks::{Site, site};
use crate::branches::branches;
use crate::origin::is_own;

/// A longer chain keeps only the user's calls and the last one.
const MAX_CALLS: usize = 4;

#[derive(Serialize)]
pub struct Branch<'a> {
    depth: usize,
    ranks: &'a RankSet,
    /// Outermost first. `None` stands for calls that are left out.
    calls: Vec<Option<Site>>,
    is_suspect: bool,
    /// Those of its ranks, most important first.
    cards: Vec<usize>,
}

pub fn tree<'a>(report: &Report<'a>) -> Vec<Branch<'a>> {
    let mut card_of = FxHashMap::default();
    // The tree is that of the first job.
    let groups = (report.diagnosis.comparisons.iter().take(1)).flat_map(|job| &job.groups);
    for member in groups.flat_map(|group| &group.members) {
        let card = member.thread.and_then(|it| report.group_of[it.index()]);
        card_of.extend(card.map(|card| (member.number, card)));
    }
    let branches = branches(report.recording, report.diagnosis).into_iter();
    let branches = branches.map(|branch| {
        let ranks = branch.ranks.iter();
        let mut cards: Vec<_> = ranks.filter_map(|it| card_of.get(&it).copied()).collect();
        cards.sort_unstable();
        cards.dedup();
        Branch {
            depth: branch.depth,
            ranks: branch.ranks,
            calls: calls(report, &branch.calls),
            is_suspect: branch.is_suspect,
            cards,
        }
    });
    branches.collect()
}

fn calls(report: &Report, frames: &[&Frame]) -> Vec<Option<Site>> {
    let catalog = &report.recording.catalog;
    let call = |(index, &frame): (usize, &&Frame)| {
        let is_own = is_own(catalog, frame);
        let mut call = site(catalog, report.diagnosis, frame);
        if !is_own {
            call.place.clear();
        }
        (is_own || frames.len() <= MAX_CALLS || index == frames.len() - 1).then_some(call)
    };
    let mut calls: Vec<_> = frames.iter().enumerate().map(call).collect();
    calls.dedup_by(|one, other| one.is_none() && other.is_none());
    calls
}
