//! How much each of a thread's stacks counts in a profile.
//!
//! On a busy machine a sample of a running thread takes longer than one of a sleeper, and ticks are missed meanwhile.
//! Plain counts would then favour sleep, so a sample counts for the time that lies nearest to it.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use hangprobe_model::{Recording, SchedulerState, StackId, ThreadRecord};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    /// Zero for a snapshot or a dump.
    pub nanos: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}

/// By stack, and whether the thread was on a CPU. The samples add up to those that were taken.
pub fn weights(recording: &Recording, thread: &ThreadRecord) -> BTreeMap<(StackId, bool), Weight> {
    let nanos = |nanos: u128| u64::try_from(nanos).unwrap_or(u64::MAX);
    let mut weights = BTreeMap::new();
    for (&stack, count) in thread.stacks.iter() {
        let [off, on] = count.nanos;
        weights.insert(
            (stack, false),
            Weight {
                samples: count.samples - count.on_cpu,
                nanos: off,
            },
        );
        weights.insert(
            (stack, true),
            Weight {
                samples: count.on_cpu,
                nanos: on,
            },
        );
    }
    // The first sample and the last have a neighbour on one side only.
    let period = recording[thread.info.process].period();
    for end in [thread.history.first(), thread.history.last()]
        .into_iter()
        .flatten()
    {
        let key = (end.stack, end.scheduler == SchedulerState::Running);
        *weights.entry(key).or_default() += Weight {
            samples: 0,
            nanos: nanos(period.as_nanos() / 2),
        };
    }
    weights.retain(|_, weight| weight.samples > 0);
    if recording
        .schedule
        .is_some_and(|schedule| schedule.missed_ticks > 0)
    {
        share_out(weights.values_mut().collect());
    }
    weights
}

/// Deals the samples out again in proportion to time. Whatever was seen keeps one.
fn share_out(weights: Vec<&mut Weight>) {
    let samples: u64 = weights.iter().map(|weight| weight.samples).sum();
    let time: f64 = weights.iter().map(|weight| weight.nanos as f64).sum();
    let claim = |weight: &Weight| (weight.nanos as f64 / time * samples as f64 - 1.0).max(0.0);
    let claims: f64 = weights.iter().map(|weight| claim(weight)).sum();
    if claims == 0.0 {
        return;
    }
    let spare = (samples - weights.len() as u64) as f64;
    // Rounding the running total keeps the errors from adding up.
    let (mut claimed, mut dealt) = (0.0, 0);
    for weight in weights {
        claimed += claim(weight);
        let due = (claimed / claims * spare).round() as u64;
        weight.samples = 1 + due - dealt;
        dealt = due;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_follow_time_and_keep_their_sum() {
        let mut weights =
            [(60, 500), (39, 499), (1, 1)].map(|(samples, nanos)| Weight { samples, nanos });
        share_out(weights.iter_mut().collect());
        assert_eq!(weights.map(|weight| weight.samples), [50, 49, 1]);
    }
}
