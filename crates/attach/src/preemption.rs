//! Keeps a running thread still without a stop, by taking a turn on its CPU.
//!
//! A preempted thread executes nothing, and no system call notices. The scheduler may give it another CPU at any time,
//! so what is read counts only if the thread's run count shows that it did not.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::proc::Task;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// While this lives, the calling thread is bound to the CPU of the task.
pub(crate) struct SharedCpu<'a> {
    task: &'a Task,
    cpu: usize,
    /// Where the calling thread was, and where it was allowed.
    home: (usize, CpuSet),
}

impl<'a> SharedCpu<'a> {
    /// `None` if our cpuset lacks that CPU, or the task is a real-time one, behind which we would never run.
    pub fn join(task: &'a Task) -> Option<Self> {
        let stat = task.stat().ok()?;
        let policy = stat.policy?.cast_signed();
        if ![libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE].contains(&policy) {
            return None;
        }
        let cpu = usize::try_from(stat.processor?).ok()?;
        let home = (sched_getcpu().ok()?, sched_getaffinity(THIS_THREAD).ok()?);
        bind_to(cpu).ok()?;
        Some(Self { task, cpu, home })
    }

    /// The task's run count, if it is on this CPU's queue. Since we are running there, it is not.
    pub fn runs(&self) -> Option<u64> {
        let runs = self.run_count()?;
        self.is_queued_here().then_some(runs)
    }

    /// Whether the task has stayed off every CPU since [`Self::runs`] gave `runs`.
    pub fn has_not_run_since(&self, runs: u64) -> bool {
        // The count is read last here, and first there, so that no turn falls between two looks.
        self.is_queued_here() && self.run_count() == Some(runs)
    }

    fn run_count(&self) -> Option<u64> {
        Some(self.task.scheduling().ok()??.runs)
    }

    fn is_queued_here(&self) -> bool {
        let cpu = self.task.stat().ok().and_then(|stat| stat.processor);
        cpu == Some(self.cpu as i32) && sched_getcpu() == Ok(self.cpu)
    }
}

impl Drop for SharedCpu<'_> {
    /// Leaves at once, so that the unwinding does not come out of the task's time.
    fn drop(&mut self) {
        let (cpu, allowed) = self.home;
        bind_to(cpu).ok();
        sched_setaffinity(THIS_THREAD, &allowed).ok();
    }
}

fn bind_to(cpu: usize) -> nix::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu)?;
    sched_setaffinity(THIS_THREAD, &only)
}
