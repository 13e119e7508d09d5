//! One look at one thread, and how it becomes a stack of named frames.

use hangprobe_attach::{Sleeper, StackCopy};
use hangprobe_model::{Counters, SchedulerState, StackId};
use hangprobe_python::ThreadStack;
use hangprobe_unwind::Walk;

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
    pub fn name(&mut self, sightings: &[Option<Sighting>], book: &mut Book) -> Vec<Option<StackId>> {
        let frames = sightings.iter().flatten().flat_map(|sighting| &sighting.walk.frames);
        book.symbolizer.prepare(&frames.map(|frame| frame.site.clone()).collect::<Vec<_>>());
        let mut stack_of = |sighting: &Sighting| {
            let Book { symbolizer, catalog, .. } = &mut *book;
            let named: Vec<_> =
                sighting.walk.frames.iter().map(|frame| symbolizer.frames(&frame.site, catalog).to_vec()).collect();
            let mut stack = self.python.weave(sighting, &named, catalog);
            let kernel = sighting.sleeper.iter().flat_map(|sleeper| &sleeper.kernel_frames);
            stack.frames.splice(0..0, kernel.map(|frame| book.kernel_frame(frame)));
            book.catalog.add_stack(stack)
        };
        sightings.iter().map(|sighting| sighting.as_ref().map(&mut stack_of)).collect()
    }
}
