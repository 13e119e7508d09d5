//! Finds the caller of code that has no unwind table from what its instructions do to the stack.

use hangprobe_model::arch::FRAME_POINTER;
use hangprobe_model::{CodeAddress, FoundBy, Registers};

use crate::arch::{self, PUSHED_BY_CALL};
use crate::flow::{Base, State, Tracked, Value};
use crate::step::{Frame, Restored, Walker};

impl Walker<'_> {
    pub fn by_following_code(&mut self, frame: &Frame) -> Option<Frame> {
        if !frame.place.is_code {
            return None;
        }
        [Self::by_entry, Self::by_return, Self::by_prologue]
            .into_iter()
            .find_map(|follow| {
                follow(self, frame).filter(|caller| self.may_have_called(caller, &frame.place))
            })
    }

    fn by_entry(&mut self, frame: &Frame) -> Option<Frame> {
        let state = self.code.since_entry(&frame.place)?;
        self.replayed_caller(frame, self.undo(frame, &state)?, state.has_frame_record())
    }

    /// A path that runs on past a call that never returns ends in another function's return. Hence there may be
    /// several, of which only one must lead to a possible caller.
    fn by_return(&mut self, frame: &Frame) -> Option<Frame> {
        let states = self.code.until_return(&frame.place)?;
        let mut callers = states.iter().filter_map(|state| {
            let restored = self.finish(frame, state)?;
            let has_record =
                restored.record.is_some() && restored.record == frame.likely_frame_pointer();
            self.replayed_caller(frame, restored, has_record)
                .filter(|caller| self.may_have_called(caller, &frame.place))
        });
        let first = callers.next()?;
        callers
            .all(|other| other.sp() == first.sp() && other.place.address == first.place.address)
            .then_some(first)
    }

    fn by_prologue(&mut self, frame: &Frame) -> Option<Frame> {
        let distance = self
            .code
            .since_prologue(&frame.place)?
            .frame_pointer_distance();
        let expected = || Some(frame.sp().wrapping_add(distance?));
        let record = frame
            .registers
            .get(FRAME_POINTER)
            .or_else(expected)
            .or(frame.doubted_frame_pointer)?;
        self.by_record(record, FoundBy::FramePointer)
            .filter(|_| record >= frame.sp())
    }

    pub fn replayed_caller(
        &mut self,
        frame: &Frame,
        restored: Restored,
        has_record: bool,
    ) -> Option<Frame> {
        let frame_size = restored
            .registers
            .sp()?
            .checked_sub(frame.sp())?
            .checked_sub(PUSHED_BY_CALL)?;
        let found_by = match frame.place.address {
            _ if has_record => FoundBy::FramePointer,
            CodeAddress::Exact(_) if frame_size == 0 => FoundBy::Leaf,
            _ => FoundBy::Scan,
        };
        self.restored_caller(frame, restored, found_by).ok()
    }

    /// The caller's registers, given what the code will have done once it has returned.
    fn finish(&self, frame: &Frame, state: &State) -> Option<Restored> {
        let sum = |base, offset| {
            let base = match base {
                Base::Initial(register) => current(frame, register)?,
                Base::Stored(register, at) => self
                    .stack
                    .read_u64(current(frame, register)?.wrapping_add_signed(at))?,
                Base::Kept(register) => frame.registers.get(register)?,
                Base::Moved(_) | Base::Switched(_) => return None,
            };
            Some(base.wrapping_add_signed(offset))
        };
        let slot = |register| match state.value(register) {
            Value::LoadedFrom(base, offset) => sum(base, offset),
            _ => None,
        };
        let value = |register| match state.value(register) {
            Value::Sum(base, offset) => sum(base, offset),
            _ => self.stack.read_u64(slot(register)?),
        };
        let mut registers = Registers::at(value(Tracked::Link)?, value(Tracked::Stack)?);
        let is_kept = state.holds_initial(Tracked::Frame);
        registers.set(
            FRAME_POINTER,
            if is_kept {
                frame.registers.get(FRAME_POINTER)
            } else {
                value(Tracked::Frame)
            },
        );
        Some(Restored {
            registers,
            record: slot(Tracked::Frame),
        })
    }

    /// The caller's registers, given what the code has done since its entry.
    pub fn undo(&self, frame: &Frame, state: &State) -> Option<Restored> {
        let locate = |value: Value| {
            let from = |register| {
                Some(
                    current(frame, register)?
                        .wrapping_add_signed(value.minus(state.value(register))?),
                )
            };
            // JIT code may leave it to a callee to pop its arguments, which only the frame pointer is proof against.
            let by_frame_pointer = from(Tracked::Frame);
            by_frame_pointer
                .filter(|_| frame.registers.get(FRAME_POINTER).is_some())
                .or(from(Tracked::Stack))
                .or(by_frame_pointer)
        };
        let return_address = match current(frame, Tracked::Link) {
            Some(address) if state.holds_initial(Tracked::Link) => address,
            _ => self.stack.read_u64(locate(state.home(Tracked::Link))?)?,
        };
        let cfa = locate(Value::initial(Tracked::Stack))?.wrapping_add(PUSHED_BY_CALL);
        let is_kept = state.holds_initial(Tracked::Frame);
        let record = locate(state.home(Tracked::Frame)).filter(|_| !is_kept);
        let mut registers = Registers::at(return_address, cfa);
        let kept = frame.registers.get(FRAME_POINTER).filter(|_| is_kept);
        registers.set(FRAME_POINTER, kept.or_else(|| self.stack.read_u64(record?)));
        Some(Restored { registers, record })
    }
}

fn current(frame: &Frame, register: Tracked) -> Option<u64> {
    match register {
        Tracked::Stack => frame.registers.sp(),
        Tracked::Frame => frame.likely_frame_pointer(),
        Tracked::Link => frame.registers.get(arch::LINK_REGISTER?),
    }
}
