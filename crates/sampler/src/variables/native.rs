//! The variables of C, C++, Fortran and Rust frames.

use hangprobe_model::{FrameVariables, Memory};
use hangprobe_unwind::Walk;

use crate::decoder::Decoder;

#[expect(dead_code)]
pub(super) struct NativeFrame {
    /// In the named stack.
    pub index: usize,
    /// In the walk.
    pub walked: usize,
    /// How many frames are inlined into it at this address.
    pub depth: usize,
}

#[derive(Default)]
pub(super) struct NativeVariables {}

impl NativeVariables {
    /// `memory` gives only what belongs to the instant of `walk`.
    pub fn read(
        &mut self,
        _decoder: &mut Decoder,
        _walk: &Walk,
        _frames: &[NativeFrame],
        _memory: &dyn Memory,
    ) -> Vec<FrameVariables> {
        Vec::new()
    }
}
