//! The rank tree, a line for each branch.

use std::collections::BTreeSet;

use anstyle::Style;
use hangprobe_model::{Catalog, Frame, FrameKind, short_name};

use super::page::{ALARM, BOLD, Page, cut_end, padding, width};
use crate::branches::Branch;
use crate::labels::{self, file_name};
use crate::origin::is_own;

/// Shows `limit` branches. With `all`, lines are as long as they need to be.
pub fn write(page: &mut Page, catalog: &Catalog, branches: &[Branch], limit: usize, all: bool) {
    if branches.len() < 2 {
        return;
    }
    let shown = &branches[..branches.len().min(limit)];
    let (leads, columns) = if all {
        (leads(shown, usize::MAX), usize::MAX)
    } else {
        (leads(shown, 4), page.columns)
    };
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
                &chain(catalog, &branch.calls, columns - lead_columns - 2),
                Style::new(),
            ),
        ]);
    }
}

/// Each branch's ranks, behind the lines of the tree.
fn leads(branches: &[Branch], ranges: usize) -> Vec<String> {
    let mut trunks = Vec::new();
    let lead = |branch: &Branch| {
        trunks.truncate(branch.depth);
        let (joint, trunk) = match branch {
            Branch { depth: 0, .. } => ("", ""),
            Branch { is_last: true, .. } => ("└ ", "  "),
            _ => ("├ ", "│ "),
        };
        let lead = format!(
            "{}{joint}{}",
            trunks.concat(),
            labels::ranks(branch.ranks, ranges)
        );
        trunks.push(trunk);
        lead
    };
    branches.iter().map(lead).collect()
}

/// `step > total_heat (heat.c:44) > MPI_Allreduce`. The last call and the user's last line are the last to be left out.
fn chain(catalog: &Catalog, calls: &[&Frame], columns: usize) -> String {
    let last = calls.len() - 1;
    let own = calls.iter().rposition(|frame| is_own(catalog, frame));
    let label = |index: usize| {
        let frame = calls[index];
        let place = match frame.kind {
            _ if own == Some(index) => labels::source(frame),
            // `get` or `wait` alone says little.
            FrameKind::Python if index == last => frame.file.as_deref().map(str::to_owned),
            _ => None,
        };
        let name = short_name(&labels::function(catalog, frame));
        place.map_or_else(
            || name.clone(),
            |place| format!("{name} ({})", file_name(&place)),
        )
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
