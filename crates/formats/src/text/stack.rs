//! One group's stack, whole or cut down to the frames that tell the most.

use std::ops::Range;

use anstyle::Style;
use hangprobe_model::{Catalog, Frame, FrameKind, StackEnd, ThreadGroup};

use super::page::{BOLD, DIM, PLACE, Page, WARNING, cut_end, cut_start, padding, width};
use crate::labels::{self, count, file_name, gather, some_of};
use crate::short_name;

const INDENT: &str = "    ";
const FOCUS: &str = "  > ";
const UNPLACED: &str = "Python frames, whose place among the native ones is not known:";

/// A frame, with those that repeat it at once, as in a recursion.
struct Call<'a> {
    frame: &'a Frame,
    times: usize,
    varies: bool,
    is_focus: bool,
}

enum Row {
    Shown(usize),
    Folded(Range<usize>),
}

pub fn write_whole(page: &mut Page, catalog: &Catalog, group: &ThreadGroup) {
    let write = |page: &mut Page, calls: Vec<Call>| {
        for call in calls {
            let frame = call.frame;
            let module = catalog.module_of(frame).map(|module| match frame.offset {
                Some(offset) => format!("  {}+{offset:#x}", module.file_name()),
                None => format!("  {}", module.file_name()),
            });
            let source = labels::source(frame).map(|source| format!("  {source}"));
            let inlined = if frame.kind == FrameKind::Inline { "  inlined" } else { "" };
            page.line(&[
                call.lead(),
                (&labels::function(catalog, frame), call.style()),
                (&source.unwrap_or_default(), PLACE),
                (&module.unwrap_or_default(), DIM),
                (inlined, DIM),
                (&call.marks(), WARNING),
            ]);
        }
    };
    write(page, calls(catalog, group));
    write_end(page, catalog, group);
    write(page, unplaced(catalog, group));
}

/// Shows at most `limit` frames, and sums up the rest.
pub fn write_brief(page: &mut Page, catalog: &Catalog, group: &ThreadGroup, limit: usize) {
    let mut calls = calls(catalog, group);
    // Python frames stand in for the interpreter's. Those inside the innermost say what it is doing.
    if let Some(python) = calls.iter().position(|call| call.frame.kind == FrameKind::Python) {
        let outer = calls.split_off(python);
        calls.extend(outer.into_iter().filter(|call| !call.frame.plumbing || call.is_focus));
    }
    write_table(page, catalog, &calls, limit);
    write_end(page, catalog, group);
    write_table(page, catalog, &unplaced(catalog, group), limit);
}

fn write_end(page: &mut Page, catalog: &Catalog, group: &ThreadGroup) {
    let stack = &catalog[group.stack];
    if !matches!(stack.end, StackEnd::Complete | StackEnd::EndOfDump) {
        page.wrapped(INDENT, &format!("({})", stack.end.explanation()), WARNING);
    }
    if !stack.unplaced_python.is_empty() {
        page.wrapped(INDENT, UNPLACED, DIM);
    }
}

fn calls<'a>(catalog: &'a Catalog, group: &ThreadGroup) -> Vec<Call<'a>> {
    let mut calls: Vec<Call> = Vec::new();
    for (index, frame) in catalog.frames_of(group.stack).enumerate() {
        let call = Call { frame, times: 1, varies: index < group.varying_frames, is_focus: group.focus == Some(index) };
        match calls.last_mut() {
            Some(last) if std::ptr::eq(last.frame, frame) && last.varies == call.varies && !call.is_focus => {
                last.times += 1;
            }
            _ => calls.push(call),
        }
    }
    calls
}

fn unplaced<'a>(catalog: &'a Catalog, group: &ThreadGroup) -> Vec<Call<'a>> {
    let frames = catalog[group.stack].unplaced_python.iter();
    frames.map(|&id| Call { frame: &catalog[id], times: 1, varies: false, is_focus: false }).collect()
}

impl Call<'_> {
    fn lead(&self) -> (&'static str, Style) {
        (if self.is_focus { FOCUS } else { INDENT }, BOLD)
    }

    fn style(&self) -> Style {
        if self.is_focus { BOLD } else { Style::new() }
    }

    fn marks(&self) -> String {
        let times = (self.times > 1).then(|| format!("×{}", self.times));
        let marks =
            [times.as_deref(), self.frame.found_by.is_guess().then_some("guess"), self.varies.then_some("varies")];
        marks.into_iter().flatten().flat_map(|mark| ["  ", mark]).collect()
    }
}

fn write_table(page: &mut Page, catalog: &Catalog, calls: &[Call], limit: usize) {
    let focus = calls.iter().position(|call| call.is_focus);
    let cells = |index: usize| {
        let call = &calls[index];
        let in_library = focus.is_some_and(|focus| index < focus) && call.frame.kind != FrameKind::Python;
        (short_name(&labels::function(catalog, call.frame)), place(catalog, call.frame, in_library), call.marks())
    };
    let rows = choose(catalog, calls, limit);
    let shown = rows.iter().filter_map(|row| if let Row::Shown(index) = row { Some(cells(*index)) } else { None });
    let (names, places, marks) = shown.fold((0, 0, 0), |(names, places, most), (name, place, marks)| {
        (width(&name).max(names), width(&place).max(places), width(&marks).max(most))
    });
    let room = page.columns.saturating_sub(INDENT.len() + 2 + marks);
    let places = places.min(room.saturating_sub(names).max(room * 2 / 5));
    // Stacks line up with each other unless a name is long.
    let names = names.max(38).min(room - places);

    for row in rows {
        match row {
            Row::Shown(index) => {
                let (call, (name, place, marks)) = (&calls[index], cells(index));
                let (name, place) = (cut_start(&name, names), cut_start(&place, places));
                page.line(&[
                    call.lead(),
                    (&name, call.style()),
                    (&padding(&name, names + 2), Style::new()),
                    (&place, if call.is_focus { PLACE.bold() } else { PLACE }),
                    (&padding(&place, places), Style::new()),
                    (&marks, if call.frame.found_by.is_guess() { WARNING } else { DIM }),
                ]);
            }
            Row::Folded(range) => {
                let summary = cut_end(&summary(catalog, &calls[range]), page.columns - INDENT.len());
                page.line(&[(INDENT, DIM), (&summary, DIM)]);
            }
        }
    }
}

/// Inside a library, its name says more than a line of source that the user has never seen.
fn place(catalog: &Catalog, frame: &Frame, in_library: bool) -> String {
    let source = labels::source(frame).map(|source| file_name(&source).to_owned());
    let module = catalog.module_of(frame).map(|module| module.file_name().to_owned());
    match frame.kind {
        FrameKind::Kernel => "kernel".to_owned(),
        FrameKind::Signal => String::new(),
        _ if frame.function.is_none() => source.unwrap_or_default(),
        _ if in_library => module.or(source).unwrap_or_default(),
        _ => source.or(module).unwrap_or_default(),
    }
}

/// `… 4 frames in libopen-pal, libmpi`.
fn summary(catalog: &Catalog, calls: &[Call]) -> String {
    let frames = count(calls.iter().map(|call| call.times).sum(), "frame");
    let homes = calls.iter().filter_map(|call| Some((home(catalog, call.frame)?, ())));
    match some_of(gather(homes).map(|(home, _)| home), 3) {
        homes if homes.is_empty() => format!("… {frames}"),
        homes => format!("… {frames} in {homes}"),
    }
}

/// The library without its version, or the Python file.
fn home<'a>(catalog: &'a Catalog, frame: &'a Frame) -> Option<&'a str> {
    match (frame.kind, catalog.module_of(frame)) {
        (FrameKind::Kernel, _) => Some("the kernel"),
        (FrameKind::Python, _) | (_, None) => frame.file.as_deref().map(file_name),
        (_, Some(module)) => module.file_name().split(".so").next(),
    }
}

fn choose(catalog: &Catalog, calls: &[Call], limit: usize) -> Vec<Row> {
    let mut shown = vec![false; calls.len()];
    let mut left = limit;
    for index in by_interest(catalog, calls) {
        if left > 0 && !std::mem::replace(&mut shown[index], true) {
            left -= 1;
        }
    }
    let mut rows = Vec::new();
    let mut start = 0;
    for run in shown.chunk_by(|inner, outer| !inner && !outer) {
        let range = start..start + run.len();
        start = range.end;
        match run {
            [true] => rows.push(Row::Shown(range.start)),
            _ if range.start >= start_up(calls) => {}
            // A summary would take the same room.
            [false] => rows.push(Row::Shown(range.start)),
            _ => rows.push(Row::Folded(range)),
        }
    }
    rows
}

/// Where the frames begin that every thread starts with, and that are left out.
fn start_up(calls: &[Call]) -> usize {
    const NAMES: [&str; 7] =
        ["start", "libc_start_main", "libc_start_main_impl", "libc_start_call_main", "start_thread", "clone", "clone3"];
    let is_start_up = |call: &&Call| {
        let name = call.frame.function.as_deref().filter(|_| call.frame.kind != FrameKind::Python);
        name.is_some_and(|name| name != "start" && NAMES.contains(&name.trim_start_matches('_')))
    };
    let main = calls
        .iter()
        .rposition(|call| call.frame.function.as_deref() == Some("main") && call.frame.kind == FrameKind::Native);
    let known = calls.len() - calls.iter().rev().take_while(is_start_up).count();
    main.map(|main| main + 1).filter(|after| calls.len() - after <= 4).unwrap_or(known).max(1)
}

/// The indexes of the frames worth a line, best first. An index may come twice.
fn by_interest(catalog: &Catalog, calls: &[Call]) -> Vec<usize> {
    if calls.is_empty() {
        return Vec::new();
    }
    let end = start_up(calls);
    let kind = |index: usize| calls[index].frame.kind;
    let is_named = |&index: &usize| calls[index].frame.function.is_some();
    let top = (0..calls.len()).find(|&index| kind(index) != FrameKind::Kernel).unwrap_or(0);
    let focus = calls.iter().position(|call| call.is_focus);
    let pivot = focus.unwrap_or(top);

    let called = pivot.checked_sub(1);
    let signals = (0..end).filter(|&index| kind(index) == FrameKind::Signal).flat_map(|index| [index + 1, index]);
    let is_own = |&index: &usize| is_own_source(calls[index].frame);
    let own_callers = (pivot + 1..end).filter(is_own);
    let python = (0..end).filter(|&index| kind(index) == FrameKind::Python);
    let steady = calls.iter().position(|call| !call.varies);
    let enters_library =
        |&index: &usize| index + 1 < end && home(catalog, calls[index].frame) != home(catalog, calls[index + 1].frame);
    let entries =
        (top..pivot).rev().filter(enters_library).filter(is_named).filter(|&index| !calls[index].frame.plumbing);

    let essential = [pivot].into_iter().chain(called).chain(signals).chain(own_callers.clone().take(1)).chain([top]);
    let useful =
        own_callers.clone().take(4).chain(python.clone().take(1)).chain([0]).chain(steady).chain(entries.take(2));
    let callers = own_callers.chain(python).chain((pivot + 1..end).filter(is_named));
    essential.chain(useful).chain(callers).filter(|&index| index < calls.len()).collect()
}

/// Whether the frame has a source file that did not come with the system or a package.
fn is_own_source(frame: &Frame) -> bool {
    const INSTALLED: [&str; 7] =
        ["/usr/include/", "/include/c++/", "/lib/python", "-packages/", "/rustc/", "/sysdeps/", "<frozen "];
    frame.file.as_deref().is_some_and(|file| !INSTALLED.iter().any(|part| file.contains(part)))
}
