//! How long ago a thread last ran.
//!
//! The scheduler notes that on the clock of the thread's CPU, which stands still while a hypervisor or, on some
//! kernels, an interrupt has the CPU. Over months the clocks of two CPUs can part by hours.

use std::time::Duration;

use procfs::{CpuTime, CurrentSI, KernelStats};

use crate::Thread;
use crate::proc::{ProcDir, Task};

/// Below this, or so small a part of the sleep, it is not worth finding out which CPU a thread ran on.
const NEGLIGIBLE: Duration = Duration::from_millis(500);
const NEGLIGIBLE_PART: u32 = 10;

pub struct SchedulerClock {
    now: Duration,
    /// How far each CPU's clock may be behind ours.
    lags: Vec<Duration>,
    worst_lag: Duration,
}

impl SchedulerClock {
    pub fn read() -> Option<Self> {
        let own = Task::new(
            ProcDir::own().ok()?,
            nix::unistd::gettid().as_raw().cast_unsigned(),
        );
        let cpus = KernelStats::current().ok()?.cpu_time;
        let (cpu, now) = (nix::sched::sched_getcpu().ok()?, own.last_ran()?);
        let stolen = |cpu: &CpuTime| cpu.steal_duration().unwrap_or_default();
        let interrupted = |cpu: &CpuTime| {
            cpu.irq_duration().unwrap_or_default() + cpu.softirq_duration().unwrap_or_default()
        };
        let ours = cpus.get(cpu)?;
        let lag = |cpu| {
            stolen(cpu).saturating_sub(stolen(ours))
                + interrupted(cpu).saturating_sub(interrupted(ours))
        };
        let lags: Vec<_> = cpus.iter().map(lag).collect();
        Some(Self {
            now,
            worst_lag: lags.iter().copied().max()?,
            lags,
        })
    }

    /// It errs on the short side.
    pub fn time_asleep(&self, thread: &mut Thread) -> Option<Duration> {
        let most = self.now.checked_sub(thread.last_ran()?)?;
        let lag = (self.worst_lag > NEGLIGIBLE.max(most / NEGLIGIBLE_PART))
            .then(|| self.lags.get(thread.last_cpu()?).copied())
            .flatten()
            .unwrap_or(self.worst_lag);
        most.checked_sub(lag)
    }
}
