//! Reads the variables of a thread's frames, for `--locals`.

mod copies;
mod native;
mod python;
mod secrets;

use std::rc::Rc;
use std::sync::Arc;

use hangprobe_attach::{Change, LiveMemory, Thread};
use hangprobe_model::{Catalog, FrameKind, FrameVariables, KnownWaits, Memory, StackId};
use rustc_hash::FxHashMap;

use crate::decoder::Decoder;
use crate::shared::Shared;
use crate::unwound_sample::UnwoundSample;
use copies::{AtCapture, Rounds};
use native::NativeFrame;
use python::PythonFrames;

/// Of a deep stack, the innermost frames of each language are read.
const MAX_FRAMES: usize = 64;
const MAX_STACKS: usize = 256;

/// The frames of a stack whose variables are to be read.
pub(crate) struct WantedFrames {
    /// Only the user's.
    native: Vec<NativeFrame>,
    /// By their indexes.
    python: Vec<usize>,
}

impl WantedFrames {
    fn new(catalog: &Catalog, stack: StackId, waits: &dyn KnownWaits) -> Self {
        let own = waits.own_frames(catalog, &catalog[stack].frames);
        let native = NativeFrame::among(catalog, stack, &own, MAX_FRAMES);
        let all = catalog[stack]
            .frames
            .iter()
            .chain(&catalog[stack].unplaced_python);
        let python = all
            .enumerate()
            .filter(|&(_, &id)| catalog[id].kind == FrameKind::Python);
        Self {
            native,
            python: python.map(|(index, _)| index).take(MAX_FRAMES).collect(),
        }
    }

    fn python<'a>(
        &'a self,
        decoder: &'a Decoder,
        unwound: &'a UnwoundSample,
    ) -> Option<PythonFrames<'a>> {
        Some(PythonFrames {
            python: &decoder.python,
            stack: unwound.python.as_ref()?,
            indexes: &self.python,
        })
    }
}

/// Use one for each process.
#[derive(Default)]
pub(crate) struct VariableReader {
    rounds: Rounds,
    has_lacked: bool,
    has_needed_floats: bool,
    stacks: FxHashMap<StackId, Rc<WantedFrames>>,
}

impl VariableReader {
    pub fn wanted_frames(&mut self, shared: &Shared, stack: StackId) -> Rc<WantedFrames> {
        if self.stacks.len() > MAX_STACKS {
            self.stacks.clear();
        }
        let read = || WantedFrames::new(&shared.event_writer().catalog, stack, &*shared.waits);
        self.stacks
            .entry(stack)
            .or_insert_with(|| read().into())
            .clone()
    }

    /// Whether the thread that was read last was running, with a variable in a floating-point register.
    pub fn has_needed_floats(&self) -> bool {
        self.has_needed_floats
    }

    /// For a thread that has not run since `unwound`, such as one of a core file.
    pub fn read_still(
        &mut self,
        decoder: &mut Decoder,
        unwound: &UnwoundSample,
        wanted: &WantedFrames,
        memory: &dyn Memory,
    ) -> Arc<[FrameVariables]> {
        let mut frames = native::read(decoder, unwound, &wanted.native, memory).frames;
        let python = wanted.python(decoder, unwound);
        frames.extend(python.into_iter().flat_map(|python| python.read(memory)));
        finish(frames)
    }

    /// To be called between a round of captures and the reading of their variables.
    pub fn begin_round(&mut self) {
        self.rounds.begin();
        self.has_lacked = false;
    }

    /// Whether another round would give values that this one could not.
    pub fn wants_another_round(&self) -> bool {
        self.has_lacked
    }

    /// For a thread of a live process, which may have run since `unwound`.
    pub fn read_live(
        &mut self,
        decoder: &mut Decoder,
        unwound: &UnwoundSample,
        wanted: &WantedFrames,
        thread: &mut Thread,
        live: &LiveMemory,
    ) -> Arc<[FrameVariables]> {
        self.has_needed_floats = false;
        if wanted.native.is_empty() && wanted.python.is_empty() {
            return Arc::default();
        }
        if !unwound.is_running() {
            let frames = self.read_still(decoder, unwound, wanted, live);
            if thread.change() == Change::None {
                return frames;
            }
        }
        let sp = (unwound.walk.frames.iter()).find_map(|frame| frame.registers.sp());
        let memory = AtCapture {
            stack: &unwound.stack,
            stack_start: sp.filter(|_| unwound.has_late_red_zone).unwrap_or(0),
            live,
            maps: &live.maps(),
            rounds: &self.rounds,
            is_rehearsal: false.into(),
            has_lacked: false.into(),
        };
        let mut read = || native::read(decoder, unwound, &wanted.native, &memory);
        let native::Reading {
            mut frames,
            needs_floats,
        } = read();
        self.has_needed_floats = needs_floats;
        self.has_lacked |= needs_floats && unwound.floats.is_none();
        if memory.has_lacked.get() {
            memory.is_rehearsal.set(true);
            read();
            self.has_lacked = true;
        }
        let python = wanted.python(decoder, unwound).into_iter();
        frames.extend(python.flat_map(|python| python.read_running(thread, live)));
        finish(frames)
    }
}

/// Every value passes through here on its way into a sample.
fn finish(mut frames: Vec<FrameVariables>) -> Arc<[FrameVariables]> {
    frames.retain(|frame| !frame.variables.is_empty());
    frames.sort_by_key(|frame| frame.frame);
    secrets::mask_and_cut(&mut frames);
    frames.into()
}
