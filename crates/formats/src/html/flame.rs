//! The profile as a tree of calls.

use hangprobe_model::{Diagnosis, FrameKind, Recording, short_name};
use serde::Serialize;

use crate::Options;
use crate::profile::{Numbering, Profile, ProfileNode, Tally};

#[derive(Serialize)]
pub struct Flame {
    functions: Vec<Function>,
    /// The root comes first, and a parent before its children.
    nodes: Vec<Node>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Function {
    name: String,
    whole: String,
    kind: Option<FrameKind>,
}

/// The parent, the function, and the samples: all, those of threads that are not idle, and those on a CPU.
#[derive(Serialize)]
struct Node(usize, usize, [u64; 3]);

pub fn flame(recording: &Recording, report: &Diagnosis, options: &Options) -> Flame {
    let profile = Profile::new(recording, report, options);
    let mut functions = Numbering::default();
    let mut number = |site: &ProfileNode| {
        let name = site.kind.map_or_else(
            || site.label(),
            |_| {
                ProfileNode {
                    name: short_name(&site.name),
                    ..site.clone()
                }
                .label()
            },
        );
        functions.number(Function {
            name,
            whole: site.label(),
            kind: site.kind,
        })
    };
    let mut nodes = vec![Node(0, number(&ProfileNode::remark("all")), [0; 3])];
    let by_site: Vec<_> = profile.sites.iter().map(&mut number).collect();

    let mut children = Numbering::default();
    for lane in &profile.lanes {
        let roots: Vec<_> = lane
            .roots()
            .map(|root| number(&ProfileNode::remark(root)))
            .collect();
        for (&path, tally) in &lane.tallies {
            let mut parent = 0;
            nodes[0].add(tally);
            for &function in roots
                .iter()
                .chain(profile.paths[path].iter().map(|&site| &by_site[site]))
            {
                let child = 1 + children.number((parent, function));
                if child == nodes.len() {
                    nodes.push(Node(parent, function, [0; 3]));
                }
                nodes[child].add(tally);
                parent = child;
            }
        }
    }
    Flame {
        functions: functions.into_items(),
        nodes,
    }
}

impl Node {
    fn add(&mut self, tally: &Tally) {
        for (total, samples) in
            self.2
                .iter_mut()
                .zip([tally.weight.samples, tally.busy, tally.on_cpu])
        {
            *total += samples;
        }
    }
}
