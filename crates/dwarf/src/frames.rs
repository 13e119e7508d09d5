//! The frames of one walk, each with what is sure of its registers and what the debug information says.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use hangprobe_model::arch::FRAME_POINTER;
use hangprobe_model::{Absence, CodeAddress, FloatRegisters, FoundBy, Memory, Register, Registers};
use hangprobe_symbols::variables::{ArgumentKey, Place};
use hangprobe_symbols::{AddressSpace, CfaRule};
use hangprobe_unwind::{Unwinder, WalkedFrame};

/// What is known of the code of a process.
pub struct Code<'a> {
    pub space: &'a mut AddressSpace,
    pub unwinder: &'a mut Unwinder,
}

pub struct Frames<'a> {
    code: RefCell<Code<'a>>,
    walked: &'a [WalkedFrame],
    pub(crate) memory: &'a dyn Memory,
    frames: Vec<OnceCell<Option<Rc<Frame>>>>,
    /// Of the innermost frame.
    floats: Option<&'a FloatRegisters>,
    has_needed_floats: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Passed {
    Value(ArgumentKey),
    Pointee(ArgumentKey),
}

pub(crate) struct Frame {
    pub index: usize,
    pub place: Arc<Place>,
    pub address: CodeAddress,
    pub registers: Registers,
    pub cfa: Option<u64>,
    /// False in a prologue or an epilogue, where a frame base that is a register does not point to the frame.
    pub has_base: bool,
    /// On Arm, where a frame's size varies, gcc 12 gives wrong offsets for what it spills from registers.
    pub misplaces_spills: bool,
    /// What turns an ELF address into an address in the process.
    pub bias: u64,
    /// What its caller was found to have passed. Each frame of a chain of calls may ask all the others.
    pub arguments: RefCell<Vec<(Passed, Result<u64, Absence>)>>,
}

impl<'a> Frames<'a> {
    /// `memory` must give only bytes that are of the same instant as the walk.
    pub fn new(
        code: Code<'a>,
        walked: &'a [WalkedFrame],
        floats: Option<&'a FloatRegisters>,
        memory: &'a dyn Memory,
    ) -> Self {
        Self {
            floats,
            has_needed_floats: false.into(),
            code: code.into(),
            walked,
            memory,
            frames: vec![OnceCell::new(); walked.len()],
        }
    }

    /// Whether a variable that was read is in a floating-point register of the innermost frame.
    pub fn has_needed_floats(&self) -> bool {
        self.has_needed_floats.get()
    }

    /// They are known only where a frame was interrupted. A caller's may have been changed since.
    pub(crate) fn float_register(&self, frame: &Frame, register: Register) -> Option<[u8; 16]> {
        let index = FloatRegisters::index_of(register)?;
        let Some(callee) = frame.index.checked_sub(1) else {
            self.has_needed_floats.set(true);
            return Some(self.floats?.get(index));
        };
        if self.walked[frame.index].site.found_by() != FoundBy::SignalContext {
            return None;
        }
        let trampoline = self.walked[callee].registers.sp()?;
        Some(FloatRegisters::from_signal_frame(self.memory, trampoline)?.get(index))
    }

    /// `None` for a frame that is a guess, or has no debug information.
    pub(crate) fn get(&self, index: usize) -> Option<Rc<Frame>> {
        self.frames
            .get(index)?
            .get_or_init(|| self.read(index).map(Rc::new))
            .clone()
    }

    fn read(&self, index: usize) -> Option<Frame> {
        let is_sure = |frame: &&WalkedFrame| !frame.site.found_by().is_guess();
        let walked = self.walked.get(index).filter(is_sure)?;
        let code = &mut *self.code.borrow_mut();
        let (place, bias) = code.space.place(&walked.site, walked.address)?;
        let mut callers = self.walked[index + 1..].iter();
        let caller = callers.find(|frame| frame.site.found_by() != FoundBy::TailCall);
        let mut registers = walked.registers;
        let mut cfa = walked.cfa.filter(|_| caller.filter(is_sure).is_some());
        // Either gives the other. A sleeping thread does not show its frame pointer, but its walk found the frame's end.
        if let Some(rule) = code.space.rule(walked.address.lookup())
            && let CfaRule::RegisterPlus(register, offset) = rule.cfa
        {
            match registers.get(register) {
                Some(base) => cfa = Some(base.wrapping_add_signed(offset)),
                None => registers.set(
                    register,
                    cfa.map(|cfa| cfa.wrapping_sub(offset.cast_unsigned())),
                ),
            }
        }
        let mut cfa_rule = |address| match code.space.rule(address)?.cfa {
            CfaRule::RegisterPlus(register, offset) => Some((register, offset)),
            CfaRule::Expression(_) => None,
        };
        let is_by_cfa = (place.frame_base.as_ref())
            .is_some_and(|base| *base.code == [gimli::DW_OP_call_frame_cfa.0]);
        let misplaces_spills = cfg!(target_arch = "aarch64")
            && is_by_cfa
            && cfa_rule(walked.address.lookup())
                .is_some_and(|(register, _)| register == FRAME_POINTER);
        let is_as_in_body =
            |body: u64| cfa_rule(body.wrapping_add(bias)) == cfa_rule(walked.address.lookup());
        let has_base = is_by_cfa || place.body.is_none_or(is_as_in_body);
        Some(Frame {
            has_base,
            misplaces_spills,
            index,
            place,
            address: walked.address,
            registers,
            cfa,
            bias,
            arguments: RefCell::default(),
        })
    }

    /// Where the call that returns to the address goes, if the instruction fixes that.
    pub(crate) fn callee(&self, return_address: u64) -> Option<u64> {
        let code = &mut *self.code.borrow_mut();
        code.unwinder.callee(code.space, return_address)
    }
}
