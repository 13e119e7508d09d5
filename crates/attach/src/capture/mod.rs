//! Gets a thread's registers and stack in the least intrusive way that works.

mod ahead;
mod running;
mod sampling;
mod stopping;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::arch::SYSTEM_CALL_ARGUMENTS;
use hangprobe_model::{Counters, FloatRegisters, Registers, SchedulerState, StackEnd};

use crate::perf::PerfSampler;
use crate::proc::{SleepPoint, SyscallStatus, Totals, is_gone};
use crate::stop::Tracer;
use crate::thread::Sleep;
use crate::{Call, Process, StackCopy, Thread};

const TRIES_ASLEEP: usize = 3;
/// The counts from just before a perf sample are as near to it as those from just after.
const FRESH_TOTALS: Duration = Duration::from_millis(1);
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
    pub stillness: Stillness,
}

/// Whether the caller has more to read of a running thread than a perf sample holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stillness {
    Unneeded,
    /// The thread is preempted at the sample, if the scheduler allows it.
    Preferred,
    /// Failing that, it is stopped, if that is harmless.
    Required,
    /// It is stopped if that is harmless, since nothing else gives its floating-point registers. Else as `Preferred`.
    Stopped,
}

pub enum Attempt<T> {
    Taken(Box<Capture<T>>),
    Later,
    Gone,
}

pub struct Capture<T> {
    pub scheduler: SchedulerState,
    /// `None` where the kernel counts no context switches.
    pub counters: Option<Counters>,
    /// The call that the thread sleeps in.
    pub call: Option<Call>,
    /// Without this, the lack of a call says nothing.
    pub is_call_known: bool,
    pub snapshot: Result<Snapshot<T>, StackEnd>,
}

pub struct Snapshot<T> {
    pub registers: Registers,
    /// Only a stop gives them.
    pub floats: Option<Box<FloatRegisters>>,
    pub is_from_stop: bool,
    pub stack: StackCopy,
    /// What the caller read at the same instant. `None` where the thread ran on, as after a perf sample.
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

    /// Has each stop read the floating-point registers too.
    pub fn set_reads_floats(&mut self, reads_floats: bool) {
        self.tracer.reads_floats = reads_floats;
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
            Err(error) if !is_gone(&error) => self
                .unreadable(thread, &error)
                .map_or(Attempt::Gone, |capture| Attempt::Taken(Box::new(capture))),
            _ => Attempt::Gone,
        };
        (thread.sample_request, thread.preemption_tries) = (None, 0);
        if thread.status.state != b'R' || !PerfSampler::may_be_kept() {
            thread.perf_sampler = None;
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

    /// `None` only if the thread is known to be gone.
    fn unreadable<T>(&mut self, thread: &mut Thread, error: &io::Error) -> Option<Capture<T>> {
        match thread.task.status() {
            Ok(status) if matches!(status.state, b'Z' | b'X') => return None,
            Err(error) if is_gone(&error) => return None,
            Ok(status) => thread.status = status,
            Err(_) => {}
        }
        self.notes.push(format!(
            "thread {} could not be read: {error}",
            thread.tid()
        ));
        Some(Capture {
            scheduler: SchedulerState::Unknown,
            ..capture(thread, None, None, Err(StackEnd::NoAnswer))
        })
    }

    fn try_capture<T>(
        &mut self,
        thread: &mut Thread,
        options: CaptureOptions,
        while_still: &impl Fn(&Thread) -> T,
    ) -> io::Result<Option<Capture<T>>> {
        if let Some(sample) = sampling::collect(thread) {
            let totals = match thread.sample_request {
                Some(request) if request.time.elapsed() < FRESH_TOTALS => request.totals,
                _ => observe(thread)?,
            };
            return Ok(Some(running::capture(thread, totals, Ok(sample))));
        }
        for _ in 0..TRIES_ASLEEP {
            match (thread.task.scheduling()?, thread.task.syscall_status()?) {
                (_, SyscallStatus::Running) => break,
                (Some(scheduling), SyscallStatus::Asleep(place)) => {
                    let process = Some(&*self.process).filter(|_| !self.proc_only);
                    if let Some(capture) =
                        capture_asleep(process, thread, scheduling, place, while_still)?
                    {
                        return Ok(Some(capture));
                    }
                }
                _ => return self.capture_untold(thread, options, while_still),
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
    if let Some(call) = place.call.filter(|_| thread.status.state != b'D') {
        thread.stop_policy.saw_asleep_in(&call);
    }
    let registers = registers_at(place);
    let has_user_stack = place.pc != 0 || place.sp != 0;
    let snapshot = process
        .filter(|_| has_user_stack)
        .map(|process| snapshot(process, thread, registers, while_still));
    let has_woken = thread.task.syscall_status()? != SyscallStatus::Asleep(place)
        || !thread.has_run_count(scheduling.runs)?;
    if has_woken {
        thread.early_wakings = thread.early_wakings.saturating_add(1);
        return Ok(None);
    }
    thread.early_wakings = 0;
    let totals = thread.task.totals(Some(scheduling), &thread.status)?;
    thread.sleep = totals.map(|totals| Sleep {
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

fn registers_at(place: SleepPoint) -> Registers {
    let mut registers = Registers::at(place.pc, place.sp);
    let arguments = place.call.iter().flat_map(|call| call.arguments);
    for (register, value) in SYSTEM_CALL_ARGUMENTS.into_iter().zip(arguments) {
        registers.set(register, Some(value));
    }
    registers
}

fn observe(thread: &mut Thread) -> io::Result<Option<Totals>> {
    let scheduling = thread.task.scheduling()?;
    thread.status = thread.task.status()?;
    thread.task.totals(scheduling, &thread.status)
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
        floats: None,
        is_from_stop: false,
        stack,
        while_still: Some(while_still(thread)),
    }
}

fn capture<T>(
    thread: &Thread,
    totals: Option<Totals>,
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
        counters: totals.map(|totals| thread.counters(totals)),
        call,
        is_call_known: call.is_some() || thread.sleep.is_some_and(|sleep| sleep.place.is_some()),
        snapshot,
    }
}
