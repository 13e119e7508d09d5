//! Python frames for a thread that could not be kept still at its perf sample, or that has no native stack at all.
//!
//! They can be read only afterwards. They get a place among the native frames if a breakpoint shows that the thread's
//! call out of the interpreter, which is where a spinning wait stays, has not returned since before the perf sample.

use hangprobe_attach::{ReturnCounter, Thread};
use hangprobe_python::{ThreadStack, Torn};
use hangprobe_unwind::{Walk, WalkedFrame};
use rustc_hash::FxHashMap;

use crate::python::Python;

/// Each takes a file descriptor.
const MAX_WATCHES: usize = 64;
/// A read of frames that are changing can mix two instants, but not in the same way this many times in a row.
const AGREEING_READS: u32 = 8;
const MAX_READS: u32 = 32;

const INNER_FRAMES_NOTE: &str = "some samples of running threads lack their innermost Python frames, which changed \
                                 while they were read";

#[derive(Default)]
pub(crate) struct RunningPython {
    watches: FxHashMap<u32, Watch>,
    has_dropped_frames: bool,
}

struct Watch {
    return_address: u64,
    returns: ReturnCounter,
}

impl RunningPython {
    /// Gives `Torn`, once for each thread, to ask for another perf sample now that the breakpoint is set.
    pub fn read(
        &mut self,
        python: &Python,
        thread: &Thread,
        walk: &Walk,
    ) -> Result<Option<ThreadStack>, Torn> {
        let placed = self.read_in_watched_call(python, thread, walk)?;
        Ok(placed.or_else(|| self.read_unplaced(python, thread)))
    }

    /// The frames that the thread has now, which may not be those that it had at its native sample.
    pub fn read_unplaced(&mut self, python: &Python, thread: &Thread) -> Option<ThreadStack> {
        if !python.knows(thread.inner_tid()) {
            return None;
        }
        let read = || python.try_read(thread.inner_tid());
        let preempted = (0..3).find_map(|_| thread.while_preempted(read).flatten());
        let stack = preempted.or_else(|| agreed_frames(read))?;
        self.has_dropped_frames |= !stack.is_whole();
        Some(stack.without_place())
    }

    pub fn take_note(&mut self) -> Option<String> {
        std::mem::take(&mut self.has_dropped_frames).then(|| INNER_FRAMES_NOTE.to_owned())
    }

    pub fn forget(&mut self, tid: u32) {
        self.watches.remove(&tid);
    }

    fn read_in_watched_call(
        &mut self,
        python: &Python,
        thread: &Thread,
        walk: &Walk,
    ) -> Result<Option<ThreadStack>, Torn> {
        let Some(code) = python.code() else {
            return Ok(None);
        };
        let in_interpreter =
            |frame: &WalkedFrame| (code.start..code.end).contains(&frame.address.lookup());
        let has_frame = |frame: &&WalkedFrame| frame.registers.sp().is_some();
        let mut frames = walk.frames.iter().filter(has_frame).enumerate();
        let Some((1.., caller)) = frames.find(|(_, frame)| in_interpreter(frame)) else {
            return Ok(None);
        };
        let return_address = caller.address.value();

        let earlier = self.watches.get(&thread.tid());
        if let Some(watch) = earlier.filter(|watch| watch.return_address == return_address) {
            let [first, second] = [(); 2].map(|()| python.try_read(thread.inner_tid()));
            if watch.returns.count().is_ok_and(|count| count == 0) {
                // The call may have called back into Python meanwhile.
                let is_the_callers = |stack: &ThreadStack| {
                    second.is_some_and(|second| second.has_frames_of(stack))
                        && stack
                            .innermost_anchor()
                            .is_none_or(|anchor| Some(anchor) >= caller.registers.sp())
                };
                return Ok(first.filter(is_the_callers));
            }
        }

        let is_new = self.watches.remove(&thread.tid()).is_none();
        if self.watches.len() >= MAX_WATCHES {
            self.watches.clear();
        }
        let Ok(returns) = ReturnCounter::new(thread.tid(), return_address, 1) else {
            return Ok(None);
        };
        self.watches.insert(
            thread.tid(),
            Watch {
                return_address,
                returns,
            },
        );
        if is_new { Err(Torn) } else { Ok(None) }
    }
}

/// The first stack that enough reads in a row agree on. Failing that, the outer frames that all reads share.
fn agreed_frames(mut read: impl FnMut() -> Option<ThreadStack>) -> Option<ThreadStack> {
    let mut stacks = (0..MAX_READS).filter_map(|_| read());
    let mut last = stacks.next()?;
    let (mut shared, mut in_a_row, mut in_all) = (last.clone(), 1, 1);
    for next in stacks {
        shared.keep_frames_shared_with(&next);
        in_a_row = if last.has_frames_of(&next) {
            in_a_row + 1
        } else {
            1
        };
        if in_a_row == AGREEING_READS {
            return Some(next);
        }
        (last, in_all) = (next, in_all + 1);
    }
    (in_all >= AGREEING_READS).then_some(shared)
}
