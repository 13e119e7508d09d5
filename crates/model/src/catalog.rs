use std::hash::Hash;
use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Event, Frame, FrameId, Module, ModuleId, Stack, StackId};

/// Every distinct module, frame and stack, once.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    modules: Table<Module>,
    by_build_id: FxHashMap<Arc<str>, ModuleId>,
    frames: Table<Frame>,
    stacks: Table<Stack>,
}

/// How much of a catalog has been sent on as events.
#[derive(Clone, Copy, Debug, Default)]
pub struct CatalogMark {
    modules: usize,
    frames: usize,
    stacks: usize,
}

impl Catalog {
    /// One build under several paths is one module, so that its frames merge across processes and hosts.
    pub fn add_module(&mut self, module: Module) -> ModuleId {
        match module.build_id.clone() {
            Some(id) => *self
                .by_build_id
                .entry(id)
                .or_insert_with(|| ModuleId::from_index(self.modules.add(module))),
            None => ModuleId::from_index(self.modules.add(module)),
        }
    }

    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        FrameId::from_index(self.frames.add(frame))
    }

    pub fn add_stack(&mut self, stack: Stack) -> StackId {
        StackId::from_index(self.stacks.add(stack))
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules.items
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames.items
    }

    pub fn stacks(&self) -> &[Stack] {
        &self.stacks.items
    }

    pub fn module_of(&self, frame: &Frame) -> Option<&Module> {
        frame.module.map(|id| &self[id])
    }

    /// The frames of `stack`, innermost first.
    pub fn frames_of(
        &self,
        stack: StackId,
    ) -> impl DoubleEndedIterator<Item = &Frame> + ExactSizeIterator + Clone {
        self[stack].frames.iter().map(|&id| &self[id])
    }

    /// Appends the events that define what was added since `mark`, and moves `mark` past them.
    pub fn definitions_since(&self, mark: &mut CatalogMark, events: &mut Vec<Event>) {
        events.extend(
            self.modules()[mark.modules..]
                .iter()
                .cloned()
                .map(Event::Module),
        );
        events.extend(
            self.frames()[mark.frames..]
                .iter()
                .cloned()
                .map(Event::Frame),
        );
        events.extend(
            self.stacks()[mark.stacks..]
                .iter()
                .cloned()
                .map(Event::Stack),
        );
        *mark = CatalogMark {
            modules: self.modules().len(),
            frames: self.frames().len(),
            stacks: self.stacks().len(),
        };
    }

    /// Moves in all of `other`, and returns the id here of each of its stacks.
    pub(crate) fn absorb(&mut self, other: &mut Catalog) -> Vec<StackId> {
        other.by_build_id.clear();
        let modules: Vec<_> = other
            .modules
            .drain()
            .map(|module| self.add_module(module))
            .collect();
        let frames: Vec<_> = (other.frames.drain())
            .map(|frame| {
                self.add_frame(Frame {
                    module: frame.module.map(|id| modules[id.index()]),
                    ..frame
                })
            })
            .collect();
        (other.stacks.drain())
            .map(|mut stack| {
                for id in stack.frames.iter_mut().chain(&mut stack.unplaced_python) {
                    *id = frames[id.index()];
                }
                self.add_stack(stack)
            })
            .collect()
    }
}

impl Index<ModuleId> for Catalog {
    type Output = Module;

    fn index(&self, id: ModuleId) -> &Module {
        &self.modules()[id.index()]
    }
}

impl Index<FrameId> for Catalog {
    type Output = Frame;

    fn index(&self, id: FrameId) -> &Frame {
        &self.frames()[id.index()]
    }
}

impl Index<StackId> for Catalog {
    type Output = Stack;

    fn index(&self, id: StackId) -> &Stack {
        &self.stacks()[id.index()]
    }
}

#[derive(Clone, Debug)]
struct Table<T> {
    items: Vec<T>,
    indexes: FxHashMap<T, usize>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            indexes: FxHashMap::default(),
        }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    fn drain(&mut self) -> impl Iterator<Item = T> {
        self.indexes.clear();
        self.items.drain(..)
    }

    fn add(&mut self, item: T) -> usize {
        *self.indexes.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
