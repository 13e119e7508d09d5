//! A thread that is not asleep is stopped if that is safe, and else followed until it sleeps or perf samples it.

use std::io;

use hangprobe_model::{SchedulerState, StackEnd};
use nix::errno::Errno;

use super::{
    Capture, CaptureOptions, Capturer, Snapshot, StopMode, is_kernel_worker, observe, perf_sampling,
};
use crate::perf::StackSampler;
use crate::proc::{Task, Totals};
use crate::stop_policy::{Clues, StopDecision};
use crate::thread::PendingSample;
use crate::{Process, Thread};

/// How long, in its own CPU time, a thread that must not be stopped is followed.
pub(super) const PENDING_SAMPLE_NANOS: u64 = 20_000_000;

impl Capturer {
    pub(super) fn capture_running<T>(
        &mut self,
        thread: &mut Thread,
        options: CaptureOptions,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        if perf_sampling::may_yet_come(thread) {
            return Ok(None);
        }
        let may_use_perf = options.prefers_perf && !thread.perf_sampler.is_awaited();
        let totals = observe(thread)?;
        if self.proc_only || is_kernel_worker(thread) {
            return Ok(Some(capture(thread, totals, Err(StackEnd::NoAnswer))));
        }
        let decision = if self.mode == StopMode::None || thread.status.tracer != 0 {
            StopDecision::Spare
        } else if let Some(pending_sample) = &thread.pending_sample {
            if pending_sample.sampler.is_none() && thread.stop_policy.only_naps() {
                StopDecision::Stop
            } else {
                StopDecision::Spare
            }
        } else {
            let own = thread.own(totals);
            let may_sample = !options.needs_stillness && !thread.lies_below_device();
            let clues = LiveClues {
                process: &self.process,
                task: &thread.task,
                may_sample,
            };
            thread.stop_policy.decide(own, &clues, options.last_call)
        };
        match decision {
            StopDecision::Wait => return Ok(None),
            StopDecision::Spare => {}
            StopDecision::Stop if may_use_perf && perf_sampling::ask(thread, totals) => {
                return Ok(None);
            }
            StopDecision::Stop => match self.stop(&[thread], while_still).remove(0) {
                Ok((stopped, snapshot)) => {
                    stopped
                        .call
                        .inspect(|call| thread.stop_policy.saw_stopped_in(call));
                    thread.add_overhead(Totals {
                        sleeps: 1,
                        ..Totals::default()
                    });
                    let totals = Totals {
                        sleeps: totals.sleeps + 1,
                        ..totals
                    };
                    if snapshot.is_ok() || options.last_call {
                        return Ok(Some(capture(thread, totals, snapshot)));
                    }
                    return Ok(None);
                }
                Err(Errno::ESRCH | Errno::ECHILD) => return Err(Errno::ESRCH.into()),
                // It went into an uninterruptible sleep, where the next attempt reads it.
                Err(Errno::EAGAIN) if !options.last_call => return Ok(None),
                Err(_) => {}
            },
        }
        Ok(self.await_sample(thread, totals, options))
    }

    fn await_sample<T>(
        &mut self,
        thread: &mut Thread,
        totals: Totals,
        options: CaptureOptions,
    ) -> Option<Capture<T>> {
        let pending_sample = thread.pending_sample.take().unwrap_or_else(|| {
            thread.expect_perf_sample();
            let sampler = (!thread.lies_below_device())
                .then(|| StackSampler::start(thread.tid()).ok())
                .flatten();
            PendingSample {
                sampler,
                cpu_nanos_at_start: totals.cpu_nanos,
            }
        });
        let pending_sample = thread.pending_sample.insert(pending_sample);
        let followed = totals
            .cpu_nanos
            .saturating_sub(pending_sample.cpu_nanos_at_start);
        if !options.last_call && followed < PENDING_SAMPLE_NANOS {
            return None;
        }
        let sample = perf_sample(thread);
        if sample.is_none() && thread.status.tracer != 0 {
            let tracer = thread.status.tracer;
            self.notes.push(format!(
                "pid {tracer} is tracing the process, so threads could be read only while asleep"
            ));
        }
        Some(capture(thread, totals, sample.ok_or(StackEnd::NotStopped)))
    }
}

struct LiveClues<'a> {
    process: &'a Process,
    task: &'a Task,
    may_sample: bool,
}

impl Clues for LiveClues<'_> {
    fn has_generator(&self) -> bool {
        self.process.has_generator_open()
    }

    fn ticks(&self) -> (u64, u64) {
        self.task
            .stat()
            .map_or((0, 0), |stat| (stat.utime, stat.stime))
    }

    fn can_be_sampled(&self) -> bool {
        self.may_sample && StackSampler::start(self.task.tid()).is_ok()
    }
}

pub(super) fn perf_sample<T>(thread: &Thread) -> Option<Snapshot<T>> {
    let (registers, stack) = thread.pending_sample.as_ref()?.sampler.as_ref()?.sample()?;
    Some(Snapshot {
        registers,
        stack,
        while_still: None,
    })
}

pub(super) fn capture<T>(
    thread: &Thread,
    totals: Totals,
    snapshot: Result<Snapshot<T>, StackEnd>,
) -> Capture<T> {
    Capture {
        scheduler: SchedulerState::Running,
        ..super::capture(thread, totals, None, snapshot)
    }
}
