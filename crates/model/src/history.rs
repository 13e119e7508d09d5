use std::collections::BTreeMap;
use std::time::Duration;

use crate::{SchedulerState, StackId, ThreadInfo, ThreadSample};

/// Bounds the memory of a thread's history, however long it is sampled.
const MAX_OBSERVATIONS: usize = 64;

/// All that a recording keeps of one thread.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadRecord {
    pub info: ThreadInfo,
    /// Exact, over every sample.
    pub stacks: BTreeMap<StackId, StackCount>,
    /// Oldest first. The first sample and the last are always kept as they were.
    pub history: Vec<Observation>,
    /// The thread was not in its process's last sample.
    pub exited: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackCount {
    pub samples: u64,
    /// Those in which the thread was running.
    pub on_cpu: u64,
    /// The time that lies nearer to these samples than to the thread's others: off a CPU, and on one.
    pub time: [Duration; 2],
}

/// Successive samples of a thread, of which the last is kept. Counters are totals, so the rest can be spared.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// When the thread was first seen exactly as in `sample`.
    pub since: Option<Duration>,
    /// When it was last seen so.
    pub until: Option<Duration>,
    /// Including earlier, different samples that were merged into this one.
    pub samples: u64,
    pub sample: ThreadSample,
}

impl ThreadRecord {
    pub(crate) fn new(info: ThreadInfo) -> Self {
        // Most threads of a large job, and all of a dump, never have a second observation.
        Self {
            info,
            stacks: BTreeMap::new(),
            history: Vec::with_capacity(1),
            exited: false,
        }
    }

    pub fn latest(&self) -> Option<&ThreadSample> {
        self.history.last().map(|observation| &observation.sample)
    }

    pub fn most_frequent_stack(&self) -> Option<StackId> {
        self.stacks
            .iter()
            .max_by_key(|(_, count)| count.samples)
            .map(|(&stack, _)| stack)
    }

    pub(crate) fn add(&mut self, time: Option<Duration>, sample: &ThreadSample) {
        self.exited = false;
        let count = self.stacks.entry(sample.stack).or_default();
        count.samples += 1;
        count.on_cpu += u64::from(sample.scheduler == SchedulerState::Running);
        if let Some((last, gap)) = self
            .history
            .last()
            .and_then(|last| Some((last, time?.saturating_sub(last.until?))))
        {
            for end in [&last.sample, sample] {
                let times = &mut self.stacks.entry(end.stack).or_default().time;
                let time = &mut times[usize::from(end.scheduler == SchedulerState::Running)];
                *time = time.saturating_add(gap / 2);
            }
        }

        if let Some(last) = self
            .history
            .last_mut()
            .filter(|last| last.sample == *sample)
        {
            last.until = time;
            last.samples += 1;
            return;
        }
        if self.history.len() == MAX_OBSERVATIONS {
            self.merge_smallest_neighbours();
        }
        self.history.push(Observation {
            since: time,
            until: time,
            samples: 1,
            sample: sample.clone(),
        });
    }

    fn merge_smallest_neighbours(&mut self) {
        let history = &mut self.history;
        // Smallest for their age, so that the recent past stays sharp however long the run is.
        let mut age = 0;
        let sizes = (1..history.len() - 1).rev().map(|index| {
            age += history[index + 1].samples;
            (
                index,
                (history[index].samples + history[index + 1].samples) as f64 / age as f64,
            )
        });
        if let Some((index, _)) = sizes.min_by(|(_, one), (_, other)| one.total_cmp(other)) {
            let earlier = history.remove(index);
            history[index].samples += earlier.samples;
        }
    }

    /// Renumbers the stacks, as when recordings merge.
    pub(crate) fn renumber_stacks(&mut self, ids: &[StackId]) {
        for (stack, count) in std::mem::take(&mut self.stacks) {
            let total = self.stacks.entry(ids[stack.index()]).or_default();
            total.samples += count.samples;
            total.on_cpu += count.on_cpu;
            total.time = [0, 1].map(|side| total.time[side].saturating_add(count.time[side]));
        }
        for observation in &mut self.history {
            observation.sample.stack = ids[observation.sample.stack.index()];
        }
    }
}
