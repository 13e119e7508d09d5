//! The lines of a stack.

use anstyle::Style;
use hangprobe_model::{Catalog, Diagnosis, FrameKind, Stack, ThreadGroup};

use super::page::{BOLD, DIM, PLACE, Page, WARNING, cut_end, cut_name, cut_path, padding, width};
use crate::calls::{Brief, Call, Row, calls};
use crate::labels;

const INDENT: &str = "    ";

pub fn write_whole(page: &mut Page, catalog: &Catalog, group: &ThreadGroup) {
    let stack = &catalog[group.stack];
    calls(catalog, &stack.frames, Some(group))
        .iter()
        .for_each(|call| write_whole_call(page, catalog, call));
    write_end(page, stack);
    calls(catalog, &stack.unplaced_python, None)
        .iter()
        .for_each(|call| write_whole_call(page, catalog, call));
}

pub fn write_whole_call(page: &mut Page, catalog: &Catalog, call: &Call) {
    let frame = call.frame;
    let module = catalog.module_of(frame).map(|module| match frame.offset {
        Some(offset) => format!("  {}+{offset:#x}", module.file_name()),
        None => format!("  {}", module.file_name()),
    });
    page.line(&[
        (lead(call), BOLD),
        (
            &labels::qualified_function(catalog, frame),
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
}

pub fn write_end(page: &mut Page, stack: &Stack) {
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

pub fn lead(call: &Call) -> &'static str {
    if call.is_focus { "  > " } else { INDENT }
}

pub fn emphasis(call: &Call, style: Style) -> Style {
    if call.is_focus { style.bold() } else { style }
}

pub fn marks(call: &Call) -> String {
    let times = (call.times > 1).then(|| format!("×{}", call.times));
    let marks = [
        times.as_deref(),
        labels::doubt(call.frame),
        (call.varies && call.is_shared).then_some("varies"),
        (!call.is_shared).then_some("not in all"),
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
    diagnosis: &'a Diagnosis,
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
        let [names, places, marks] = [widths[0].clamp(20, 56), widths[1], widths[2]];
        let room = page.columns.saturating_sub(INDENT.len() + 2 + marks);
        let places = places.min(room.saturating_sub(names).max(room * 3 / 8));
        Self([names.min(room - places), places, marks])
    }
}

impl<'a> Table<'a> {
    pub fn new(catalog: &'a Catalog, diagnosis: &'a Diagnosis, group: &ThreadGroup) -> Self {
        let stack = &catalog[group.stack];
        let frames = Brief::new(
            catalog,
            calls(catalog, &stack.frames, Some(group)),
            !stack.end.is_cut(),
        );
        Self {
            catalog,
            diagnosis,
            stack,
            frames,
            unplaced: Brief::new(catalog, calls(catalog, &stack.unplaced_python, None), true),
        }
    }

    /// Shows the best `limit` frames, and sums up the rest.
    pub fn write(&self, page: &mut Page, columns: Columns, limit: usize) {
        if self.frames.parts_further_in {
            page.wrapped(INDENT, "… inner frames, which are not the same in all", DIM);
        }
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
                    let (name, place) = (cut_name(&name, names), cut_path(&place, places));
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
                    let room = page.columns - INDENT.len();
                    let summary = |names| brief.summary(self.catalog, range.clone(), names);
                    let fitting = (1..=3).rev().map(summary).find(|it| width(it) <= room);
                    let summary = fitting.unwrap_or_else(|| cut_end(&summary(0), room));
                    page.line(&[(INDENT, DIM), (&summary, DIM)]);
                }
            }
        }
    }

    fn cells(&self, brief: &Brief, index: usize) -> [String; 3] {
        let call = &brief.calls[index];
        [
            labels::name(self.catalog, call.frame),
            brief.place(self.catalog, self.diagnosis, index),
            marks(call),
        ]
    }
}
