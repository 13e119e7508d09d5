//! What is remembered of a thread from one sample to the next.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use hangprobe_model::Counters;
use nix::sys::signal::Signal;

use crate::capture::PerfSampler;
use crate::perf::StackSampler;
use crate::proc::{SleepPoint, Status, SyscallStatus, Task, Totals};
use crate::stack_copy::StackPlan;
use crate::stop_policy::StopPolicy;
use crate::{Capture, MapSnapshot, Process, StackReader};

/// A thread that was stopped in its sleep and has used less CPU time than this is still on its way back.
const RESETTLE_NANOS: u64 = 1_000_000;

pub struct Thread {
    process: Arc<Process>,
    pub(crate) task: Task,
    pub(crate) status: Status,
    pub(crate) sleep: Option<Sleep>,
    pub(crate) stop_policy: StopPolicy,
    pub(crate) plan: StackPlan,
    pub(crate) pending_sample: Option<PendingSample>,
    pub(crate) perf_sampler: PerfSampler,
    layout_before_sample: Arc<MapSnapshot>,
    pub(crate) last_sp: Option<u64>,
    pub(crate) ahead: Option<Box<Capture<()>>>,
    overhead: Totals,
    /// With the run count that it goes with.
    last_ran: Option<(u64, Option<Duration>)>,
    captures: u64,
    /// Since it was first captured.
    has_run: bool,
}

/// The sleep in which a thread was last captured.
#[derive(Clone, Copy)]
pub(crate) struct Sleep {
    /// `None` where the kernel does not tell.
    pub place: Option<SleepPoint>,
    pub totals: Totals,
    /// We woke it with a stop, and have not yet seen it asleep again.
    pub disturbed: bool,
}

/// The wait for a way to read a running thread without stopping it.
pub(crate) struct PendingSample {
    pub sampler: Option<StackSampler>,
    pub cpu_nanos_at_start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It has not run since it was captured asleep, so that capture holds.
    None,
    Ran,
    Gone,
}

impl Thread {
    pub fn new(process: Arc<Process>, tid: u32) -> Self {
        let overhead = process
            .overheads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&tid)
            .copied();
        Self {
            task: Task::new(process.directory.clone(), tid),
            process,
            status: Status::default(),
            sleep: None,
            stop_policy: StopPolicy::default(),
            plan: StackPlan::default(),
            pending_sample: None,
            perf_sampler: PerfSampler::default(),
            layout_before_sample: Arc::default(),
            last_sp: None,
            has_run: false,
            ahead: None,
            last_ran: None,
            captures: 0,
            overhead: overhead.unwrap_or_default(),
        }
    }

    pub fn tid(&self) -> u32 {
        self.task.tid()
    }

    /// Its id in its own pid namespace, as of its last capture.
    pub fn inner_tid(&self) -> u32 {
        self.status.inner_tid
    }

    pub fn name(&self) -> &str {
        &self.status.name
    }

    /// Whether the process had a handler for the signal, as of this thread's last capture.
    pub fn catches(&self, signal: Signal) -> bool {
        self.status.caught >> (signal as i32 - 1) & 1 == 1
    }

    /// The one that it is on, or was on last.
    pub fn cpu(&self) -> Option<usize> {
        self.task.stat().ok()?.processor?.try_into().ok()
    }

    /// Tells one capture from the next. [`Self::change`] speaks of the latest.
    pub fn capture_count(&self) -> u64 {
        self.captures
    }

    pub(crate) fn begin_capture(&mut self) {
        let is_disturbed = |thread: &Self| thread.sleep.is_some_and(|sleep| sleep.disturbed);
        if is_disturbed(self) && self.change() == Change::None && is_disturbed(self) {
            self.add_overhead(Totals {
                runs: 2,
                sleeps: 2,
                ..Totals::default()
            });
        }
        self.sleep = None;
        self.captures += 1;
    }

    pub fn change(&mut self) -> Change {
        let Some(sleep) = self.sleep else {
            self.has_run |= self.captures > 0;
            return Change::Ran;
        };
        let unchanged = if sleep.disturbed {
            self.has_resettled(sleep)
        } else {
            self.task
                .scheduling()
                .map(|now| now.runs == sleep.totals.runs)
        };
        match unchanged {
            Ok(true) => return Change::None,
            Ok(false) => (self.sleep, self.has_run) = (None, true),
            Err(_) => return Change::Gone,
        }
        if sleep.disturbed {
            self.add_overhead(Totals {
                runs: 1,
                sleeps: 1,
                ..Totals::default()
            });
        }
        Change::Ran
    }

    /// Its CPU time, if it has been asleep for as long as it has been watched.
    pub(crate) fn dormant_cpu_nanos(&self) -> Option<u64> {
        self.sleep
            .filter(|sleep| !sleep.disturbed && !self.has_run)
            .map(|sleep| sleep.totals.cpu_nanos)
    }

    pub(crate) fn expect_perf_sample(&mut self) {
        self.layout_before_sample = self.process.memory.layout();
    }

    /// The map as it was known before its last perf sample, which may have been taken at any time since.
    pub fn layout_before_sample(&self) -> &MapSnapshot {
        &self.layout_before_sample
    }

    /// A perf sample is of a fixed size, and so would copy from that device.
    pub(crate) fn lies_below_device(&self) -> bool {
        self.last_sp.is_some_and(|sp| {
            self.process
                .memory
                .adjoins_device(sp, StackSampler::STACK_BYTES.into())
        })
    }

    /// Whether it has left, of its own accord, the sleep that it was just captured in.
    pub(crate) fn has_woken(&self) -> bool {
        let undisturbed = self.sleep.filter(|sleep| !sleep.disturbed);
        undisturbed.is_some_and(|sleep| {
            !self
                .task
                .scheduling()
                .is_ok_and(|now| now.runs == sleep.totals.runs)
        })
    }

    /// Our stop accounts for two sleeps: the stop itself, and the return to the call.
    fn has_resettled(&mut self, sleep: Sleep) -> std::io::Result<bool> {
        let (scheduling, syscall_status, status) = (
            self.task.scheduling()?,
            self.task.syscall_status()?,
            self.task.status()?,
        );
        let totals = Totals {
            sleeps: status.sleeps,
            ..scheduling
        };
        let extra = totals.since(sleep.totals);
        let asleep = match syscall_status {
            SyscallStatus::Asleep(place)
                if sleep.place.is_some_and(|before| before.sp != place.sp) =>
            {
                return Ok(false);
            }
            SyscallStatus::Running => false,
            _ => status.state != b'R',
        };
        if !asleep || self.task.scheduling()?.runs != totals.runs {
            return Ok(extra.sleeps <= 2 && extra.cpu_nanos < RESETTLE_NANOS);
        }
        if extra.sleeps <= 2 {
            self.add_overhead(extra);
            self.sleep = Some(Sleep {
                totals,
                disturbed: false,
                ..sleep
            });
        }
        Ok(extra.sleeps <= 2)
    }

    pub(crate) fn add_overhead(&mut self, extra: Totals) {
        self.overhead.runs += extra.runs;
        self.overhead.sleeps += extra.sleeps;
        self.overhead.cpu_nanos += extra.cpu_nanos;
        self.overhead.queued_nanos += extra.queued_nanos;
        self.process
            .overheads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(self.tid(), self.overhead);
    }

    /// What the totals would be without us.
    pub(crate) fn own(&self, totals: Totals) -> Totals {
        totals.since(self.overhead)
    }

    pub(crate) fn counters(&self, totals: Totals) -> Counters {
        let Totals {
            runs,
            sleeps,
            cpu_nanos,
            queued_nanos,
            bytes_read,
            bytes_written,
            ..
        } = self.own(totals);
        Counters {
            runs,
            sleeps,
            cpu_nanos,
            queued_nanos,
            bytes_read,
            bytes_written,
        }
    }

    /// Has later captures copy what `reader` had to fetch.
    pub fn widen_copy(&mut self, reader: &StackReader) {
        self.plan.widen(reader);
    }

    /// When the sleep that it was captured in began, by the scheduler's clock.
    pub(crate) fn last_ran(&mut self) -> Option<Duration> {
        let runs = self.sleep?.totals.runs;
        self.last_ran.take_if(|(known, _)| *known != runs);
        self.last_ran
            .get_or_insert_with(|| (runs, self.task.last_ran()))
            .1
    }

    /// To be called once the thread is gone, so that the next one with its id starts afresh.
    pub fn forget(self) {
        self.process
            .overheads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.tid());
    }
}
