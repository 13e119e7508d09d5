//! One look at one thread, and how it becomes a stack of named frames.

use hangprobe_attach::{KernelFrame, Sleeper, StackCopy};
use hangprobe_model::{Counters, SchedulerState, StackId};
use hangprobe_python::ThreadStack;
use hangprobe_symbols::Site;
use hangprobe_unwind::Walk;
use rustc_hash::FxHashMap;

use crate::event_writer::EventWriter;
use crate::observer::Observer;

pub(crate) struct UnwoundSample {
    pub scheduler: SchedulerState,
    pub counters: Option<Counters>,
    pub sleeper: Option<Sleeper>,
    /// Without frames where the thread could not be read.
    pub walk: Walk,
    /// Holds all that the walk read.
    pub stack: StackCopy,
    pub python: Option<ThreadStack>,
}

impl Observer {
    /// The stack of each sample.
    pub fn name(
        &mut self,
        unwound_samples: &[Option<UnwoundSample>],
        event_writer: &mut EventWriter,
    ) -> Vec<Option<StackId>> {
        let mut distinct: Vec<&UnwoundSample> = Vec::new();
        let mut by_outline = FxHashMap::default();
        let mut index_of = |unwound| {
            let index = *by_outline
                .entry(UnwoundSample::outline(unwound))
                .or_insert(distinct.len());
            if distinct
                .get(index)
                .is_some_and(|other| other.names_the_same(unwound))
            {
                return index;
            }
            distinct.push(unwound);
            distinct.len() - 1
        };
        let indexes: Vec<_> = unwound_samples
            .iter()
            .map(|unwound| unwound.as_ref().map(&mut index_of))
            .collect();

        event_writer.symbolizer.prepare(
            &distinct
                .iter()
                .flat_map(|unwound| unwound.sites())
                .cloned()
                .collect::<Vec<_>>(),
        );
        let stacks: Vec<_> = distinct
            .into_iter()
            .map(|unwound| self.stack_of(unwound, event_writer))
            .collect();
        indexes
            .into_iter()
            .map(|index| Some(stacks[index?]))
            .collect()
    }

    fn stack_of(&mut self, unwound: &UnwoundSample, event_writer: &mut EventWriter) -> StackId {
        let EventWriter {
            symbolizer,
            catalog,
            ..
        } = &mut *event_writer;
        let named: Vec<_> = unwound
            .sites()
            .map(|site| symbolizer.frames(site, catalog).to_vec())
            .collect();
        let mut stack = self.python.merge(unwound, &named, catalog);
        stack.frames.splice(
            0..0,
            unwound
                .kernel_frames()
                .iter()
                .map(|frame| event_writer.kernel_frame(frame)),
        );
        event_writer.catalog.add_stack(stack)
    }
}

impl UnwoundSample {
    pub fn is_running(&self) -> bool {
        self.scheduler == SchedulerState::Running
    }

    fn sites(&self) -> impl Iterator<Item = &Site> {
        self.walk.frames.iter().map(|frame| &frame.site)
    }

    fn kernel_frames(&self) -> &[KernelFrame] {
        self.sleeper
            .as_ref()
            .map_or(&[], |sleeper| &sleeper.kernel_frames)
    }

    /// Equal for the many threads of a pool, whose stack then need be named only once.
    fn outline(&self) -> u64 {
        self.walk.frames.iter().fold(0, |digest, frame| {
            digest.rotate_left(7) ^ frame.address.value()
        })
    }

    fn names_the_same(&self, other: &Self) -> bool {
        (self.python.is_none() && other.python.is_none())
            && (self.walk.end, self.kernel_frames()) == (other.walk.end, other.kernel_frames())
            && self.sites().eq(other.sites())
    }
}
