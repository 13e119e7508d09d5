//! Which frames of a stack deserve a line.

use std::mem::replace;
use std::ops::Range;

use hangprobe_model::{Catalog, Diagnosis, Frame, FrameId, FrameKind, ThreadGroup, short_name};

use crate::labels::{self, count, gather, some_of};
use crate::origin::{home, is_in_interpreter, is_in_system_library, is_own};

/// A frame, with those that repeat it at once, as in a recursion.
pub struct Call<'a> {
    pub frame: &'a Frame,
    /// The frames that it stands for, and any of the interpreter's between them.
    pub indexes: Range<usize>,
    pub times: usize,
    pub varies: bool,
    /// Every thread of the group was seen in it.
    pub is_shared: bool,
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
    /// Further in, the threads of the group are in different functions.
    pub parts_further_in: bool,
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
    let hides_plumbing = group.is_some_and(|group| !group.shares_plumbing);
    for (index, &id) in frames.iter().enumerate() {
        if hides_plumbing && catalog[id].plumbing {
            continue;
        }
        let is_shared = group.is_none_or(|group| index >= group.unshared_frames);
        let varies = group.is_some_and(|group| index < group.varying_frames);
        let is_focus = group.is_some_and(|group| group.focus == Some(index));
        let is_wait = group.is_some_and(|group| group.wait_frame == Some(index));
        match calls.last_mut() {
            Some(last)
                if std::ptr::eq(last.frame, &catalog[id])
                    && (last.varies, last.is_shared) == (varies, is_shared)
                    && !is_focus
                    && !is_wait =>
            {
                last.times += 1;
                last.indexes.end = index + 1;
            }
            _ => calls.push(Call {
                frame: &catalog[id],
                indexes: index..index + 1,
                times: 1,
                varies,
                is_shared,
                is_focus,
                is_wait,
            }),
        }
    }
    calls
}

/// Leaves out the frames that never tell anything: the start of a thread, Python's interpreter and libc's insides.
pub fn trim(catalog: &Catalog, calls: &mut Vec<Call>, is_whole: bool) {
    if is_whole {
        calls.truncate(start_up(catalog, calls));
    }
    if calls
        .iter()
        .any(|call| call.frame.kind == FrameKind::Python)
    {
        drop_interpreter(catalog, calls);
    }
    let top = top(calls);
    let inside = calls[top..]
        .windows(2)
        .take_while(|pair| is_inside_libc_call(catalog, &pair[0], &pair[1]))
        .count();
    calls.drain(top..top + inside);
}

/// The innermost call outside the kernel.
fn top(calls: &[Call]) -> usize {
    (calls
        .iter()
        .position(|call| call.frame.kind != FrameKind::Kernel))
    .unwrap_or(0)
}

fn drop_interpreter(catalog: &Catalog, calls: &mut Vec<Call>) {
    // Where a thread is in the interpreter itself, the function that its Python line called says what it does.
    let inside = calls
        .iter()
        .take_while(|call| is_in_interpreter(catalog, call.frame));
    let kept = inside
        .filter(|call| !call.frame.plumbing)
        .last()
        .map(|call| call.frame);
    let mut is_first = true;
    calls.retain(|call| {
        let is_kept = kept == Some(call.frame) && replace(&mut is_first, false);
        is_kept || call.is_focus || !is_in_interpreter(catalog, call.frame)
    });
    // Without the interpreter's frames between them, the calls of a recursion are neighbours.
    calls.dedup_by(|outer, inner| {
        let repeats = outer.frame == inner.frame
            && outer.is_shared == inner.is_shared
            && !outer.is_focus
            && !outer.is_wait;
        if repeats {
            inner.times += outer.times;
            inner.indexes.end = outer.indexes.end;
        }
        repeats
    });
}

impl<'a> Brief<'a> {
    pub fn new(catalog: &'a Catalog, mut calls: Vec<Call<'a>>, is_whole: bool) -> Self {
        trim(catalog, &mut calls, is_whole);
        let parts_further_in = calls.first().is_some_and(|call| !call.is_shared);
        calls.retain(|call| call.is_shared);
        let top = top(&calls);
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
            parts_further_in,
        }
    }

    /// A file and line. Inside a library, its name says more than a line that the user has never seen.
    pub fn place(&self, catalog: &Catalog, diagnosis: &Diagnosis, index: usize) -> String {
        let frame = self.calls[index].frame;
        let focus = self.calls[index + 1..].iter().find(|it| it.is_focus);
        let in_library = focus.is_some_and(|focus| focus.frame.module != frame.module);
        let source = labels::short_source(diagnosis, frame);
        let module = (frame.module.and(home(catalog, frame))).map(|name| format!("({name})"));
        let place = match frame.kind {
            FrameKind::Kernel => Some("(kernel)".to_owned()),
            FrameKind::Signal => None,
            _ if frame.function.is_none() || is_own(catalog, frame) => source,
            _ if in_library
                || is_in_system_library(catalog, frame)
                || is_in_interpreter(catalog, frame) =>
            {
                module.or(source)
            }
            _ => source.or(module),
        };
        place.unwrap_or_default()
    }

    /// `… 4 frames in libopen-pal, libmpi`, with at most `names` names.
    ///
    /// A guess among them casts doubt on their callers, so it is not hidden.
    pub fn summary(&self, catalog: &Catalog, range: Range<usize>, names: usize) -> String {
        let calls = &self.calls[range];
        let frames = count(calls.iter().map(|call| call.times).sum(), "frame");
        let guessed = match calls
            .iter()
            .filter(|it| it.frame.found_by.is_guess())
            .count()
        {
            0 => String::new(),
            guesses => format!(" ({guesses} guessed)"),
        };
        let homes = calls
            .iter()
            .filter_map(|call| Some((home(catalog, call.frame)?, ())));
        let homes: Vec<_> = gather(homes).map(|(home, _)| home).collect();
        match names.min(homes.len()) {
            0 => format!("… {frames}{guessed}"),
            names => format!("… {frames}{guessed} in {}", some_of(homes, names)),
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
fn is_inside_libc_call<'a>(catalog: &Catalog, call: &Call<'a>, caller: &Call<'a>) -> bool {
    const INSIDES: [&str; 6] = [
        "futex",
        "lll_",
        "_wait_common",
        "_wait_slow",
        "syscall_cancel",
        "_clockjoin_ex",
    ];
    let name = |call: &Call<'a>| Some(call.frame.function.as_deref()?.trim_start_matches('_'));
    let is_inside = name(call).is_none_or(|inner| {
        let is_variant = name(caller).is_some_and(|outer| inner.ends_with(outer));
        is_variant || INSIDES.iter().any(|part| inner.contains(part))
    });
    let is_inside = is_inside || call.frame.kind == FrameKind::Inline;
    let are_libc = [call, caller].iter().all(|call| {
        call.frame.kind != FrameKind::Signal && is_in_system_library(catalog, call.frame)
    });
    is_inside && are_libc && !call.is_focus
}

/// A library's decorator only passes the user's call on to the function that it names.
fn is_decorator(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    frame.kind == FrameKind::Python && (name.ends_with("wrapper") || name == "decorate_context")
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
                Some("threading" | "runpy" | "<frozen runpy>")
            ),
            FrameKind::Signal | FrameKind::Kernel => false,
            // The C library ends a process where it started it.
            _ if name.trim_start_matches("__GI_") == "exit" => false,
            _ => {
                frame.plumbing
                    || is_in_system_library(catalog, frame)
                    || is_glue(frame)
                    || starts(name)
            }
        };
        starts_threads && !call.is_focus && !call.is_wait && !is_own(catalog, frame)
    };
    // Rust's runtime stands between the `main` that libc calls and the user's. A stripped `_start` has no name.
    let outermost = |start: &str| {
        let starts_so = |name: &str| name.starts_with(start);
        (calls.iter()).rposition(|call| call.frame.function.as_deref().is_some_and(starts_so))
    };
    let runtime = outermost("std::rt::lang_start").or_else(|| outermost("__libc_start_main"));
    let calls = &calls[..runtime.unwrap_or(calls.len())];
    match calls.iter().rev().take_while(is_start_up).count() {
        all if all == calls.len() => all,
        outermost => calls.len() - outermost,
    }
}

/// As a caller, the standard library of C++ or Rust only passes a call on.
fn is_glue(frame: &Frame) -> bool {
    let name = short_name(frame.function.as_deref().unwrap_or_default());
    // A C++ program may have namespaces of its own by the names of Rust's, and its functions have parameters.
    let is_rusts = ["core::", "alloc::"]
        .iter()
        .any(|start| name.starts_with(start))
        && frame.file.is_none()
        && frame
            .function
            .as_deref()
            .is_some_and(|whole| !whole.contains('('));
    is_rusts
        || ["std::", "pybind11::", "__rust_"]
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
    let called = (0..pivot).rfind(|&index| !is_decorator(frame(index)));

    let focus_is_own = pivot < end && is_own(catalog, frame(pivot));
    let shares_module = |index: usize| frame(index).module == frame(pivot).module;
    let signals = (0..end)
        .filter(|&index| frame(index).kind == FrameKind::Signal)
        .flat_map(|index| [index + 1, index]);
    let own_callers = (pivot + 1..end).filter(|&index| is_own(catalog, frame(index)));
    let own_callees = (0..pivot)
        .filter(|&index| focus_is_own && is_own(catalog, frame(index)) && shares_module(index));
    let is_python = |index: usize| frame(index).kind == FrameKind::Python;

    let enters_library =
        |&index: &usize| home(catalog, frame(index)) != home(catalog, frame(index + 1));
    // The code that asked the system to wait says what the wait is, as `c10d::Work::wait` does.
    let is_telling =
        |&index: &usize| !is_in_system_library(catalog, frame(index)) && !is_glue(frame(index));
    let asker = (top..pivot).filter(is_named).find(is_telling);
    // Innermost first: these tell what a native wait polls.
    let polled = (top..wait.unwrap_or(pivot).min(pivot))
        .filter(enters_library)
        .filter(is_named)
        .filter(is_telling)
        .filter(|_| !is_python(pivot));
    // Of the libraries between the user's frames, only the calls that the user made say anything.
    let entries = own_callers.clone().map(|index| index - 1).filter(is_named);
    let other_callers = (pivot + 1..end)
        .filter(is_named)
        .filter(|&index| !focus_is_own && !is_glue(frame(index)));

    let essential = [pivot]
        .into_iter()
        .chain(called)
        .chain(wait.filter(|&wait| !called.is_some_and(|it| is_binding(frame(it), frame(wait)))))
        .chain(signals)
        .chain(own_callers.clone().take(1));
    let useful = [top]
        .into_iter()
        .chain(asker.filter(|&index| !is_python(index)))
        .chain(own_callees.take(3))
        .chain(own_callers.clone().take(4))
        .chain([0]);
    let details = polled.take(2);
    let callers = own_callers
        .chain(entries.filter(|&index| !is_glue(frame(index))))
        .chain(other_callers);
    essential
        .chain(useful)
        .chain(details)
        .chain(callers)
        .collect()
}

/// Whether `outer` is the same call as `inner` in another language, as `mpi_recv_f08_` is `PMPI_Recv`.
fn is_binding(outer: &Frame, inner: &Frame) -> bool {
    let name = |frame: &Frame| Some(frame.function.as_deref()?.to_lowercase());
    (name(outer).zip(name(inner)))
        .is_some_and(|(outer, inner)| outer.contains(inner.strip_prefix("pmpi").unwrap_or(&inner)))
}
