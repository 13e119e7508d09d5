//! Places in the program, which are equal across ranks whatever the addresses and whatever runs beneath a call.

use std::ops::Index;
use std::sync::Arc;

use hangprobe_model::{
    Catalog, FoundBy, Frame, FrameId, FrameKind, Scope, StackEnd, StackId, file_name,
};
use rustc_hash::FxHashMap;

use crate::rules::{Kind, Reader};

/// Ranks that differ only further out than this are taken for alike.
const MAX_CALLERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSiteId(usize);

/// Stands for all frames at the same line of the same function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step(usize);

pub struct CallSite {
    /// The name of the wait that is called here, if any.
    pub call: Option<Arc<str>>,
    pub scope: Scope,
    /// The call is one between two ranks.
    pub awaits_message: bool,
    /// Innermost first: the call's own frame if there is a call, and then the program's.
    pub steps: Vec<(Step, FrameId)>,
    /// The stack ends too early, so the place may be any that begins like this.
    pub is_cut: bool,
    /// Where the user's code is.
    pub place: Option<FrameId>,
}

#[derive(PartialEq, Eq, Hash)]
enum StepKey<'a> {
    Call(Arc<str>),
    Code {
        function: Option<&'a str>,
        file: Option<&'a str>,
        position: Option<u64>,
    },
}

/// A thread's stack, with the frame at which it enters a known wait and the frame of the user's code.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Spot {
    pub stack: StackId,
    pub call: Option<(Arc<str>, Option<usize>)>,
    pub scope: Scope,
    pub awaits_message: bool,
    pub focus: Option<usize>,
    /// Keep the callers of an OpenMP region, which only a main thread has.
    pub is_whole: bool,
}

pub struct CallSites<'a> {
    reader: &'a Reader<'a>,
    sites: Vec<CallSite>,
    by_spot: FxHashMap<Spot, CallSiteId>,
    by_steps: FxHashMap<Vec<Step>, CallSiteId>,
    steps: FxHashMap<StepKey<'a>, Step>,
}

impl<'a> CallSites<'a> {
    pub fn new(reader: &'a Reader<'a>) -> Self {
        let (sites, by_spot, by_steps, steps) = Default::default();
        Self {
            reader,
            sites,
            by_spot,
            by_steps,
            steps,
        }
    }

    pub fn find(&mut self, spot: Spot) -> CallSiteId {
        if let Some(&known) = self.by_spot.get(&spot) {
            return known;
        }
        let site = self.site(&spot);
        let id = *self
            .by_steps
            .entry(site.steps.iter().map(|&(step, _)| step).collect())
            .or_insert_with(|| {
                self.sites.push(site);
                CallSiteId(self.sites.len() - 1)
            });
        self.by_spot.insert(spot, id);
        id
    }

    fn site(
        &mut self,
        Spot {
            stack: id,
            call,
            scope,
            awaits_message,
            focus,
            is_whole,
        }: &Spot,
    ) -> CallSite {
        let (catalog, stack) = (self.reader.catalog, &self.reader.catalog[*id]);
        let first_caller = call
            .as_ref()
            .and_then(|(_, frame)| Some((*frame)? + 1))
            .or(*focus)
            .unwrap_or(0);
        let mut callers: Vec<_> = stack
            .frames
            .iter()
            .chain(&stack.unplaced_python)
            .skip(first_caller)
            .copied()
            .collect();
        // Any thread of a team may run a region's code, and only one of them has the region's callers.
        let in_openmp = |id: &FrameId| self.reader.is(*id, Kind::Team);
        let inside = if call.is_some() {
            0
        } else {
            callers.iter().take_while(|id| in_openmp(id)).count()
        };
        if *is_whole {
            callers.retain(|id| !in_openmp(id));
        } else if let Some(region) = callers[inside..].iter().position(in_openmp) {
            callers.truncate(inside + region);
        }
        // The interpreter reaches one Python line through different native frames as it warms up.
        let is_python = |id: &FrameId| catalog[*id].kind == FrameKind::Python;
        if let Some(innermost) = callers.iter().position(is_python) {
            let outer = callers.split_off(innermost);
            callers.extend(outer.into_iter().filter(is_python));
        }
        callers.retain(|&id| !catalog[id].plumbing && catalog[id].kind != FrameKind::Kernel);
        while callers
            .pop_if(|id| self.reader.is(*id, Kind::Startup))
            .is_some()
        {}
        callers.truncate(MAX_CALLERS);

        let user = focus.and_then(|focus| stack.frames.get(focus)).or(callers
            .first()
            .filter(|&&id| !self.reader.is(id, Kind::System)));
        let entry = call.iter().filter_map(|(name, at)| {
            Some((
                StepKey::Call(name.clone()),
                *stack.frames.get(at.or(*focus)?)?,
            ))
        });
        let keys: Vec<_> = entry
            .chain(
                callers
                    .iter()
                    .map(|&id| (step_key(catalog, &catalog[id]), id)),
            )
            .collect();
        let steps = keys.into_iter().map(|(key, frame)| {
            let next = Step(self.steps.len());
            (*self.steps.entry(key).or_insert(next), frame)
        });
        CallSite {
            call: call.as_ref().map(|(name, _)| name.clone()),
            steps: steps.collect(),
            is_cut: stack.end != StackEnd::Complete,
            place: user.copied(),
            scope: *scope,
            awaits_message: *awaits_message,
        }
    }
}

impl Index<CallSiteId> for CallSites<'_> {
    type Output = CallSite;

    fn index(&self, id: CallSiteId) -> &CallSite {
        &self.sites[id.0]
    }
}

impl CallSite {
    /// Where both are in the same call on the same line: the innermost of this one's callers that differs.
    pub fn fork_from(&self, other: &CallSite) -> Option<FrameId> {
        let step_at = |site: &CallSite| {
            site.steps
                .iter()
                .rfind(|(_, frame)| Some(*frame) == site.place)
                .map(|(step, _)| *step)
        };
        if self.call != other.call || step_at(self) != step_at(other) {
            return None;
        }
        self.steps
            .iter()
            .zip(&other.steps)
            .find(|(ours, theirs)| ours.0 != theirs.0)
            .map(|(ours, _)| ours.1)
    }

    /// Whether this could be `whole`, seen through a stack that ends early.
    pub fn may_be(&self, whole: &CallSite) -> bool {
        let agree = self
            .steps
            .iter()
            .zip(&whole.steps)
            .all(|(ours, theirs)| ours.0 == theirs.0);
        self.is_cut && (agree || self.steps.len() <= 1) || whole.is_cut && agree
    }
}

fn step_key<'a>(catalog: &'a Catalog, frame: &'a Frame) -> StepKey<'a> {
    let function = frame.function.as_deref();
    if let Some((file, line)) = frame.file.as_deref().zip(frame.line) {
        return StepKey::Code {
            function,
            file: Some(file_name(file)),
            position: Some(line.into()),
        };
    }
    // A dump's addresses, and those of generated code, differ from process to process.
    let module = catalog.module_of(frame);
    let position = frame
        .offset
        .filter(|_| module.is_some() && frame.found_by != FoundBy::Dump);
    StepKey::Code {
        function,
        file: module.map(|module| module.file_name()),
        position,
    }
}
