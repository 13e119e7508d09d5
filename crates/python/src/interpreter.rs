use std::sync::Arc;

use hangprobe_model::{Memory, Registers};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::code::CodeCache;
use crate::frames::{Fingerprint, Frames};
use crate::gil::{GilRole, GilState};
use crate::layout::StructLayouts;
use crate::objects::Heap;
use crate::read_cache::{Plan, ReadCache, Torn};
use crate::threads::{Runtime, ThreadState};
use crate::{Objects, Unsupported, Version, names, variables};

/// Plans are also kept for threads that Python does not know, and may outlive them.
const MAX_SPARE_PLANS: usize = 1 << 14;

/// The CPython of one process. Thread ids are those of the process's own namespace.
pub struct Interpreter {
    version: Version,
    layout: StructLayouts,
    runtime: Runtime,
    states: States,
    codes: CodeCache,
    thread_plans: FxHashMap<u32, Plan>,
    variable_plans: FxHashMap<u32, Plan>,
    /// `threading._active` of each interpreter that has one.
    registries: FxHashMap<u64, u64>,
    names: FxHashMap<u32, Arc<str>>,
    names_plan: Plan,
}

/// The thread states, as last listed.
#[derive(Default)]
struct States {
    all: Vec<ThreadState>,
    /// `None` where the list must be read again.
    heads: Option<Vec<ThreadState>>,
    plan: Plan,
}

/// All that Python knew of one thread while it was still.
#[derive(Clone, Debug)]
pub struct ThreadStack {
    pub(crate) frames: Frames,
    /// It is of the same instant as the native stack.
    pub(crate) has_place: bool,
    is_whole: bool,
    pub(crate) tid: u32,
    gils: Vec<GilState>,
    fingerprint: Fingerprint,
}

impl Interpreter {
    /// `symbol` gives addresses in the process, for the module that has the [eval function](crate::EVAL_FUNCTION).
    pub fn open(
        mut symbol: impl FnMut(&str) -> Option<u64>,
        pid: u32,
        memory: &dyn Memory,
    ) -> Result<Self, Unsupported> {
        let version = Version::find(&mut symbol, memory)?;
        let address = symbol("_PyRuntime").ok_or(Unsupported::Corrupt)?;
        Ok(Self {
            version,
            layout: StructLayouts::of(version, address, memory)?,
            runtime: Runtime { address, pid },
            states: States::default(),
            codes: CodeCache::default(),
            thread_plans: FxHashMap::default(),
            variable_plans: FxHashMap::default(),
            registries: FxHashMap::default(),
            names: FxHashMap::default(),
            names_plan: Plan::default(),
        })
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Lists the threads again. Call it ahead of each round of [`read_thread`](Self::read_thread).
    pub fn refresh(&mut self, memory: &dyn Memory) {
        // If it fails here, `read_thread` tries again.
        self.states.list(self.runtime, &self.layout, memory).ok();
        let tids: FxHashSet<_> = self
            .states
            .all
            .iter()
            .filter_map(|state| state.tid)
            .collect();
        self.names.retain(|tid, _| tids.contains(tid));
        self.variable_plans.retain(|tid, _| tids.contains(tid));
        if self.thread_plans.len() > tids.len() + MAX_SPARE_PLANS {
            self.thread_plans.retain(|tid, _| tids.contains(tid));
        }
        // A rehearsal finds out what to fetch, so that even a thread's first stop is short.
        for tid in tids {
            if !self.thread_plans.contains_key(&tid) {
                self.read_thread(tid, memory).ok();
            }
        }
    }

    /// Whether the thread had a state when they were last listed.
    pub fn knows(&self, tid: u32) -> bool {
        self.states.all.iter().any(|state| state.tid == Some(tid))
    }

    /// The frames of every thread, none of which need be still. A thread whose frames were changing is left out.
    pub fn read_all_threads(&mut self, memory: &dyn Memory) -> Vec<ThreadStack> {
        let tids: FxHashSet<_> = (self.states.all.iter())
            .filter_map(|state| state.tid)
            .collect();
        let mut stacks: Vec<_> = (tids.into_iter())
            .filter_map(|tid| (0..3).find_map(|_| self.read_thread(tid, memory).ok())?)
            .collect();
        stacks.sort_by_key(|stack| stack.tid);
        stacks
    }

    /// Reads a thread, which must be still. Gives `None` for one that Python does not know.
    pub fn read_thread(
        &mut self,
        tid: u32,
        memory: &dyn Memory,
    ) -> Result<Option<ThreadStack>, Torn> {
        let Self {
            layout,
            runtime,
            states,
            codes,
            thread_plans,
            ..
        } = self;
        let plan = thread_plans.entry(tid).or_default();
        let mut heap = Heap {
            memory: ReadCache::new(memory, plan),
            layout,
        };
        let mut stack = ThreadStack::read(&mut heap, codes, *runtime, &states.all, tid);
        // Native code may have called into Python, with a new thread state, since the threads were listed.
        let has_frames = matches!(&stack, Ok(Some(stack)) if !stack.frames.frames.is_empty());
        if !has_frames
            && (stack.is_err()
                || states.heads.is_none()
                || runtime.list_heads(&mut heap).ok() != states.heads)
        {
            let listed = states.list(*runtime, layout, memory);
            stack = listed
                .and_then(|()| ThreadStack::read(&mut heap, codes, *runtime, &states.all, tid));
        }
        *plan = heap.memory.into_plan();
        stack
    }

    /// A hash of each variable of those frames whose file `is_wanted`, by value where that can be read.
    pub fn hash_variables(
        &mut self,
        stack: &ThreadStack,
        is_wanted: impl Fn(&str) -> bool,
        with_floats: bool,
        memory: &dyn Memory,
    ) -> Vec<u64> {
        let plan = self.variable_plans.entry(stack.tid).or_default();
        let mut heap = Heap {
            memory: ReadCache::new(memory, plan),
            layout: &self.layout,
        };
        let frames = stack
            .frames
            .frames
            .iter()
            .filter(|frame| is_wanted(&frame.code.texts.file));
        let frames = frames.map(|frame| (frame.link.address, &*frame.code));
        let hashes = variables::hash(&mut heap, frames, with_floats);
        *plan = heap.memory.into_plan();
        hashes
    }

    /// Starts one look at the interpreter's objects.
    pub fn objects<'a>(&self, memory: &'a dyn Memory) -> Objects<'a> {
        Objects::new(memory, self.version, self.layout, self.runtime)
    }

    /// As of the last [`read_names`](Self::read_names).
    pub fn thread_name(&self, tid: u32) -> Option<&Arc<str>> {
        self.names.get(&tid)
    }

    /// No thread need be still: only what two reads agree on is taken.
    pub fn read_names(&mut self, memory: &dyn Memory) {
        let first = self.names_by_pthread(memory);
        let is_news = |state: &ThreadState| {
            let known = state.tid.and_then(|tid| self.names.get(&tid));
            (first.get(&state.pthread))
                .is_some_and(|name| known.is_none_or(|known| **known != **name))
        };
        if !self.states.all.iter().any(is_news) {
            return;
        }
        let second = self.names_by_pthread(memory);
        let agreed = |pthread| {
            first
                .get(pthread)
                .filter(|&name| second.get(pthread) == Some(name))
        };
        let named = self
            .states
            .all
            .iter()
            .filter_map(|state| Some((state.tid?, agreed(&state.pthread)?)));
        self.names
            .extend(named.map(|(tid, name)| (tid, name.as_str().into())));
    }

    fn names_by_pthread(&mut self, memory: &dyn Memory) -> FxHashMap<u64, String> {
        let mut heap = Heap {
            memory: ReadCache::new(memory, &self.names_plan),
            layout: &self.layout,
        };
        let mut names = FxHashMap::default();
        let known = std::mem::take(&mut self.registries);
        for interpreter in self.runtime.interpreters(&mut heap).unwrap_or_default() {
            let registry = known
                .get(&interpreter)
                .copied()
                .or_else(|| names::registry(&mut heap, interpreter).ok());
            if let Some(registry) = registry
                && let Ok(found) = names::read(&mut heap, registry)
            {
                self.registries.insert(interpreter, registry);
                names.extend(found);
            }
        }
        self.names_plan = heap.memory.into_plan();
        names
    }
}

impl States {
    fn list(
        &mut self,
        runtime: Runtime,
        layout: &StructLayouts,
        memory: &dyn Memory,
    ) -> Result<(), Torn> {
        let mut heap = Heap {
            memory: ReadCache::new(memory, &self.plan),
            layout,
        };
        self.heads = None;
        self.all = runtime.thread_states(&mut heap)?;
        self.heads = runtime.list_heads(&mut heap).ok();
        self.plan = heap.memory.into_plan();
        Ok(())
    }
}

impl ThreadStack {
    /// A thread has a state in each interpreter that it has entered.
    fn read(
        heap: &mut Heap,
        codes: &mut CodeCache,
        runtime: Runtime,
        states: &[ThreadState],
        tid: u32,
    ) -> Result<Option<Self>, Torn> {
        let (mut parts, mut gils) = (Vec::new(), Vec::new());
        for state in states.iter().filter(|state| state.tid == Some(tid)) {
            if runtime.thread_state(heap, state.address)? != *state {
                return Err(Torn);
            }
            parts.push(Frames::read(heap, codes, state.address)?);
            gils.extend(GilState::read(heap, runtime, state));
        }
        parts.sort_by_key(Frames::innermost_anchor);
        let joined = parts.into_iter().reduce(|mut inner, outer| {
            inner.frames.extend(outer.frames);
            Frames {
                cut: inner.cut || outer.cut,
                ..inner
            }
        });
        Ok(joined.map(|frames| Self {
            fingerprint: frames.fingerprint(heap),
            frames,
            has_place: true,
            is_whole: true,
            tid,
            gils,
        }))
    }

    /// Marks it as read at another instant than the native stack, so that the two are shown apart.
    pub fn without_place(self) -> Self {
        Self {
            has_place: false,
            ..self
        }
    }

    /// Drops the inner frames that `other` does not have. The innermost that is left may have moved on to another line.
    pub fn keep_frames_shared_with(&mut self, other: &Self) {
        let (own, others) = (&mut self.frames.frames, &other.frames.frames);
        let mut shared = 0;
        for (one, other) in own.iter().rev().zip(others.iter().rev()) {
            if (one.link.address, one.code.serial) != (other.link.address, other.code.serial) {
                break;
            }
            shared += 1;
            if one.offset != other.offset {
                break;
            }
        }
        self.is_whole &= shared == own.len().max(others.len());
        own.drain(..own.len() - shared);
    }

    /// False if the thread was seen in inner frames that are not here.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// `None` for a thread that runs no Python code at present.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        (!self.frames.frames.is_empty()).then_some(self.fingerprint)
    }

    /// From 3.10, an address in the native frame that runs the innermost Python frame.
    pub fn innermost_anchor(&self) -> Option<u64> {
        self.frames.innermost_anchor()
    }

    /// Whether both have the same frames, at the same instructions and with the same variables.
    pub fn has_frames_of(&self, other: &Self) -> bool {
        Fingerprint {
            globals: 0,
            ..self.fingerprint
        } == Fingerprint {
            globals: 0,
            ..other.fingerprint
        }
    }

    /// Whether both are at the same instructions, whatever their variables.
    pub fn is_at_place_of(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| (it.frames.frames.iter()).map(|it| (it.code.serial, it.offset)));
        own.eq(others)
    }

    /// In the process's own namespace.
    pub fn tid(&self) -> u32 {
        self.tid
    }

    /// Whether that thread held a GIL of this one's.
    pub fn saw_gil_with(&self, holder: u32) -> bool {
        self.gils.iter().any(|gil| gil.holder() == Some(holder))
    }

    /// `registers` are those of the thread's native frames, innermost first, from the same instant.
    pub fn gil_role<'a>(
        &self,
        asleep: bool,
        registers: impl Iterator<Item = &'a Registers> + Clone,
    ) -> Option<GilRole> {
        let roles = self
            .gils
            .iter()
            .filter_map(|gil| gil.role(self.tid, asleep, registers.clone()));
        roles.max_by_key(|role| matches!(role, GilRole::Waits(_)))
    }
}
