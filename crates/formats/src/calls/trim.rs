//! The frames that never tell anything.

use std::mem::replace;

use hangprobe_model::{Catalog, FrameKind};

use super::Call;
use crate::origin::{home, is_glue, is_in_interpreter, is_in_system_library, is_own};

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
pub(super) fn top(calls: &[Call]) -> usize {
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
