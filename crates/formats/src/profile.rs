//! The samples that an export shows, merged by function. All the exports draw on this, so that they agree.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hash;

use hangprobe_model::{
    Catalog, Diagnosis, Frame, FrameId, FrameKind, ModuleId, ProcessId, Recording, StackId,
    ThreadId, ThreadState,
};
use rustc_hash::FxHashMap;

use crate::labels::{self, Labels};
use crate::weights::{Weight, weights};
use crate::{Options, plain};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProfileOptions {
    /// Only samples in which the thread was running.
    pub on_cpu: bool,
    pub without_idle: bool,
    pub split: Option<Split>,
    /// Tell the lines of a function apart.
    pub lines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Thread,
    /// By process, for those that are not ranks.
    Rank,
}

/// A function, or a line of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProfileNode {
    pub name: String,
    pub module: Option<ModuleId>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// `None` for a remark that stands where frames are missing.
    pub kind: Option<FrameKind>,
}

/// One part of a split profile, or the whole of another.
#[derive(Debug, Default)]
pub struct Lane {
    pub process: Option<String>,
    pub thread: Option<String>,
    /// By index into [`Profile::paths`].
    pub tallies: BTreeMap<usize, Weight>,
}

/// All its text is plain.
#[derive(Debug)]
pub struct Profile {
    pub title: String,
    pub sites: Vec<ProfileNode>,
    /// Indexes into `sites`, outermost first. Never empty.
    pub paths: Vec<Vec<usize>>,
    pub lanes: Vec<Lane>,
}

impl ProfileNode {
    pub fn remark(text: &str) -> Self {
        Self {
            name: text.to_owned(),
            ..Self::default()
        }
    }

    /// `step (solver.c:12)`, or just the name.
    pub fn label(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => {
                format!("{} ({}:{line})", self.name, labels::file_name(file))
            }
            _ => self.name.clone(),
        }
    }
}

impl Lane {
    /// What stands below the lane's stacks in a flame graph.
    pub fn roots(&self) -> impl Iterator<Item = &str> {
        self.process.iter().chain(&self.thread).map(String::as_str)
    }
}

/// Which lane a thread's samples go to. Lanes are in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneKey(Option<u32>, Option<ProcessId>, Option<ThreadId>);

impl LaneKey {
    pub fn of(recording: &Recording, thread: ThreadId, split: Option<Split>) -> Self {
        let process = recording[thread].info.process;
        let rank = recording[process].info.rank.as_ref().map(|it| it.number);
        match split {
            None => Self(None, None, None),
            Some(Split::Rank) => Self(rank, rank.is_none().then_some(process), None),
            Some(Split::Thread) => Self(rank, Some(process), Some(thread)),
        }
    }

    /// It has no samples yet.
    pub fn lane(self, recording: &Recording, labels: &Labels) -> Lane {
        let process = match self {
            Self(_, _, Some(_)) if recording.processes.len() == 1 => None,
            Self(_, Some(process), _) => Some(plain(&labels.process(process)).into_owned()),
            Self(rank, None, _) => rank.map(|rank| format!("rank {rank}")),
        };
        Lane {
            process,
            thread: self.2.map(|id| plain(&labels.thread(id)).into_owned()),
            ..Lane::default()
        }
    }
}

impl Profile {
    pub fn new(recording: &Recording, report: &Diagnosis, options: &Options) -> Self {
        let ProfileOptions {
            on_cpu,
            without_idle,
            split,
            ..
        } = options.profile;
        let labels = Labels::new(recording);
        let mut paths = Paths::new(&recording.catalog, options, labels::function);
        let mut lanes = BTreeMap::<_, Lane>::new();

        for (index, thread) in recording.threads.iter().enumerate() {
            if without_idle && report.threads[index].state == ThreadState::Idle {
                continue;
            }
            let key = LaneKey::of(recording, ThreadId::from_index(index), split);
            for ((stack, is_running), weight) in weights(recording, thread) {
                if is_running || !on_cpu {
                    let lane = (lanes.entry(key)).or_insert_with(|| key.lane(recording, &labels));
                    *lane.tallies.entry(paths.of(stack)).or_default() += weight;
                }
            }
        }
        let (sites, paths) = paths.finish();
        Self {
            title: plain(&labels.job(report)).into_owned(),
            sites,
            paths,
            lanes: lanes.into_values().collect(),
        }
    }

    /// Whether every sample stands for a known time.
    pub fn is_timed(&self) -> bool {
        self.lanes
            .iter()
            .flat_map(|lane| lane.tallies.values())
            .all(|weight| weight.nanos > 0)
    }
}

pub type Namer = for<'a> fn(&Catalog, &'a Frame) -> Cow<'a, str>;

/// Numbers the distinct paths of functions that stacks have.
pub struct Paths<'a> {
    catalog: &'a Catalog,
    options: &'a Options,
    name: Namer,
    sites: Numbering<ProfileNode>,
    paths: Numbering<Vec<usize>>,
    by_frame: Vec<Option<usize>>,
    by_stack: Vec<Option<usize>>,
}

impl<'a> Paths<'a> {
    pub fn new(catalog: &'a Catalog, options: &'a Options, name: Namer) -> Self {
        let (by_frame, by_stack) = (
            vec![None; catalog.frames().len()],
            vec![None; catalog.stacks().len()],
        );
        Self {
            catalog,
            options,
            name,
            sites: Numbering::default(),
            paths: Numbering::default(),
            by_frame,
            by_stack,
        }
    }

    pub fn of(&mut self, id: StackId) -> usize {
        if let Some(path) = self.by_stack[id.index()] {
            return path;
        }
        let (catalog, stack) = (self.catalog, &self.catalog[id]);
        let hide_plumbing = !self.options.all
            && catalog
                .frames_of(id)
                .any(|frame| frame.kind == FrameKind::Python);
        let remark = match stack {
            _ if stack.frames.is_empty() => Some("[no native stack]"),
            _ if stack.end.is_cut() => Some("[callers unknown]"),
            _ => (!stack.unplaced_python.is_empty()).then_some("[native stack]"),
        };
        let mut path: Vec<_> = stack
            .unplaced_python
            .iter()
            .rev()
            .map(|&frame| self.site_of(frame))
            .collect();
        path.extend(remark.map(|name| self.sites.number(ProfileNode::remark(name))));
        for &frame in stack.frames.iter().rev() {
            if !(hide_plumbing
                && catalog[frame].plumbing
                && catalog[frame].kind != FrameKind::Python)
            {
                path.push(self.site_of(frame));
            }
        }
        *self.by_stack[id.index()].insert(self.paths.number(path))
    }

    /// See [`Profile::sites`] and [`Profile::paths`].
    pub fn finish(self) -> (Vec<ProfileNode>, Vec<Vec<usize>>) {
        (self.sites.into_items(), self.paths.into_items())
    }

    fn site_of(&mut self, id: FrameId) -> usize {
        let frame = &self.catalog[id];
        let site = || {
            site(
                &(self.name)(self.catalog, frame),
                frame,
                self.options.profile.lines,
            )
        };
        *self.by_frame[id.index()].get_or_insert_with(|| self.sites.number(site()))
    }
}

fn site(name: &str, frame: &Frame, lines: bool) -> ProfileNode {
    ProfileNode {
        name: plain(name).into_owned(),
        module: frame.module,
        file: frame.file.as_deref().map(|file| plain(file).into_owned()),
        line: frame.line.filter(|_| lines),
        kind: Some(if frame.kind == FrameKind::Inline {
            FrameKind::Native
        } else {
            frame.kind
        }),
    }
}

/// Numbers distinct items from zero, in the order in which they first come.
pub struct Numbering<T>(FxHashMap<T, usize>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> usize {
        let next = self.0.len();
        *self.0.entry(item).or_insert(next)
    }

    pub fn into_items(self) -> Vec<T> {
        let mut items: Vec<_> = self.0.into_iter().collect();
        items.sort_unstable_by_key(|&(_, number)| number);
        items.into_iter().map(|(item, _)| item).collect()
    }
}
