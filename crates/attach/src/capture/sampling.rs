//! Captures a running thread by a perf sample.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use hangprobe_model::Memory;

use super::{CaptureOptions, Capturer, Snapshot, Stillness};
use crate::perf::{PerfSample, PerfSampler};
use crate::preemption::SharedCpu;
use crate::proc::{SyscallStatus, Totals};
use crate::thread::SampleRequest;
use crate::{Process, Thread};

/// A thread that gives no sample in so much CPU time is in the kernel, where an ordinary user's timer does not fire.
const CPU_LIMIT_NANOS: u64 = 20_000_000;
/// How long a thread may wait for a CPU. It would not stop any sooner.
const QUEUE_LIMIT: Duration = Duration::from_millis(500);
/// A thread whose turns on a CPU are shorter than this gets the timer's short period.
const SHORT_TURN_NANOS: u64 = 50_000;

const PREEMPTION_TRIES: u32 = 6;
/// How long each try waits for the thread to get its CPU, in slices between which it is looked at.
const PREEMPTION_SLICE: Duration = Duration::from_millis(2);
const PREEMPTION_SLICES: u32 = 100;
/// The most that the interrupt and the switch to us take. A thread that ran for longer was preempted too late.
const INTERRUPT_TIME: Duration = Duration::from_micros(60);
/// So much of the innermost stack must still be as the sample has it.
const COMPARED_BYTES: usize = 2048;

pub(super) enum Sampling<T> {
    Taken(Snapshot<T>),
    /// Ask again after [`Capturer::wait`].
    Pending,
    /// The timer ran and never found the thread in user space, or the thread never ran.
    InKernel,
    /// A sample can be had, but the thread could not be kept still as was required.
    Insufficient,
    Unavailable,
}

impl Capturer {
    /// Passes the time until those of `threads` that are to be captured later are worth another attempt.
    pub fn wait<'a>(&self, threads: impl Iterator<Item = &'a Thread>, limit: Duration) {
        let samplers: Vec<_> = threads
            .filter(|thread| thread.sample_request.is_some())
            .filter_map(|thread| thread.perf_sampler.as_ref())
            .collect();
        if samplers.is_empty() {
            std::thread::sleep(limit);
        } else {
            PerfSampler::wait(&samplers, limit.max(PREEMPTION_SLICE));
        }
    }
}

pub(super) fn sample<T>(
    process: &Process,
    thread: &mut Thread,
    totals: Option<Totals>,
    options: CaptureOptions,
    while_still: &impl Fn(&Thread) -> T,
) -> Sampling<T> {
    if let Some(request) = thread.sample_request {
        return follow(thread, request, totals, options);
    }
    // A sample is of a fixed size, and so would copy from a device that lies right above the stack. Where a stack
    // does lie so, the first sample only finds out whether it is this thread's.
    let reach = PerfSampler::STACK_BYTES.into();
    let copies_stack = match thread.last_sp {
        Some(sp) if process.memory.adjoins_device(sp, reach) => return Sampling::Unavailable,
        Some(_) => true,
        None => !process.memory.has_stack_below_device(reach),
    };
    thread
        .perf_sampler
        .take_if(|sampler| sampler.copies_stack() != copies_stack);
    if thread.perf_sampler.is_none() {
        match PerfSampler::open(thread.tid(), copies_stack) {
            Ok(sampler) => thread.perf_sampler = Some(sampler),
            // Other threads give theirs back as their samples come.
            Err(error) if error.kind() == ErrorKind::ResourceBusy && !options.last_call => {
                return Sampling::Pending;
            }
            Err(_) => return Sampling::Unavailable,
        }
    }
    if copies_stack && options.stillness != Stillness::Unneeded {
        let tries = std::mem::replace(&mut thread.preemption_tries, PREEMPTION_TRIES);
        // On a busy node each move to another CPU costs a wait in its queue, so all tries share one.
        let mut cpu = None;
        for _ in tries..PREEMPTION_TRIES {
            cpu.take_if(|cpu: &mut SharedCpu| cpu.runs().is_none());
            cpu = cpu.or_else(|| SharedCpu::join(&thread.task));
            let Some(cpu) = &cpu else { break };
            match sample_preempted(process, thread, cpu, while_still) {
                Preempted::InTime(snapshot) => return Sampling::Taken(snapshot),
                Preempted::TooLate => {}
                Preempted::FellAsleep => {
                    thread.preemption_tries = tries + 1;
                    return Sampling::Pending;
                }
                Preempted::Impossible => break,
            }
        }
        if options.stillness == Stillness::Required {
            return Sampling::Insufficient;
        }
    }
    request(thread, totals);
    Sampling::Pending
}

/// Has the next [`Capturer::wait`] take a sample.
pub(super) fn request(thread: &mut Thread, totals: Option<Totals>) {
    thread.perf_sampler.iter().for_each(PerfSampler::clear);
    thread.expect_perf_sample();
    thread.sample_request = Some(SampleRequest {
        time: Instant::now(),
        timed_nanos: timed_nanos(thread),
        totals,
    });
}

/// The sample that was requested, if it has come.
pub(super) fn collect<T>(thread: &mut Thread) -> Option<Snapshot<T>> {
    thread.sample_request?;
    let sampler = thread.perf_sampler.as_ref()?;
    let Some(sample) = sampler.sample() else {
        // One without registers is of no use, and takes the room of the next.
        sampler.clear();
        return None;
    };
    if !sampler.copies_stack() {
        (thread.last_sp, thread.sample_request) = (sample.registers.sp(), None);
        return None;
    }
    Some(Snapshot {
        registers: sample.registers,
        floats: None,
        is_from_stop: false,
        stack: sample.stack,
        while_still: None,
    })
}

fn follow<T>(
    thread: &mut Thread,
    request: SampleRequest,
    totals: Option<Totals>,
    options: CaptureOptions,
) -> Sampling<T> {
    let used = totals.zip(request.totals);
    let used = used.map(|(now, then)| now.since(then)).unwrap_or_default();
    let is_starved = options.last_call && request.time.elapsed() >= QUEUE_LIMIT;
    // The timer is off while other threads are unwound, so the thread's own CPU time would not do.
    let timed = timed_nanos(thread).zip(request.timed_nanos);
    if timed.is_some_and(|(now, then)| now >= then + CPU_LIMIT_NANOS) || is_starved {
        return Sampling::InKernel;
    }
    if let Some(sampler) = &mut thread.perf_sampler
        && used.runs > 1
    {
        sampler.set_short_period(used.cpu_nanos / used.runs < SHORT_TURN_NANOS);
    }
    Sampling::Pending
}

fn timed_nanos(thread: &Thread) -> Option<u64> {
    thread.perf_sampler.as_ref()?.timed_nanos()
}

enum Preempted<T> {
    InTime(Snapshot<T>),
    TooLate,
    FellAsleep,
    Impossible,
}

/// Waits for a sample on the thread's own CPU. The sample's interrupt wakes us, and so preempts the thread where the
/// sample found it. The scheduler may let it finish its turn first, which the timer's count then shows.
fn sample_preempted<T>(
    process: &Process,
    thread: &Thread,
    cpu: &SharedCpu,
    while_still: &impl Fn(&Thread) -> T,
) -> Preempted<T> {
    let Some(sampler) = &thread.perf_sampler else {
        return Preempted::Impossible;
    };
    sampler.clear();
    let cpu_nanos = || Some(thread.task.scheduling().ok()??.cpu_nanos);
    let cpu_limit = cpu_nanos().map(|used| used + CPU_LIMIT_NANOS);
    for _ in 0..PREEMPTION_SLICES {
        // A thread that yields has many turns before its sample. The timer covers the time until they are counted.
        let Some(runs) = sampler.wait_and(PREEMPTION_SLICE, || cpu.runs()) else {
            return Preempted::TooLate;
        };
        let Some(sample) = sampler.sample() else {
            match thread.task.syscall_status() {
                Ok(SyscallStatus::Running) if cpu_nanos() < cpu_limit => continue,
                Ok(SyscallStatus::Running) => break,
                _ => return Preempted::FellAsleep,
            }
        };
        let is_prompt = sampler
            .run_after(&sample)
            .is_some_and(|time| time <= INTERRUPT_TIME);
        if !is_prompt || !is_unchanged(process, &sample) {
            return Preempted::TooLate;
        }
        let snapshot = Snapshot {
            registers: sample.registers,
            floats: None,
            is_from_stop: false,
            stack: thread.plan.complete(sample.stack, &process.memory),
            while_still: Some(while_still(thread)),
        };
        return match cpu.has_not_run_since(runs) {
            true => Preempted::InTime(snapshot),
            false => Preempted::TooLate,
        };
    }
    Preempted::Impossible
}

fn is_unchanged(process: &Process, sample: &PerfSample) -> bool {
    sample.registers.sp().is_some_and(|sp| {
        let (mut then, mut now) = ([0; COMPARED_BYTES], [0; COMPARED_BYTES]);
        let length = sample.stack.read(sp, &mut then);
        process.memory.read(sp, &mut now[..length]) == length && then == now
    })
}
