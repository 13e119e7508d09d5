//! The lines of a stack.

use anstyle::Style;
use hangprobe_model::{Catalog, Frame, FrameKind, Stack, ThreadGroup, short_name};

use super::calls::{Brief, Call, Row, calls};
use super::page::{BOLD, DIM, PLACE, Page, WARNING, cut_end, cut_middle, cut_name, padding, width};
use crate::labels::{self, count, file_name, gather, some_of};
use crate::origin::home;

const INDENT: &str = "    ";

pub fn write_whole(page: &mut Page, catalog: &Catalog, group: &ThreadGroup) {
    let write = |page: &mut Page, call: &Call| {
        let frame = call.frame;
        let module = catalog.module_of(frame).map(|module| match frame.offset {
            Some(offset) => format!("  {}+{offset:#x}", module.file_name()),
            None => format!("  {}", module.file_name()),
        });
        page.line(&[
            (lead(call), BOLD),
            (
                &labels::function(catalog, frame),
                emphasis(call, Style::new()),
            ),
            (
                &labels::source(frame)
                    .map(|source| format!("  {source}"))
                    .unwrap_or_default(),
                PLACE,
            ),
            (&module.unwrap_or_default(), DIM),
            (
                if frame.kind == FrameKind::Inline {
                    "  inlined"
                } else {
                    ""
                },
                DIM,
            ),
            (&marks(call), WARNING),
        ]);
    };
    let stack = &catalog[group.stack];
    calls(catalog, &stack.frames, Some(group))
        .iter()
        .for_each(|call| write(page, call));
    write_end(page, stack);
    calls(catalog, &stack.unplaced_python, None)
        .iter()
        .for_each(|call| write(page, call));
}

fn write_end(page: &mut Page, stack: &Stack) {
    if stack.end.is_cut() {
        page.wrapped(INDENT, &format!("({})", stack.end.explanation()), WARNING);
    }
    if !stack.unplaced_python.is_empty() {
        page.wrapped(
            INDENT,
            "Python frames, whose place among the native ones is not known:",
            DIM,
        );
    }
}

fn lead(call: &Call) -> &'static str {
    if call.is_focus { "  > " } else { INDENT }
}

fn emphasis(call: &Call, style: Style) -> Style {
    if call.is_focus { style.bold() } else { style }
}

fn marks(call: &Call) -> String {
    let times = (call.times > 1).then(|| format!("×{}", call.times));
    let marks = [
        times.as_deref(),
        labels::doubt(call.frame),
        call.varies.then_some("varies"),
    ];
    marks
        .into_iter()
        .flatten()
        .flat_map(|mark| ["  ", mark])
        .collect()
}

/// A group's stack, ready to be shown at any length.
pub struct Table<'a> {
    catalog: &'a Catalog,
    stack: &'a Stack,
    frames: Brief<'a>,
    unplaced: Brief<'a>,
}

/// The widths of a frame's function, place and marks. All the stacks of a page share them.
#[derive(Clone, Copy)]
pub struct Columns([usize; 3]);

impl Columns {
    pub fn fit<'a>(tables: impl Iterator<Item = (&'a Table<'a>, usize)>, page: &Page) -> Self {
        let mut widths = [0; 3];
        for (table, limit) in tables {
            for brief in [&table.frames, &table.unplaced] {
                for row in brief.rows(limit) {
                    let Row::Shown(index) = row else { continue };
                    let cells = table.cells(brief, index);
                    widths = [0, 1, 2].map(|column| widths[column].max(width(&cells[column])));
                }
            }
        }
        let [names, places, marks] = widths;
        let room = page.columns.saturating_sub(INDENT.len() + 2 + marks);
        let places = places.min(room.saturating_sub(names).max(room * 3 / 8));
        Self([names.max(32).min(room - places), places, marks])
    }
}

impl<'a> Table<'a> {
    pub fn new(catalog: &'a Catalog, group: &ThreadGroup) -> Self {
        let stack = &catalog[group.stack];
        let frames = Brief::new(
            catalog,
            calls(catalog, &stack.frames, Some(group)),
            !stack.end.is_cut(),
        );
        Self {
            catalog,
            stack,
            frames,
            unplaced: Brief::new(catalog, calls(catalog, &stack.unplaced_python, None), true),
        }
    }

    /// Shows the best `limit` frames, and sums up the rest.
    pub fn write(&self, page: &mut Page, columns: Columns, limit: usize) {
        self.write_rows(page, &self.frames, columns, limit);
        write_end(page, self.stack);
        self.write_rows(page, &self.unplaced, columns, limit);
    }

    fn write_rows(
        &self,
        page: &mut Page,
        brief: &Brief,
        Columns([names, places, _]): Columns,
        limit: usize,
    ) {
        for row in brief.rows(limit) {
            match row {
                Row::Shown(index) => {
                    let (call, [name, place, marks]) =
                        (&brief.calls[index], self.cells(brief, index));
                    let (name, place) = (cut_name(&name, names), cut_middle(&place, places));
                    page.line(&[
                        (lead(call), BOLD),
                        (&name, emphasis(call, Style::new())),
                        (&padding(&name, names + 2), Style::new()),
                        (&place, emphasis(call, PLACE)),
                        (&padding(&place, places), Style::new()),
                        (
                            &marks,
                            if call.frame.found_by.is_guess() {
                                WARNING
                            } else {
                                DIM
                            },
                        ),
                    ]);
                }
                Row::Folded(range) => {
                    let summary = self.summary(&brief.calls[range], page.columns - INDENT.len());
                    page.line(&[(INDENT, DIM), (&summary, DIM)]);
                }
            }
        }
    }

    fn cells(&self, brief: &Brief, index: usize) -> [String; 3] {
        let call = &brief.calls[index];
        let focus = brief.calls[index + 1..]
            .iter()
            .find(|caller| caller.is_focus);
        let in_library = focus.is_some_and(|focus| focus.frame.module != call.frame.module);
        [
            short_name(&labels::function(self.catalog, call.frame)),
            self.place(call.frame, in_library),
            marks(call),
        ]
    }

    /// Inside a library, its name says more than a line of source that the user has never seen.
    fn place(&self, frame: &Frame, in_library: bool) -> String {
        let source = labels::source(frame).map(|source| file_name(&source).to_owned());
        let module = self
            .catalog
            .module_of(frame)
            .map(|module| module.file_name().to_owned());
        match frame.kind {
            FrameKind::Kernel => "kernel".to_owned(),
            FrameKind::Signal => String::new(),
            FrameKind::Python => source.unwrap_or_default(),
            _ if frame.function.is_none() => source.unwrap_or_default(),
            _ if in_library => module.or(source).unwrap_or_default(),
            _ => source.or(module).unwrap_or_default(),
        }
    }

    /// `… 4 frames in libopen-pal, libmpi`. A guess among them casts doubt on their callers, so it is not hidden.
    fn summary(&self, calls: &[Call], columns: usize) -> String {
        let frames = count(calls.iter().map(|call| call.times).sum(), "frame");
        let guessed = match calls
            .iter()
            .filter(|call| call.frame.found_by.is_guess())
            .count()
        {
            0 => String::new(),
            guesses => format!(" ({guesses} guessed)"),
        };
        let homes = calls
            .iter()
            .filter_map(|call| Some((home(self.catalog, call.frame)?, ())));
        let homes: Vec<_> = gather(homes).map(|(home, _)| home).collect();
        let mut summaries = (1..=homes.len().min(3))
            .rev()
            .map(|named| format!("… {frames}{guessed} in {}", some_of(&homes, named)));
        summaries
            .find(|summary| width(summary) <= columns)
            .unwrap_or_else(|| cut_end(&format!("… {frames}{guessed}"), columns))
    }
}
