//! Finds the loop that a thread is in, from its machine code or its Python source.

use std::io::Read;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use hangprobe_attach::Process;
use hangprobe_model::{Callee, CodeAddress, FoundBy, FrameKind, ProcessFiles, file_name};
use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHashMap;

use super::Look;
use super::code::{Code, Program, Question, Shape};
use super::python_text::Source;
use super::source::{LoopKind, enclosing_loop, tested_names};
use super::watched::Variable;
use crate::observer::Observer;
use crate::sampler::Shared;

/// How far out the loop may be. Unoptimized code reads a flag through several calls.
const NATIVE_DEPTH: usize = 6;
const PYTHON_DEPTH: usize = 2;
const MAX_CACHED: usize = 1 << 14;
const MAX_SOURCE_BYTES: u64 = 4 << 20;

type SourceLine = (Arc<str>, u32);

/// What is known about the loops of one process.
#[derive(Default)]
pub(super) struct Loops {
    native: FxHashMap<(u64, Question, bool), Shape>,
    python: FxHashMap<SourceLine, Option<(u32, LoopKind)>>,
    generation: u64,
}

pub(super) struct NativeLoop {
    /// Which of the frames it is in.
    pub depth: usize,
    pub function: u64,
    pub body: RangeInclusive<u64>,
    /// Where it first does something else.
    pub exits: Vec<u64>,
    pub variables: Vec<Variable>,
}

pub(super) struct PythonLoop {
    /// The index of its frame among the named ones.
    pub frame: usize,
    pub header_line: u32,
    pub kind: LoopKind,
}

/// `is_paused` says that the first of the frames has called something that only sleeps or tests.
pub(super) fn native_loop(
    frames: &[&WalkedFrame],
    is_paused: bool,
    question: Question,
    observer: &mut Observer,
    shared: &Shared,
) -> Option<NativeLoop> {
    let (loops, generation) = (&mut observer.caches.loops, observer.space.generation());
    if std::mem::replace(&mut loops.generation, generation) != generation
        || loops.native.len() > MAX_CACHED
    {
        loops.native.clear();
    }
    for (depth, frame) in frames.iter().enumerate().take(NATIVE_DEPTH) {
        let key = (frame.address.value(), question, is_paused && depth == 0);
        if !observer.caches.loops.native.contains_key(&key) {
            let shape = Code::new(
                &mut LiveProgram { observer, shared },
                key.2.then_some(key.0),
            )
            .shape(key.0, question);
            observer.caches.loops.native.insert(key, shape);
        }
        match &observer.caches.loops.native[&key] {
            Shape::Returns => {}
            Shape::Acts => return None,
            Shape::Loops {
                function,
                body,
                exits,
                variables,
            } => {
                return Some(NativeLoop {
                    depth,
                    function: *function,
                    body: body.clone(),
                    exits: exits.clone(),
                    variables: variables.clone(),
                });
            }
        }
    }
    None
}

pub(super) struct LiveProgram<'a> {
    pub observer: &'a mut Observer,
    pub shared: &'a Shared,
}

impl Program for LiveProgram<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.observer.space.memory().read(address, buffer)
    }

    fn function(&mut self, address: u64) -> Option<Range<u64>> {
        Some(self.observer.space.rule(address)?.function)
    }

    fn callee(&mut self, return_address: u64) -> Option<u64> {
        self.observer
            .unwinder
            .callee(&mut self.observer.space, return_address)
    }

    fn kind_of(&mut self, address: u64) -> Callee {
        if let Some(name) = self
            .observer
            .unwinder
            .import(&mut self.observer.space, address)
        {
            return self.shared.waits.callee(&name);
        }
        let site = self
            .observer
            .space
            .site(CodeAddress::Exact(address), FoundBy::Cfi)
            .without_line();
        let event_writer = &mut *self.shared.event_writer();
        let frame = event_writer
            .symbolizer
            .frames(&site, &mut event_writer.catalog)
            .last()
            .copied();
        frame
            .and_then(|frame| event_writer.catalog[frame].function.as_deref())
            .map_or(Callee::Other, |name| self.shared.waits.callee(name))
    }

    fn is_same_module(&self, one: u64, other: u64) -> bool {
        let file = |address| {
            self.observer
                .space
                .maps()
                .find(address)
                .map(|mapping| &mapping.file)
        };
        file(one) == file(other)
    }
}

pub(super) fn python_loop(look: &Look, observer: &mut Observer) -> Option<PythonLoop> {
    let cache = &mut observer.caches.loops.python;
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    let frames = (look.place.user?..look.frames.len())
        .filter(|&frame| look.frames[frame].kind == FrameKind::Python);
    frames.take(PYTHON_DEPTH).find_map(|frame| {
        let (file, line) = (look.frames[frame].file.clone()?, look.frames[frame].line?);
        let read = || {
            let source = Source::new(&read_source(&observer.process, &file)?);
            let found = enclosing_loop(&source, line)?;
            if let (header_line, LoopKind::Watches(_)) = found {
                observer
                    .caches
                    .prospects
                    .watched_names
                    .extend(tested_names(&source, header_line).map(str::to_owned));
            }
            Some(found)
        };
        let (header_line, kind) = (*cache.entry((file.clone(), line)).or_insert_with(read))?;
        Some(PythonLoop {
            frame,
            header_line,
            kind,
        })
    })
}

pub(super) fn is_threading(file: &str) -> bool {
    file_name(file) == "threading.py"
}

pub(super) fn read_source(process: &Process, file: &str) -> Option<String> {
    let directory = Path::new("/proc").join(process.pid().to_string());
    let opened = match file {
        "<string>" => process.files.open_local(&directory.join("cmdline")),
        _ if file.starts_with('/') => process.files.open_in_root(Path::new(file)),
        _ => process.files.open_local(&directory.join("cwd").join(file)),
    };
    let mut text = String::new();
    opened
        .ok()?
        .take(MAX_SOURCE_BYTES)
        .read_to_string(&mut text)
        .ok()?;
    match file {
        "<string>" => text
            .split('\0')
            .skip_while(|&argument| argument != "-c")
            .nth(1)
            .map(str::to_owned),
        _ => Some(text),
    }
}
