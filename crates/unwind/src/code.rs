//! What is known about each address in the process's code.

use std::ops::Range;
use std::sync::Arc;

use hangprobe_model::{CodeAddress, FoundBy};
use hangprobe_symbols::{AddressSpace, Site, UnwindRule};
use rustc_hash::FxHashMap;

use crate::arch::{self, CallOperand};
use crate::code_analysis::CodeAnalyses;

/// Keeps memory flat over a long run.
const PLACE_LIMIT: usize = 1 << 17;
/// How many instructions and trial steps one walk may spend on what the tables do not tell it.
const EFFORT_LIMIT: usize = 1 << 20;
/// Enough for any call instruction, PLT entry or signal trampoline.
const WINDOW: u64 = 20;

pub(crate) struct AddressInfo {
    pub address: CodeAddress,
    pub site: Site,
    pub is_code: bool,
    pub rule: Option<UnwindRule>,
    /// From the unwind table, a symbol or a JIT compiler's perf map.
    pub function: Option<Range<u64>>,
    /// Signal handlers return to here.
    pub is_trampoline: bool,
    pub call: Call,
}

impl AddressInfo {
    /// Whether the address is in the same function.
    pub fn holds(&self, address: u64) -> bool {
        self.function
            .as_ref()
            .is_some_and(|function| function.contains(&address))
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

#[derive(Default)]
pub(crate) struct Memo {
    places: FxHashMap<CodeAddress, Arc<AddressInfo>>,
    pub analyses: CodeAnalyses,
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
        let Memo { places, analyses } = &knowledge.memo;
        if knowledge.generation != space.generation() || places.len() + analyses.len() > PLACE_LIMIT
        {
            *knowledge = Knowledge {
                memo: Memo::default(),
                generation: space.generation(),
            };
        }
        let (lasting, passing) = (&mut knowledge.memo, Memo::default());
        Self {
            space,
            lasting,
            passing,
            has_fresh_jit_functions: false,
            effort_left: EFFORT_LIMIT,
        }
    }

    /// `None` once the walk has done too much.
    pub fn spend(&mut self, effort: usize) -> Option<()> {
        self.effort_left = self.effort_left.saturating_sub(effort);
        (self.effort_left > 0).then_some(())
    }

    /// Where to keep what is learnt about the code at an address.
    pub fn memo(&mut self, address: u64) -> &mut Memo {
        if self.space.is_in_module(address) {
            self.lasting
        } else {
            &mut self.passing
        }
    }

    pub fn place(&mut self, address: CodeAddress) -> Arc<AddressInfo> {
        if let Some(place) = self
            .lasting
            .places
            .get(&address)
            .or_else(|| self.passing.places.get(&address))
        {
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
        let mut rule = self.space.rule(at);
        // Assembly may state what holds on entry only after the no-op that marks a branch target.
        if let Some(function) = rule
            .as_ref()
            .map(|rule| &rule.function)
            .filter(|function| function.start == address.value())
            && let Some(next) = window
                .as_ref()
                .and_then(|(_, code)| at.checked_add(arch::padding(code)?))
            && function.contains(&next)
        {
            rule = self.space.rule(next);
        }
        let place = Arc::new(AddressInfo {
            address,
            site: self.space.site(address, FoundBy::Cfi),
            is_code,
            function: rule
                .as_ref()
                .map(|rule| rule.function.clone())
                .or_else(|| self.space.untabled_function(at)),
            rule,
            is_trampoline: window
                .is_some_and(|(before, after)| arch::is_signal_return(&before, &after)),
            call,
        });
        // Finding no call may mean that the library was unloaded just now.
        lasts &= place.is_trampoline
            || !matches!(
                (address, call),
                (_, Call::Unreadable) | (CodeAddress::Return(_), Call::Absent)
            );
        let memo = if lasts {
            &mut *self.lasting
        } else {
            &mut self.passing
        };
        memo.places.insert(address, place.clone());
        place
    }

    /// The code just before an address, and from it on.
    pub fn window(&self, address: CodeAddress) -> Option<(Vec<u8>, Vec<u8>)> {
        let (middle, mapping) = (address.value(), self.space.maps().find(address.lookup())?);
        let (start, end) = (
            middle.saturating_sub(WINDOW).max(mapping.start),
            middle.saturating_add(WINDOW),
        );
        let mut before = vec![0; (end.min(mapping.end) - start) as usize];
        self.space.memory().read_exact(start, &mut before)?;
        let after = before.split_off((middle - start) as usize);
        Some((before, after))
    }

    /// Clears `lasts` if the answer may change.
    fn call(&mut self, before: &[u8], end: u64, lasts: &mut bool) -> Call {
        let (first, slot) =
            match arch::call_before(before, end, |target| self.space.is_code(target)) {
                None => return Call::Absent,
                Some(CallOperand::Computed) => return Call::Computed,
                Some(CallOperand::Slot(slot)) => (None, Some(slot)),
                Some(CallOperand::Direct(first)) => {
                    let window = self
                        .space
                        .is_code(first)
                        .then(|| self.window(CodeAddress::Exact(first)))
                        .flatten();
                    (
                        Some(first),
                        window.and_then(|(_, entry)| arch::plt_slot(&entry, first)),
                    )
                }
            };
        // Any other pointer may have been changed since the call.
        let Some(slot) = slot.filter(|&slot| self.space.is_bound_once(slot, first.unwrap_or(end)))
        else {
            return first.map_or(Call::Computed, |first| Call::To {
                first,
                target: first,
            });
        };
        match self
            .space
            .memory()
            .read_u64(slot)
            .filter(|&target| self.is_bound(target, first.unwrap_or(end)))
        {
            Some(target) => Call::To {
                first: first.unwrap_or(target),
                target,
            },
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
            && (is_elsewhere
                || self
                    .space
                    .rule(target)
                    .is_some_and(|rule| rule.function.start == target))
    }
}
