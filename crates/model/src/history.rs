use std::time::Duration;

use smallvec::SmallVec;

use crate::shared::SharedValues;
use crate::{Catalog, Observation, SchedulerState, StackId, ThreadInfo, ThreadSample};

/// Bounds the memory of a thread's history, however long it is sampled.
const MAX_OBSERVATIONS: usize = 64;

/// All that a recording keeps of one thread.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadRecord {
    pub info: ThreadInfo,
    /// Exact, over every sample.
    pub stacks: StackCounts,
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
    pub nanos: [u64; 2],
}

/// By stack. Most threads have only one, which then needs no allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackCounts(SmallVec<[(StackId, StackCount); 1]>);

impl StackCounts {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&StackId, &StackCount)> {
        self.0.iter().map(|(stack, count)| (stack, count))
    }

    /// A stack that is new to the thread is mostly new to the recording too, and so goes last.
    fn entry(&mut self, stack: StackId) -> &mut StackCount {
        let place = self
            .0
            .binary_search_by_key(&stack, |entry| entry.0)
            .unwrap_or_else(|place| {
                self.0.insert(place, (stack, StackCount::default()));
                place
            });
        &mut self.0[place].1
    }
}

impl StackCount {
    fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.on_cpu += other.on_cpu;
        self.nanos = [0, 1].map(|side| self.nanos[side].saturating_add(other.nanos[side]));
    }

    fn add_time(&mut self, seen: &Observation, more: Duration) {
        let nanos = &mut self.nanos[usize::from(seen.scheduler == SchedulerState::Running)];
        *nanos = nanos.saturating_add(more.as_nanos().try_into().unwrap_or(u64::MAX));
    }
}

impl ThreadRecord {
    pub(crate) fn new(info: ThreadInfo) -> Self {
        // Most threads of a large job, and all of a dump, never have a second observation.
        Self {
            info,
            stacks: StackCounts::default(),
            history: Vec::with_capacity(1),
            exited: false,
        }
    }

    pub fn latest(&self) -> Option<&Observation> {
        self.history.last()
    }

    /// Of those that could be read, if any could.
    pub fn most_frequent_stack(&self, catalog: &Catalog) -> Option<StackId> {
        self.stacks
            .iter()
            .max_by_key(|&(&stack, count)| (!catalog[stack].frames.is_empty(), count.samples))
            .map(|(&stack, _)| stack)
    }

    pub(crate) fn add(
        &mut self,
        time: Option<Duration>,
        sample: &ThreadSample,
        shared: &mut SharedValues,
    ) {
        self.exited = false;
        let seen = Observation::new(time, sample.clone(), |facts| match self.latest() {
            Some(last) if *last.facts == facts => last.facts.clone(),
            _ => shared.facts(facts),
        });
        let count = self.stacks.entry(seen.stack);
        count.samples += 1;
        count.on_cpu += u64::from(seen.scheduler == SchedulerState::Running);
        if let Some(last) = self.history.last_mut() {
            if let Some((now, before)) = time.zip(last.until()) {
                let gap = now.saturating_sub(before);
                for end in [&*last, &seen] {
                    self.stacks.entry(end.stack).add_time(end, gap / 2);
                }
            }
            if last.is_like(&seen) {
                return last.extend(&seen);
            }
        }
        if self.history.len() == MAX_OBSERVATIONS {
            self.merge_smallest_neighbours();
        }
        self.history.push(seen);
    }

    fn merge_smallest_neighbours(&mut self) {
        let history = &mut self.history;
        // Smallest for their age, so that the recent past stays sharp however long the run is.
        let mut age = 0;
        let sizes = (1..history.len() - 1).rev().map(|index| {
            age += history[index + 1].samples();
            (
                index,
                (history[index].samples() + history[index + 1].samples()) as f64 / age as f64,
            )
        });
        if let Some((index, _)) = sizes.min_by(|(_, one), (_, other)| one.total_cmp(other)) {
            let earlier = history.remove(index);
            history[index].count_in(&earlier);
        }
    }

    /// Leaves `other` as if it had never been sampled. `period` is the time between samples.
    pub(crate) fn take_counts(&mut self, other: &mut Self, period: Duration) {
        let Self {
            mut stacks,
            history,
            ..
        } = std::mem::replace(other, Self::new(other.info.clone()));
        // Its first sample and its last have a neighbour on one side only.
        for end in history.first().into_iter().chain(history.last()) {
            stacks.entry(end.stack).add_time(end, period / 2);
        }
        for (stack, count) in stacks.0 {
            self.stacks.entry(stack).add(count);
        }
    }

    /// Renumbers the stacks, as when recordings merge.
    pub(crate) fn renumber_stacks(&mut self, ids: &[StackId]) {
        for (stack, count) in std::mem::take(&mut self.stacks).0 {
            self.stacks.entry(ids[stack.index()]).add(count);
        }
        for observation in &mut self.history {
            observation.stack = ids[observation.stack.index()];
        }
    }
}
