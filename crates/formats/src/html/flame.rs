//! The tree of calls of the flame graph. The page sums up the samples itself, for the threads that a search keeps.

use hangprobe_model::{FrameKind, StackId, ThreadId, short_name};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Report;
use crate::profile::{LaneKey, Numbering, Paths, ProfileNode};
use crate::{Options, labels};

#[derive(Serialize)]
pub struct Flame {
    functions: Vec<Function>,
    /// A parent and a function each. Node 0 is the root, which is not listed. A parent comes before its children.
    nodes: Vec<(usize, usize)>,
    starts_on_cpu: bool,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Function {
    name: String,
    whole: String,
    kind: Option<FrameKind>,
}

/// The node at which each stack of a thread ends.
pub struct Leaves {
    /// For each thread, the node below which its stacks start.
    roots: Vec<usize>,
    nodes: FxHashMap<(usize, StackId), usize>,
}

impl Leaves {
    pub fn of(&self, thread: ThreadId, stack: StackId) -> usize {
        self.nodes[&(self.roots[thread.index()], stack)]
    }
}

pub fn flame(report: &Report, options: &Options) -> (Flame, Leaves) {
    let recording = report.recording;
    let (mut functions, mut nodes) = (Numbering::default(), Numbering::default());
    let mut paths = Paths::new(&recording.catalog, options, labels::qualified_function);
    let (mut lanes, mut roots) = (FxHashMap::default(), Vec::new());
    let mut stacks = Numbering::default();
    for (index, thread) in recording.threads.iter().enumerate() {
        let key = LaneKey::of(
            recording,
            ThreadId::from_index(index),
            options.profile.split,
        );
        let root = *lanes.entry(key).or_insert_with(|| {
            let lane = key.lane(recording, &report.labels);
            lane.roots().fold(0, |parent, name| {
                1 + nodes.number((
                    parent,
                    functions.number(function(&ProfileNode::remark(name))),
                ))
            })
        });
        roots.push(root);
        for (&stack, _) in thread.stacks.iter() {
            stacks.number((root, stack, paths.of(stack)));
        }
    }

    let (sites, paths) = paths.finish();
    let by_site: Vec<_> = (sites.iter())
        .map(|site| functions.number(function(site)))
        .collect();
    let leaf = |(root, stack, path): (usize, StackId, usize)| {
        let child = |parent, &site: &usize| 1 + nodes.number((parent, by_site[site]));
        ((root, stack), paths[path].iter().fold(root, child))
    };
    let leaves = Leaves {
        roots,
        nodes: stacks.into_items().into_iter().map(leaf).collect(),
    };
    let flame = Flame {
        functions: functions.into_items(),
        nodes: nodes.into_items(),
        starts_on_cpu: options.profile.on_cpu,
    };
    (flame, leaves)
}

fn function(site: &ProfileNode) -> Function {
    let mut short = site.clone();
    match site.kind {
        Some(FrameKind::Python) => short.name = labels::python_name(&site.name),
        Some(_) => short.name = short_name(&site.name),
        None => {}
    }
    Function {
        name: short.label(),
        whole: site.label(),
        kind: site.kind,
    }
}
