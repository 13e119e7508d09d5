//! The variables of C, C++, Fortran and Rust frames.

use hangprobe_dwarf::{Code, Frames, SourceFrame};
use hangprobe_model::{Catalog, FoundBy, FrameKind, FrameVariables, Memory, StackId};

use crate::decoder::Decoder;
use crate::unwound_sample::UnwoundSample;

pub(super) struct NativeFrame {
    /// In the named stack.
    index: usize,
    /// In the walk, without its inferred tail calls. Only some of those are named.
    walked: usize,
    source: SourceFrame,
}

impl NativeFrame {
    /// The first `limit` of the frames at the indexes `own`, which are in order.
    pub fn among(catalog: &Catalog, stack: StackId, own: &[usize], limit: usize) -> Vec<Self> {
        let mut named: Vec<_> = catalog.frames_of(stack).enumerate().collect();
        named.retain(|(_, frame)| {
            !matches!(frame.kind, FrameKind::Python | FrameKind::Kernel)
                && frame.found_by != FoundBy::TailCall
        });
        let by_address = named.split_inclusive(|(_, frame)| frame.kind != FrameKind::Inline);
        let all = by_address.enumerate().flat_map(|(walked, frames)| {
            frames
                .iter()
                .enumerate()
                .map(move |(depth, &(index, frame))| Self {
                    index,
                    walked,
                    source: SourceFrame {
                        depth,
                        count: frames.len(),
                        line: frame.line,
                    },
                })
        });
        all.filter(|frame| own.binary_search(&frame.index).is_ok())
            .take(limit)
            .collect()
    }
}

pub(super) struct Reading {
    pub frames: Vec<FrameVariables>,
    /// A variable of the innermost frame is in a floating-point register.
    pub needs_floats: bool,
}

/// `memory` gives only what belongs to the instant of `unwound`.
pub(super) fn read(
    decoder: &mut Decoder,
    unwound: &UnwoundSample,
    frames: &[NativeFrame],
    memory: &dyn Memory,
) -> Reading {
    let walk = &unwound.walk;
    let is_real = |&index: &usize| walk.frames[index].site.found_by() != FoundBy::TailCall;
    let real: Vec<_> = (0..walk.frames.len()).filter(is_real).collect();
    let code = Code {
        space: &mut decoder.space,
        unwinder: &mut decoder.unwinder,
    };
    let walked = Frames::new(code, &walk.frames, unwound.floats.as_deref(), memory);
    let read = |frame: &NativeFrame| {
        let (variables, omitted) = walked.variables(*real.get(frame.walked)?, frame.source)?;
        Some(FrameVariables {
            frame: frame.index,
            variables,
            omitted,
        })
    };
    Reading {
        frames: frames.iter().filter_map(read).collect(),
        needs_floats: walked.has_needed_floats(),
    }
}
