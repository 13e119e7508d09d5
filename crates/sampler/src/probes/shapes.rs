//! Finds the native loop that a thread is in, and reads the code at each address only once.

use hangprobe_unwind::WalkedFrame;
use rustc_hash::FxHashMap;

use super::code::{Code, Loop, Program, Question, Shape};

/// How far out the loop may be. Unoptimized code reads a flag through several calls.
const DEPTH: usize = 6;
const MAX_CACHED: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Shapes {
    known: FxHashMap<(u64, Question, bool), Shape>,
    /// The address space's count of unloaded libraries.
    generation: u64,
}

pub(super) struct NativeLoop {
    /// Which of the frames it is in.
    pub depth: usize,
    pub code: Loop,
}

impl Shapes {
    pub fn forget_unless_at(&mut self, generation: u64) {
        if std::mem::replace(&mut self.generation, generation) != generation
            || self.known.len() > MAX_CACHED
        {
            self.known.clear();
        }
    }

    /// `is_paused` says that the first of the frames has called something that only sleeps or tests.
    pub fn find_loop(
        &mut self,
        program: &mut dyn Program,
        frames: &[&WalkedFrame],
        is_paused: bool,
        question: Question,
    ) -> Option<NativeLoop> {
        for (depth, frame) in frames.iter().enumerate().take(DEPTH) {
            let (address, is_paused) = (frame.address.value(), is_paused && depth == 0);
            let read = || Code::new(program, is_paused.then_some(address)).shape(address, question);
            match self
                .known
                .entry((address, question, is_paused))
                .or_insert_with(read)
            {
                Shape::Returns => {}
                Shape::Acts => return None,
                Shape::Loops(code) => {
                    return Some(NativeLoop {
                        depth,
                        code: code.clone(),
                    });
                }
            }
        }
        None
    }
}
