//! Follows a thread that is in a loop which only watches for something.
//!
//! A loop that stores nothing and comes back to the same state can get nowhere by itself. Its code shows the first,
//! and repeated looks the second.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hangprobe_attach::Process;
use hangprobe_model::{CodeAddress, Evidence, FoundBy, FrameKind, ProcessFiles, Proof};
use rustc_hash::FxHashMap;

use super::Look;
use super::code::{Code, Program, Shape};
use super::source::{LoopKind, enclosing_loop};
use super::state::{Breakpoint, FrameState, all_agree};
use crate::observer::Observer;
use crate::sampler::Shared;

/// How far out the loop may be. Unoptimized code reads a flag through several calls.
const LOOP_DEPTH: usize = 6;
/// How often a state must have come back.
const REPEATS: u32 = 3;
/// A loop with more places than this does more than watch.
const MAX_PLACES: usize = 256;
/// One debug register is left for the wait call.
const MAX_EXITS: usize = 3;
const MAX_CACHED: usize = 1 << 14;
const MAX_SOURCE_BYTES: u64 = 4 << 20;

/// What is known about the loops of one process.
#[derive(Default)]
pub(super) struct Loops {
    native: FxHashMap<(u64, bool), Shape>,
    python: FxHashMap<(Arc<str>, u32), Option<(u32, LoopKind)>>,
    generation: u64,
}

pub(super) struct LoopStay {
    /// Tells this loop from others.
    identity: (u64, u64),
    proof: Proof,
    since: Duration,
    looks: u32,
    repeats: u32,
    /// The state at each place where the thread was seen.
    seen: FxHashMap<Vec<u64>, State>,
    /// On the first instructions past the loop that do more than watch.
    exits: Option<Vec<Breakpoint>>,
}

enum State {
    Native(Vec<FrameState>),
    /// The fingerprints of the local and the global variables.
    Python(u64, u64),
}

/// One look finds the thread in a loop.
struct Found {
    identity: (u64, u64),
    proof: Proof,
    /// `None` where the state says nothing: inside a function that the loop calls.
    state: Option<(Vec<u64>, State)>,
    exits: Vec<u64>,
}

impl LoopStay {
    /// `first` is when the thread was seen in the very same stack, by a look that did not read its code.
    pub fn follow(
        stay: Option<Self>,
        look: &Look,
        first: Option<Duration>,
        observer: &mut Observer,
        shared: &Shared,
    ) -> Option<Self> {
        let may_loop = look.place.pause.is_some() || look.is_running() && look.place.wait.is_none();
        let is_python = look.place.user.is_some_and(|user| look.frames[user].kind == FrameKind::Python);
        let awaits_gil = is_python && look.place.wait.is_some() && look.place.pause.is_none();
        let found = match (may_loop, is_python) {
            (true, true) => python_loop(look, observer).or_else(|| native_loop(look, observer, shared)),
            (true, false) => native_loop(look, observer, shared),
            (false, _) if awaits_gil => python_loop(look, observer).map(|found| Found { state: None, ..found }),
            (false, _) => None,
        }?;
        let start = |since| Self {
            identity: found.identity,
            proof: found.proof,
            since,
            looks: 0,
            repeats: 0,
            seen: FxHashMap::default(),
            exits: None,
        };
        let has_left = |stay: &Self| stay.exits.iter().flatten().any(Breakpoint::was_hit);
        let stay =
            stay.filter(|stay| stay.identity == found.identity && stay.seen.len() < MAX_PLACES && !has_left(stay));
        let mut stay = stay.unwrap_or_else(|| start(first.unwrap_or(look.time)));
        if let Some((place, state)) = found.state {
            match stay.seen.get(&place).map(|earlier| earlier.is_same(&state)) {
                Some(true) => stay.repeats = stay.repeats.saturating_add(1),
                Some(false) => stay = start(look.time),
                None => {}
            }
            stay.seen.insert(place, state);
        }
        stay.looks = stay.looks.saturating_add(1);
        if stay.exits.is_none() && stay.repeats > 0 && stay.since < look.time {
            let exits = found.exits.iter().filter(|_| found.exits.len() <= MAX_EXITS);
            stay.exits = Some(exits.filter_map(|&exit| observer.means.breakpoints.set(look.tid, exit)).collect());
        }
        Some(stay)
    }

    pub fn is_watched(&self) -> bool {
        self.proof == Proof::EndlessLoop || self.exits.as_ref().is_some_and(|exits| !exits.is_empty())
    }

    pub fn evidence(&self) -> Evidence {
        let is_shown = self.repeats >= REPEATS || self.proof == Proof::CountedLoop;
        Evidence { proof: if is_shown { self.proof } else { Proof::Pending }, since: self.since, looks: self.looks }
    }
}

impl State {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Native(one), Self::Native(other)) => all_agree(one, other, FrameState::holds_the_same),
            (Self::Python(locals, globals), Self::Python(other_locals, other_globals)) => {
                (locals, globals) == (other_locals, other_globals)
            }
            _ => false,
        }
    }
}

fn native_loop(look: &Look, observer: &mut Observer, shared: &Shared) -> Option<Found> {
    let frames = look.callers(look.place.pause);
    let sleeps = !look.is_running();
    let mut cache = std::mem::take(&mut observer.means.loops.native);
    if std::mem::replace(&mut observer.means.loops.generation, observer.space.generation())
        != observer.space.generation()
        || cache.len() > MAX_CACHED
    {
        cache.clear();
    }
    let mut found = None;
    for (depth, frame) in frames.iter().enumerate().take(LOOP_DEPTH) {
        let address = frame.address.value();
        let shape = || Code::new(&mut LiveProgram { observer, shared }).shape(address, sleeps);
        match cache.entry((address, sleeps)).or_insert_with(shape) {
            Shape::Returns => continue,
            Shape::Acts => {}
            Shape::Loops { start, ends, exits } => {
                let place = frames[..=depth].iter().map(|frame| frame.address.value()).collect();
                found = Some(Found {
                    identity: (*start, frame.cfa.unwrap_or_default()),
                    proof: if *ends { Proof::WatchingLoop } else { Proof::EndlessLoop },
                    state: Some((place, State::Native(FrameState::of_all(&frames, &look.sighting.stack)))),
                    exits: exits.clone(),
                });
            }
        }
        break;
    }
    observer.means.loops.native = cache;
    found
}

struct LiveProgram<'a> {
    observer: &'a mut Observer,
    shared: &'a Shared,
}

impl Program for LiveProgram<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.observer.space.memory().read(address, buffer)
    }

    fn function(&mut self, address: u64) -> Option<std::ops::Range<u64>> {
        Some(self.observer.space.rule(address)?.function)
    }

    fn callee(&mut self, return_address: u64) -> Option<u64> {
        self.observer.unwinder.callee(&mut self.observer.space, return_address)
    }

    fn is_harmless(&mut self, address: u64) -> bool {
        let site = self.observer.space.site(CodeAddress::Exact(address), FoundBy::Cfi).without_line();
        let book = &mut *self.shared.book();
        let frame = book.symbolizer.frames(&site, &mut book.catalog).last().copied();
        frame
            .and_then(|frame| book.catalog[frame].function.as_deref())
            .is_some_and(|name| self.shared.waits.is_harmless(name))
    }
}

fn python_loop(look: &Look, observer: &mut Observer) -> Option<Found> {
    let print = look.sighting.python.as_ref()?.fingerprint()?;
    let python = |at: &usize| look.frames[*at].kind == FrameKind::Python;
    let innermost = (0..look.frames.len()).find(python)?;
    let cache = &mut observer.means.loops.python;
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    let (at, header, kind) = (look.place.user?..look.frames.len()).filter(python).take(2).find_map(|at| {
        let (file, line) = (look.frames[at].file.clone()?, look.frames[at].line?);
        let read = || enclosing_loop(&read_source(&observer.process, &file)?, line);
        let (header, kind) = (*cache.entry((file.clone(), line)).or_insert_with(read))?;
        Some((at, header, kind))
    })?;
    let is_paused = look.place.pause.is_some();
    let proof = match kind {
        LoopKind::Counted if is_paused => Proof::CountedLoop,
        LoopKind::Watches { ends: true } => Proof::WatchingLoop,
        LoopKind::Watches { ends: false } => Proof::EndlessLoop,
        LoopKind::Counted | LoopKind::Acts => return None,
    };
    // In a function that the loop calls, the fingerprint has that function's variables and module.
    let is_telling = proof != Proof::CountedLoop && at == innermost;
    Some(Found {
        identity: (
            header.into(),
            look.frames[at..].iter().filter(|frame| frame.kind == FrameKind::Python).count() as u64,
        ),
        proof,
        state: is_telling.then(|| (vec![print.instructions], State::Python(print.locals, print.globals))),
        exits: Vec::new(),
    })
}

fn read_source(process: &Process, file: &str) -> Option<String> {
    let directory = Path::new("/proc").join(process.pid().to_string());
    let opened = match file {
        "<string>" => process.files.open_local(&directory.join("cmdline")),
        _ if file.starts_with('/') => process.files.open_in_root(Path::new(file)),
        _ => process.files.open_local(&directory.join("cwd").join(file)),
    };
    let mut text = String::new();
    opened.ok()?.take(MAX_SOURCE_BYTES).read_to_string(&mut text).ok()?;
    match file {
        "<string>" => text.split('\0').skip_while(|&argument| argument != "-c").nth(1).map(str::to_owned),
        _ => Some(text),
    }
}
