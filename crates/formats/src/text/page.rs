//! Lines of styled text. All that is added is made plain first, so only this file gives the terminal escape codes.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use hangprobe_model::{ThreadState, Verdict};
use textwrap::WordSplitter;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Screen;
use crate::plain;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const ALARM: Style = AnsiColor::Red.on_default();
pub const PLACE: Style = AnsiColor::Cyan.on_default();
const HEALTHY: Style = AnsiColor::Green.on_default();

const INDENT: &str = "  ";
const MIN_COLUMNS: usize = 40;

pub fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Progressing => HEALTHY.bold(),
        _ if verdict.is_stuck() => ALARM.bold(),
        _ => WARNING.bold(),
    }
}

pub fn state_style(state: ThreadState) -> Style {
    match state {
        ThreadState::Progressing => HEALTHY,
        ThreadState::Blocked | ThreadState::Spinning => ALARM,
        ThreadState::Polling | ThreadState::Stopped => WARNING,
        ThreadState::Idle | ThreadState::Unknown => Style::new(),
    }
}

/// The columns that the text takes on a page.
pub fn width(text: &str) -> usize {
    plain(text).width()
}

/// The text in at most `columns`, with `…` for what is missing in its middle. A file's line is at its end.
pub fn cut_middle(text: &str, columns: usize) -> String {
    let text = plain(text);
    if text.width() <= columns {
        return text.into_owned();
    }
    let start: String = fitting(text.chars(), columns.div_ceil(2)).collect();
    let end: Vec<_> = fitting(text.chars().rev(), columns - start.width()).collect();
    start
        .chars()
        .chain(['…'])
        .chain(end.into_iter().rev())
        .collect()
}

/// A path and line in at most `columns`. The folders between its package and its file go first.
pub fn cut_path(path: &str, columns: usize) -> String {
    match path.split_once('/').zip(path.rsplit_once('/')) {
        Some(((package, _), (_, file))) if width(path) > columns => {
            let short = format!("{package}/…/{file}");
            if width(&short) <= columns {
                short
            } else {
                cut_middle(file, columns)
            }
        }
        _ => cut_middle(path, columns),
    }
}

/// A function's name in at most `columns`. Its outer scopes say the least, and go first.
pub fn cut_name(name: &str, columns: usize) -> String {
    if width(name) <= columns {
        return name.to_owned();
    }
    let mut inner = name.match_indices("::").map(|(at, _)| &name[at..]);
    inner
        .find(|rest| width(rest) < columns)
        .map_or_else(|| cut_middle(name, columns), |rest| format!("…{rest}"))
}

/// The text in at most `columns`, with `…` for what is missing at its end.
pub fn cut_end(text: &str, columns: usize) -> String {
    let text = plain(text);
    if text.width() <= columns {
        text.into_owned()
    } else {
        fitting(text.chars(), columns).chain(['…']).collect()
    }
}

/// As many characters as leave one column free.
fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> impl Iterator<Item = char> {
    let mut used = 0;
    characters.take_while(move |character| {
        used += character.width().unwrap_or(0);
        used < columns
    })
}

pub fn padding(text: &str, columns: usize) -> String {
    " ".repeat(columns.saturating_sub(width(text)))
}

/// The lines in front of each row of a tree. A row is its depth, and whether it is its parent's last.
pub fn tree_lines(rows: impl Iterator<Item = (usize, bool)>) -> impl Iterator<Item = String> {
    let mut trunks = Vec::new();
    rows.map(move |(depth, is_last)| {
        trunks.truncate(depth);
        let (joint, trunk) = match (depth, is_last) {
            (0, _) => ("", ""),
            (_, true) => ("└ ", "  "),
            _ => ("├ ", "│ "),
        };
        let lines = trunks.concat() + joint;
        trunks.push(trunk);
        lines
    })
}

pub struct Page {
    pub columns: usize,
    colour: bool,
    lines: Vec<String>,
    gap_due: bool,
}

impl Page {
    pub fn new(screen: Screen) -> Self {
        Self {
            columns: screen.columns.max(MIN_COLUMNS),
            colour: screen.colour,
            lines: Vec::new(),
            gap_due: false,
        }
    }

    pub fn height(&self) -> usize {
        self.lines.len()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.lines
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))
    }

    /// One empty line, if anything follows.
    pub fn gap(&mut self) {
        self.gap_due = true;
    }

    /// The caller sees to it that the line fits.
    pub fn line(&mut self, spans: &[(&str, Style)]) {
        if std::mem::take(&mut self.gap_due) {
            self.lines.push(String::new());
        }
        let end = spans
            .iter()
            .rposition(|(text, _)| !text.trim().is_empty())
            .map_or(0, |last| last + 1);
        let painted = spans[..end].iter().map(|&(text, style)| match plain(text) {
            text if self.colour && !text.trim().is_empty() => format!("{style}{text}{style:#}"),
            text => text.into_owned(),
        });
        self.lines.push(painted.collect());
    }

    /// A paragraph whose later lines are indented as far as `lead` reaches.
    pub fn wrapped(&mut self, lead: &str, text: &str, style: Style) {
        let indent = padding("", width(lead));
        for (index, line) in wrap(text, self.columns - indent.len(), 0, 0)
            .iter()
            .enumerate()
        {
            self.line(&[
                (if index == 0 { lead } else { &indent }, style),
                (line, style),
            ]);
        }
    }

    /// A paragraph whose later lines are indented further, so that the next one stands out without a gap.
    pub fn hanging(&mut self, lead: &str, text: &str, style: Style) {
        for (index, line) in wrap(text, self.columns - lead.len(), 0, INDENT.len())
            .iter()
            .enumerate()
        {
            self.line(&[
                (lead, style),
                (if index == 0 { "" } else { INDENT }, style),
                (line, style),
            ]);
        }
    }

    /// A title, and a paragraph that starts beside it where there is room.
    pub fn titled(&mut self, title: &str, title_style: Style, text: &str, style: Style) {
        let space = if title.ends_with(':') { " " } else { "  " };
        let taken = width(title) + space.len();
        let indent = padding("", title.len() - title.trim_start().len()) + INDENT;
        let beside = taken + width(text).min(self.columns / 3) <= self.columns;
        if !beside {
            self.wrapped("", title, title_style);
            return self.wrapped(&indent, text, style);
        }
        for (index, line) in wrap(text, self.columns, taken, indent.len())
            .iter()
            .enumerate()
        {
            match index {
                0 => self.line(&[(title, title_style), (space, Style::new()), (line, style)]),
                _ => self.line(&[(&indent, style), (line, style)]),
            }
        }
    }
}

/// Lines that fit in `columns` once the first is indented by `first`, and the others by `later`.
pub fn wrap(text: &str, columns: usize, first: usize, later: usize) -> Vec<String> {
    let (text, first, later) = (plain(text), " ".repeat(first), " ".repeat(later));
    let options = textwrap::Options::new(columns).word_splitter(WordSplitter::NoHyphenation);
    let lines = textwrap::wrap(
        &text,
        options.initial_indent(&first).subsequent_indent(&later),
    );
    lines
        .iter()
        .map(|line| line.trim_start().to_owned())
        .collect()
}
