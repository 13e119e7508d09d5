//! Stacks and frames in the JSON report.

use hangprobe_model::{Catalog, FoundBy, FrameId, FrameKind, StackEnd};
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct Stack<'a> {
    end: StackEnd,
    frames: Frames<'a>,
    unplaced_python: Frames<'a>,
}

#[derive(Serialize)]
pub struct Frame<'a> {
    function: Option<&'a str>,
    qualified_name: Option<&'a str>,
    module: Option<&'a str>,
    build_id: Option<&'a str>,
    offset: Option<u64>,
    function_offset: Option<u64>,
    file: Option<&'a str>,
    line: Option<u32>,
    kind: FrameKind,
    found_by: FoundBy,
    guess: bool,
    signal: Option<i32>,
    plumbing: bool,
}

/// Spelled out only as they are written: a long profile has millions.
struct Frames<'a>(&'a Catalog, &'a [FrameId]);

impl Serialize for Frames<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|&id| frame(self.0, id)))
    }
}

pub fn stacks(catalog: &Catalog) -> Vec<Stack<'_>> {
    let stacks = catalog.stacks().iter().map(|stack| Stack {
        end: stack.end,
        frames: Frames(catalog, &stack.frames),
        unplaced_python: Frames(catalog, &stack.unplaced_python),
    });
    stacks.collect()
}

pub fn frame(catalog: &Catalog, id: FrameId) -> Frame<'_> {
    let frame = &catalog[id];
    let module = catalog.module_of(frame);
    Frame {
        function: frame.function.as_deref(),
        qualified_name: frame.qualified_name.as_deref(),
        module: module.map(|module| &*module.path),
        build_id: module.and_then(|module| module.build_id.as_deref()),
        offset: frame.offset,
        function_offset: frame.function_offset,
        file: frame.file.as_deref(),
        line: frame.line,
        kind: frame.kind,
        found_by: frame.found_by,
        guess: frame.found_by.is_guess(),
        signal: frame.signal,
        plumbing: frame.plumbing,
    }
}
