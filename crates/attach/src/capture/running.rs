//! A thread that is not asleep is sampled by perf. It is stopped only if that cannot give its stack, and on evidence
//! that the stop is harmless.

use std::io;

use hangprobe_model::{SchedulerState, StackEnd};
use nix::errno::Errno;

use super::sampling::{self, Sampling};
use super::{Capture, CaptureOptions, Capturer, Snapshot, StopMode, is_kernel_worker, observe};
use crate::Thread;
use crate::proc::Totals;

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
        let sampling = sampling::sample(&self.process, thread, totals, options, while_still);
        let is_last_resort = match sampling {
            Sampling::Taken(snapshot) => return Ok(Some(capture(thread, totals, Ok(snapshot)))),
            Sampling::Pending => return Ok(None),
            Sampling::InKernel => false,
            Sampling::Unavailable | Sampling::Insufficient => true,
        };
        let may_stop = self.mode != StopMode::None && thread.status.tracer == 0;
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
