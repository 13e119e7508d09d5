//! What probes work with.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hangprobe_model::{Callee, CodeAddress, FoundBy, Frame, KnownFrames, StackId};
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
    pub observer: &'a mut Observer,
    pub shared: &'a Shared,
    pub caches: &'a mut ProbeCaches,
}

/// What the probes of one process share.
#[derive(Default)]
pub(crate) struct ProbeCaches {
    pub(super) breakpoints: Breakpoints,
    pub(super) mpi: MpiCache,
    shapes: Shapes,
    stacks: FxHashMap<StackId, Rc<KnownStack>>,
}

/// A stack, and what the rules say of it.
pub(super) struct KnownStack {
    pub id: StackId,
    pub frames: Vec<Frame>,
    pub known: KnownFrames,
    own: Vec<usize>,
}

impl KnownStack {
    /// Those of the user's code.
    pub fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        self.own.iter().map(|&index| &self.frames[index])
    }
}

impl Tools<'_> {
    pub(super) fn known_stack(&mut self, id: StackId) -> Rc<KnownStack> {
        let (stacks, shared) = (&mut self.caches.stacks, self.shared);
        if stacks.len() > MAX_STACKS {
            stacks.clear();
        }
        let read = || {
            let catalog = &shared.event_writer().catalog;
            let (known, own) = (
                shared.waits.known_frames(catalog, id),
                shared.waits.own_frames(catalog, id),
            );
            Rc::new(KnownStack {
                id,
                frames: catalog.frames_of(id).cloned().collect(),
                known,
                own,
            })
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
            .forget_unless_at(self.observer.decoder.space.generation());
        let mut program = LiveProgram {
            observer: self.observer,
            shared: self.shared,
        };
        self.caches
            .shapes
            .find_loop(&mut program, frames, is_paused, question)
    }
}

struct LiveProgram<'a> {
    observer: &'a mut Observer,
    shared: &'a Shared,
}

impl Program for LiveProgram<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.observer.decoder.space.memory().read(address, buffer)
    }

    fn function(&mut self, address: u64) -> Option<Range<u64>> {
        Some(self.observer.decoder.space.rule(address)?.function)
    }

    fn callee(&mut self, return_address: u64) -> Option<u64> {
        self.observer
            .decoder
            .unwinder
            .callee(&mut self.observer.decoder.space, return_address)
    }

    fn identify(&mut self, address: u64) -> Option<(Arc<str>, Callee)> {
        let Decoder {
            unwinder, space, ..
        } = &mut self.observer.decoder;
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
