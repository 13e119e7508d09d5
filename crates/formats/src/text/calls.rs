//! Which frames of a stack deserve a line.

use std::mem::replace;
use std::ops::Range;

use hangprobe_model::{Catalog, Frame, FrameId, FrameKind, ThreadGroup, short_name};

use crate::origin::{home, is_in_system_library, is_own};

/// A frame, with those that repeat it at once, as in a recursion.
pub struct Call<'a> {
    pub frame: &'a Frame,
    pub times: usize,
    pub varies: bool,
    pub is_focus: bool,
    /// The call that the report says the thread waits in.
    is_wait: bool,
}

pub enum Row {
    Shown(usize),
    Folded(Range<usize>),
}

/// A stack without the frames that never tell anything.
pub struct Brief<'a> {
    pub calls: Vec<Call<'a>>,
    /// Indexes of the calls that are worth a line, best first.
    best: Vec<usize>,
}

/// Innermost first.
pub fn calls<'a>(
    catalog: &'a Catalog,
    frames: &[FrameId],
    group: Option<&ThreadGroup>,
) -> Vec<Call<'a>> {
    let mut calls: Vec<Call> = Vec::new();
    for (index, &id) in frames.iter().enumerate() {
        let varies = group.is_some_and(|group| index < group.varying_frames);
        let is_focus = group.is_some_and(|group| group.focus == Some(index));
        let is_wait = group.is_some_and(|group| group.wait_frame == Some(index));
        match calls.last_mut() {
            Some(last)
                if frames[index - 1] == id && last.varies == varies && !is_focus && !is_wait =>
            {
                last.times += 1
            }
            _ => calls.push(Call {
                frame: &catalog[id],
                times: 1,
                varies,
                is_focus,
                is_wait,
            }),
        }
    }
    calls
}

impl<'a> Brief<'a> {
    pub fn new(catalog: &'a Catalog, mut calls: Vec<Call<'a>>, is_whole: bool) -> Self {
        if is_whole {
            calls.truncate(start_up(catalog, &calls));
        }
        if calls
            .iter()
            .any(|call| call.frame.kind == FrameKind::Python)
        {
            calls.retain(|call| !call.frame.plumbing || call.is_focus);
            // Without the interpreter's frames between them, the calls of a recursion are neighbours.
            calls.dedup_by(|outer, inner| {
                let repeats = outer.frame == inner.frame && !outer.is_focus && !outer.is_wait;
                inner.times += if repeats { outer.times } else { 0 };
                repeats
            });
        }
        let top = calls
            .iter()
            .position(|call| call.frame.kind != FrameKind::Kernel)
            .unwrap_or(0);
        let inside = calls[top..]
            .windows(2)
            .take_while(|pair| is_inside_libc_call(catalog, &pair[0], &pair[1]))
            .count();
        calls.drain(top..top + inside);

        let mut taken = vec![false; calls.len()];
        let is_new = |&index: &usize| {
            taken
                .get_mut(index)
                .is_some_and(|taken| !replace(taken, true))
        };
        Self {
            best: by_interest(catalog, &calls, top)
                .into_iter()
                .filter(is_new)
                .collect(),
            calls,
        }
    }

    /// The best `limit` calls, and the runs between them.
    pub fn rows(&self, limit: usize) -> Vec<Row> {
        let mut shown: Vec<_> = self.best.iter().copied().take(limit).collect();
        shown.sort_unstable();
        let (mut rows, mut next) = (Vec::new(), 0);
        for index in shown.into_iter().chain([self.calls.len()]) {
            match index - next {
                0 => {}
                // A summary would take the same room.
                1 => rows.push(Row::Shown(next)),
                _ => rows.push(Row::Folded(next..index)),
            }
            rows.extend((index < self.calls.len()).then_some(Row::Shown(index)));
            next = index + 1;
        }
        rows
    }
}

/// `pthread_mutex_lock` says all that `futex_wait` and `__lll_lock_wait` inside it do.
fn is_inside_libc_call(catalog: &Catalog, call: &Call, caller: &Call) -> bool {
    const INSIDES: [&str; 6] = [
        "futex",
        "lll_",
        "_wait_common",
        "_wait_slow",
        "syscall_cancel",
        "_clockjoin_ex",
    ];
    let is_inside = call
        .frame
        .function
        .as_deref()
        .is_none_or(|name| INSIDES.iter().any(|part| name.contains(part)));
    let are_libc = [call, caller].iter().all(|call| {
        call.frame.kind != FrameKind::Signal && is_in_system_library(catalog, call.frame)
    });
    is_inside && are_libc && !call.is_focus
}

/// Where the frames begin that every thread starts with.
fn start_up(catalog: &Catalog, calls: &[Call]) -> usize {
    // A pasted dump may not say which library these are in.
    const NAMES: [&str; 5] = [
        "start_thread",
        "clone",
        "clone3",
        "libc_start_main",
        "libc_start_call_main",
    ];
    let starts = |name: &str| name == "_start" || NAMES.contains(&name.trim_start_matches('_'));
    let is_start_up = |call: &&Call| {
        let (frame, name) = (
            call.frame,
            call.frame.function.as_deref().unwrap_or_default(),
        );
        let starts_threads = match frame.kind {
            FrameKind::Python => matches!(
                home(catalog, frame),
                Some("threading.py" | "runpy.py" | "<frozen runpy>")
            ),
            FrameKind::Signal | FrameKind::Kernel => false,
            _ => {
                frame.plumbing
                    || is_in_system_library(catalog, frame)
                    || is_glue(frame)
                    || starts(name)
            }
        };
        starts_threads && !call.is_focus && !call.is_wait
    };
    // Rust's runtime stands between the `main` that libc calls and the user's.
    let runtime = calls.iter().rposition(|call| {
        call.frame
            .function
            .as_deref()
            .is_some_and(|name| name.starts_with("std::rt::lang_start"))
    });
    let calls = &calls[..runtime.unwrap_or(calls.len())];
    match calls.iter().rev().take_while(is_start_up).count() {
        all if all == calls.len() => all,
        outermost => calls.len() - outermost,
    }
}

/// As a caller, the standard library of C++ or Rust only passes a call on.
fn is_glue(frame: &Frame) -> bool {
    let name = short_name(frame.function.as_deref().unwrap_or_default());
    ["std::", "core::", "alloc::", "pybind11::", "__rust_"]
        .iter()
        .any(|start| name.starts_with(start))
        || frame
            .file
            .as_deref()
            .is_some_and(|file| file.starts_with("/rustc/"))
}

/// An index may come twice, or be out of range.
fn by_interest(catalog: &Catalog, calls: &[Call], top: usize) -> Vec<usize> {
    let end = calls.len();
    let frame = |index: usize| calls[index].frame;
    let is_named = |&index: &usize| frame(index).function.is_some();
    let pivot = calls.iter().position(|call| call.is_focus).unwrap_or(top);
    let wait = calls.iter().position(|call| call.is_wait);
    let called = pivot.checked_sub(1);

    let focus_is_own = pivot < end && is_own(catalog, frame(pivot));
    let shares_module = |index: usize| frame(index).module == frame(pivot).module;
    let signals = (0..end)
        .filter(|&index| frame(index).kind == FrameKind::Signal)
        .flat_map(|index| [index + 1, index]);
    let own_callers = (pivot + 1..end).filter(|&index| is_own(catalog, frame(index)));
    let own_callees = (0..pivot)
        .filter(|&index| focus_is_own && is_own(catalog, frame(index)) && shares_module(index));
    let python = (0..end).filter(|&index| frame(index).kind == FrameKind::Python);
    let steady = calls.iter().position(|call| !call.varies);
    let enters_library =
        |&index: &usize| home(catalog, frame(index)) != home(catalog, frame(index + 1));
    // The code that asked the system to wait says what the wait is, as `c10d::Work::wait` does.
    let is_telling =
        |&index: &usize| !is_in_system_library(catalog, frame(index)) && !is_glue(frame(index));
    let asker = (top..pivot).filter(is_named).find(is_telling);
    // Innermost first: these tell what a wait polls.
    let entries = (top..wait.unwrap_or(pivot).min(pivot))
        .filter(enters_library)
        .filter(is_named)
        .filter(is_telling);

    let other_callers = (pivot + 1..end)
        .filter(is_named)
        .filter(|&index| !is_glue(frame(index)));
    // Where the user has frames of their own, those of the framework around them add little.
    let other_callers = other_callers.take(if focus_is_own { 3 } else { end });

    let essential = [pivot]
        .into_iter()
        .chain(wait)
        .chain(called)
        .chain(signals)
        .chain(own_callers.clone().take(1));
    let useful = [top]
        .into_iter()
        .chain(asker)
        .chain(own_callees.take(3))
        .chain(own_callers.clone().take(4))
        .chain(python.clone().take(1))
        .chain([0]);
    let details = steady.into_iter().chain(entries.take(2));
    let callers = own_callers
        .chain(python.take_while(|&index| index < pivot))
        .chain(other_callers);
    essential
        .chain(useful)
        .chain(details)
        .chain(callers)
        .collect()
}
