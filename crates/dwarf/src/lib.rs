//! Reads the variables of native frames: a walk, memory and debug information in; values out.
//!
//! A value is given only if all that it depends on is known. Otherwise it is absent, with the reason.

#![forbid(unsafe_code)]

mod evaluation;
mod frames;
mod numbers;
mod object;
mod values;

use hangprobe_model::{Absence, MAX_VARIABLES, Value, Variable};

pub use crate::frames::{Code, Frames};

/// One of the frames at an address.
#[derive(Clone, Copy)]
pub struct SourceFrame {
    /// How many frames are inlined into it.
    pub depth: usize,
    /// How many frames are at the address.
    pub count: usize,
    pub line: Option<u32>,
}

impl Frames<'_> {
    /// The variables of a frame at the address of `walked`, and how many more it has. `None` without debug information.
    pub fn variables(&self, walked: usize, source: SourceFrame) -> Option<(Vec<Variable>, usize)> {
        let SourceFrame { depth, count, line } = source;
        // Otherwise the variables could be put under another function's name.
        let frame = self
            .get(walked)
            .filter(|frame| frame.place.frames.len() == count)?;
        // Until its declaration has run, a variable's slot holds what was there before.
        let is_set = |until: Option<u32>| until.zip(line).is_none_or(|(until, line)| until < line);
        let all = frame.place.frames.get(depth)?.iter();
        let is_framed = frame.has_base && !frame.place.is_in_prologue;
        let mut all =
            all.filter(|declared| !declared.has_slot || is_framed && is_set(declared.unset_until));
        let variables = all.by_ref().take(MAX_VARIABLES).map(|declared| {
            let evaluator = evaluation::Evaluator::new(self, &frame, declared.has_slot);
            let object = evaluator.locate(&declared.location);
            let value: Result<_, Absence> =
                object.and_then(|object| evaluator.value(&object, 0, &declared.of_type));
            Variable {
                name: declared.name.clone(),
                value: value.unwrap_or_else(Value::Absent),
                is_argument: declared.is_argument,
            }
        });
        Some((variables.collect(), all.count()))
    }
}
