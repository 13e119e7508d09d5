//! Saves a sample as its difference from the one before, since in a hung job next to nothing changes.

use std::time::Duration;

use hangprobe_model::{Counters, Evidence, ProcessId, Sample, StackId, ThreadId, ThreadSample};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The numbers of a thread that only grow, in the order of [`totals`].
type Totals = [u64; 7];

#[derive(Debug, Serialize, Deserialize)]
pub struct Delta {
    process: ProcessId,
    nanos: Option<u64>,
    /// All of the sample's threads, unless they are those of the process's last sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    threads: Option<Vec<ThreadId>>,
    /// Threads in which only the stack and the totals changed: the new stack, and what each total gained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ran: Vec<(ThreadId, StackId, Totals)>,
    /// Threads that are new, or changed in any other way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    changed: Vec<ThreadSample>,
}

/// What the writer and the reader both know from earlier samples.
#[derive(Default)]
pub struct Baseline {
    members: FxHashMap<ProcessId, Vec<ThreadId>>,
    latest: FxHashMap<ThreadId, ThreadSample>,
}

impl Baseline {
    /// For a new part.
    pub fn clear(&mut self) {
        self.members.clear();
        self.latest.clear();
    }

    pub fn encode(&mut self, sample: &Sample) -> Delta {
        let (mut ran, mut changed) = (Vec::new(), Vec::new());
        for now in &sample.threads {
            let before = self.latest.get(&now.thread);
            if before == Some(now) {
                continue;
            }
            match before.and_then(|before| gains(before, now)) {
                Some(gains) => ran.push((now.thread, now.stack, gains)),
                None => changed.push(now.clone()),
            }
            self.latest.insert(now.thread, now.clone());
        }
        let ids = || sample.threads.iter().map(|thread| thread.thread);
        let members = self.members.entry(sample.process).or_default();
        let threads = ids()
            .ne(members.iter().copied())
            .then(|| ids().collect::<Vec<_>>());
        if let Some(threads) = &threads {
            members.clone_from(threads);
        }
        let nanos = sample.time.and_then(|time| time.as_nanos().try_into().ok());
        Delta {
            process: sample.process,
            nanos,
            threads,
            ran,
            changed,
        }
    }

    /// `None` where the delta builds on something that no earlier sample gave.
    pub fn decode(&mut self, delta: Delta) -> Option<Sample> {
        for thread in delta.changed {
            self.latest.insert(thread.thread, thread);
        }
        for (id, stack, gains) in delta.ran {
            let thread = self.latest.get_mut(&id)?;
            *thread = advanced(thread, stack, gains)?;
        }
        let members = self.members.entry(delta.process).or_default();
        if let Some(threads) = delta.threads {
            *members = threads;
        }
        let mut threads = Vec::with_capacity(members.len());
        for id in members {
            threads.push(self.latest.get(id)?.clone());
        }
        Some(Sample {
            process: delta.process,
            time: delta.nanos.map(Duration::from_nanos),
            threads,
        })
    }
}

/// What the totals gained, if that and the stack are all that differs.
fn gains(before: &ThreadSample, now: &ThreadSample) -> Option<Totals> {
    let mut gains = totals(now);
    for (gain, earlier) in gains.iter_mut().zip(totals(before)) {
        *gain = gain.checked_sub(earlier)?;
    }
    (advanced(before, now.stack, gains)? == *now).then_some(gains)
}

fn totals(sample: &ThreadSample) -> Totals {
    let Counters {
        runs,
        sleeps,
        cpu_nanos,
        queued_nanos,
        bytes_read,
        bytes_written,
    } = sample.counters.unwrap_or_default();
    let looks = sample.evidence.map_or(0, |evidence| evidence.looks.into());
    [
        cpu_nanos,
        queued_nanos,
        runs,
        sleeps,
        looks,
        bytes_read,
        bytes_written,
    ]
}

fn advanced(before: &ThreadSample, stack: StackId, gains: Totals) -> Option<ThreadSample> {
    let mut totals = totals(before);
    for (total, gain) in totals.iter_mut().zip(gains) {
        *total = total.checked_add(gain)?;
    }
    let [
        cpu_nanos,
        queued_nanos,
        runs,
        sleeps,
        looks,
        bytes_read,
        bytes_written,
    ] = totals;
    let counters = Counters {
        runs,
        sleeps,
        cpu_nanos,
        queued_nanos,
        bytes_read,
        bytes_written,
    };
    let looks = looks.try_into().ok()?;
    let evidence = before
        .evidence
        .map(|evidence| Evidence { looks, ..evidence });
    Some(ThreadSample {
        stack,
        counters: before.counters.and(Some(counters)),
        evidence,
        ..before.clone()
    })
}
