//! The walk from the innermost frame to the outermost.

use hangprobe_model::arch::FRAME_POINTER;
use hangprobe_model::{CodeAddress, FoundBy, Registers, StackEnd};
use hangprobe_symbols::Site;
use rustc_hash::FxHashSet;

use crate::code::Call;
use crate::step::{Frame, Precision, Stop, Walker};
use crate::{DEPTH_LIMIT, Walk, WalkedFrame, arch, signal};

impl Walker<'_> {
    pub fn walk(mut self, registers: Registers) -> Walk {
        let mut frames = Vec::with_capacity(32);
        let end = match registers.pc().and(registers.sp()) {
            Some(_) => self.collect(registers, &mut frames),
            None => StackEnd::UnknownRegister,
        };
        let wants_registers = self.missed_a_register && registers.get(FRAME_POINTER).is_none();
        Walk {
            frames,
            end,
            wants_registers,
            outside_maps: self.outside_maps,
        }
    }

    fn collect(&mut self, registers: Registers, frames: &mut Vec<WalkedFrame>) -> StackEnd {
        let mut frame = self.interrupted(registers, FoundBy::Registers);
        let mut switches = FxHashSet::default();
        for _ in 0..DEPTH_LIMIT {
            let caller = self.step(&frame).and_then(|caller| {
                let is_new = self.advances(&frame, &caller)
                    && (caller.sp() > frame.sp()
                        || switches.insert((caller.sp(), caller.place.address)));
                is_new.then_some(caller).ok_or(StackEnd::Cycle)
            });
            frames.push(self.describe(&frame, caller.as_ref().ok()));
            match caller {
                Ok(caller) => {
                    frames.extend(self.between(&frame, &caller));
                    frame = caller;
                }
                Err(end) => return end,
            }
        }
        StackEnd::DepthLimit
    }

    fn step(&mut self, frame: &Frame) -> Result<Frame, StackEnd> {
        match self.sure_step(frame) {
            Ok(caller) => Ok(caller),
            Err(Stop::End(end)) => Err(end),
            Err(Stop::NoTable) => self.guess(frame).ok_or(StackEnd::NoUnwindInfo),
            Err(Stop::Needs(register)) => {
                self.missed_a_register = true;
                let caller = match register {
                    FRAME_POINTER => self.without_frame_pointer(frame),
                    _ if Some(register) == arch::LINK_REGISTER => self.without_link_register(frame),
                    _ => None,
                };
                caller.ok_or(StackEnd::UnknownRegister)
            }
        }
    }

    /// Whether the caller's frame is above the callee's, or has a reason not to be.
    pub fn advances(&self, frame: &Frame, caller: &Frame) -> bool {
        let is_above = match frame.place.address {
            // A leaf may have no frame, and may save registers below the stack pointer.
            CodeAddress::Exact(_) => caller.sp() >= frame.sp(),
            CodeAddress::Return(_) => {
                caller.sp() > frame.sp() && caller.record.is_none_or(|at| at >= frame.sp())
            }
        };
        let maps = self.code.space.maps();
        is_above
            || caller.found_by == FoundBy::SignalContext
            || maps
                .index_of(caller.sp())
                .is_some_and(|index| Some(index) != maps.index_of(frame.sp()))
    }

    fn describe(&self, frame: &Frame, caller: Option<&Frame>) -> WalkedFrame {
        let mut site = frame.place.site.with_found_by(frame.found_by);
        if frame.place.is_trampoline {
            let number = caller.and_then(|caller| {
                signal::number(&self.code, self.stack, frame.sp(), &caller.registers)
            });
            site = site.into_signal_frame(number);
        } else if frame.precision == Precision::FunctionOnly {
            site = site.without_line();
        }
        WalkedFrame {
            site,
            address: frame.place.address,
            registers: frame.registers,
            cfa: caller.map(Frame::sp),
        }
    }

    /// A function that was called between the two frames, and has none itself that could be found.
    fn between(&mut self, frame: &Frame, caller: &Frame) -> Option<WalkedFrame> {
        let frameless = |site, address| WalkedFrame {
            site,
            address,
            registers: Registers::UNKNOWN,
            cfa: None,
        };
        if caller.precision == Precision::AfterGap {
            return Some(frameless(
                Site::unknown(caller.found_by),
                CodeAddress::Return(0),
            ));
        }
        let Call::To { first, target } = caller.place.call else {
            return None;
        };
        let callee = &frame.place;
        if callee.rule.is_none()
            || caller.found_by.is_guess()
            || callee.holds(first)
            || callee.holds(target)
        {
            return None;
        }
        let entered = self.code.place(CodeAddress::Exact(target));
        let is_function = entered
            .function
            .as_ref()
            .is_some_and(|function| function.start == target);
        is_function.then(|| frameless(entered.site.jumped_to(&callee.site), entered.address))
    }
}
