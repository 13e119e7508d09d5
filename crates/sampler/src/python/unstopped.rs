//! Python frames for a thread that perf sampled while it ran.
//!
//! They can be read only afterwards. So a breakpoint must show that the thread's call out of the interpreter, which
//! is where a spinning wait stays, has not returned since before the perf sample.

use hangprobe_attach::{ReturnCounter, Thread};
use hangprobe_python::{ThreadStack, Torn};
use hangprobe_unwind::{Walk, WalkedFrame};

use super::Python;

/// Each takes a file descriptor.
const MAX_WATCHES: usize = 64;

pub(super) struct Watch {
    return_address: u64,
    returns: ReturnCounter,
}

impl Python {
    /// Gives `Torn`, once for each thread, to ask for another perf sample now that the breakpoint is set.
    pub fn read_unstopped(
        &mut self,
        thread: &Thread,
        walk: &Walk,
    ) -> Result<Option<ThreadStack>, Torn> {
        let (Some(found), memory) = (&mut self.found, &*self.process.memory) else {
            return Ok(None);
        };
        let in_interpreter = |frame: &WalkedFrame| {
            (found.code.start..found.code.end).contains(&frame.address.lookup())
        };
        let has_frame = |frame: &&WalkedFrame| frame.registers.sp().is_some();
        let mut frames = walk.frames.iter().filter(has_frame).enumerate();
        let Some((1.., caller)) = frames.find(|(_, frame)| in_interpreter(frame)) else {
            return Ok(None);
        };
        let return_address = caller.address.value();

        let earlier = found.watches.get(&thread.tid());
        if let Some(watch) = earlier.filter(|watch| watch.return_address == return_address) {
            let mut read = || {
                found
                    .interpreter
                    .get_mut()
                    .read_thread(thread.inner_tid(), memory)
                    .ok()
                    .flatten()
            };
            let (first, second) = (read(), read());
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

        let is_new = found.watches.remove(&thread.tid()).is_none();
        if found.watches.len() >= MAX_WATCHES {
            found.watches.clear();
        }
        let Ok(returns) = ReturnCounter::new(thread.tid(), return_address, 1) else {
            return Ok(None);
        };
        found.watches.insert(
            thread.tid(),
            Watch {
                return_address,
                returns,
            },
        );
        if is_new { Err(Torn) } else { Ok(None) }
    }
}
