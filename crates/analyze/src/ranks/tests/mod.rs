//! Jobs that would be costly or impossible to run for real. tests/jobs has the real ones.

mod nccl;
mod peers;
mod places;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::*;

use crate::rules::example_stack;
use crate::tests::{add_sample, add_thread};
use crate::{Rules, analyze, diagnose};
use FindingKind::*;
use Verdict::{Deadlock, Hung, Idle, Progressing, Stalled};

const REDUCE: &str = "libmpi.so.40!PMPI_Allreduce < solver!residual < solver!main";
const BARRIER: &str = "libmpi.so.40!PMPI_Barrier < solver!main";
const RECEIVE: &str = "libmpi.so.40!PMPI_Recv < solver!halo < solver!main";
const FINALIZE: &str = "libmpi.so.40!PMPI_Finalize < solver!main";
const GPU: &str = "libcuda.so.1!? < libcudart.so.12!cudaStreamSynchronize < solver!main";
const LOCK: &str = "libc.so.6!pthread_mutex_lock < solver!checkpoint < solver!main";
const SLEEP: &str = "libc.so.6!sleep < solver!main";
const WORK: &str = "solver!relax < solver!main";

/// A job of `size` ranks, observed for 12 s.
struct Simulation {
    recording: Recording,
    size: u32,
}

impl Simulation {
    fn new(size: u32) -> Self {
        Self {
            recording: Recording::default(),
            size,
        }
    }

    fn ranks(mut self, numbers: impl IntoIterator<Item = u32>, stack: &str) -> Self {
        for number in numbers {
            let rank = Rank {
                number,
                size: Some(self.size),
                ..Rank::default()
            };
            self = self.process(Some(rank), stack, StackEnd::Complete);
        }
        self
    }

    fn process(mut self, rank: Option<Rank>, text: &str, end: StackEnd) -> Self {
        let recording = &mut self.recording;
        let pid = 1000 + recording.processes.len() as u32;
        let host = Some(format!("n{}", rank.as_ref().map_or(0, |rank| rank.number / 8)).into());
        let process = recording.add_process(ProcessInfo {
            host,
            pid: Some(pid),
            program: Some("solver".into()),
            rank,
            ..ProcessInfo::default()
        });
        let thread = add_thread(recording, process, pid);
        let stack = example_stack(&mut recording.catalog, text);
        let stack = recording
            .catalog
            .add_stack(Stack::new(recording.catalog[stack].frames.clone(), end));
        let name = if text == SLEEP { "nanosleep" } else { "futex" };
        let futex = Arc::new(SystemCall {
            name: name.into(),
            timed: Some(false),
            ..SystemCall::default()
        });
        for second in [0, 6, 12] {
            let mut sample = ThreadSample::new(thread, stack);
            let mut counters = Counters::default();
            if text == WORK {
                (sample.scheduler, counters.cpu_nanos, counters.runs) =
                    (SchedulerState::Running, second * 1_000_000_000, second);
            } else {
                (sample.scheduler, sample.call) = (SchedulerState::Sleeping, Some(futex.clone()));
            }
            let threads = vec![ThreadSample {
                counters: Some(counters),
                ..sample
            }];
            add_sample(recording, process, second, threads);
        }
        self
    }

    /// The last ranks that were added are in this call.
    fn in_call(mut self, ranks: usize, call: RankCall) -> Self {
        let (threads, call) = (&mut self.recording.threads, Arc::new(call));
        let seen = threads
            .iter_mut()
            .rev()
            .take(ranks)
            .flat_map(|it| &mut it.history);
        seen.for_each(|seen| Arc::make_mut(&mut seen.facts).rank_call = Some(call.clone()));
        self
    }

    fn change(mut self, change: impl FnOnce(&mut Recording)) -> Self {
        change(&mut self.recording);
        self
    }

    #[track_caller]
    fn expect(self, verdict: Verdict, suspects: &str, kind: FindingKind) -> Diagnosis {
        let report = analyze(&self.recording, &Rules::builtin());
        assert_eq!(
            (report.verdict, &*report.suspect_ranks.to_string()),
            (verdict, suspects),
            "{:#?}",
            report.findings
        );
        assert_eq!(report.findings[0].kind, kind, "{:#?}", report.findings);
        assert_eq!(
            report.stuck_for.is_some(),
            matches!(verdict, Deadlock | Hung | Stalled)
        );
        report
    }
}

fn rank(recording: &mut Recording, index: usize) -> &mut Rank {
    recording.processes[index].info.rank.as_mut().unwrap()
}
