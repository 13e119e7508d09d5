//! Chooses the further processes that are sampled because a wait leads to them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hangprobe_analyze::{Awaited, Rules, awaited};
use hangprobe_attach::identify;
use hangprobe_formats::command;
use hangprobe_model::{Followed, ProcessId, ProcessInfo, Recording};

use crate::select::{Selection, is_hangprobe};

/// In one recording. A pool that is larger is not sampled in part, since the rest might be at work.
const MAX_DESCENDANTS: usize = 256;
const MAX_OUTSIDE: usize = 32;
/// To look for waits takes an analysis, which may have this part of the time.
const PERIOD_PER_COST: u32 = 50;
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct Follower {
    next: Option<Instant>,
    /// So that one that cannot be sampled is tried once.
    tried: BTreeSet<u32>,
    /// Those whose waits lead to too many processes.
    given_up: BTreeSet<u32>,
    descendants: usize,
    outside: usize,
}

/// What one process's waits lead to.
pub struct Lead {
    /// Such as `train.py (pid 4242)`.
    pub waiter: String,
    pub processes: Vec<ProcessInfo>,
    /// How many there were, if too many to sample.
    pub too_many: Option<usize>,
}

impl Follower {
    /// The waits that have lasted for `window`, and that lead to processes which are not sampled yet.
    pub fn leads(&mut self, recording: &Recording, rules: &Rules, window: Duration) -> Vec<Lead> {
        let start = Instant::now();
        if self.next.is_some_and(|next| start < next) || recording.observed() < Some(window) {
            return Vec::new();
        }
        let all = awaited(recording, rules, window);
        let cost = start.elapsed() * PERIOD_PER_COST;
        let lead = |(process, awaited): (ProcessId, _)| {
            self.lead(recording, &recording[process].info, awaited)
        };
        let leads: Vec<_> = all.into_iter().filter_map(lead).collect();
        // A chain is followed to its end promptly, and a job that works is asked ever less often.
        let patience = recording.observed().unwrap_or_default();
        let period = if leads.is_empty() {
            cost.min(patience / 2)
        } else {
            Duration::ZERO
        };
        self.next = Some(Instant::now() + period.max(window / 2));
        leads
    }

    fn lead(
        &mut self,
        recording: &Recording,
        waiter: &ProcessInfo,
        awaited: Awaited,
    ) -> Option<Lead> {
        let live = || {
            recording
                .processes
                .iter()
                .filter(|process| !process.exited)
                .map(|process| &process.info)
        };
        let sampled: BTreeSet<_> = live().filter_map(|info| info.pid).collect();
        let is_new =
            |pid: &u32| !sampled.contains(pid) && !self.tried.contains(pid) && !is_hangprobe(*pid);
        let named: Vec<_> = awaited.pids.into_iter().filter(is_new).collect();
        if named.is_empty() && !awaited.descendants || self.given_up.contains(&waiter.pid?) {
            return None;
        }
        let members = live()
            .filter(|info| !info.is_outside_job())
            .filter_map(|info| info.pid);
        let job = if named.is_empty() {
            BTreeSet::new()
        } else {
            BTreeSet::from_iter(tree(members.collect()))
        };
        let (mut inside, mut outside): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|pid| job.contains(pid));
        if awaited.descendants {
            let list = if waiter.is_outside_job() {
                &mut outside
            } else {
                &mut inside
            };
            list.extend(tree(vec![waiter.pid?]));
        }
        let [inside, outside] = [tree(inside), outside]
            .map(|pids| BTreeSet::from_iter(pids.into_iter().filter(is_new)));
        let count = inside.len() + outside.len();
        self.tried.extend(inside.iter().chain(&outside));
        let fits = self.descendants + inside.len() <= MAX_DESCENDANTS
            && self.outside + outside.len() <= MAX_OUTSIDE;
        let mut processes = Vec::new();
        if !fits {
            self.given_up.insert(waiter.pid?);
        } else {
            (self.descendants, self.outside) = (
                self.descendants + inside.len(),
                self.outside + outside.len(),
            );
            let selection = Selection {
                pids: inside.into_iter().collect(),
                ..Selection::default()
            };
            let inside = selection
                .resolve()
                .unwrap_or_default()
                .into_iter()
                .flatten();
            let inside = inside.map(|info| (info, Followed::Descendant));
            let outside = outside
                .into_iter()
                .flat_map(identify)
                .map(|info| (info, Followed::Outside));
            processes.extend(inside.chain(outside).map(|(info, followed)| ProcessInfo {
                host: waiter.host.clone(),
                followed: Some(followed),
                ..info
            }));
        }
        (count > 0).then(|| Lead {
            waiter: name(waiter),
            processes,
            too_many: (!fits).then_some(count),
        })
    }
}

/// These and their descendants.
fn tree(pids: Vec<u32>) -> Vec<u32> {
    let selection = Selection {
        pids,
        tree: true,
        ..Selection::default()
    };
    selection.current_pids()
}

fn name(process: &ProcessInfo) -> String {
    let command = command(process).unwrap_or_else(|| "a process".to_owned());
    format!("{command} (pid {})", process.pid.unwrap_or_default())
}

impl Lead {
    /// Tells the user what was done, once `processes` holds only those that could be sampled.
    pub fn note(&self) -> Option<String> {
        let waiter = &self.waiter;
        if let Some(count) = self.too_many {
            return Some(format!(
                "the waits of {waiter} lead to {count} more processes, too many to sample unasked: give their pids, or --tree"
            ));
        }
        let mut names: Vec<_> = self.processes.iter().take(MAX_NAMED).map(name).collect();
        if self.processes.len() > MAX_NAMED {
            names.push(format!("{} more", self.processes.len() - MAX_NAMED));
        }
        let names = names.join(", ");
        (!names.is_empty())
            .then(|| format!("followed the wait of {waiter}, and also sampled {names}"))
    }
}
