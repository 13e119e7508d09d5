//! The groups of threads, with their stacks.

use hangprobe_model::{
    Catalog, Diagnosis, FrameId, FrameKind, RankSet, Recording, StackEnd, ThreadGroup, ThreadState,
    short_name,
};
use serde::Serialize;

use super::owned;
use crate::labels::{self, Labels};
use crate::profile::Numbering;
use crate::words::Words;

#[derive(Serialize)]
pub struct Stacks {
    frames: Vec<Frame>,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Frame {
    name: String,
    whole: String,
    source: String,
    module: String,
    kind: FrameKind,
    doubt: Option<&'static str>,
    plumbing: bool,
}

#[derive(Serialize)]
struct Group {
    who: String,
    /// The ids and names by which a search finds the group.
    members: String,
    ranks: String,
    state: ThreadState,
    activity: String,
    frames: Vec<usize>,
    unplaced: Vec<usize>,
    varying: usize,
    focus: Option<usize>,
    end: Option<&'static str>,
}

pub fn stacks(labels: &Labels, recording: &Recording, report: &Diagnosis) -> Stacks {
    let mut used = Numbering::default();
    let groups = report.groups.iter().map(|group| {
        let stack = &recording.catalog[group.stack];
        let ranks = group
            .threads
            .iter()
            .filter_map(|&id| Some(recording.process_of(id).info.rank.as_ref()?.number));
        let mut number = |frames: &[FrameId]| frames.iter().map(|&id| used.number(id)).collect();
        Group {
            who: owned(&labels.threads(&group.threads, 6)),
            members: members(recording, group),
            ranks: ranks.collect::<RankSet>().to_string(),
            state: group.state,
            activity: owned(&Words::new(recording, report).group_activity(group)),
            frames: number(&stack.frames),
            unplaced: number(&stack.unplaced_python),
            varying: group.varying_frames,
            focus: group.focus,
            end: (stack.end != StackEnd::Complete).then(|| stack.end.explanation()),
        }
    });
    let groups = groups.collect();
    Stacks {
        frames: used
            .into_items()
            .into_iter()
            .map(|id| frame(&recording.catalog, id))
            .collect(),
        groups,
    }
}

fn members(recording: &Recording, group: &ThreadGroup) -> String {
    let mut words = Numbering::default();
    for &id in &group.threads {
        let (thread, process) = (&recording[id].info, &recording.process_of(id).info);
        let ids = [thread.tid, process.pid]
            .into_iter()
            .flatten()
            .map(|id| id.to_string());
        let names = [&thread.name, &thread.python_name, &process.host]
            .into_iter()
            .flatten()
            .map(|name| owned(name));
        for word in ids.chain(names) {
            words.number(word);
        }
    }
    words.into_items().join(" ")
}

fn frame(catalog: &Catalog, id: FrameId) -> Frame {
    let frame = &catalog[id];
    let whole = labels::function(catalog, frame);
    Frame {
        name: owned(&short_name(&whole)),
        whole: owned(&whole),
        source: owned(&labels::source(frame).unwrap_or_default()),
        module: owned(catalog.module_of(frame).map_or("", |module| &module.path)),
        kind: frame.kind,
        doubt: labels::doubt(frame),
        plumbing: frame.plumbing,
    }
}
