//! A thread that is not asleep is sampled by perf. It is stopped only if that cannot give its stack, and on evidence
//! that the stop is harmless.

use std::io;

use hangprobe_model::{SchedulerState, StackEnd};
use nix::errno::Errno;

use super::sampling::{self, Sampling};
use super::{
    Capture, CaptureOptions, Capturer, Snapshot, Stillness, StopMode, TRIES_ASLEEP,
    is_kernel_worker, observe, registers_at,
};
use crate::proc::{SyscallStatus, Totals};
use crate::{Call, Thread};

impl Capturer {
    pub(super) fn capture_running<T>(
        &mut self,
        thread: &mut Thread,
        options: CaptureOptions,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        let totals = observe(thread)?;
        if self.proc_only || is_kernel_worker(thread) {
            return Ok(Some(capture(thread, totals, Err(StackEnd::NoAnswer))));
        }
        self.process.memory.refresh_if_overdue();
        let may_stop = self.mode != StopMode::None && thread.status.tracer == 0;
        if options.stillness == Stillness::Stopped && may_stop && thread.sample_request.is_none() {
            let stop = self.stop_if_harmless(thread, totals, while_still)?;
            let stop = stop.filter(|capture| capture.snapshot.is_ok());
            // A snapshot may be the only look, so the evidence for a stop is waited for once.
            thread.has_awaited_stop |= stop.is_some() || options.last_call;
            if stop.is_some() || !thread.has_awaited_stop {
                return Ok(stop);
            }
        }
        let sampling = sampling::sample(&self.process, thread, totals, options, while_still);
        let is_last_resort = match sampling {
            Sampling::Taken(snapshot) => return Ok(Some(capture(thread, totals, Ok(snapshot)))),
            Sampling::Pending => return Ok(None),
            Sampling::InKernel => false,
            Sampling::Unavailable | Sampling::Insufficient => true,
        };
        if matches!(sampling, Sampling::Unavailable)
            && thread.early_wakings >= TRIES_ASLEEP
            && (options.stillness != Stillness::Required || options.last_call)
            && let Some(capture) = self.capture_short_sleep(thread, totals)?
        {
            return Ok(Some(capture));
        }
        if is_last_resort && may_stop {
            if let Some(capture) = self.stop_if_harmless(thread, totals, while_still)? {
                let is_final = capture.snapshot.is_ok() || options.last_call;
                return Ok(is_final.then_some(capture));
            }
            if !options.last_call {
                return Ok(None);
            }
        }
        if matches!(sampling, Sampling::Insufficient) {
            sampling::request(thread, totals);
            return Ok(None);
        }
        // It may yet be caught asleep.
        if is_last_resort && !options.last_call {
            return Ok(None);
        }
        if thread.status.tracer != 0 {
            let tracer = thread.status.tracer;
            self.notes.push(format!(
                "pid {tracer} is tracing the process, so threads could be read only while asleep"
            ));
        }
        Ok(Some(capture(thread, totals, Err(StackEnd::NotStopped))))
    }

    /// ROCr and `MPI_Finalize` sleep for microseconds between their tests. That is time to copy a stack, and no more.
    fn capture_short_sleep<T>(
        &self,
        thread: &mut Thread,
        totals: Option<Totals>,
    ) -> io::Result<Option<Capture<T>>> {
        for _ in 0..TRIES_ASLEEP {
            let (Some(before), SyscallStatus::Asleep(place)) =
                (thread.task.scheduling()?, thread.task.syscall_status()?)
            else {
                return Ok(None);
            };
            let Some(call) = place.call.filter(Call::is_sleep) else {
                return Ok(None);
            };
            let stack = thread.plan.copy(place.sp, &self.process.memory);
            if thread.task.syscall_status()? == SyscallStatus::Asleep(place)
                && thread.has_run_count(before.runs)?
            {
                let snapshot = Snapshot {
                    registers: registers_at(place),
                    floats: None,
                    is_from_stop: false,
                    stack,
                    while_still: None,
                };
                return Ok(Some(Capture {
                    scheduler: SchedulerState::Sleeping,
                    ..super::capture(thread, totals, Some(call), Ok(snapshot))
                }));
            }
        }
        Ok(None)
    }

    fn stop_if_harmless<T>(
        &mut self,
        thread: &mut Thread,
        totals: Option<Totals>,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        let usage = thread.usage(totals)?;
        let has_blocking_socket = || self.process.may_have_blocking_socket();
        if !thread.stop_policy.allows_stop(usage, has_blocking_socket) {
            return Ok(None);
        }
        match self.stop_unless_changed(thread, while_still) {
            Ok((stopped, snapshot)) => {
                if let Some(call) = &stopped.call {
                    thread.stop_policy.saw_stopped_in(call, stopped.lost_work);
                }
                let capture = capture(thread, totals, snapshot);
                thread.add_overhead(Totals {
                    sleeps: 1,
                    ..Totals::default()
                });
                Ok(Some(capture))
            }
            Err(Errno::ESRCH | Errno::ECHILD) => Err(Errno::ESRCH.into()),
            Err(_) => Ok(None),
        }
    }
}

pub(super) fn capture<T>(
    thread: &Thread,
    totals: Option<Totals>,
    snapshot: Result<Snapshot<T>, StackEnd>,
) -> Capture<T> {
    Capture {
        scheduler: SchedulerState::Running,
        ..super::capture(thread, totals, None, snapshot)
    }
}
