//! Gets a thread's registers and stack in the least intrusive way that works.

mod ahead;
mod perf_sampling;
mod running;
mod stopping;

use std::io;
use std::sync::Arc;

use hangprobe_model::arch::SYSTEM_CALL_ARGUMENTS;
use hangprobe_model::{Counters, Registers, SchedulerState, StackEnd};

use crate::proc::{SleepPoint, SyscallStatus, Totals};
use crate::stop::Tracer;
use crate::thread::Sleep;
use crate::{Call, Process, StackCopy, Thread};

pub(crate) use perf_sampling::PerfSampler;

const TRIES_ASLEEP: usize = 3;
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
pub struct CaptureOptions {
    /// There is no time for another attempt.
    pub last_call: bool,
    /// The caller has more to read than a perf sample holds, so one is taken only for want of better.
    pub needs_stillness: bool,
    /// Samples are so frequent that a perf sample is to be preferred to a stop.
    pub prefers_perf: bool,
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
    proc_only: bool,
    tracer: Tracer,
    notes: Vec<String>,
}

impl Capturer {
    pub fn new(process: Arc<Process>, mode: StopMode, proc_only: bool) -> Self {
        Self {
            tracer: Tracer::new(process.directory.clone()),
            process,
            mode,
            proc_only,
            notes: Vec::new(),
        }
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    pub fn capture<T>(
        &mut self,
        thread: &mut Thread,
        options: CaptureOptions,
        while_still: impl Fn(&Thread) -> T,
    ) -> Attempt<T> {
        let outcome = ahead::complete(thread, &while_still)
            .map(|capture| Ok(Some(capture)))
            .unwrap_or_else(|| {
                thread.begin_capture();
                self.try_capture(thread, options, &while_still)
            });
        let attempt = match outcome {
            Ok(Some(capture)) if !matches!(thread.status.state, b'Z' | b'X') => {
                Attempt::Taken(Box::new(capture))
            }
            Ok(None) => return Attempt::Later,
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => self
                .unreadable(thread, &error)
                .map_or(Attempt::Gone, |capture| Attempt::Taken(Box::new(capture))),
            _ => Attempt::Gone,
        };
        thread.pending_sample = None;
        if thread.perf_sampler.is_awaited() || thread.sleep.is_some() {
            thread.perf_sampler.give_up();
        }
        if let Attempt::Taken(capture) = &attempt {
            thread.last_sp = capture
                .snapshot
                .as_ref()
                .ok()
                .and_then(|copy| copy.registers.sp())
                .or(thread.last_sp);
        }
        attempt
    }

    fn unreadable<T>(&mut self, thread: &mut Thread, error: &io::Error) -> Option<Capture<T>> {
        let totals = observe(thread)
            .ok()
            .filter(|_| !matches!(thread.status.state, b'Z' | b'X'))?;
        self.notes.push(format!(
            "thread {} could not be read: {error}",
            thread.tid()
        ));
        Some(capture(thread, totals, None, Err(StackEnd::NoAnswer)))
    }

    fn try_capture<T>(
        &mut self,
        thread: &mut Thread,
        options: CaptureOptions,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        if let Some(capture) = perf_sampling::collect(thread) {
            return Ok(Some(capture));
        }
        if let Some(sample) = running::perf_sample(thread).filter(|_| !options.needs_stillness) {
            return observe(thread)
                .map(|totals| Some(running::capture(thread, totals, Ok(sample))));
        }
        for _ in 0..TRIES_ASLEEP {
            let scheduling = thread.task.scheduling()?;
            match thread.task.syscall_status()? {
                SyscallStatus::Running => break,
                SyscallStatus::Unavailable => {
                    return self.capture_untold(thread, while_still).map(Some);
                }
                SyscallStatus::Asleep(place) => {
                    let process = Some(&*self.process).filter(|_| !self.proc_only);
                    if let Some(capture) =
                        capture_asleep(process, thread, scheduling, place, while_still)?
                    {
                        return Ok(Some(capture));
                    }
                }
            }
        }
        self.capture_running(thread, options, while_still)
    }
}

/// Gives nothing if the thread woke meanwhile. Without `process`, no memory is read.
fn capture_asleep<T>(
    process: Option<&Process>,
    thread: &mut Thread,
    scheduling: Totals,
    place: SleepPoint,
    while_still: &impl Fn(&Thread) -> T,
) -> io::Result<Option<Capture<T>>> {
    thread.status = thread.task.status()?;
    thread
        .stop_policy
        .saw_asleep_in(place.call, thread.status.state == b'D');
    let mut registers = Registers::at(place.pc, place.sp);
    for (register, value) in SYSTEM_CALL_ARGUMENTS
        .into_iter()
        .zip(place.call.iter().flat_map(|call| call.arguments))
    {
        registers.set(register, Some(value));
    }
    let has_user_stack = place.pc != 0 || place.sp != 0;
    let snapshot = process
        .filter(|_| has_user_stack)
        .map(|process| snapshot(process, thread, registers, while_still));
    let has_woken = thread.task.syscall_status()? != SyscallStatus::Asleep(place)
        || thread.task.scheduling()?.runs != scheduling.runs;
    thread.stop_policy.saw_sleep(place.call, has_woken);
    if has_woken {
        return Ok(None);
    }
    let totals = thread.task.totals(scheduling, &thread.status);
    thread.sleep = Some(Sleep {
        place: Some(place),
        totals,
        disturbed: false,
    });
    Ok(Some(capture(
        thread,
        totals,
        place.call,
        snapshot.ok_or(StackEnd::NoAnswer),
    )))
}

fn observe(thread: &mut Thread) -> io::Result<Totals> {
    let scheduling = thread.task.scheduling()?;
    thread.status = thread.task.status()?;
    Ok(thread.task.totals(scheduling, &thread.status))
}

fn is_kernel_worker(thread: &Thread) -> bool {
    thread.name().starts_with("iou-")
        && thread
            .task
            .stat()
            .is_ok_and(|stat| stat.flags & KERNEL_WORKER != 0)
}

fn snapshot<T>(
    process: &Process,
    thread: &Thread,
    registers: Registers,
    while_still: &impl Fn(&Thread) -> T,
) -> Snapshot<T> {
    let stack = registers
        .sp()
        .map(|sp| thread.plan.copy(sp, &process.memory))
        .unwrap_or_default();
    Snapshot {
        registers,
        stack,
        while_still: Some(while_still(thread)),
    }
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
    Capture {
        scheduler,
        counters: thread.counters(totals),
        call,
        snapshot,
    }
}
