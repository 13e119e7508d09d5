//! What probes work with.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hangprobe_attach::{Inspector, Process};
use hangprobe_model::{
    Callee, CodeAddress, FoundBy, Frame, FrameId, FrameKind, KnownFrames, StackId,
};
use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHashMap;

use super::breakpoints::Breakpoints;
use super::code::{Program, Question};
use super::mpi_library::MpiCache;
use super::shapes::{NativeLoop, Shapes};
use crate::decoder::Decoder;
use crate::observer::Observer;
use crate::shared::Shared;

const MAX_STACKS: usize = 256;

pub(crate) struct Tools<'a> {
    pub decoder: &'a mut Decoder,
    /// `None` for a core file, in which nothing changes while it is read.
    pub live: Option<Live<'a>>,
    pub shared: &'a Shared,
    pub caches: &'a mut ProbeCaches,
}

/// The way to what the kernel knows of a process.
pub(crate) struct Live<'a> {
    pub process: &'a Process,
    pub inspector: &'a mut Inspector,
}

/// What the probes of one process share.
#[derive(Default)]
pub(crate) struct ProbeCaches {
    pub(super) breakpoints: Breakpoints,
    pub(super) mpi: MpiCache,
    /// The code whose arguments have been followed.
    pub(super) functions: hangprobe_unwind::Functions,
    shapes: Shapes,
    stacks: FxHashMap<StackId, Rc<KnownStack>>,
}

/// A stack, and what the rules say of it.
pub(super) struct KnownStack {
    pub id: StackId,
    pub frames: Vec<Frame>,
    pub known: KnownFrames,
    own: Vec<usize>,
    /// Where the Python frames were read after the native ones: the same stack, with them as its outer frames.
    pub joined: Option<Rc<KnownStack>>,
}

impl KnownStack {
    /// Those of the user's code.
    pub fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        self.own.iter().map(|&index| &self.frames[index])
    }
}

impl ProbeCaches {
    /// The thread ids of a core file may now be those of any process, so no breakpoint is ever set on one.
    pub fn for_core() -> Self {
        Self {
            breakpoints: Breakpoints::forbidden(),
            ..Self::default()
        }
    }
}

impl<'a> Tools<'a> {
    pub fn live(
        observer: &'a mut Observer,
        shared: &'a Shared,
        caches: &'a mut ProbeCaches,
    ) -> Self {
        Self {
            decoder: &mut observer.decoder,
            live: Some(Live {
                process: &observer.process,
                inspector: &mut observer.inspector,
            }),
            shared,
            caches,
        }
    }

    pub(super) fn known_stack(&mut self, id: StackId) -> Rc<KnownStack> {
        let (stacks, shared) = (&mut self.caches.stacks, self.shared);
        if stacks.len() > MAX_STACKS {
            stacks.clear();
        }
        let read = || {
            let catalog = &shared.event_writer().catalog;
            let read = |frames: &[FrameId], joined| {
                Rc::new(KnownStack {
                    id,
                    frames: frames.iter().map(|&id| catalog[id].clone()).collect(),
                    known: shared.waits.known_frames(catalog, frames),
                    own: shared.waits.own_frames(catalog, frames),
                    joined,
                })
            };
            let (frames, unplaced) = (&catalog[id].frames[..], &catalog[id].unplaced_python[..]);
            let has_python = catalog.frames_of(id).any(|it| it.kind == FrameKind::Python);
            let is_apart = !has_python && !unplaced.is_empty();
            let joined = is_apart.then(|| read(&[frames, unplaced].concat(), None));
            read(frames, joined)
        };
        stacks.entry(id).or_insert_with(read).clone()
    }

    /// See [`Shapes::find_loop`].
    pub(super) fn find_loop(
        &mut self,
        frames: &[&WalkedFrame],
        is_paused: bool,
        question: Question,
    ) -> Option<NativeLoop> {
        self.caches
            .shapes
            .forget_unless_at(self.decoder.space.generation());
        let mut program = TargetProgram {
            decoder: self.decoder,
            shared: self.shared,
        };
        self.caches
            .shapes
            .find_loop(&mut program, frames, is_paused, question)
    }
}

struct TargetProgram<'a> {
    decoder: &'a mut Decoder,
    shared: &'a Shared,
}

impl Program for TargetProgram<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.decoder.space.memory().read(address, buffer)
    }

    fn function(&mut self, address: u64) -> Option<Range<u64>> {
        Some(self.decoder.space.rule(address)?.function)
    }

    fn callee(&mut self, return_address: u64) -> Option<u64> {
        self.decoder
            .unwinder
            .callee(&mut self.decoder.space, return_address)
    }

    fn identify(&mut self, address: u64) -> Option<(Arc<str>, Callee)> {
        let Decoder {
            unwinder, space, ..
        } = &mut *self.decoder;
        let name: Arc<str> = match unwinder.import(space, address) {
            Some(name) => name.into(),
            None => {
                let site = space
                    .site(CodeAddress::Exact(address), FoundBy::Cfi)
                    .without_line();
                let writer = &mut *self.shared.event_writer();
                let frame = *writer
                    .symbolizer
                    .frames(&site, &mut writer.catalog)
                    .last()?;
                writer.catalog[frame].function.clone()?
            }
        };
        let kind = self.shared.waits.callee(&name);
        Some((name, kind))
    }
}
