//! Reads from the interpreter's objects whom a thread waits for, the tasks of its event loop, and why it is exiting.

mod event_loop;
mod exit;
mod task_groups;
mod waits;

use std::cell::RefCell;
use std::sync::Arc;

use hangprobe_model::{FrameKind, Owner, PythonState, StackId, ThreadSample};
use rustc_hash::FxHashMap;

use super::probe::{Look, Probe};
use super::tools::Tools;
use event_loop::LoopReader;
use exit::ExitReader;
use waits::WaitReader;

#[derive(Default)]
pub(super) struct PythonObjectProbe {
    wait: WaitReader,
    event_loop: LoopReader,
    exit: ExitReader,
    /// For the latest stack: see [`frames_inside_uvloop`].
    uvloop: Option<(StackId, Option<usize>)>,
    last: Option<Arc<PythonState>>,
}

/// One thread in one sample.
struct Scene<'a> {
    look: &'a Look<'a>,
    tools: &'a Tools<'a>,
    uvloop: Option<usize>,
    /// A snapshot has no later sample to wait for.
    is_process_first: bool,
    owners: RefCell<FxHashMap<u32, Option<Owner>>>,
}

impl Probe for PythonObjectProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let python = &mut tools.decoder.python;
        let is_process_first = python.begin_round(look.time);
        if python.code().is_none()
            || look.unwound.python.is_none() && !look.is_main && self.last.is_none()
        {
            return;
        }
        self.uvloop.take_if(|(stack, _)| *stack != look.stack.id);
        let find = || (look.stack.id, frames_inside_uvloop(look, tools));
        let scene = Scene {
            look,
            uvloop: self.uvloop.get_or_insert_with(find).1,
            tools,
            is_process_first,
            owners: RefCell::default(),
        };
        let wait = self.wait.follow(&scene, sample);
        let state = PythonState {
            wait: wait.map(|(wait, details)| {
                sample.wait = Some(wait);
                details
            }),
            event_loop: self.event_loop.follow(&scene),
            exit: self.exit.follow(&scene),
        };
        if self.last.as_deref() != Some(&state) {
            self.last = (state != PythonState::default()).then(|| Arc::new(state));
        }
        sample.python = self.last.clone();
    }
}

impl Scene<'_> {
    /// `tid` is of the process's own namespace.
    fn owner(&self, tid: u32) -> Option<Owner> {
        let find = || self.tools.decoder.target.clone().owner(tid);
        let mut owners = self.owners.borrow_mut();
        owners.entry(tid).or_insert_with(find).clone()
    }

    fn live_threads(&self, tids: &[u32]) -> Vec<Owner> {
        let owners = tids.iter().filter_map(|&tid| self.owner(tid));
        owners
            .filter(|owner| matches!(owner, Owner::Thread { .. }))
            .collect()
    }
}

/// The number of Python frames that uvloop has called, if the thread is in it.
fn frames_inside_uvloop(look: &Look, tools: &Tools) -> Option<usize> {
    let (frames, catalog) = (&look.stack.frames, &tools.shared.event_writer().catalog);
    let outermost = frames.iter().rposition(|frame| {
        (catalog.module_of(frame)).is_some_and(|module| module.path.contains("/uvloop/loop."))
    })?;
    let inside = frames[..outermost].iter();
    Some(inside.filter(|it| it.kind == FrameKind::Python).count())
}
