//! The chains of waits, as a table of who, what for and where.

use anstyle::Style;

use super::page::{
    ALARM, BOLD, DIM, PLACE, Page, cut_end, cut_name, cut_path, padding, tree_lines, width, wrap,
};
use crate::words::ChainRow;

const INDENT: &str = "  ";
const GAP: usize = 2;
const MIN_WHO_COLUMNS: usize = 12;
/// A longer name may be cut to fit beside its location.
const MIN_FUNCTION_COLUMNS: usize = 20;
const IN: &str = "in ";

/// The width of each column.
struct Columns {
    who: usize,
    what: usize,
    location: usize,
    /// `None` where there is no room for this column, and functions go under their locations.
    function: Option<usize>,
}

impl Columns {
    fn fit(page: &Page, rows: &[ChainRow], leads: &[String]) -> Self {
        let room = page.columns - INDENT.len() - 2 * GAP;
        let who = widest(leads).min(room * 4 / 9);
        let what = widest(rows.iter().map(|row| &row.what));
        let location = widest(rows.iter().map(|row| &row.place.location));
        let function = widest(rows.iter().flat_map(|row| &row.place.function));
        let spare = room.saturating_sub(who + what + location + GAP);
        if spare >= IN.len() + function.min(MIN_FUNCTION_COLUMNS) {
            return Self {
                who,
                what,
                location,
                function: Some(spare),
            };
        }
        let most = (room - who).saturating_sub(what).max(room / 3);
        let location = location.max(IN.len() + function).min(most);
        Self {
            who,
            what: what.min(room - who - location),
            location,
            function: None,
        }
    }

    /// The lines of the last cell. Only a cause is worth a line that the row would not have otherwise.
    fn place(&self, row: &ChainRow, height: usize) -> Vec<String> {
        let location = cut_path(&row.place.location, self.location);
        let Some(function) = &row.place.function else {
            return vec![location];
        };
        let function = |columns: usize| {
            let name = cut_name(function, columns.saturating_sub(IN.len()));
            format!("{IN}{name}")
        };
        match self.function {
            Some(columns) => {
                let gap = padding(&location, self.location + GAP);
                vec![format!("{location}{gap}{}", function(columns))]
            }
            None if row.is_cause || height > 1 => vec![location, function(self.location)],
            None => vec![location],
        }
    }
}

fn widest<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|it| width(it)).max().unwrap_or(0)
}

pub fn write(page: &mut Page, rows: &[ChainRow]) {
    let lines = tree_lines(rows.iter().map(|row| (row.depth, row.is_last)));
    let leads: Vec<_> = lines
        .zip(rows)
        .map(|(lines, row)| lines + &row.who)
        .collect();
    let columns = Columns::fit(page, rows, &leads);

    page.gap();
    for (index, (row, lead)) in rows.iter().zip(&leads).enumerate() {
        let style = match row {
            ChainRow { is_cause: true, .. } => ALARM.bold(),
            _ if row.threads.is_empty() => DIM,
            _ => BOLD,
        };
        // A cell that is too long goes on in further lines.
        let indent = width(lead) - width(&row.who);
        let who_columns = columns.who.saturating_sub(indent).max(MIN_WHO_COLUMNS);
        let who = wrap(&row.who, who_columns, 0, 0);
        let what = wrap(&row.what, columns.what.max(1), 0, 0);
        let height = who.len().max(what.len());
        let place = columns.place(row, height);
        for line in 0..height.max(place.len()) {
            let lines = match line {
                0 => lead.chars().take(indent).collect(),
                _ => trunks_before(leads.get(index + 1)),
            };
            let who = match who.get(line) {
                Some(who) => format!("{lines}{}{who}", padding(&lines, indent)),
                None => lines,
            };
            let who = cut_end(&who, columns.who);
            let [what, place] = [&what, &place].map(|it| it.get(line).map_or("", String::as_str));
            page.line(&[
                (INDENT, Style::new()),
                (&who, style),
                (&padding(&who, columns.who + GAP), Style::new()),
                (what, Style::new()),
                (&padding(what, columns.what + GAP), Style::new()),
                (place, PLACE),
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
