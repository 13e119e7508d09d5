//! A thread that is not asleep is stopped if that is safe, and else followed until it sleeps or perf samples it.

use std::io;

use hangprobe_model::{SchedulerState, StackEnd};
use nix::errno::Errno;

use super::{Capture, Capturer, Patience, Snapshot, StopMode, glimpse, is_kernel_worker, observe};
use crate::caution::{Advice, Clues};
use crate::perf::StackSampler;
use crate::proc::{Task, Totals};
use crate::thread::Pursuit;
use crate::{Process, Thread};

/// How long, in its own CPU time, a thread that must not be stopped is followed.
pub(super) const PURSUIT_NANOS: u64 = 20_000_000;

impl Capturer {
    pub(super) fn capture_running<T>(
        &mut self,
        thread: &mut Thread,
        patience: Patience,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        if glimpse::may_yet_come(thread) {
            return Ok(None);
        }
        let may_glimpse = patience.prefers_glimpse && !thread.glimpses.is_awaited();
        let totals = observe(thread)?;
        if self.blind || is_kernel_worker(thread) {
            return Ok(Some(capture(thread, totals, Err(StackEnd::NoAnswer))));
        }
        let advice = if self.mode == StopMode::None || thread.status.tracer != 0 {
            Advice::Spare
        } else if let Some(pursuit) = &thread.pursuit {
            if pursuit.sampler.is_none() && thread.caution.only_naps() {
                Advice::Stop
            } else {
                Advice::Spare
            }
        } else {
            let own = thread.own(totals);
            let may_sample = !patience.needs_stillness && !thread.lies_below_device();
            let clues = LiveClues {
                process: &self.process,
                task: &thread.task,
                may_sample,
            };
            thread.caution.advise(own, &clues, patience.last_call)
        };
        match advice {
            Advice::Wait => return Ok(None),
            Advice::Spare => {}
            Advice::Stop if may_glimpse && glimpse::ask(thread, totals) => {
                return Ok(None);
            }
            Advice::Stop => match self.stop(&[thread], while_still).remove(0) {
                Ok((stopped, snapshot)) => {
                    stopped
                        .call
                        .inspect(|call| thread.caution.saw_stopped_in(call));
                    thread.add_overhead(Totals {
                        sleeps: 1,
                        ..Totals::default()
                    });
                    let totals = Totals {
                        sleeps: totals.sleeps + 1,
                        ..totals
                    };
                    if snapshot.is_ok() || patience.last_call {
                        return Ok(Some(capture(thread, totals, snapshot)));
                    }
                    return Ok(None);
                }
                Err(Errno::ESRCH | Errno::ECHILD) => return Err(Errno::ESRCH.into()),
                // It went into an uninterruptible sleep, where the next attempt reads it.
                Err(Errno::EAGAIN) if !patience.last_call => return Ok(None),
                Err(_) => {}
            },
        }
        Ok(self.pursue(thread, totals, patience))
    }

    fn pursue<T>(
        &mut self,
        thread: &mut Thread,
        totals: Totals,
        patience: Patience,
    ) -> Option<Capture<T>> {
        let pursuit = thread.pursuit.take().unwrap_or_else(|| {
            thread.expect_perf_sample();
            let sampler = (!thread.lies_below_device())
                .then(|| StackSampler::start(thread.tid()).ok())
                .flatten();
            Pursuit {
                sampler,
                cpu_nanos_at_start: totals.cpu_nanos,
            }
        });
        let pursuit = thread.pursuit.insert(pursuit);
        let followed = totals.cpu_nanos.saturating_sub(pursuit.cpu_nanos_at_start);
        if !patience.last_call && followed < PURSUIT_NANOS {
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
    let (registers, stack) = thread.pursuit.as_ref()?.sampler.as_ref()?.sample()?;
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
