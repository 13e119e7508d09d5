//! What is remembered of a thread from one sample to the next.

use std::io;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use hangprobe_model::Counters;

use crate::perf::PerfSampler;
use crate::preemption::SharedCpu;
use crate::proc::{SleepPoint, Status, SyscallStatus, Task, Totals, is_gone};
use crate::stack_copy::StackPlan;
use crate::stop_policy::{StopPolicy, Usage};
use crate::uncounted_sleep::UncountedSleep;
use crate::{Call, Capture, MapSnapshot, Process, StackReader};

/// A thread that was stopped in its sleep and has used less CPU time than this is still on its way back.
const RESETTLE_NANOS: u64 = 1_000_000;

pub struct Thread {
    process: Arc<Process>,
    pub(crate) task: Task,
    pub(crate) status: Status,
    pub(crate) sleep: Option<Sleep>,
    /// In the place of `sleep`, where the kernel has no counts.
    pub(crate) uncounted_sleep: Option<UncountedSleep>,
    pub(crate) takes_short_sleeps: bool,
    pub(crate) stop_policy: StopPolicy,
    pub(crate) has_awaited_stop: bool,
    pub(crate) plan: StackPlan,
    pub(crate) perf_sampler: Option<PerfSampler>,
    pub(crate) sample_request: Option<SampleRequest>,
    /// In the capture that is under way.
    pub(crate) preemption_tries: u32,
    /// How often in a row it woke while it was being read.
    pub(crate) early_wakings: usize,
    layout_before_sample: Arc<MapSnapshot>,
    pub(crate) last_sp: Option<u64>,
    pub(crate) ahead: Option<Box<Capture<()>>>,
    overhead: Totals,
    /// With the run count that it goes with.
    last_ran: Option<(u64, Option<Duration>)>,
    last_cpu: Option<(u64, Option<usize>)>,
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

/// When the perf sample that is awaited was asked for.
#[derive(Clone, Copy)]
pub(crate) struct SampleRequest {
    pub time: Instant,
    pub timed_nanos: Option<u64>,
    pub totals: Option<Totals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It has not run since it was captured asleep, so that capture holds.
    None,
    /// It has run, or that could not be read.
    Ran,
    Gone,
}

impl Thread {
    /// `interval` is the time between its samples.
    pub fn new(process: Arc<Process>, tid: u32, interval: Duration) -> Self {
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
            uncounted_sleep: None,
            takes_short_sleeps: false,
            stop_policy: StopPolicy::new(interval),
            has_awaited_stop: false,
            plan: StackPlan::default(),
            perf_sampler: None,
            sample_request: None,
            preemption_tries: 0,
            early_wakings: 0,
            layout_before_sample: Arc::default(),
            last_sp: None,
            has_run: false,
            ahead: None,
            last_ran: None,
            last_cpu: None,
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

    /// A bit for each signal that the process had a handler for, as of this thread's last capture.
    pub fn caught_signals(&self) -> u64 {
        self.status.caught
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
        (self.sleep, self.uncounted_sleep) = (None, None);
        self.captures += 1;
    }

    pub fn change(&mut self) -> Change {
        if let Some(sleep) = &self.uncounted_sleep {
            return match self.task.status() {
                Ok(status) if sleep.holds(status.state, &*self.process.memory) => Change::None,
                Err(error) if is_gone(&error) => Change::Gone,
                _ => Change::Ran,
            };
        }
        let Some(sleep) = self.sleep else {
            self.has_run |= self.captures > 0;
            return Change::Ran;
        };
        let unchanged = if sleep.disturbed {
            self.has_resettled(sleep)
        } else {
            self.has_run_count(sleep.totals.runs)
        };
        match unchanged {
            Ok(true) => return Change::None,
            Err(error) if is_gone(&error) => return Change::Gone,
            _ => (self.sleep, self.has_run) = (None, true),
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

    /// Whether its stack has been found to reach beyond what is copied at first.
    pub fn has_deep_stack(&self) -> bool {
        !self.plan.is_shallow()
    }

    /// The result of `read`, if the thread could be kept off every CPU meanwhile. It is not stopped.
    pub fn while_preempted<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let cpu = SharedCpu::join(&self.task)?;
        let runs = cpu.runs()?;
        let result = read();
        cpu.has_not_run_since(runs).then_some(result)
    }

    pub(crate) fn survives_stop_in(&self, call: &Call) -> bool {
        let may_be_killed = self.status.has_seccomp_filter && call.needs_restart_syscall();
        call.is_unharmed_by_stop() && !may_be_killed
    }

    pub(crate) fn usage(&self, totals: Option<Totals>) -> io::Result<Usage> {
        let (stat, own) = (self.task.stat()?, totals.map(|totals| self.own(totals)));
        Ok(Usage {
            time: Instant::now(),
            user_ticks: stat.utime,
            kernel_ticks: stat.stime,
            cpu_nanos: own.map_or(0, |own| own.cpu_nanos),
            runs: own.map(|own| own.runs),
            sleeps: own.map(|own| own.sleeps),
            bytes_written: own.and_then(|own| own.bytes).map(|(_, written)| written),
        })
    }

    pub(crate) fn has_run_count(&self, runs: u64) -> io::Result<bool> {
        Ok(self.task.scheduling()?.is_some_and(|now| now.runs == runs))
    }

    /// Whether it has left, of its own accord, the sleep that it was just captured in.
    pub fn has_woken(&self) -> bool {
        let undisturbed = self.sleep.filter(|sleep| !sleep.disturbed);
        undisturbed.is_some_and(|sleep| !matches!(self.has_run_count(sleep.totals.runs), Ok(true)))
    }

    /// Its count of runs, if it is now asleep at the place of its capture. Two equal counts show that it slept between.
    pub fn runs_if_back_asleep(&self) -> Option<u64> {
        let (captured, runs) = (self.sleep?.place?, self.task.scheduling().ok()??.runs);
        let SyscallStatus::Asleep(place) = self.task.syscall_status().ok()? else {
            return None;
        };
        ((place.sp, place.pc) == (captured.sp, captured.pc)).then_some(runs)
    }

    /// Our stop accounts for two sleeps: the stop itself, and the return to the call.
    fn has_resettled(&mut self, sleep: Sleep) -> io::Result<bool> {
        let (scheduling, syscall_status, status) = (
            self.task.scheduling()?,
            self.task.syscall_status()?,
            self.task.status()?,
        );
        let Some((scheduling, sleeps)) = scheduling.zip(status.sleeps()) else {
            return Ok(false);
        };
        let totals = Totals {
            sleeps,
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
        if !asleep || !self.has_run_count(totals.runs)? {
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
    fn own(&self, totals: Totals) -> Totals {
        totals.since(self.overhead)
    }

    pub(crate) fn counters(&self, totals: Totals) -> Counters {
        let Totals {
            runs,
            sleeps,
            cpu_nanos,
            queued_nanos,
            bytes,
        } = self.own(totals);
        // Only their growth is evidence, so zeros claim nothing.
        let (bytes_read, bytes_written) = bytes.unwrap_or_default();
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

    /// The CPU on which that sleep began.
    pub(crate) fn last_cpu(&mut self) -> Option<usize> {
        let runs = self.sleep?.totals.runs;
        if self.last_cpu.is_none_or(|(known, _)| known != runs) {
            self.last_cpu = Some((runs, self.cpu()));
        }
        self.last_cpu?.1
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
