//! Which frames of a stack deserve a line.

mod interest;
mod trim;

use std::mem::replace;
use std::ops::Range;

use hangprobe_model::{Catalog, Diagnosis, Frame, FrameId, FrameKind, ThreadGroup};

use crate::labels::{self, count, gather, some_of};
use crate::origin::{home, is_in_interpreter, is_in_system_library, is_own};
use interest::by_interest;
use trim::top;
pub use trim::trim;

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
