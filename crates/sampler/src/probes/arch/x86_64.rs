use hangprobe_instructions::register_class::{B, D, Q, RB, W};
use hangprobe_instructions::{Instruction, Opcode, Operand, RegSpec};

use super::Effect;

/// `None` for a system call, and for what cannot be told.
pub fn effect(instruction: &Instruction) -> Option<Effect> {
    use Opcode::*;
    let opcode = instruction.opcode;
    if matches!(opcode, Invalid | SYSCALL | LOOP | LOOPZ | LOOPNZ | JRCXZ) {
        return None;
    }
    let operands: Vec<_> = instruction.operands().collect();
    let only_reads = matches!(
        opcode,
        CMP | TEST | BT | PUSH | CALL | JMP | NOP | UCOMISS | UCOMISD | COMISS | COMISD
    );
    let only_copies = matches!(
        opcode,
        MOVAPS | MOVUPS | MOVDQA | MOVDQU | MOVD | MOVQ | MOVSS | MOVSD | PXOR | XORPS
    );
    let written = operands.first().filter(|_| !only_reads);
    let stores = written.is_some_and(|operand| operand.is_memory() && !is_on_stack(operand));
    let is_vector = |operand: &Operand| matches!(operand, Operand::Register { reg } if ![Q, D, W, B, RB].contains(&reg.class()));
    let is_masked = |operand: &Operand| !operand.is_memory() && operand.width() > Some(8);
    let computes_unseen = operands
        .iter()
        .any(|operand| is_vector(operand) || is_masked(operand))
        && !only_reads
        && !only_copies;

    let loads = matches!(opcode, MOV | MOVZX | MOVSX | MOVSXD)
        && !matches!(operands.get(1), Some(Operand::Register { .. }));
    let is_fixed = |source: &Operand| {
        matches!(*source, Operand::Disp { base, .. } if base == RegSpec::rip())
            || is_on_stack(source)
    };
    let points = opcode == LEA && operands.get(1).is_some_and(is_fixed);
    let counts = !(loads || points)
        && matches!(written, Some(Operand::Register { reg }) if !only_copies && matches!(reg.num(), 3 | 5 | 12..=15));
    let (adds, spills) = (
        matches!(opcode, ADD | SUB | INC | DEC),
        written.is_some_and(is_on_stack),
    );
    let is_at_one_place = matches!(
        written,
        Some(Operand::Disp { .. } | Operand::MemDeref { .. } | Operand::AbsoluteU32 { .. })
    );
    let stores = stores && !matches!(opcode, XCHG | CMPXCHG | BTS);
    Some(
        if stores && !is_at_one_place || computes_unseen && !is_scalar(opcode) {
            Effect::Acts
        } else if stores || computes_unseen {
            Effect::Updates
        } else if counts || adds && spills {
            Effect::Counts
        } else if adds {
            Effect::Adds
        } else if spills {
            Effect::Spills
        } else {
            Effect::None
        },
    )
}

/// It multiplies, divides or shifts, which is more than counting or timing turns takes.
pub fn computes(instruction: &Instruction) -> bool {
    use Opcode::*;
    let integer = [
        MUL, IMUL, MULX, DIV, IDIV, SHL, SAL, SHR, SAR, SHLX, SHRX, SARX, ROL, ROR, RORX,
    ];
    let float = [MULSD, MULSS, DIVSD, DIVSS, VMULSD, VDIVSD];
    integer.contains(&instruction.opcode) || float.contains(&instruction.opcode)
}

/// The arithmetic on one number that it takes to compare two times.
fn is_scalar(opcode: Opcode) -> bool {
    use Opcode::*;
    let legacy = [
        ADDSD, SUBSD, MULSD, DIVSD, ADDSS, SUBSS, MULSS, DIVSS, CVTSI2SD, CVTSI2SS, CVTSD2SS,
        CVTSS2SD, CVTTSD2SI, MOVAPD, XORPD,
    ];
    let vex = [
        VADDSD, VSUBSD, VMULSD, VDIVSD, VCVTSI2SD, VCVTTSD2SI, VCOMISD, VUCOMISD, VMOVSD, VMOVQ,
        VMOVAPD, VXORPD, VXORPS,
    ];
    legacy.contains(&opcode) || vex.contains(&opcode)
}

/// Optimized code uses rbp for any pointer, but only a frame pointer has its data below it.
fn is_on_stack(operand: &Operand) -> bool {
    match *operand {
        Operand::MemDeref { base } => base == RegSpec::rsp(),
        Operand::Disp { base, disp } => {
            base == RegSpec::rsp() || base == RegSpec::rbp() && disp < 0
        }
        _ => false,
    }
}
