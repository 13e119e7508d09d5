//! The chains of waits, as a table of who, what for and where.

use anstyle::Style;

use super::page::{
    ALARM, BOLD, DIM, PLACE, Page, cut_end, cut_path, padding, tree_lines, width, wrap,
};
use crate::words::ChainRow;

const INDENT: &str = "  ";
const GAP: usize = 2;
const MIN_WHO_COLUMNS: usize = 12;

pub fn write(page: &mut Page, rows: &[ChainRow]) {
    let lines = tree_lines(rows.iter().map(|row| (row.depth, row.is_last)));
    let leads: Vec<_> = lines
        .zip(rows)
        .map(|(lines, row)| lines + &row.who)
        .collect();
    let widest =
        |texts: &mut dyn Iterator<Item = &String>| texts.map(|it| width(it)).max().unwrap_or(0);
    let room = page.columns - INDENT.len() - 2 * GAP;
    let whos = widest(&mut leads.iter()).min(room * 4 / 9);
    let whats = widest(&mut rows.iter().map(|row| &row.what));
    let places = widest(&mut rows.iter().map(|row| &row.place));
    let places = places.min((room - whos).saturating_sub(whats).max(room / 3));
    let whats = whats.min(room - whos - places);

    page.gap();
    for (index, (row, lead)) in rows.iter().zip(&leads).enumerate() {
        let style = match row {
            ChainRow { is_cause: true, .. } => ALARM.bold(),
            _ if row.threads.is_empty() => DIM,
            _ => BOLD,
        };
        // A cell that is too long goes on in further lines.
        let indent = width(lead) - width(&row.who);
        let who = wrap(
            &row.who,
            whos.saturating_sub(indent).max(MIN_WHO_COLUMNS),
            0,
            0,
        );
        let what = wrap(&row.what, whats.max(1), 0, 0);
        for line in 0..who.len().max(what.len()) {
            let (lines, place) = match line {
                0 => (
                    lead.chars().take(indent).collect(),
                    cut_path(&row.place, places),
                ),
                _ => (trunks_before(leads.get(index + 1)), String::new()),
            };
            let who = match who.get(line) {
                Some(who) => cut_end(&format!("{lines}{}{who}", padding(&lines, indent)), whos),
                None => cut_end(&lines, whos),
            };
            let what = what.get(line).map_or("", String::as_str);
            page.line(&[
                (INDENT, Style::new()),
                (&who, style),
                (&padding(&who, whos + GAP), Style::new()),
                (what, Style::new()),
                (&padding(what, whats + GAP), Style::new()),
                (&place, PLACE),
            ]);
        }
    }
}

/// The lines of the tree that run on to the next row.
fn trunks_before(lead: Option<&String>) -> String {
    let lines = lead.into_iter().flat_map(|lead| lead.chars());
    let lines = lines.take_while(|line| " │├└".contains(*line));
    lines
        .map(|line| if line == ' ' { ' ' } else { '│' })
        .collect()
}
