//! What a guessed caller must pass. Stacks are full of stale return addresses, and even of whole stale chains.

use hangprobe_model::arch::FRAME_POINTER;
use hangprobe_model::{CodeAddress, FoundBy, Memory, StackEnd};
use hangprobe_symbols::CfaRule;

use crate::arch;
use crate::code::{AddressInfo, Call};
use crate::code_analysis::Reach;
use crate::step::{Frame, Stop, Walker};

/// A stale chain this long that fits together at every link has not been seen.
const TRIAL_LENGTH: usize = 64;

/// The largest, on either processor. Not every linker gives the entries an unwind table.
const PLT_ENTRY_SIZE: u64 = 24;

/// How a walk from a guessed frame went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trial {
    Fails,
    /// Not even one step could be taken, for want of a table or a register.
    Undecided,
    GoesOn {
        /// The outermost frame's stack pointer, if the walk got there.
        top: Option<u64>,
    },
}

impl Walker<'_> {
    /// Whether the call before `caller`'s return address can have led to `callee`.
    pub fn may_have_called(&mut self, caller: &Frame, callee: &AddressInfo) -> bool {
        match caller.place.call {
            Call::To { first, target } => {
                let is_in_plt =
                    first != target && callee.address.value().wrapping_sub(first) < PLT_ENTRY_SIZE;
                is_in_plt
                    || first == callee.address.value()
                    || callee.holds(target)
                    || !matches!(self.code.reach(target, callee), Reach::Never)
            }
            Call::Computed => true,
            Call::Unreadable => false,
            // The caller is a trampoline, or a frame that a signal interrupted.
            Call::Absent => true,
        }
    }

    /// Walks on from `start`. If `record` is where the frame pointer points, a walk that passes it must find the frame
    /// that made it: or else it was made by the code that the guess is about, and `start` is one of its variables.
    pub fn trial(&mut self, start: &Frame, mut record: Option<u64>) -> Trial {
        let mut frame = start.clone();
        for steps in 0..TRIAL_LENGTH {
            let stuck = if steps == 0 {
                Trial::Undecided
            } else {
                Trial::GoesOn { top: None }
            };
            let caller = match self.sure_step(&frame) {
                Ok(caller) if self.fits_its_frame_pointer(&frame) => caller,
                Err(Stop::End(StackEnd::Complete)) if record.is_none() => {
                    return Trial::GoesOn {
                        top: Some(frame.sp()),
                    };
                }
                Ok(_) | Err(Stop::End(_)) => return Trial::Fails,
                Err(Stop::NoTable) if !frame.place.is_code => return stuck,
                Err(Stop::NoTable) => match self.by_following_code(&frame) {
                    Some(caller) => caller,
                    None => return stuck,
                },
                Err(Stop::Needs(register)) => match self.by_doubted_frame_pointer(&frame) {
                    Some(caller) if register == FRAME_POINTER => caller,
                    _ => return stuck,
                },
            };
            if !self.advances(&frame, &caller)
                || self.code.spend(1).is_none()
                || !self.may_have_called(&caller, &frame.place)
            {
                return Trial::Fails;
            }
            if caller.found_by == FoundBy::SignalContext {
                record = None;
            } else if let Some(record) = record.take_if(|record| *record < caller.sp())
                && !(caller.record == Some(record) && self.keeps_a_frame_pointer(&frame.place))
            {
                return Trial::Fails;
            }
            frame = caller;
        }
        Trial::GoesOn { top: None }
    }

    /// A stale return address into a function with a frame pointer would borrow the real frame's.
    fn fits_its_frame_pointer(&mut self, frame: &Frame) -> bool {
        let Some(value) = frame
            .registers
            .get(FRAME_POINTER)
            .filter(|_| depends_on_frame_pointer(&frame.place))
        else {
            return true;
        };
        self.frame_pointer_distance(&frame.place)
            .is_none_or(|distance| frame.sp().wrapping_add(distance) == value)
    }

    fn keeps_a_frame_pointer(&mut self, place: &AddressInfo) -> bool {
        place.rule.is_none()
            || depends_on_frame_pointer(place)
            || self.frame_pointer_distance(place).is_some()
    }

    /// The words of the stack from `start` that could be return addresses, with their slots, nearest first.
    pub fn return_addresses(&mut self, start: u64, size: u64) -> ReturnAddresses {
        let end = self
            .code
            .space
            .maps()
            .find(start)
            .map_or(start, |mapping| mapping.end);
        ReturnAddresses {
            slot: start.saturating_add(7) & !7,
            end: end.min(start.saturating_add(size)),
            words: Vec::new(),
        }
    }
}

fn depends_on_frame_pointer(place: &AddressInfo) -> bool {
    place
        .rule
        .as_ref()
        .is_some_and(|rule| matches!(rule.cfa, CfaRule::RegisterPlus(FRAME_POINTER, _)))
}

pub(crate) struct ReturnAddresses {
    /// The next one to look at. It stays short of `end` if the stack could not be read that far.
    pub slot: u64,
    pub end: u64,
    /// Those read ahead, the next one last.
    words: Vec<u64>,
}

impl ReturnAddresses {
    pub fn next(&mut self, walker: &mut Walker) -> Option<(u64, u64)> {
        while self.slot < self.end {
            if self.words.is_empty() {
                self.read_ahead(walker.stack);
            }
            let address = arch::without_signature(self.words.pop()?, walker.code.space.maps());
            self.slot += 8;
            if walker.code.space.is_code(address.wrapping_sub(1)) {
                walker.code.spend(16)?;
                let place = walker.code.place(CodeAddress::Return(address));
                if place.is_trampoline || matches!(place.call, Call::To { .. } | Call::Computed) {
                    return Some((self.slot - 8, address));
                }
            }
        }
        None
    }

    fn read_ahead(&mut self, stack: &dyn Memory) {
        let mut bytes = [0; 512];
        let wanted = (self.end - self.slot)
            .next_multiple_of(8)
            .min(bytes.len() as u64) as usize;
        let length = stack.read(self.slot, &mut bytes[..wanted]);
        self.words.extend(
            bytes[..length]
                .as_chunks()
                .0
                .iter()
                .rev()
                .map(|&word| u64::from_le_bytes(word)),
        );
    }
}
