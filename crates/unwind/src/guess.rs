//! The caller of code that has no unwind table: hand-written assembly, JIT code, or no code at all.

use hangprobe_model::arch::{FRAME_POINTER, STACK_POINTER};
use hangprobe_model::{CodeAddress, FoundBy, Registers};

use crate::arch;
use crate::checks::Trial;
use crate::code::Call;
use crate::code_analysis::Reach;
use crate::flow::State;
use crate::step::{Frame, Walker};

/// The largest frame that a search will cross.
pub(crate) const SCAN_SIZE: u64 = 64 << 10;

/// What the target of a candidate's call says about it.
enum Proof {
    /// Followed from its entry, the called code gets here and has its return address just there.
    Proven(Box<Frame>),
    Open,
    Refuted,
}

enum Search {
    Found(Box<Frame>),
    /// There is a caller that nothing bears out and nothing refutes.
    Doubtful,
    Nothing,
}

impl Walker<'_> {
    pub fn guess(&mut self, frame: &Frame) -> Option<Frame> {
        if let Some(caller) = self
            .by_following_code(frame)
            .filter(|caller| self.trial(caller, None) != Trial::Fails)
        {
            return Some(caller);
        }
        let state = self.code.since_frame_start(&frame.place);
        // The frame pointer is then left over from the other stack, whose owner may have moved on.
        if state.is_some_and(|state| state.has_switched_stacks()) {
            return None;
        }
        self.missed_a_register = true;

        let record = frame
            .likely_frame_pointer()
            .filter(|&record| record >= frame.sp() && record % 8 == 0);
        let by_record = record.and_then(|record| self.by_record(record, FoundBy::FramePointer));
        let by_record = match by_record.as_ref().map(|caller| self.prove(frame, caller)) {
            Some(Proof::Proven(caller)) => return Some(*caller),
            Some(Proof::Open) => {
                by_record.filter(|caller| self.trial(caller, None) != Trial::Fails)
            }
            _ => None,
        };
        match self.nearest_caller(frame, state, record.filter(|_| by_record.is_some())) {
            Search::Found(caller) => Some(*caller),
            Search::Doubtful => None,
            Search::Nothing => by_record,
        }
    }

    /// Tries the leaf rule and then the stack, up to the frame record if there is a sound one. `state` is what the
    /// frame's code has done to the stack.
    fn nearest_caller(
        &mut self,
        frame: &Frame,
        state: Option<State>,
        record: Option<u64>,
    ) -> Search {
        let size = record.map_or(SCAN_SIZE, |record| SCAN_SIZE.min(record - frame.sp()));
        let mut candidates = self.return_addresses(frame.sp(), size);
        let mut in_link_register = self.by_link_register(frame);
        let mut otherwise = Search::Nothing;
        loop {
            let caller = match in_link_register.take() {
                Some(caller) => caller,
                None => {
                    let Some((slot, address)) = candidates.next(self) else {
                        return otherwise;
                    };
                    let Some(caller) = self.by_slot(frame, slot, address) else {
                        continue;
                    };
                    caller
                }
            };
            match self.prove(frame, &caller) {
                Proof::Refuted => {}
                Proof::Proven(caller) if self.trial(&caller, None) != Trial::Fails => {
                    return Search::Found(caller);
                }
                Proof::Proven(_) => {}
                Proof::Open => match self.trial(&caller, record) {
                    Trial::Fails => {}
                    // The remains of an earlier call pass every trial. Only the size of the frame tells them apart.
                    _ if self.is_in_place(frame, state, &caller) => {
                        return Search::Found(caller.into());
                    }
                    Trial::GoesOn { .. } => otherwise = Search::Doubtful,
                    Trial::Undecided => {}
                },
            }
        }
    }

    /// Whether the caller's return address is just where the frame's code has left its own.
    fn is_in_place(&mut self, frame: &Frame, state: Option<State>, caller: &Frame) -> bool {
        match state {
            Some(state) => matches!(self.compare(frame, &state, caller), Proof::Proven(_)),
            None => caller.found_by == FoundBy::Leaf,
        }
    }

    fn by_link_register(&mut self, frame: &Frame) -> Option<Frame> {
        let address = frame.registers.get(arch::LINK_REGISTER?)?;
        let window = frame
            .place
            .is_code
            .then(|| self.code.window(frame.place.address))
            .flatten();
        let sp = frame
            .sp()
            .wrapping_add(window.map_or(0, |(before, _)| arch::pushed_by_plt(&before)));
        let caller = self
            .returning(Registers::at(address, sp), FoundBy::Leaf)
            .ok()?;
        // After a function has made a call, the link register points into the function itself.
        let is_own = matches!(
            self.code.reach(caller.place.address.value(), &frame.place),
            Reach::With(_)
        );
        (!is_own).then(|| Frame {
            doubted_frame_pointer: frame.likely_frame_pointer(),
            ..caller
        })
    }

    fn by_slot(&mut self, frame: &Frame, slot: u64, address: u64) -> Option<Frame> {
        if arch::LINK_REGISTER.is_some() {
            return self.by_record(slot.checked_sub(8)?, FoundBy::Scan);
        }
        let is_leaf = slot == frame.sp() && matches!(frame.place.address, CodeAddress::Exact(_));
        let found_by = if is_leaf {
            FoundBy::Leaf
        } else {
            FoundBy::Scan
        };
        let caller = self
            .returning(Registers::at(address, slot + 8), found_by)
            .ok()?;
        Some(Frame {
            doubted_frame_pointer: frame.likely_frame_pointer(),
            ..caller
        })
    }

    /// A frame record is the caller's frame pointer, and then the return address.
    pub fn by_record(&mut self, record: u64, found_by: FoundBy) -> Option<Frame> {
        let (saved, end) = (self.stack.read_u64(record)?, record.checked_add(16)?);
        let mut registers = Registers::at(self.stack.read_u64(record + 8)?, end);
        registers.set(FRAME_POINTER, Some(saved));
        let mut caller = self.returning(registers, found_by).ok()?;
        // On Arm the record may be anywhere in its frame, so the caller's own record has to show where the frame ends.
        if arch::LINK_REGISTER.is_some() {
            let distance = self.frame_pointer_distance(&caller.place);
            let sp = distance
                .and_then(|distance| saved.checked_sub(distance))
                .filter(|&sp| sp >= end);
            caller.registers.set(STACK_POINTER, Some(sp.unwrap_or(end)));
        }
        Some(Frame {
            record: Some(record),
            ..caller
        })
    }

    fn prove(&mut self, frame: &Frame, caller: &Frame) -> Proof {
        if !self.may_have_called(caller, &frame.place) {
            return Proof::Refuted;
        }
        let Call::To { target, .. } = caller.place.call else {
            return Proof::Open;
        };
        let Reach::With(state) = self.code.reach(target, &frame.place) else {
            return Proof::Open;
        };
        self.compare(frame, &state, caller)
    }

    /// Checks a caller against what the frame's code has done since its entry.
    fn compare(&mut self, frame: &Frame, state: &State, caller: &Frame) -> Proof {
        let Some(restored) = self.undo(frame, state) else {
            return Proof::Open;
        };
        let is_same_slot =
            arch::LINK_REGISTER.is_some() || restored.registers.sp() == caller.registers.sp();
        match self.replayed_caller(frame, restored, state.has_frame_record()) {
            Some(proven) if proven.place.address == caller.place.address && is_same_slot => {
                Proof::Proven(proven.into())
            }
            _ => Proof::Refuted,
        }
    }
}
