//! Gets a thread's registers and stack in the least intrusive way that works.

use std::io;
use std::sync::Arc;

use hangprobe_model::arch::SYSTEM_CALL_ARGUMENTS;
use hangprobe_model::{Counters, Registers, SchedulerState, StackEnd};
use nix::errno::Errno;

use crate::caution::Advice;
use crate::perf::StackSampler;
use crate::proc::{Place, Totals, Whereabouts};
use crate::stop::{Stopped, Tracer};
use crate::thread::{Pursuit, Sleep};
use crate::{Call, Process, StackCopy, Thread};

const TRIES_ASLEEP: usize = 3;
/// How long, in its own CPU time, a thread that must not be stopped is followed.
const PURSUIT_NANOS: u64 = 20_000_000;
/// `PF_IO_WORKER`: a thread that the kernel runs for the process.
const KERNEL_WORKER: u32 = 0x10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StopMode {
    #[default]
    Running,
    All,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// There is no time for another attempt.
    pub last_call: bool,
    /// The caller has more to read than a perf sample holds, so one is taken only for want of better.
    pub needs_stillness: bool,
}

pub enum Attempt<T> {
    Taken(Box<Capture<T>>),
    Later,
    Gone,
}

pub struct Capture<T> {
    pub scheduler: SchedulerState,
    pub counters: Counters,
    /// The call that the thread sleeps in.
    pub call: Option<Call>,
    pub snapshot: Result<Snapshot<T>, StackEnd>,
}

pub struct Snapshot<T> {
    pub registers: Registers,
    pub stack: StackCopy,
    /// What the caller read at the same instant. `None` for a perf sample, for which the thread was never still.
    pub while_still: Option<T>,
}

/// Captures the threads of one process. `while_still` closures get the thread, and may be run more than once.
pub struct Capturer {
    process: Arc<Process>,
    mode: StopMode,
    /// The process's memory does not answer, so only /proc is read.
    blind: bool,
    tracer: Tracer,
    notes: Vec<String>,
}

impl Capturer {
    pub fn new(process: Arc<Process>, mode: StopMode, blind: bool) -> Self {
        Self { tracer: Tracer::new(process.directory.clone()), process, mode, blind, notes: Vec::new() }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    pub fn capture<T>(
        &mut self,
        thread: &mut Thread,
        patience: Patience,
        while_still: impl Fn(&Thread) -> T,
    ) -> Attempt<T> {
        thread.sleep = None;
        let attempt = match self.try_capture(thread, patience, &while_still) {
            Ok(Some(capture)) if !matches!(thread.status.state, b'Z' | b'X') => Attempt::Taken(Box::new(capture)),
            Ok(None) => return Attempt::Later,
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                self.unreadable(thread, &error).map_or(Attempt::Gone, |capture| Attempt::Taken(Box::new(capture)))
            }
            _ => Attempt::Gone,
        };
        thread.pursuit = None;
        attempt
    }

    fn unreadable<T>(&mut self, thread: &mut Thread, error: &io::Error) -> Option<Capture<T>> {
        let totals = observe(thread).ok().filter(|_| !matches!(thread.status.state, b'Z' | b'X'))?;
        self.notes.push(format!("thread {} could not be read: {error}", thread.tid()));
        Some(capture(thread, totals, None, Err(StackEnd::NoAnswer)))
    }

    fn try_capture<T>(
        &mut self,
        thread: &mut Thread,
        patience: Patience,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        if let Some(sample) = perf_sample(thread).filter(|_| !patience.needs_stillness) {
            return observe(thread).map(|totals| Some(running(thread, totals, Ok(sample))));
        }
        for _ in 0..TRIES_ASLEEP {
            let scheduling = thread.task.scheduling()?;
            match thread.task.whereabouts()? {
                Whereabouts::Running => break,
                Whereabouts::Untold => return self.capture_untold(thread, while_still).map(Some),
                Whereabouts::Asleep(place) => {
                    if let Some(capture) = self.capture_asleep(thread, scheduling, place, while_still)? {
                        return Ok(Some(capture));
                    }
                }
            }
        }
        self.capture_running(thread, patience, while_still)
    }

    /// Gives nothing if the thread woke meanwhile.
    fn capture_asleep<T>(
        &self,
        thread: &mut Thread,
        scheduling: Totals,
        place: Place,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        place.call.inspect(|call| thread.caution.saw_asleep_in(call));
        thread.status = thread.task.status()?;
        let mut registers = Registers::at(place.pc, place.sp);
        for (register, value) in
            SYSTEM_CALL_ARGUMENTS.into_iter().zip(place.call.iter().flat_map(|call| call.arguments))
        {
            registers.set(register, Some(value));
        }
        let has_user_stack = place.pc != 0 || place.sp != 0;
        let snapshot = (has_user_stack && !self.blind).then(|| snapshot(&self.process, thread, registers, while_still));
        if thread.task.whereabouts()? != Whereabouts::Asleep(place) || thread.task.scheduling()?.runs != scheduling.runs
        {
            return Ok(None);
        }
        let totals = thread.task.totals(scheduling, &thread.status);
        thread.sleep = Some(Sleep { place: Some(place), totals, disturbed: false });
        Ok(Some(capture(thread, totals, place.call, snapshot.ok_or(StackEnd::NoAnswer))))
    }

    fn capture_running<T>(
        &mut self,
        thread: &mut Thread,
        patience: Patience,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        let totals = observe(thread)?;
        if self.blind || is_kernel_worker(thread) {
            return Ok(Some(running(thread, totals, Err(StackEnd::NoAnswer))));
        }
        let advice = if self.mode == StopMode::None || thread.pursuit.is_some() || thread.status.tracer != 0 {
            Advice::Spare
        } else {
            let (own, task) = (thread.own(totals), &thread.task);
            thread.caution.advise(own, || task.stat().is_ok_and(|stat| stat.stime > stat.utime), patience.last_call)
        };
        match advice {
            Advice::Wait => return Ok(None),
            Advice::Spare => {}
            Advice::Stop => match self.stop(&[thread], while_still).remove(0) {
                Ok((_, snapshot)) => {
                    thread.add_overhead(Totals { sleeps: 1, ..Totals::default() });
                    let totals = Totals { sleeps: totals.sleeps + 1, ..totals };
                    if snapshot.is_ok() || patience.last_call {
                        return Ok(Some(running(thread, totals, snapshot)));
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

    fn pursue<T>(&mut self, thread: &mut Thread, totals: Totals, patience: Patience) -> Option<Capture<T>> {
        let tid = thread.tid();
        let start = || Pursuit { sampler: StackSampler::start(tid).ok(), cpu_nanos_at_start: totals.cpu_nanos };
        let pursuit = thread.pursuit.get_or_insert_with(start);
        let followed = totals.cpu_nanos.saturating_sub(pursuit.cpu_nanos_at_start);
        if !patience.last_call && followed < PURSUIT_NANOS {
            return None;
        }
        let sample = perf_sample(thread);
        if sample.is_none() && thread.status.tracer != 0 {
            let tracer = thread.status.tracer;
            self.notes.push(format!("pid {tracer} is tracing the process, so threads could be read only while asleep"));
        }
        Some(running(thread, totals, sample.ok_or(StackEnd::NotStopped)))
    }

    /// Without a `syscall` file, only a stop tells where a thread is.
    fn capture_untold<T>(
        &mut self,
        thread: &mut Thread,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Capture<T>> {
        let totals = observe(thread)?;
        if self.blind || self.mode == StopMode::None || thread.status.state == b'D' {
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
        let sleep = thread.sleep.filter(|sleep| !sleep.disturbed && self.mode != StopMode::None)?;
        let place = sleep.place?;
        let unharmed = thread.status.state == b'S' && place.call.is_some_and(|call| call.is_unharmed_by_stop());
        if !(unharmed || thread.status.state == b'T') || thread.task.scheduling().ok()?.runs != sleep.totals.runs {
            return None;
        }
        let (stopped, snapshot) = self.stop(&[thread], &while_still).remove(0).ok()?;
        thread.sleep = Some(Sleep { disturbed: true, ..sleep });
        snapshot.ok().filter(|_| stopped.registers.sp() == Some(place.sp))
    }

    /// Holds all of `threads` at once. Those that cannot be stopped give `None`.
    pub fn capture_together<T>(
        &mut self,
        threads: &mut [&mut Thread],
        while_still: impl Fn(&Thread) -> T,
    ) -> Vec<Option<Capture<T>>> {
        let look = |thread: &mut Thread| {
            thread.sleep = None;
            let (whereabouts, totals) = (thread.task.whereabouts().ok()?, observe(thread).ok()?);
            let place = if let Whereabouts::Asleep(place) = whereabouts { Some(place) } else { None };
            let stoppable = matches!(thread.status.state, b'R' | b'S' | b'T') && !is_kernel_worker(thread);
            (stoppable && !self.blind).then_some((totals, place))
        };
        let looks: Vec<_> = threads.iter_mut().map(|thread| look(thread)).collect();
        let chosen: Vec<_> =
            threads.iter().zip(&looks).filter(|(_, look)| look.is_some()).map(|(thread, _)| &**thread).collect();
        let mut stops = self.stop(&chosen, &while_still).into_iter();
        let captures = threads.iter_mut().zip(looks).map(|(thread, look)| {
            let ((totals, place), stop) = (look?, stops.next()?);
            stop.is_ok().then(|| after_stop(thread, totals, place, stop))
        });
        captures.collect()
    }

    fn stop<T>(&mut self, threads: &[&Thread], while_still: &impl Fn(&Thread) -> T) -> Vec<Stop<T>> {
        let (process, tids) = (&self.process, threads.iter().map(|thread| thread.tid()).collect::<Vec<_>>());
        let (stops, snapshots) = self.tracer.hold(&tids, |stops| {
            let copy = |(thread, stop): (&&Thread, &Result<Stopped, Errno>)| {
                stop.ok().map(|stopped| snapshot(process, thread, stopped.registers, while_still))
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

type Stop<T> = Result<(Stopped, Result<Snapshot<T>, StackEnd>), Errno>;

fn observe(thread: &mut Thread) -> io::Result<Totals> {
    let scheduling = thread.task.scheduling()?;
    thread.status = thread.task.status()?;
    Ok(thread.task.totals(scheduling, &thread.status))
}

fn is_kernel_worker(thread: &Thread) -> bool {
    thread.name().starts_with("iou-") && thread.task.stat().is_ok_and(|stat| stat.flags & KERNEL_WORKER != 0)
}

fn snapshot<T>(
    process: &Process,
    thread: &Thread,
    registers: Registers,
    while_still: &impl Fn(&Thread) -> T,
) -> Snapshot<T> {
    let stack = registers.sp().map(|sp| thread.plan.copy(sp, &process.memory)).unwrap_or_default();
    Snapshot { registers, stack, while_still: Some(while_still(thread)) }
}

fn perf_sample<T>(thread: &Thread) -> Option<Snapshot<T>> {
    let (registers, stack) = thread.pursuit.as_ref()?.sampler.as_ref()?.sample()?;
    Some(Snapshot { registers, stack, while_still: None })
}

/// Books a stop of a thread that may have been asleep.
fn after_stop<T>(thread: &mut Thread, totals: Totals, place: Option<Place>, stop: Stop<T>) -> Capture<T> {
    let Ok((stopped, snapshot)) = stop else { return capture(thread, totals, None, Err(StackEnd::NotStopped)) };
    if thread.status.state == b'R' {
        let capture = capture(thread, totals, None, snapshot);
        thread.add_overhead(Totals { sleeps: 1, ..Totals::default() });
        return capture;
    }
    thread.sleep = Some(Sleep { place, totals, disturbed: true });
    capture(thread, totals, place.map_or(stopped.call, |place| place.call), snapshot)
}

fn running<T>(thread: &Thread, totals: Totals, snapshot: Result<Snapshot<T>, StackEnd>) -> Capture<T> {
    Capture { scheduler: SchedulerState::Running, ..capture(thread, totals, None, snapshot) }
}

fn capture<T>(
    thread: &Thread,
    totals: Totals,
    call: Option<Call>,
    snapshot: Result<Snapshot<T>, StackEnd>,
) -> Capture<T> {
    let scheduler = match thread.status.state {
        b'R' => SchedulerState::Running,
        b'S' | b'I' => SchedulerState::Sleeping,
        b'D' => SchedulerState::Uninterruptible,
        b'T' => SchedulerState::Stopped,
        b't' => SchedulerState::Traced,
        _ => SchedulerState::Unknown,
    };
    Capture { scheduler, counters: thread.counters(totals), call, snapshot }
}
