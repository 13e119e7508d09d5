//! Who holds the global interpreter lock, and who waits for it.

use std::ops::Range;

use hangprobe_model::Registers;
use hangprobe_model::arch::{CALLEE_SAVED, SYSTEM_CALL_ARGUMENTS};

use crate::layout::GilPlace;
use crate::objects::Heap;
use crate::read_cache::Torn;
use crate::threads::{Runtime, ThreadState};

/// `locked` is followed by a counter, the condition variable that waiters sleep on, and its mutex.
const CONDITION_AFTER_LOCKED: u64 = 16;
const CONDITION_SIZE: u64 = 48;

/// How many frames deep libc's wait on a condition variable goes.
const WAIT_DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GilRole {
    Holds,
    /// For the thread with this id in the process's own namespace, if one holds the GIL and its id is known.
    Waits(Option<u32>),
}

/// The GIL of one interpreter at one instant.
#[derive(Clone, Debug)]
pub struct GilState {
    /// A free-threaded build leaves its GIL unlocked for as long as it is disabled.
    locked: bool,
    holder: Option<u32>,
    condition: Range<u64>,
}

impl GilState {
    pub fn read(heap: &mut Heap, runtime: Runtime, state: &ThreadState) -> Result<Self, Torn> {
        let layout = heap.layout.gil;
        let gil = match layout.place {
            GilPlace::InRuntime(offset) => runtime.address + offset,
            GilPlace::ViaInterpreter(field) => heap.memory.word(state.interpreter + field)?,
        };
        let locked = heap.memory.int(gil + layout.locked)? == 1;
        let last_holder = heap.memory.word(gil + layout.last_holder)?;
        let holder = locked
            .then(|| runtime.thread_state(heap, last_holder).ok()?.tid)
            .flatten();
        let condition = gil + layout.locked + CONDITION_AFTER_LOCKED;
        Ok(Self {
            locked,
            holder,
            condition: condition..condition + CONDITION_SIZE,
        })
    }

    pub fn holder(&self) -> Option<u32> {
        self.holder
    }

    /// Goes by the addresses that the thread works on, since `take_gil` has no name in a stripped interpreter.
    pub fn role<'a>(
        &self,
        tid: u32,
        asleep: bool,
        registers: impl Iterator<Item = &'a Registers>,
    ) -> Option<GilRole> {
        let mut registers = registers.peekable();
        let futex = registers
            .peek()
            .and_then(|innermost| innermost.get(SYSTEM_CALL_ARGUMENTS[0]));
        let on_futex =
            futex.is_some_and(|futex| (self.condition.start..=self.condition.end).contains(&futex));
        if asleep && on_futex {
            // The holder passes through the mutex as it takes or drops the GIL.
            let passing = self.holder == Some(tid) && futex == Some(self.condition.end);
            return Some(if passing {
                GilRole::Holds
            } else {
                GilRole::Waits(self.holder)
            });
        }
        if self.holder == Some(tid) {
            return Some(GilRole::Holds);
        }
        // A waiter wakes every few milliseconds to ask again.
        let saved = registers
            .take(WAIT_DEPTH)
            .flat_map(|frame| CALLEE_SAVED.iter().filter_map(|&it| frame.get(it)));
        let between_sleeps = !asleep
            && saved
                .chain(futex)
                .any(|value| self.condition.contains(&value));
        (self.locked && between_sleeps).then_some(GilRole::Waits(self.holder))
    }
}
