//! The frames of glibc's `backtrace_symbols`, which many programs print with a number or a prefix of their own.

use hangprobe_model::{FrameKind, file_name};

use super::line::{Entry, hexadecimal};
use super::pattern::Pattern;

/// `path(name+0x1a) [0x7f…]`. The name, the offset or the whole parenthesis may be missing.
static FRAME: Pattern =
    Pattern::new(r"^([^ ()\[\]]+)(?:\(([^ ()+-]*)(?:[+-](0x[0-9a-f]+|0))?\))? ?\[(0x[0-9a-f]+)\]$");

/// A crash handler has no more frames than this.
const MAX_HANDLER_DEPTH: usize = 12;

pub fn frame(text: &str) -> Option<Entry> {
    let found = text.ends_with(']').then(|| FRAME.captures(text))??;
    // Without its parenthesis it could be an element of an array.
    let name = match found.get(2) {
        Some(name) => name.as_str(),
        None => found[1].contains('/').then_some("")?,
    };
    let mut entry = Entry {
        address: hexadecimal(&found[4]),
        ..Entry::mangled(name).in_module(&found[1])
    };
    // Without a name, the offset is from the start of the module, and so the same on every rank.
    if name.is_empty() {
        entry.frame.offset = found.get(3).and_then(|it| hexadecimal(it.as_str()));
    }
    Some(entry)
}

/// The frames of a signal's handler, with the one by which the handler returns.
pub fn handler_frames(entries: &[Entry], is_of_signal: bool) -> usize {
    let mut inner = entries.iter().take(MAX_HANDLER_DEPTH);
    let end = inner.position(is_trampoline).filter(|_| is_of_signal);
    // The C library has nameless frames at the root of a stack too.
    let is_root = |end: &usize| {
        let callers = entries[end + 1..].iter().take(1);
        let mut names = callers.filter_map(|entry| entry.frame.function.as_deref());
        end + 1 == entries.len()
            || names.any(|name| name.contains("start_main") || name.contains("clone"))
    };
    end.filter(|end| !is_root(end)).map_or(0, |end| end + 1)
}

/// The C library does not export its name, so it has none, or that of a function beside it.
fn is_trampoline(entry: &Entry) -> bool {
    let is_libc = entry.module.as_ref().is_some_and(|module| {
        let starts = ["libc.so", "libc-2", "libpthread", "linux-vdso"];
        (starts.iter()).any(|start| file_name(&module.path).starts_with(start))
    });
    let is_in_source =
        (entry.frame.file.as_deref()).is_some_and(|file| file.ends_with("sigaction.c"));
    let by_name = match entry.frame.function.as_deref() {
        Some(name) => {
            ["sigaction", "killpg", "funlockfile"].contains(&name.trim_start_matches('_'))
        }
        None => is_libc,
    };
    entry.frame.kind == FrameKind::Signal || is_in_source || by_name
}
