//! The questions that a walk asks about machine code. Each is answered once, since a function may be 100 KB long.

use std::ops::Range;
use std::sync::Arc;

use hangprobe_instructions::Flow;
use hangprobe_model::CodeAddress;
use rustc_hash::FxHashMap;

use crate::arch;
use crate::code::{AddressInfo, Code};
use crate::flow::{State, Tracked, Value};
use crate::paths::{self, Paths};

/// How far back, and at how many places, to look for the start of a function that nothing describes.
const PROLOGUE_SEARCH_SIZE: u64 = 16 << 10;
const PROLOGUE_TRIES: usize = 3;
/// The same for one without a frame record, for which every address is decoded.
const FRAME_SEARCH_SIZE: u64 = 4 << 10;

/// Whether a function leads to a place without making a call.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    With(State),
    Perhaps,
    Never,
}

#[derive(Default)]
pub(crate) struct CodeAnalyses {
    /// By a function's start: the state throughout it.
    functions: FxHashMap<u64, Vec<(Range<u64>, State)>>,
    /// By a function's start and the state in it, or else by address.
    returns: FxHashMap<(u64, Option<State>), Arc<[State]>>,
    prologues: FxHashMap<CodeAddress, Option<State>>,
    frame_starts: FxHashMap<CodeAddress, Option<State>>,
    reaches: FxHashMap<(u64, CodeAddress), Reach>,
}

impl CodeAnalyses {
    pub fn len(&self) -> usize {
        self.functions.len()
            + self.returns.len()
            + self.prologues.len()
            + self.frame_starts.len()
            + self.reaches.len()
    }
}

impl Code<'_> {
    fn analyses(&mut self, place: &AddressInfo) -> &mut CodeAnalyses {
        &mut self.memo(place.address.lookup()).analyses
    }

    pub fn paths(&mut self, start: u64, state: State, within: Option<Range<u64>>) -> Option<Paths> {
        self.spend(1)?;
        let paths = Paths::explore(self.space, start, state, within);
        self.spend(paths.len()).map(|()| paths)
    }

    /// What the function has done to the stack by the time that it gets to the place.
    pub fn since_entry(&mut self, place: &AddressInfo) -> Option<State> {
        let function = place.function.as_ref()?;
        if !self.analyses(place).functions.contains_key(&function.start) {
            let paths = self.paths(function.start, State::at_entry(), Some(function.clone()))?;
            self.analyses(place).functions.insert(
                function.start,
                if paths.is_whole {
                    paths.runs()
                } else {
                    Vec::new()
                },
            );
        }
        let (runs, address) = (
            &self.analyses(place).functions[&function.start],
            place.address.lookup(),
        );
        let (run, state) = runs.get(runs.partition_point(|(run, _)| run.end <= address))?;
        run.contains(&address).then_some(*state)
    }

    /// Whether the function has set its stack pointer anew on some way to the place.
    pub fn has_reset_stack_pointer(&mut self, place: &AddressInfo) -> bool {
        let (Some(state), Some(function)) = (self.since_entry(place), &place.function) else {
            return false;
        };
        // Paths may also disagree because one runs on past a call that never returns.
        let runs = &self.analyses(place).functions[&function.start];
        state.has_reset_stack_pointer()
            || state.value(Tracked::Stack) == Value::Unknown
                && runs
                    .iter()
                    .any(|(_, state)| state.has_reset_stack_pointer())
    }

    /// As [`since_entry`](Self::since_entry), for code whose start may be unknown. `None` where no code is found that
    /// takes room on the stack and leads to the place.
    pub fn since_frame_start(&mut self, place: &AddressInfo) -> Option<State> {
        if let Some(state) = self.since_entry(place) {
            return Some(state);
        }
        if let Some(&state) = self.analyses(place).frame_starts.get(&place.address) {
            return state;
        }
        let goal = place.address.value();
        let mapping = self
            .space
            .maps()
            .find(place.address.lookup())
            .filter(|_| place.is_code)?;
        let near = goal.saturating_sub(FRAME_SEARCH_SIZE).max(mapping.start)
            ..goal.saturating_add(FRAME_SEARCH_SIZE);
        self.spend(FRAME_SEARCH_SIZE as usize)?;
        let state = paths::frame_start(self.space, near, goal).and_then(|start| {
            self.paths(start, State::at_entry(), None)?
                .state_at(place.address)
        });
        self.analyses(place)
            .frame_starts
            .insert(place.address, state);
        state
    }

    /// What the code from the place on may have done once it has returned.
    pub fn until_return(&mut self, place: &AddressInfo) -> Option<Arc<[State]>> {
        let state = self
            .since_entry(place)
            .filter(|state| state.value(Tracked::Stack) != Value::Unknown);
        let key = (
            state
                .and(place.function.as_ref())
                .map_or(place.address.value(), |function| function.start),
            state,
        );
        if let Some(states) = self.analyses(place).returns.get(&key) {
            return Some(states.clone());
        }
        let states = self
            .paths(place.address.value(), State::unchanged(), None)?
            .states_after_return();
        Some(
            self.analyses(place)
                .returns
                .entry(key)
                .or_insert(states.into())
                .clone(),
        )
    }

    /// The state since an earlier prologue that leads here, if its frame record is still the current one.
    pub fn since_prologue(&mut self, place: &AddressInfo) -> Option<State> {
        if let Some(&state) = self.analyses(place).prologues.get(&place.address) {
            return state;
        }
        let end = place.address.value();
        let start = end
            .saturating_sub(PROLOGUE_SEARCH_SIZE)
            .max(self.space.maps().find(place.address.lookup())?.start);
        let mut before = vec![0; (end - start) as usize];
        self.space.memory().read_exact(start, &mut before)?;
        self.spend(before.len() / 64)?;
        let state = arch::prologues(&before)
            .rev()
            .take(PROLOGUE_TRIES)
            .find_map(|offset| {
                self.paths(start + offset as u64, State::unchanged(), None)?
                    .state_at(place.address)
            });
        *self
            .analyses(place)
            .prologues
            .entry(place.address)
            .or_insert(state.filter(State::has_frame_record))
    }

    pub fn reach(&mut self, entry: u64, place: &AddressInfo) -> Reach {
        let key = (entry, place.address);
        // The answer lasts only if the code at both ends does.
        let owner = if self.space.is_in_module(entry) {
            place.address.lookup()
        } else {
            entry
        };
        if let Some(&reach) = self.memo(owner).analyses.reaches.get(&key) {
            return reach;
        }
        let Some(paths) = self.paths(entry, State::at_entry(), None) else {
            return Reach::Never;
        };
        // In compiled code, a jump that is made with a frame still in place belongs to a switch.
        let is_compiled = self.space.rule(entry).is_some();
        let may_leave = |(_, state): (_, &State)| !is_compiled || state.may_be_frameless();
        let reach = match paths.state_at(place.address) {
            Some(state) => Reach::With(state),
            None if !paths.is_whole || paths.with_flow(Flow::ComputedJump).any(may_leave) => {
                Reach::Perhaps
            }
            None => Reach::Never,
        };
        *self
            .memo(owner)
            .analyses
            .reaches
            .entry(key)
            .or_insert(reach)
    }
}
