//! Tells from a stack that its process is exiting, and what runs meanwhile.

use hangprobe_model::{Exit, ExitStage, FrameKind, Scope, ThreadSummary};

use crate::rules::{Kind, Reader};

pub(super) fn find(reader: &Reader, summary: &ThreadSummary) -> Option<Exit> {
    let frames = &reader.catalog[summary.stack].frames;
    let is = |index: usize, kind| reader.is(frames[index], kind);
    let is_python = |index: usize| reader.catalog[frames[index]].kind == FrameKind::Python;
    // A Python process that was forked has its parent's frames outside its own.
    let own =
        (0..frames.len()).take_while(|&index| !(is_python(index) && is(index, Kind::Startup)));
    let exit = own.into_iter().find(|&index| is(index, Kind::Exit))?;
    let is_glue = |index| is(index, Kind::System) || reader.catalog[frames[index]].plumbing;
    let called = (0..exit).rfind(|&index| {
        reader.catalog[frames[index]].kind != FrameKind::Kernel
            && (is(index, Kind::Destructor) || !is_glue(index))
    });
    let is_finalizing = summary
        .wait
        .as_ref()
        .is_some_and(|wait| wait.scope == Scope::Finalize);
    let (stage, frame) = match called {
        _ if is_finalizing => (ExitStage::Finalize, None),
        _ if is_python(exit) => (ExitStage::Threads, None),
        Some(called) if is(called, Kind::Destructor) => (ExitStage::Destructor, Some(called)),
        called => (ExitStage::Handler, called),
    };
    Some(Exit { stage, frame })
}
