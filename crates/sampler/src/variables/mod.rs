//! Reads the variables of a thread's frames, for `--locals`.

mod native;
mod secrets;

use std::sync::Arc;

use hangprobe_model::{Catalog, FrameVariables, KnownWaits, Memory, StackId};

use crate::decoder::Decoder;
use crate::unwound_sample::UnwoundSample;
use native::{NativeFrame, NativeVariables};

/// Of a deep stack, the innermost frames of each language are read.
const MAX_FRAMES: usize = 64;

/// The frames of a stack whose variables are to be read.
pub(crate) struct WantedFrames {
    native: Vec<NativeFrame>,
}

impl WantedFrames {
    pub fn new(catalog: &Catalog, stack: StackId, waits: &dyn KnownWaits) -> Self {
        let own = waits.own_frames(catalog, stack);
        let native = NativeFrame::among(catalog, stack, &own, MAX_FRAMES);
        Self { native }
    }
}

/// Use one for each process.
#[derive(Default)]
pub(crate) struct VariableReader {
    native: NativeVariables,
}

impl VariableReader {
    /// For a thread that has not run since `unwound`, such as one of a core file.
    pub fn read_still(
        &mut self,
        decoder: &mut Decoder,
        unwound: &UnwoundSample,
        wanted: &WantedFrames,
        memory: &dyn Memory,
    ) -> Arc<[FrameVariables]> {
        finish(
            self.native
                .read(decoder, &unwound.walk, &wanted.native, memory),
        )
    }
}

/// Every value passes through here on its way into a sample.
fn finish(mut frames: Vec<FrameVariables>) -> Arc<[FrameVariables]> {
    frames.retain(|frame| !frame.variables.is_empty());
    frames.sort_by_key(|frame| frame.frame);
    frames.iter_mut().for_each(secrets::mask_and_cut);
    frames.into()
}
