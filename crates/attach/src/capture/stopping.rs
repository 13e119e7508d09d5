//! Captures under a ptrace stop, and the cases in which a sleeper is stopped too.

use std::io;

use hangprobe_model::StackEnd;
use nix::errno::Errno;

use super::{Capture, Capturer, Snapshot, StopMode, capture, is_kernel_worker, observe, snapshot};
use crate::Thread;
use crate::proc::{SleepPoint, SyscallStatus, Totals};
use crate::stop::Stopped;
use crate::thread::Sleep;

type Stop<T> = Result<(Stopped, Result<Snapshot<T>, StackEnd>), Errno>;

impl Capturer {
    /// Without a `syscall` file, only a stop tells where a thread is.
    pub(super) fn capture_untold<T>(
        &mut self,
        thread: &mut Thread,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Capture<T>> {
        let totals = observe(thread)?;
        if self.proc_only || self.mode == StopMode::None || thread.status.state == b'D' {
            return Ok(capture(thread, totals, None, Err(StackEnd::NotStopped)));
        }
        let stop = self.stop(&[thread], while_still).remove(0);
        Ok(after_stop(thread, totals, None, stop))
    }

    /// Stops a sleeper that was just captured, for the registers that /proc does not give, if that cannot harm it.
    pub fn recapture_with_registers<T>(
        &mut self,
        thread: &mut Thread,
        while_still: impl Fn(&Thread) -> T,
    ) -> Option<Snapshot<T>> {
        let sleep = thread
            .sleep
            .filter(|sleep| !sleep.disturbed && self.mode != StopMode::None)?;
        let place = sleep.place?;
        let unharmed = thread.status.state == b'S'
            && place.call.is_some_and(|call| call.is_unharmed_by_stop());
        if !(unharmed || thread.status.state == b'T') || thread.has_woken() {
            return None;
        }
        let (stopped, snapshot) = self.stop(&[thread], &while_still).remove(0).ok()?;
        thread.sleep = Some(Sleep {
            disturbed: true,
            ..sleep
        });
        snapshot
            .ok()
            .filter(|_| stopped.registers.sp() == Some(place.sp))
    }

    /// Holds all of `threads` at once. Those that cannot be stopped give `None`.
    pub fn capture_together<T>(
        &mut self,
        threads: &mut [&mut Thread],
        while_still: impl Fn(&Thread) -> T,
    ) -> Vec<Option<Capture<T>>> {
        let look = |thread: &mut Thread| {
            thread.begin_capture();
            let (syscall_status, totals) =
                (thread.task.syscall_status().ok()?, observe(thread).ok()?);
            let place = if let SyscallStatus::Asleep(place) = syscall_status {
                Some(place)
            } else {
                None
            };
            let stoppable =
                matches!(thread.status.state, b'R' | b'S' | b'T') && !is_kernel_worker(thread);
            (stoppable && !self.proc_only).then_some((totals, place))
        };
        let looks: Vec<_> = threads.iter_mut().map(|thread| look(thread)).collect();
        let chosen: Vec<_> = threads
            .iter()
            .zip(&looks)
            .filter(|(_, look)| look.is_some())
            .map(|(thread, _)| &**thread)
            .collect();
        let mut stops = self.stop(&chosen, &while_still).into_iter();
        let captures = threads.iter_mut().zip(looks).map(|(thread, look)| {
            let ((totals, place), stop) = (look?, stops.next()?);
            stop.is_ok()
                .then(|| after_stop(thread, totals, place, stop))
        });
        captures.collect()
    }

    pub(super) fn stop<T>(
        &mut self,
        threads: &[&Thread],
        while_still: &impl Fn(&Thread) -> T,
    ) -> Vec<Stop<T>> {
        let (process, tids) = (
            &self.process,
            threads
                .iter()
                .map(|thread| thread.tid())
                .collect::<Vec<_>>(),
        );
        let (stops, snapshots) = self.tracer.hold(&tids, |stops| {
            let copy = |(thread, stop): (&&Thread, &Result<Stopped, Errno>)| {
                stop.ok()
                    .map(|stopped| snapshot(process, thread, stopped.registers, while_still))
            };
            threads.iter().zip(stops).map(copy).collect::<Vec<_>>()
        });
        let mut snapshots = snapshots.into_iter().flatten();
        let pair = |stop: Result<Stopped, Errno>| {
            let snapshot = snapshots.next().flatten();
            stop.map(|stopped| (stopped, snapshot.ok_or(StackEnd::NoAnswer)))
        };
        stops.into_iter().map(pair).collect()
    }
}

/// Books a stop of a thread that may have been asleep.
fn after_stop<T>(
    thread: &mut Thread,
    totals: Totals,
    place: Option<SleepPoint>,
    stop: Stop<T>,
) -> Capture<T> {
    let Ok((stopped, snapshot)) = stop else {
        return capture(thread, totals, None, Err(StackEnd::NotStopped));
    };
    if thread.status.state == b'R' {
        let capture = capture(thread, totals, None, snapshot);
        thread.add_overhead(Totals {
            sleeps: 1,
            ..Totals::default()
        });
        return capture;
    }
    thread.sleep = Some(Sleep {
        place,
        totals,
        disturbed: true,
    });
    capture(
        thread,
        totals,
        place.map_or(stopped.call, |place| place.call),
        snapshot,
    )
}
