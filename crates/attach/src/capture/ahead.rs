//! Most of the time that thousands of sleepers take is the kernel's, and that can be spread over several CPUs.

use std::num::NonZero;
use std::thread::{Builder, available_parallelism, scope};

use super::{Capture, Capturer, Snapshot, capture_asleep};
use crate::proc::SyscallStatus;
use crate::{Process, SchedulerClock, Thread};

const THREADS_PER_HELPER: usize = 48;
const MAX_HELPERS: usize = 8;

impl Capturer {
    /// Copies those of `threads` that are asleep, for their next capture.
    pub fn read_ahead(&self, threads: &mut [&mut Thread]) {
        if self.proc_only || threads.len() < 2 * THREADS_PER_HELPER {
            return;
        }
        let cpus = available_parallelism()
            .map_or(1, NonZero::get)
            .min(MAX_HELPERS);
        let mut shares = threads.chunks_mut(THREADS_PER_HELPER.max(threads.len().div_ceil(cpus)));
        let (process, own) = (&*self.process, shares.next());
        // What the clock asks about a sleeper is kept too.
        let clock = SchedulerClock::read();
        let clock = clock.as_ref();
        let read = move |share: &mut [&mut Thread]| {
            for thread in share {
                thread.ahead = read_if_asleep(process, thread).map(Box::new);
                clock.map(|clock| clock.time_asleep(thread));
            }
        };
        scope(|scope| {
            // Threads that no helper gets to are captured in the usual way.
            shares.for_each(|share| _ = Builder::new().spawn_scoped(scope, move || read(share)));
            own.into_iter().for_each(read);
        });
    }
}

fn read_if_asleep(process: &Process, thread: &mut Thread) -> Option<Capture<()>> {
    thread.begin_capture();
    let scheduling = thread.task.scheduling().ok()??;
    let SyscallStatus::Asleep(place) = thread.task.syscall_status().ok()? else {
        return None;
    };
    capture_asleep(Some(process), thread, scheduling, place, &|_| ()).ok()?
}

/// Completes what was read ahead, unless the thread has woken since.
pub(super) fn complete<T>(
    thread: &mut Thread,
    while_still: &impl Fn(&Thread) -> T,
) -> Option<Capture<T>> {
    let Capture {
        scheduler,
        counters,
        call,
        is_call_known,
        snapshot,
    } = *thread.ahead.take()?;
    let snapshot = snapshot.map(|copy| Snapshot {
        registers: copy.registers,
        floats: None,
        is_from_stop: false,
        stack: copy.stack,
        while_still: Some(while_still(thread)),
    });
    (thread.sleep.is_some() && !thread.has_woken()).then_some(Capture {
        scheduler,
        counters,
        call,
        is_call_known,
        snapshot,
    })
}
