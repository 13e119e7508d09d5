//! Captures under a ptrace stop, and the cases in which a sleeper is stopped too.

use std::io;
use std::time::Duration;

use hangprobe_model::StackEnd;
use nix::errno::Errno;

use super::{
    Capture, CaptureOptions, Capturer, Snapshot, StopMode, capture, is_kernel_worker, observe,
    snapshot,
};
use crate::proc::{SleepPoint, SyscallStatus, Totals};
use crate::stop::{Order, Stopped};
use crate::thread::Sleep;
use crate::uncounted_sleep::UncountedSleep;
use crate::{SchedulerClock, Thread};

/// A sleeper may wake and begin a transfer in the instant before a stop. The shorter its sleeps, the likelier that is.
const MIN_SLEEP: Duration = Duration::from_millis(10);

type Stop<T> = Result<(Stopped, Result<Snapshot<T>, StackEnd>), Errno>;

impl Capturer {
    /// Where the kernel tells neither where a thread sleeps nor whether it has run, only a stop gives its stack.
    pub(super) fn capture_untold<T>(
        &mut self,
        thread: &mut Thread,
        options: CaptureOptions,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        let totals = observe(thread)?;
        // It would never stop.
        if thread.task.is_exiting() {
            return Ok(Some(capture(thread, totals, None, Err(StackEnd::NoAnswer))));
        }
        if thread.status.state == b'R' {
            return self.capture_running(thread, options, while_still);
        }
        if self.proc_only || self.mode == StopMode::None || thread.status.state == b'D' {
            return Ok(Some(capture(
                thread,
                totals,
                None,
                Err(StackEnd::NotStopped),
            )));
        }
        match self.stop_unless_changed(thread, while_still) {
            Err(Errno::EAGAIN) if !options.last_call => Ok(None),
            stop => Ok(Some(after_stop(thread, totals, None, stop))),
        }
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
        let is_harmless = match thread.status.state {
            b'T' => !thread.has_woken(),
            b'S' => {
                place
                    .call
                    .is_some_and(|call| thread.survives_stop_in(&call))
                    && !thread.stop_policy.was_lately_in_fragile_call()
                    && sleeps_on(thread)
            }
            _ => false,
        };
        if !is_harmless {
            return None;
        }
        let (stopped, snapshot) = self.stop_unless_changed(thread, &while_still).ok()?;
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
        let order = Order::Together(chosen.iter().map(|thread| thread.tid()).collect());
        let mut stops = self.stop(order, &chosen, &while_still).into_iter();
        let captures = threads.iter_mut().zip(looks).map(|(thread, look)| {
            let ((totals, place), stop) = (look?, stops.next()?);
            stop.is_ok()
                .then(|| after_stop(thread, totals, place, stop))
        });
        captures.collect()
    }

    /// Fails with EAGAIN if the thread has slept or woken since its status was read.
    pub(super) fn stop_unless_changed<T>(
        &mut self,
        thread: &Thread,
        while_still: &impl Fn(&Thread) -> T,
    ) -> Stop<T> {
        let order = Order::UnlessChanged(thread.tid(), thread.status.clone());
        self.stop(order, &[thread], while_still).remove(0)
    }

    fn stop<T>(
        &mut self,
        order: Order,
        threads: &[&Thread],
        while_still: &impl Fn(&Thread) -> T,
    ) -> Vec<Stop<T>> {
        let process = &self.process;
        process.memory.refresh_if_overdue();
        let (stops, snapshots) = self.tracer.hold(order, |stops| {
            let copy = |(thread, stop): (&&Thread, &Result<Stopped, Errno>)| {
                stop.as_ref().ok().map(|stopped| Snapshot {
                    floats: stopped.floats.map(Box::new),
                    is_from_stop: true,
                    ..snapshot(process, thread, stopped.registers, while_still)
                })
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

/// Whether its sleep lasts for [`MIN_SLEEP`]. A thread that has once woken sooner is not waited for again.
fn sleeps_on(thread: &mut Thread) -> bool {
    let slept = SchedulerClock::read().and_then(|clock| clock.time_asleep(thread));
    let left = MIN_SLEEP.saturating_sub(slept.unwrap_or_default());
    if !left.is_zero() && thread.takes_short_sleeps {
        return false;
    }
    std::thread::sleep(left);
    thread.takes_short_sleeps = thread.has_woken();
    !thread.takes_short_sleeps
}

/// Books a stop of a thread that may have been asleep.
fn after_stop<T>(
    thread: &mut Thread,
    totals: Option<Totals>,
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
    let call = place.map_or(stopped.call, |place| place.call);
    match (totals, &snapshot) {
        (Some(totals), _) => {
            thread.sleep = Some(Sleep {
                place,
                totals,
                disturbed: true,
            });
        }
        (None, Ok(copy)) => {
            let may_be_repeated = call.is_some_and(|call| thread.survives_stop_in(&call));
            thread.uncounted_sleep = copy.registers.sp().map(|sp| {
                UncountedSleep::new(sp, &copy.stack, thread.status.state, may_be_repeated)
            });
        }
        (None, Err(_)) => {}
    }
    capture(thread, totals, call, snapshot)
}
