//! The ranks' merged stacks, cut down to where the ranks part ways.

use anstyle::Style;
use hangprobe_model::{Catalog, RankNode, Report};

use super::page::{ALARM, BOLD, DIM, PLACE, Page, cut_end, cut_start, padding, width};
use crate::labels::{self, count, file_name};
use crate::short_name;

struct Branch {
    /// The lines of the tree, and the ranks.
    lead: String,
    calls: Vec<String>,
    place: String,
    is_suspect: bool,
}

pub fn write(page: &mut Page, catalog: &Catalog, report: &Report, limit: usize) {
    let branches = branches(catalog, report, page.columns / 3);
    if branches.len() < 2 {
        return;
    }
    let shown = &branches[..branches.len().min(limit)];
    let leads = shown.iter().map(|branch| width(&branch.lead)).max().unwrap_or(0).min(page.columns / 2);
    for branch in shown {
        let lead = cut_end(&branch.lead, leads);
        let room = page.columns - leads - 2;
        let place = cut_start(&branch.place, room / 2);
        let calls = chain(&branch.calls, room.saturating_sub(width(&place) + 2));
        page.line(&[
            (&lead, if branch.is_suspect { ALARM.bold() } else { BOLD }),
            (&padding(&lead, leads + 2), Style::new()),
            (&calls, Style::new()),
            ("  ", Style::new()),
            (&place, PLACE),
        ]);
    }
    if branches.len() > limit {
        page.wrapped("", &format!("… {}  (--all shows them)", count(branches.len() - limit, "more call")), DIM);
    }
}

/// Each run of calls that the same ranks are in.
fn branches(catalog: &Catalog, report: &Report, rank_columns: usize) -> Vec<Branch> {
    let suspects: Vec<_> = report.suspect_ranks.iter().collect();
    let mut branches = Vec::new();
    let mut pending: Vec<(&RankNode, String, &str)> =
        report.rank_tree.iter().rev().map(|root| (root, String::new(), "")).collect();
    while let Some((first, indent, joint)) = pending.pop() {
        let run: Vec<_> = std::iter::successors(Some(first), |node| match &node.children[..] {
            [only] if only.ranks == node.ranks => Some(only),
            _ => None,
        })
        .collect();
        let frames = || run.iter().map(|node| &catalog[node.frame]);
        let place = frames().find_map(labels::source).filter(|_| !joint.is_empty());
        branches.push(Branch {
            lead: format!("{indent}{joint}{}", cut_end(&labels::ranks(&first.ranks), rank_columns)),
            calls: frames().map(|frame| short_name(&labels::function(catalog, frame))).collect(),
            place: place.as_deref().map(file_name).unwrap_or_default().to_owned(),
            is_suspect: first.ranks.iter().all(|rank| suspects.binary_search(&rank).is_ok()),
        });
        let indent = indent
            + match joint {
                "├ " => "│ ",
                "└ " => "  ",
                _ => "",
            };
        for (index, child) in run[run.len() - 1].children.iter().rev().enumerate() {
            pending.push((child, indent.clone(), if index == 0 { "└ " } else { "├ " }));
        }
    }
    branches
}

/// `main > step > MPI_Barrier`, without as many calls in the middle as it takes to fit.
fn chain(calls: &[String], columns: usize) -> String {
    let whole = calls.join(" > ");
    if width(&whole) <= columns || calls.len() < 3 {
        return cut_start(&whole, columns);
    }
    let shortened = |kept: usize| format!("{} > … > {}", calls[0], calls[calls.len() - kept..].join(" > "));
    let fitting = (1..calls.len() - 1).map(shortened).take_while(|text| width(text) <= columns).last();
    fitting.unwrap_or_else(|| cut_start(&shortened(1), columns))
}
