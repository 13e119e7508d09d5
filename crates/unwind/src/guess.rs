//! The caller of code that has no unwind table: hand-written assembly, JIT code, or no code at all.

use hangprobe_model::arch::{FRAME_POINTER, STACK_POINTER};
use hangprobe_model::{CodeAddress, FoundBy, Registers};

use crate::arch;
use crate::checks::Trial;
use crate::code::Call;
use crate::code_analysis::Reach;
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

impl Walker<'_> {
    pub fn guess(&mut self, frame: &Frame) -> Option<Frame> {
        if let Some(caller) = self
            .by_following_code(frame)
            .filter(|caller| self.trial(caller, None) != Trial::Fails)
        {
            return Some(caller);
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
        self.nearest_caller(frame, record.filter(|_| by_record.is_some()))
            .or(by_record)
    }

    /// Tries the leaf rule and then the stack, up to the frame record if there is a sound one.
    fn nearest_caller(&mut self, frame: &Frame, record: Option<u64>) -> Option<Frame> {
        let size = record.map_or(SCAN_SIZE, |record| SCAN_SIZE.min(record - frame.sp()));
        let mut candidates = self.return_addresses(frame.sp(), size);
        let mut in_link_register = self.by_link_register(frame);
        loop {
            let caller = match in_link_register.take() {
                Some(caller) => caller,
                None => {
                    let (slot, address) = candidates.next(self)?;
                    let Some(caller) = self.by_slot(frame, slot, address) else {
                        continue;
                    };
                    caller
                }
            };
            match self.prove(frame, &caller) {
                Proof::Refuted => {}
                Proof::Proven(caller) if self.trial(&caller, None) != Trial::Fails => {
                    return Some(*caller);
                }
                Proof::Proven(_) => {}
                Proof::Open => match self.trial(&caller, record) {
                    Trial::GoesOn { .. } => return Some(caller),
                    // To look further might skip a real frame.
                    Trial::Undecided if caller.found_by == FoundBy::Leaf => return Some(caller),
                    Trial::Undecided => return None,
                    Trial::Fails => {}
                },
            }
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
        let Some(restored) = self.undo(frame, &state) else {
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
