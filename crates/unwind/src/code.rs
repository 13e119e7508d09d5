//! What is known about each address in the process's code.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hangprobe_model::{CodeAddress, FoundBy};
use hangprobe_symbols::{AddressSpace, Site, UnwindRule};
use rustc_hash::FxHashMap;

use crate::arch::{self, CallOperand};
use crate::flow::{Flow, Paths, State};

/// Keeps memory flat over a long run.
const PLACE_LIMIT: usize = 1 << 17;
/// How many instructions and trial steps one walk may spend on what the tables do not tell it.
const EFFORT_LIMIT: usize = 1 << 20;
/// How far back, and at how many places, to look for the start of a function that nothing describes.
const PROLOGUE_SEARCH_SIZE: u64 = 16 << 10;
const PROLOGUE_TRIES: usize = 3;
/// Enough for any call instruction, PLT entry or signal trampoline.
const WINDOW: u64 = 20;

pub(crate) struct Place {
    pub address: CodeAddress,
    pub site: Site,
    pub is_code: bool,
    pub rule: Option<UnwindRule>,
    /// From the unwind table, a symbol or a JIT compiler's perf map.
    pub function: Option<Range<u64>>,
    /// Signal handlers return to here.
    pub is_trampoline: bool,
    pub call: Call,
    since_entry: OnceLock<Option<State>>,
    until_return: OnceLock<Vec<State>>,
    since_prologue: OnceLock<Option<State>>,
}

impl Place {
    /// Whether the address is in the same function.
    pub fn holds(&self, address: u64) -> bool {
        self.function.as_ref().is_some_and(|function| function.contains(&address))
    }
}

/// The instruction before a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Call {
    Absent,
    Unreadable,
    Computed,
    /// `first` is the PLT entry, where the call goes through one.
    To {
        first: u64,
        target: u64,
    },
}

/// Whether a function leads to a place without making a call.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    With(State),
    Perhaps,
    Never,
}

#[derive(Default)]
struct Memo {
    places: FxHashMap<CodeAddress, Arc<Place>>,
    reaches: FxHashMap<(u64, CodeAddress), Reach>,
}

/// What holds for as long as the process keeps its modules.
#[derive(Default)]
pub(crate) struct Knowledge {
    memo: Memo,
    generation: u64,
}

/// The code as one walk sees it.
pub(crate) struct Code<'a> {
    pub space: &'a mut AddressSpace,
    lasting: &'a mut Memo,
    /// JIT code may be different by the next walk.
    passing: Memo,
    has_fresh_jit_functions: bool,
    effort_left: usize,
}

impl<'a> Code<'a> {
    pub fn new(space: &'a mut AddressSpace, knowledge: &'a mut Knowledge) -> Self {
        let Memo { places, reaches } = &knowledge.memo;
        if knowledge.generation != space.generation() || places.len() + reaches.len() > PLACE_LIMIT {
            *knowledge = Knowledge { memo: Memo::default(), generation: space.generation() };
        }
        let (lasting, passing) = (&mut knowledge.memo, Memo::default());
        Self { space, lasting, passing, has_fresh_jit_functions: false, effort_left: EFFORT_LIMIT }
    }

    /// `None` once the walk has done too much.
    pub fn spend(&mut self, effort: usize) -> Option<()> {
        self.effort_left = self.effort_left.saturating_sub(effort);
        (self.effort_left > 0).then_some(())
    }

    pub fn place(&mut self, address: CodeAddress) -> Arc<Place> {
        if let Some(place) = self.lasting.places.get(&address).or_else(|| self.passing.places.get(&address)) {
            return place.clone();
        }
        let (at, is_code) = (address.lookup(), self.space.is_code(address.lookup()));
        let mut lasts = self.space.is_in_module(at);
        if is_code && !lasts && !std::mem::replace(&mut self.has_fresh_jit_functions, true) {
            self.space.refresh_jit_functions();
        }

        let window = is_code.then(|| self.window(address)).flatten();
        let call = match (&window, address) {
            (None, _) if is_code => Call::Unreadable,
            (Some((before, _)), CodeAddress::Return(end)) => self.call(before, end, &mut lasts),
            _ => Call::Absent,
        };
        let rule = self.space.rule(at);
        let place = Arc::new(Place {
            address,
            site: self.space.site(address, FoundBy::Cfi),
            is_code,
            function: rule.as_ref().map(|rule| rule.function.clone()).or_else(|| self.space.untabled_function(at)),
            rule,
            is_trampoline: window.is_some_and(|(before, after)| arch::is_signal_return(&before, &after)),
            call,
            since_entry: OnceLock::new(),
            until_return: OnceLock::new(),
            since_prologue: OnceLock::new(),
        });
        // Finding no call may mean that the library was unloaded just now.
        lasts &= place.is_trampoline
            || !matches!((address, call), (_, Call::Unreadable) | (CodeAddress::Return(_), Call::Absent));
        let memo = if lasts { &mut *self.lasting } else { &mut self.passing };
        memo.places.insert(address, place.clone());
        place
    }

    /// The code just before an address, and from it on.
    pub fn window(&self, address: CodeAddress) -> Option<(Vec<u8>, Vec<u8>)> {
        let (middle, mapping) = (address.value(), self.space.maps().find(address.lookup())?);
        let (start, end) = (middle.saturating_sub(WINDOW).max(mapping.start), middle.saturating_add(WINDOW));
        let mut before = vec![0; (end.min(mapping.end) - start) as usize];
        self.space.memory().read_exact(start, &mut before)?;
        let after = before.split_off((middle - start) as usize);
        Some((before, after))
    }

    /// Clears `lasts` if the answer may change.
    fn call(&mut self, before: &[u8], end: u64, lasts: &mut bool) -> Call {
        let (first, slot) = match arch::call_before(before, end, |target| self.space.is_code(target)) {
            None => return Call::Absent,
            Some(CallOperand::Computed) => return Call::Computed,
            Some(CallOperand::Slot(slot)) => (None, Some(slot)),
            Some(CallOperand::Direct(first)) => {
                let window = self.space.is_code(first).then(|| self.window(CodeAddress::Exact(first))).flatten();
                (Some(first), window.and_then(|(_, entry)| arch::plt_slot(&entry, first)))
            }
        };
        // Any other pointer may have been changed since the call.
        let Some(slot) = slot.filter(|&slot| self.space.is_bound_once(slot, first.unwrap_or(end))) else {
            return first.map_or(Call::Computed, |first| Call::To { first, target: first });
        };
        match self.space.memory().read_u64(slot).filter(|&target| self.is_bound(target, first.unwrap_or(end))) {
            Some(target) => Call::To { first: first.unwrap_or(target), target },
            None => {
                *lasts = false;
                Call::Computed
            }
        }
    }

    /// Until the loader binds a slot, it points back into the PLT.
    fn is_bound(&mut self, target: u64, user: u64) -> bool {
        let is_elsewhere = self.space.maps().index_of(target) != self.space.maps().index_of(user);
        self.space.is_code(target)
            && (is_elsewhere || self.space.rule(target).is_some_and(|rule| rule.function.start == target))
    }

    pub fn paths(&mut self, start: u64, state: State, within: Option<Range<u64>>) -> Option<Paths> {
        self.spend(1)?;
        let paths = Paths::explore(self.space, start, state, within);
        self.spend(paths.len()).map(|()| paths)
    }

    /// What the function has done to the stack by the time that it gets to the place.
    pub fn since_entry(&mut self, place: &Place) -> Option<State> {
        if place.since_entry.get().is_none() {
            let function = place.function.clone()?;
            let paths = self.paths(function.start, State::at_entry(), Some(function))?;
            place.since_entry.set(paths.state_at(place.address).filter(|_| paths.is_whole)).ok();
        }
        *place.since_entry.get()?
    }

    /// What the code from the place on may have done once it has returned.
    pub fn until_return<'p>(&mut self, place: &'p Place) -> Option<&'p [State]> {
        if place.until_return.get().is_none() {
            let paths = self.paths(place.address.value(), State::unchanged(), None)?;
            place.until_return.set(paths.states_after_return()).ok();
        }
        Some(place.until_return.get()?)
    }

    /// The state since an earlier prologue that leads here, if its frame record is still the current one.
    pub fn since_prologue(&mut self, place: &Place) -> Option<State> {
        if place.since_prologue.get().is_none() {
            let end = place.address.value();
            let start =
                end.saturating_sub(PROLOGUE_SEARCH_SIZE).max(self.space.maps().find(place.address.lookup())?.start);
            let mut before = vec![0; (end - start) as usize];
            self.space.memory().read_exact(start, &mut before)?;
            self.spend(before.len() / 64)?;
            let state = arch::prologues(&before).rev().take(PROLOGUE_TRIES).find_map(|offset| {
                self.paths(start + offset as u64, State::unchanged(), None)?.state_at(place.address)
            });
            place.since_prologue.set(state.filter(State::has_frame_record)).ok();
        }
        *place.since_prologue.get()?
    }

    pub fn reach(&mut self, entry: u64, place: &Place) -> Reach {
        let key = (entry, place.address);
        if let Some(&reach) = self.lasting.reaches.get(&key).or_else(|| self.passing.reaches.get(&key)) {
            return reach;
        }
        let Some(paths) = self.paths(entry, State::at_entry(), None) else { return Reach::Never };
        // In compiled code, a jump that is made with a frame still in place belongs to a switch.
        let is_compiled = self.space.rule(entry).is_some();
        let may_leave = |state: &State| !is_compiled || state.may_be_frameless();
        let reach = match paths.state_at(place.address) {
            Some(state) => Reach::With(state),
            None if !paths.is_whole || paths.with_flow(Flow::ComputedJump).any(|(_, state)| may_leave(state)) => {
                Reach::Perhaps
            }
            None => Reach::Never,
        };
        let lasts = self.space.is_in_module(entry) && self.space.is_in_module(place.address.lookup());
        if lasts { &mut *self.lasting } else { &mut self.passing }.reaches.insert(key, reach);
        reach
    }
}
