//! Makes sure that a stack is read against the libraries that were loaded when it was copied.
//!
//! One library can take the place of another between two readings of the map, and reading it for every stack would be
//! slow. So a walk counts only if the process has had no page fault since the map was read, or if the libraries that
//! the walk went through were found in place while the thread was still.

use std::sync::Arc;

use hangprobe_attach::{LiveMemory, MapSnapshot};
use hangprobe_model::{Mapping, Maps};
use hangprobe_unwind::Walk;
use rustc_hash::FxHashMap;

const MAX_LIBRARIES: usize = 24;
/// A process is taken to keep its libraries after so many checks in a row. Once it has unloaded one, it takes more.
const CALM_CHECKS: u32 = 16;
const CALM_CHECKS_AFTER_UNLOADING: u32 = 128;

/// What to do while a thread is still.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LibraryCheck {
    #[default]
    None,
    CheckLibraries,
    ReadMap,
}

/// The libraries that one thread's stacks have gone through.
#[derive(Default)]
pub(crate) struct Libraries(Vec<Mapping>);

/// The map that applies to a capture, and what was done for it.
pub(crate) struct Checked {
    pub layout: Arc<MapSnapshot>,
    care: LibraryCheck,
}

impl Checked {
    pub fn not_at_all(memory: &LiveMemory) -> Self {
        Self {
            layout: memory.layout(),
            care: LibraryCheck::None,
        }
    }
}

impl Libraries {
    /// To be called while the thread is still.
    pub fn check(&self, mut care: LibraryCheck, memory: &LiveMemory) -> Checked {
        if care == LibraryCheck::CheckLibraries
            && !self.0.iter().all(|library| memory.is_still_mapped(library))
        {
            care = LibraryCheck::ReadMap;
        }
        if care == LibraryCheck::ReadMap && !memory.refresh() {
            care = LibraryCheck::None;
        }
        Checked {
            layout: memory.layout(),
            care,
        }
    }

    /// Takes note of the walk's libraries, and says whether the check covered them all.
    pub fn vouch_for(&mut self, walk: &Walk, checked: &Checked) -> bool {
        let maps = &checked.layout.maps;
        let has_room = self.0.len() <= MAX_LIBRARIES;
        self.0
            .retain(|library| has_room && maps.find(library.start) == Some(library));
        let known = self.0.len();
        for library in libraries_of(walk, maps) {
            if !self.0.contains(library) {
                self.0.push(library.clone());
            }
        }
        match checked.care {
            LibraryCheck::None => false,
            LibraryCheck::CheckLibraries => self.0.len() == known && !walk.outside_maps,
            LibraryCheck::ReadMap => true,
        }
    }
}

fn libraries_of<'a>(walk: &'a Walk, maps: &'a Maps) -> impl Iterator<Item = &'a Mapping> {
    walk.frames
        .iter()
        .filter_map(|frame| maps.find(frame.address.lookup()))
        .filter(|mapping| mapping.file.is_some())
}

/// Whether the process unloads libraries. A sample after which the thread ran on has nothing else to go by.
pub(crate) struct UnloadHistory {
    /// The address space's count of unloadings.
    generation: u64,
    /// Time would not do, since a sampler that is starved sees nothing of it.
    calm_checks: u32,
    has_unloaded: bool,
}

impl UnloadHistory {
    pub fn new() -> Self {
        Self {
            generation: 0,
            calm_checks: 0,
            has_unloaded: false,
        }
    }

    pub fn has_unloaded(&self) -> bool {
        self.has_unloaded
    }

    /// Whether libraries that are `in_place` now can be taken to have been so a moment ago.
    pub fn vouches(&mut self, in_place: bool, generation: u64, is_last_try: bool) -> bool {
        if !in_place || generation != self.generation {
            *self = Self {
                generation,
                calm_checks: 0,
                has_unloaded: true,
            };
        }
        self.calm_checks = self.calm_checks.saturating_add(1);
        match self.has_unloaded {
            true => self.calm_checks > CALM_CHECKS_AFTER_UNLOADING,
            false => self.calm_checks > CALM_CHECKS || is_last_try,
        }
    }
}

/// Checks walks after the fact, asking the kernel about each library once.
pub(crate) struct LateLibraryCheck<'a> {
    memory: &'a LiveMemory,
    faults: Option<u64>,
    in_place: FxHashMap<(u64, u64), bool>,
}

impl<'a> LateLibraryCheck<'a> {
    pub fn new(memory: &'a LiveMemory) -> Self {
        Self {
            memory,
            faults: memory.faults(),
            in_place: FxHashMap::default(),
        }
    }

    pub fn nothing_changed(&self, layout: &MapSnapshot) -> bool {
        layout.holds_at(self.faults)
    }

    /// This is proof only for a thread that has been still from its capture until now.
    pub fn libraries_are_in_place(&mut self, walk: &Walk, checked: &Checked) -> bool {
        !walk.outside_maps
            && libraries_of(walk, &checked.layout.maps).all(|library| {
                let key = (library.start, library.file.map_or(0, |file| file.inode));
                *self
                    .in_place
                    .entry(key)
                    .or_insert_with(|| self.memory.is_still_mapped(library))
            })
    }
}
