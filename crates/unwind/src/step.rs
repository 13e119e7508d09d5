//! One step outwards, by the means that need no search.

use std::sync::Arc;

use hangprobe_model::arch::{FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER};
use hangprobe_model::{CodeAddress, FoundBy, Memory, Register, Registers, StackEnd};
use hangprobe_symbols::{CfaRule, UnwindRule};

use crate::code::{AddressInfo, Call, Code};
use crate::{arch, table};

/// How far past a module's entry point its start-up code may reach.
const START_CODE_SIZE: u64 = 160;
/// A zero for a return address ends a stack only this close to its top. Elsewhere it is damage.
const TOP_OF_STACK: u64 = 256;

#[derive(Clone)]
pub(crate) struct Frame {
    pub place: Arc<AddressInfo>,
    pub registers: Registers,
    pub found_by: FoundBy,
    /// The frame pointer as it was before a guess, which may have passed over code that changed it.
    pub doubted_frame_pointer: Option<u64>,
    /// Where the callee saved this frame's frame pointer.
    pub record: Option<u64>,
    pub precision: Precision,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    Exact,
    /// The function is known, but not which of its calls was made.
    FunctionOnly,
    /// A frame that could not be identified lies between this one and the last.
    AfterGap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    End(StackEnd),
    NoTable,
    Needs(Register),
}

impl Frame {
    pub fn new(place: Arc<AddressInfo>, registers: Registers, found_by: FoundBy) -> Self {
        Self {
            place,
            registers,
            found_by,
            doubted_frame_pointer: None,
            record: None,
            precision: Precision::Exact,
        }
    }

    pub fn sp(&self) -> u64 {
        self.registers.sp().unwrap_or(0)
    }

    pub fn likely_frame_pointer(&self) -> Option<u64> {
        self.registers
            .get(FRAME_POINTER)
            .or(self.doubted_frame_pointer)
    }
}

/// The caller's registers.
pub(crate) struct Restored {
    pub registers: Registers,
    /// Where the caller's frame pointer was saved.
    pub record: Option<u64>,
}

pub(crate) struct Walker<'a> {
    pub code: Code<'a>,
    pub stack: &'a dyn Memory,
    pub missed_a_register: bool,
    pub outside_maps: bool,
}

impl<'a> Walker<'a> {
    pub fn new(code: Code<'a>, stack: &'a dyn Memory) -> Self {
        Self {
            code,
            stack,
            missed_a_register: false,
            outside_maps: false,
        }
    }

    pub fn sure_step(&mut self, frame: &Frame) -> Result<Frame, Stop> {
        if frame.place.is_trampoline {
            let registers = arch::interrupted_registers(self.stack, frame.sp());
            return Ok(self.interrupted(
                registers.ok_or(Stop::End(StackEnd::UnreadableStack))?,
                FoundBy::SignalContext,
            ));
        }
        if self.is_root(frame) {
            return Err(Stop::End(StackEnd::Complete));
        }
        let rule = frame.place.rule.as_ref().ok_or(Stop::NoTable)?;
        // To follow the code of every function would take too long, so the other tables are checked when they fail.
        if rule.is_for_debuggers && self.has_left_its_table(&frame.place, rule) {
            return Err(Stop::End(StackEnd::StackSwitch));
        }
        match self.by_table(frame, rule, &frame.registers, FoundBy::Cfi) {
            Err(Stop::End(StackEnd::BadReturnAddress))
                if self.has_left_its_table(&frame.place, rule) =>
            {
                Err(Stop::End(StackEnd::StackSwitch))
            }
            Err(Stop::Needs(FRAME_POINTER)) => {
                let distance = self
                    .frame_pointer_distance(&frame.place)
                    .ok_or(Stop::Needs(FRAME_POINTER))?;
                let caller = self.with_frame_pointer(
                    frame,
                    frame.sp().wrapping_add(distance),
                    FoundBy::Prologue,
                );
                // The code may do something that was not understood, so a bad result only means that the guess failed.
                caller.map_err(|stop| {
                    if stop == Stop::End(StackEnd::UnreadableStack) {
                        stop
                    } else {
                        Stop::Needs(FRAME_POINTER)
                    }
                })
            }
            result => result,
        }
    }

    /// Whether the rule measures from a stack pointer that the code has replaced.
    fn has_left_its_table(&mut self, place: &AddressInfo, rule: &UnwindRule) -> bool {
        matches!(rule.cfa, CfaRule::RegisterPlus(STACK_POINTER, _))
            && !table::is_outermost(rule)
            && self.code.has_reset_stack_pointer(place)
    }

    pub fn frame_pointer_distance(&mut self, place: &AddressInfo) -> Option<u64> {
        self.code.since_entry(place)?.frame_pointer_distance()
    }

    pub fn with_frame_pointer(
        &mut self,
        frame: &Frame,
        value: u64,
        found_by: FoundBy,
    ) -> Result<Frame, Stop> {
        let mut registers = frame.registers;
        registers.set(FRAME_POINTER, Some(value));
        self.by_table(
            frame,
            frame.place.rule.as_ref().ok_or(Stop::NoTable)?,
            &registers,
            found_by,
        )
    }

    fn by_table(
        &mut self,
        frame: &Frame,
        rule: &UnwindRule,
        registers: &Registers,
        found_by: FoundBy,
    ) -> Result<Frame, Stop> {
        let restored = table::apply(rule, registers, self.stack)?;
        if rule.is_signal_frame {
            return Ok(self.interrupted(restored.registers, FoundBy::SignalContext));
        }
        self.restored_caller(frame, restored, found_by)
            .map_err(Stop::End)
    }

    pub fn restored_caller(
        &mut self,
        frame: &Frame,
        restored: Restored,
        found_by: FoundBy,
    ) -> Result<Frame, StackEnd> {
        let Restored { registers, record } = restored;
        let doubted_frame_pointer = frame.doubted_frame_pointer.filter(|_| record.is_none());
        Ok(Frame {
            record,
            doubted_frame_pointer,
            ..self.returning(registers, found_by)?
        })
    }

    /// The frame of code that was about to run the instruction at the program counter.
    pub fn interrupted(&mut self, registers: Registers, found_by: FoundBy) -> Frame {
        let place = self
            .code
            .place(CodeAddress::Exact(registers.pc().unwrap_or(0)));
        self.outside_maps |= !place.is_code;
        Frame::new(place, registers, found_by)
    }

    /// The frame of code that waits for a call to return to the program counter, if it can be one.
    pub fn returning(
        &mut self,
        mut registers: Registers,
        found_by: FoundBy,
    ) -> Result<Frame, StackEnd> {
        let address = arch::without_signature(registers.pc().unwrap_or(0), self.code.space.maps());
        registers.set(PROGRAM_COUNTER, Some(address));
        if address == 0 {
            let sp = registers.sp().unwrap_or(0);
            let is_at_top = self
                .code
                .space
                .maps()
                .find(sp.wrapping_sub(1))
                .is_some_and(|at| at.end - sp <= TOP_OF_STACK);
            return Err(if is_at_top {
                StackEnd::Complete
            } else {
                StackEnd::BadReturnAddress
            });
        }
        let place = self.code.place(CodeAddress::Return(address));
        if place.call != Call::Absent || place.is_trampoline {
            return Ok(Frame::new(place, registers, found_by));
        }
        // makecontext plants the start of a function as the return address of a coroutine.
        let planted = Frame::new(
            self.code.place(CodeAddress::Exact(address)),
            registers,
            found_by,
        );
        if planted.place.is_trampoline || self.is_context_start(&planted.place) {
            return Ok(planted);
        }
        self.outside_maps |= !place.is_code;
        Err(StackEnd::BadReturnAddress)
    }

    fn is_context_start(&self, place: &AddressInfo) -> bool {
        place.is_code
            && (place.rule.as_ref().is_some_and(table::is_outermost)
                || self.follows_first_padding(place)
                || self
                    .code
                    .window(place.address)
                    .is_some_and(|(_, code)| arch::is_context_start(&code)))
    }

    /// Go's `goexit` starts with a no-op, so that the address that is planted is taken for a part of it.
    fn follows_first_padding(&self, place: &AddressInfo) -> bool {
        let distance = (place.function.as_ref()).map(|it| place.address.value() - it.start);
        let padding = || {
            let (before, _) = self.code.window(place.address)?;
            arch::padding(&before[before.len().checked_sub(distance? as usize)?..])
        };
        distance.is_some() && padding() == distance
    }

    /// The outermost frames whose tables do not say so: a coroutine's, and the loader's while constructors run.
    fn is_root(&mut self, frame: &Frame) -> bool {
        match frame.place.address {
            CodeAddress::Exact(_) => {
                !matches!(frame.found_by, FoundBy::Registers | FoundBy::SignalContext)
            }
            CodeAddress::Return(address) if frame.place.rule.is_none() => self
                .code
                .space
                .entry_point(address)
                .is_some_and(|entry| address.wrapping_sub(entry) <= START_CODE_SIZE),
            CodeAddress::Return(_) => false,
        }
    }
}
