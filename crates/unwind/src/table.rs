//! Applies an unwind table's rule.

use gimli::{EndianSlice, EvaluationResult, Expression, LittleEndian, Value};
use hangprobe_model::arch::{CALLEE_SAVED, FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER};
use hangprobe_model::{Memory, Register, Registers, StackEnd};
use hangprobe_symbols::{CfaRule, RegisterRule, UnwindRule};

use crate::step::{Restored, Stop};

const OPERATION_LIMIT: u32 = 1000;

pub(crate) fn is_outermost(rule: &UnwindRule) -> bool {
    rule.registers.iter().any(|(register, how)| {
        *register == rule.return_address && matches!(how, RegisterRule::Undefined)
    })
}

pub(crate) fn cfa(
    rule: &UnwindRule,
    registers: &Registers,
    stack: &dyn Memory,
) -> Result<u64, Stop> {
    match &rule.cfa {
        CfaRule::RegisterPlus(register, offset) => {
            Ok(known(registers, *register)?.wrapping_add_signed(*offset))
        }
        CfaRule::Expression(code) => evaluate(code, None, registers, stack),
    }
}

pub(crate) fn apply(
    rule: &UnwindRule,
    registers: &Registers,
    stack: &dyn Memory,
) -> Result<Restored, Stop> {
    if is_outermost(rule) {
        return Err(Stop::End(StackEnd::Complete));
    }
    let cfa = cfa(rule, registers, stack)?;
    let mut caller = Restored {
        registers: Registers::UNKNOWN,
        record: None,
    };
    for &register in CALLEE_SAVED {
        caller.registers.set(register, registers.get(register));
    }
    caller.registers.set(STACK_POINTER, Some(cfa));

    let mut return_address = match rule.return_address {
        PROGRAM_COUNTER => Err(Stop::End(StackEnd::NoUnwindInfo)),
        register => known(registers, register),
    };
    for (register, how) in &rule.registers {
        let mut load = |address| {
            if *register == FRAME_POINTER {
                caller.record = Some(address);
            }
            stack
                .read_u64(address)
                .ok_or(Stop::End(StackEnd::UnreadableStack))
        };
        let value = match how {
            RegisterRule::Undefined => Err(Stop::End(StackEnd::UnknownRegister)),
            RegisterRule::SameValue => known(registers, *register),
            RegisterRule::Register(other) => known(registers, *other),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValExpression(code) => evaluate(code, Some(cfa), registers, stack),
            RegisterRule::Expression(code) => {
                evaluate(code, Some(cfa), registers, stack).and_then(load)
            }
            RegisterRule::Offset(offset) => load(cfa.wrapping_add_signed(*offset)),
        };
        if *register == rule.return_address {
            return_address = value;
            // The table of glibc's lazy binder for Arm leaves out what the PLT pushed, which ends with the link.
            if let (&RegisterRule::Offset(offset @ 0..), false) = (how, rule.is_signal_frame) {
                caller.registers.set(
                    STACK_POINTER,
                    Some(cfa.wrapping_add_signed(offset).wrapping_add(8)),
                );
            }
        } else {
            caller.registers.set(*register, value.ok());
        }
    }
    caller.registers.set(PROGRAM_COUNTER, Some(return_address?));
    Ok(caller)
}

fn known(registers: &Registers, register: Register) -> Result<u64, Stop> {
    registers.get(register).ok_or(Stop::Needs(register))
}

fn evaluate(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    stack: &dyn Memory,
) -> Result<u64, Stop> {
    const BROKEN: Stop = Stop::End(StackEnd::NoUnwindInfo);
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(OPERATION_LIMIT);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| BROKEN)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => evaluation
                .resume_with_register(Value::Generic(known(registers, Register(register.0))?)),
            EvaluationResult::RequiresMemory { address, size, .. } => {
                let mut bytes = [0; 8];
                let wanted = bytes.get_mut(..usize::from(size)).ok_or(BROKEN)?;
                stack
                    .read_exact(address, wanted)
                    .ok_or(Stop::End(StackEnd::UnreadableStack))?;
                evaluation.resume_with_memory(Value::Generic(u64::from_le_bytes(bytes)))
            }
            _ => return Err(BROKEN),
        };
    }
    evaluation
        .value_result()
        .and_then(|value| value.to_u64(u64::MAX).ok())
        .ok_or(BROKEN)
}
