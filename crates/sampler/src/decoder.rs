//! Turns registers and stacks into named frames, native and Python, for any [`Target`].

use std::sync::Arc;

use hangprobe_model::{CodeAddress, FoundBy, Maps, Memory, Registers, StackId};
use hangprobe_symbols::{AddressSpace, ModuleCache, Site};
use hangprobe_unwind::{Unwinder, Walk};
use rustc_hash::FxHashMap;

use crate::event_writer::EventWriter;
use crate::python::{Python, find_eval_function};
use crate::target::Target;
use crate::unwound_sample::UnwoundSample;

pub(crate) struct Decoder {
    pub target: Arc<dyn Target>,
    pub space: AddressSpace,
    pub unwinder: Unwinder,
    pub python: Python,
    maps: Arc<Maps>,
}

impl Decoder {
    pub fn new(target: Arc<dyn Target>, modules: Arc<ModuleCache>) -> Self {
        Self {
            space: AddressSpace::new(modules, target.files(), target.memory()),
            unwinder: Unwinder::default(),
            python: Python::new(target.clone()),
            maps: Arc::default(),
            target,
        }
    }

    /// To be called ahead of each sample in which a thread has run.
    pub fn prepare(&mut self) {
        self.use_maps(&self.target.maps());
        self.python.prepare(&mut self.space);
    }

    /// A site in the C library, and one in Python's interpreter. Nearly every stack has frames of those, and their debug
    /// information is slow to load.
    pub fn sure_sites(&mut self) -> Vec<Site> {
        let maps = self.target.maps();
        self.use_maps(&maps);
        let libc = (maps.all().iter()).find(|it| it.executable && it.is_libc());
        let eval = find_eval_function(&mut self.space, &maps).map(|(_, address)| address);
        (libc.map(|code| code.start).into_iter().chain(eval))
            .map(|address| self.space.site(CodeAddress::Exact(address), FoundBy::Cfi))
            .collect()
    }

    /// Sets the mappings against which stacks are unwound.
    pub fn use_maps(&mut self, maps: &Arc<Maps>) {
        if !Arc::ptr_eq(&self.maps, maps) {
            self.maps = maps.clone();
            self.space.set_maps(maps.clone());
        }
    }

    /// `stack` is of the same instant as `registers`.
    pub fn unwind(&mut self, registers: Registers, stack: &dyn Memory) -> Walk {
        self.unwinder.unwind(&mut self.space, registers, stack)
    }

    /// See [`Python::follow_lead`].
    pub fn has_found_python(&mut self) -> bool {
        self.python.follow_lead(&mut self.space)
    }

    pub fn take_notes(&mut self) -> Vec<String> {
        [self.space.take_notes(), self.python.take_notes()].concat()
    }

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
