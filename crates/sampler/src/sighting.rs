//! One look at one thread, and how it becomes a stack of named frames.

use hangprobe_attach::{KernelFrame, Sleeper, StackCopy};
use hangprobe_model::{Counters, SchedulerState, StackId};
use hangprobe_python::ThreadStack;
use hangprobe_symbols::Site;
use hangprobe_unwind::Walk;
use rustc_hash::FxHashMap;

use crate::book::Book;
use crate::observer::Observer;

pub(crate) struct Sighting {
    pub scheduler: SchedulerState,
    pub counters: Counters,
    pub sleeper: Option<Sleeper>,
    /// Without frames where the thread could not be read.
    pub walk: Walk,
    /// Holds all that the walk read.
    pub stack: StackCopy,
    pub python: Option<ThreadStack>,
}

impl Observer {
    /// The stack of each sighting.
    pub fn name(
        &mut self,
        sightings: &[Option<Sighting>],
        book: &mut Book,
    ) -> Vec<Option<StackId>> {
        let mut distinct: Vec<&Sighting> = Vec::new();
        let mut by_outline = FxHashMap::default();
        let mut index_of = |sighting| {
            let index = *by_outline
                .entry(Sighting::outline(sighting))
                .or_insert(distinct.len());
            if distinct
                .get(index)
                .is_some_and(|other| other.names_the_same(sighting))
            {
                return index;
            }
            distinct.push(sighting);
            distinct.len() - 1
        };
        let indexes: Vec<_> = sightings
            .iter()
            .map(|sighting| sighting.as_ref().map(&mut index_of))
            .collect();

        book.symbolizer.prepare(
            &distinct
                .iter()
                .flat_map(|sighting| sighting.sites())
                .cloned()
                .collect::<Vec<_>>(),
        );
        let stacks: Vec<_> = distinct
            .into_iter()
            .map(|sighting| self.stack_of(sighting, book))
            .collect();
        indexes
            .into_iter()
            .map(|index| Some(stacks[index?]))
            .collect()
    }

    fn stack_of(&mut self, sighting: &Sighting, book: &mut Book) -> StackId {
        let Book {
            symbolizer,
            catalog,
            ..
        } = &mut *book;
        let named: Vec<_> = sighting
            .sites()
            .map(|site| symbolizer.frames(site, catalog).to_vec())
            .collect();
        let mut stack = self.python.weave(sighting, &named, catalog);
        stack.frames.splice(
            0..0,
            sighting
                .kernel_frames()
                .iter()
                .map(|frame| book.kernel_frame(frame)),
        );
        book.catalog.add_stack(stack)
    }
}

impl Sighting {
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
