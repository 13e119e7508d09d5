//! The rank tree, a line for each branch.

use std::collections::BTreeSet;

use anstyle::Style;
use hangprobe_model::{Catalog, Diagnosis, Frame, FrameKind};

use super::page::{ALARM, BOLD, Page, cut_end, padding, tree_lines, width};
use crate::branches::Branch;
use crate::labels;
use crate::origin::is_own;

/// Shows `limit` branches. With `all`, lines are as long as they need to be.
pub fn write(
    page: &mut Page,
    catalog: &Catalog,
    diagnosis: &Diagnosis,
    branches: &[Branch],
    limit: usize,
    all: bool,
) {
    if branches.len() < 2 {
        return;
    }
    let shown = &branches[..branches.len().min(limit)];
    let (ranges, columns) = if all {
        (usize::MAX, usize::MAX)
    } else {
        (4, page.columns)
    };
    let lines = tree_lines(shown.iter().map(|branch| (branch.depth, branch.is_last)));
    let leads: Vec<_> = (lines.zip(shown))
        .map(|(lines, branch)| lines + &labels::ranks(branch.ranks, ranges))
        .collect();
    let lead_columns = leads
        .iter()
        .map(|lead| width(lead))
        .max()
        .unwrap_or(0)
        .min(page.columns * 2 / 5);
    for (branch, lead) in shown.iter().zip(&leads) {
        let lead = if all {
            lead.clone()
        } else {
            cut_end(lead, lead_columns)
        };
        page.line(&[
            (
                &lead,
                if branch.is_suspect {
                    ALARM.bold()
                } else {
                    BOLD
                },
            ),
            (&(padding(&lead, lead_columns) + "  "), Style::new()),
            (
                &chain(
                    catalog,
                    diagnosis,
                    &branch.calls,
                    columns - lead_columns - 2,
                ),
                Style::new(),
            ),
        ]);
    }
}

/// `step > total_heat (heat.c:44) > MPI_Allreduce`. The last call and the user's last line are the last to be left out.
fn chain(catalog: &Catalog, diagnosis: &Diagnosis, calls: &[&Frame], columns: usize) -> String {
    let last = calls.len() - 1;
    let own = calls.iter().rposition(|frame| is_own(catalog, frame));
    let label = |index: usize| {
        let frame = calls[index];
        // `get` or `wait` alone says little.
        let needs_place = own == Some(index) || frame.kind == FrameKind::Python && index == last;
        let name = labels::name(catalog, frame);
        match labels::short_source(diagnosis, frame) {
            Some(place) if needs_place => format!("{name} ({place})"),
            _ => name,
        }
    };
    let join = |kept: &BTreeSet<usize>| {
        let follows = |index: usize| index == 0 || kept.contains(&(index - 1));
        let steps = kept.iter().map(|&index| {
            if follows(index) {
                label(index)
            } else {
                format!("… > {}", label(index))
            }
        });
        steps.collect::<Vec<_>>().join(" > ")
    };
    let whole = join(&(0..=last).collect());
    if width(&whole) <= columns {
        return whole;
    }
    let mut kept: BTreeSet<_> = own.into_iter().chain([last]).collect();
    let own = own.unwrap_or(last);
    for index in (0..own).rev().chain(own + 1..last) {
        kept.insert(index);
        if width(&join(&kept)) > columns {
            kept.remove(&index);
            break;
        }
    }
    cut_end(&join(&kept), columns)
}
