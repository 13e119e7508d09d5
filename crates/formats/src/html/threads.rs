//! Every process and thread of the recording, so that a search can find each and narrow the views to it.

use std::collections::BTreeMap;

use hangprobe_model::{ProcessId, Recording, ThreadGroup, ThreadId, ThreadState};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::flame::Leaves;
use super::variables::FrameVariables;
use super::{Report, TextId, Texts, stacks};
use crate::labels;
use crate::profile::Numbering;
use crate::weights::weights;

#[derive(Serialize)]
pub struct Process(
    /// Its pid.
    Option<u32>,
    /// The rank that it is or helps.
    Option<u32>,
    /// Whether it only helps that rank.
    u8,
    /// Its host.
    TextId,
    /// The name to show.
    TextId,
    /// All its names.
    TextId,
);

/// The first three have an entry for each thread. A large job has a million threads, so they are kept short.
#[derive(Serialize)]
pub struct Threads {
    /// These two hold the difference from the thread before. A thread without an id has 0.
    processes: Vec<i64>,
    tids: Vec<i64>,
    /// Indexes into `kinds`.
    kind_of: Vec<usize>,
    kinds: Vec<Kind>,
}

/// All else that is known of a thread. The threads of a large job mostly share a few of these.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct Kind(
    /// The name to show.
    TextId,
    /// All its names.
    TextId,
    /// Its group's card.
    Option<usize>,
    /// Its row of the timeline.
    Option<usize>,
    /// Its own stack and activity.
    Option<(usize, TextId)>,
    /// Whether it is idle.
    u8,
    Vec<Samples>,
    Vec<FrameVariables>,
);

/// A stack, its node of the flame graph, its samples, and those of them that were on a CPU.
type Samples = (usize, usize, u64, u64);

/// What the other views have for each thread.
pub struct Parts {
    pub lanes: Vec<Option<usize>>,
    pub leaves: Leaves,
    pub variables: FxHashMap<ThreadId, Vec<FrameVariables>>,
}

pub fn processes(recording: &Recording, texts: &mut Texts) -> Vec<Process> {
    let process = |id: ProcessId| {
        let info = &recording[id].info;
        let names = [&info.program, &info.script, &info.title].map(|name| name.as_deref());
        let names: Vec<_> = names.into_iter().flatten().collect();
        let rank = info.rank.as_ref();
        Process(
            info.pid,
            rank.map(|rank| rank.number),
            rank.is_some_and(|rank| rank.helper).into(),
            texts.add(info.host.as_deref().unwrap_or_default()),
            texts.add(labels::program(recording, id).unwrap_or_default()),
            texts.add(&names.join(" ")),
        )
    };
    (0..recording.processes.len())
        .map(ProcessId::from_index)
        .map(process)
        .collect()
}

pub fn threads<'a>(
    report: &Report<'a>,
    mut parts: Parts,
    stacks: &mut stacks::Builder<'a>,
    texts: &mut Texts,
) -> Threads {
    let (recording, catalog) = (report.recording, &report.recording.catalog);
    let mut kinds = Numbering::default();
    let kind = |index: usize| {
        let id = ThreadId::from_index(index);
        let thread = &recording[id];
        let names = [&thread.info.name, &thread.info.python_name].map(|name| name.as_deref());
        let names: Vec<_> = names.into_iter().flatten().collect();
        let own = report.diagnosis[id].summary.as_ref().map(|summary| {
            let alone = ThreadGroup::of_one(id, report.diagnosis[id].state, summary);
            let activity = texts.add(&report.words.group_activity(&alone));
            (stacks.of_group(catalog, &alone, texts), activity)
        });
        let mut counts = BTreeMap::<(usize, usize), (u64, u64)>::new();
        for ((stack, is_running), weight) in weights(recording, thread) {
            let key = (
                stacks.of_sample(catalog, stack, texts),
                parts.leaves.of(id, stack),
            );
            let (all, on_cpu) = counts.entry(key).or_default();
            *all += weight.samples;
            *on_cpu += if is_running { weight.samples } else { 0 };
        }
        let samples = |((stack, node), (all, on_cpu))| (stack, node, all, on_cpu);
        kinds.number(Kind(
            texts.add(report.labels.thread_name(thread).unwrap_or_default()),
            texts.add(&names.join(", ")),
            report.group_of[index],
            parts.lanes[index],
            own,
            (report.diagnosis[id].state == ThreadState::Idle).into(),
            counts.into_iter().map(samples).collect(),
            parts.variables.remove(&id).unwrap_or_default(),
        ))
    };
    let infos = || recording.threads.iter().map(|thread| &thread.info);
    Threads {
        processes: differences(infos().map(|info| info.process.0)),
        tids: differences(infos().map(|info| info.tid.unwrap_or(0))),
        kind_of: (0..recording.threads.len()).map(kind).collect(),
        kinds: kinds.into_items(),
    }
}

fn differences(numbers: impl Iterator<Item = u32>) -> Vec<i64> {
    let mut last = 0;
    let difference = |number| number - std::mem::replace(&mut last, number);
    numbers.map(i64::from).map(difference).collect()
}
