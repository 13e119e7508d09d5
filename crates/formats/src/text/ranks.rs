//! The rank tree, a line for each branch.

use anstyle::Style;
use hangprobe_model::Catalog;

use super::page::{ALARM, BOLD, DIM, PLACE, Page, cut_end, cut_start, padding, width};
use crate::branches::Branch;
use crate::labels::{self, count, file_name};
use crate::short_name;

pub fn write(page: &mut Page, catalog: &Catalog, branches: &[Branch], limit: usize) {
    if branches.len() < 2 {
        return;
    }
    let shown = &branches[..branches.len().min(limit)];
    let leads = leads(shown);
    let lead_columns = leads.iter().map(|lead| width(lead)).max().unwrap_or(0).min(page.columns * 2 / 5);
    for (branch, lead) in shown.iter().zip(&leads) {
        let lead = cut_end(lead, lead_columns);
        let room = page.columns - lead_columns - 2;
        let place = branch.calls.iter().rev().find_map(|frame| labels::source(frame)).unwrap_or_default();
        let place = cut_start(file_name(&place), room / 2);
        let calls: Vec<_> = branch.calls.iter().map(|frame| short_name(&labels::function(catalog, frame))).collect();
        page.line(&[
            (&lead, if branch.is_suspect { ALARM.bold() } else { BOLD }),
            (&padding(&lead, lead_columns + 2), Style::new()),
            (&chain(&calls, room.saturating_sub(width(&place) + 2)), Style::new()),
            ("  ", Style::new()),
            (&place, PLACE),
        ]);
    }
    if branches.len() > limit {
        page.wrapped("", &format!("… {}  (--all shows them)", count(branches.len() - limit, "more call")), DIM);
    }
}

/// Each branch's ranks, behind the lines of the tree.
fn leads(branches: &[Branch]) -> Vec<String> {
    let mut trunks = Vec::new();
    let lead = |branch: &Branch| {
        trunks.truncate(branch.depth);
        let (joint, trunk) = match branch {
            Branch { depth: 0, .. } => ("", ""),
            Branch { is_last: true, .. } => ("└ ", "  "),
            _ => ("├ ", "│ "),
        };
        let lead = format!("{}{joint}{}", trunks.concat(), labels::ranks(branch.ranks));
        trunks.push(trunk);
        lead
    };
    branches.iter().map(lead).collect()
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
