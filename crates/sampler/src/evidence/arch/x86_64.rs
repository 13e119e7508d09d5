use hangprobe_model::Register;
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::amd64::register_class::{B, D, Q, RB, W};
use yaxpeax_x86::amd64::{InstDecoder, Opcode, Operand, RegSpec};

use super::{Effect, Flow, Instruction, Sum, Value};

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    use Opcode::*;
    let instruction = InstDecoder::default().decode_slice(bytes).ok()?;
    let (opcode, length) = (instruction.opcode(), instruction.len().to_const());
    let operands: Vec<_> = (0..instruction.operand_count())
        .map(|index| instruction.operand(index))
        .collect();
    let target = match operands.first() {
        Some(&Operand::ImmediateI8 { imm }) => Some(i64::from(imm)),
        Some(&Operand::ImmediateI32 { imm }) => Some(i64::from(imm)),
        _ => None,
    };
    let target = target.map(|distance| address.wrapping_add(length).wrapping_add_signed(distance));
    let flow = match opcode {
        CALL => Flow::Call(target),
        RETURN => Flow::Return,
        JMP => target.map_or(Flow::Unknown, Flow::Jump),
        INT | HLT | UD0 | UD1 | UD2 | SYSCALL | LOOP | LOOPZ | LOOPNZ | JRCXZ => Flow::Unknown,
        _ if opcode.is_jcc() => Flow::Branch(target?),
        _ => Flow::Next,
    };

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
    let effect = match () {
        () if stores && !matches!(opcode, XCHG | CMPXCHG | BTS) || computes_unseen => Effect::Acts,
        () if counts || adds && spills => Effect::Counts,
        () if adds => Effect::Adds,
        () if spills => Effect::Spills,
        () => Effect::None,
    };

    let sum = |operand| sum(operand, address.wrapping_add(length));
    let source = operands
        .iter()
        .skip(usize::from(!only_reads))
        .find(|operand| operand.is_memory() && !matches!(opcode, NOP | LEA));
    let reads = source
        .and_then(sum)
        .zip(instruction.mem_size().and_then(|size| size.bytes_size()));
    let writes = match written {
        Some(&Operand::Register { reg }) => register(reg).map(|register| {
            let value = match (opcode, operands.get(1)) {
                (MOV, Some(source)) if source.is_memory() => Some(Value::Loaded),
                (MOV | LEA, Some(source)) => sum(source).map(Value::Sum),
                (ADD, Some(source)) => sum(source)
                    .filter(|sum| sum.base.is_none() && !source.is_memory())
                    .map(|sum| {
                        Value::Sum(Sum {
                            base: Some(register),
                            ..sum
                        })
                    }),
                _ => None,
            };
            (register, value.unwrap_or(Value::Other))
        }),
        _ => None,
    };
    let register_at = |index| match operands.get(index) {
        Some(&Operand::Register { reg }) => register(reg),
        _ => None,
    };
    let steps = match (opcode, operands.get(1)) {
        (INC | DEC, _)
        | (ADD | SUB, Some(Operand::ImmediateI8 { .. } | Operand::ImmediateI32 { .. })) => true,
        (LEA, Some(source)) => sum(source).is_some_and(|sum| sum.base == register_at(0)),
        _ => false,
    };
    let tests = match opcode {
        MOV | MOVZX | MOVSX | MOVSXD | LEA | NOP => None,
        _ if opcode.is_jcc() => None,
        _ if steps || matches!(opcode, CMP | TEST) => Some([register_at(0), register_at(1)]),
        _ => Some([None; 2]),
    };
    let spills = written.filter(|_| spills).and_then(sum);
    Some(Instruction {
        length,
        flow,
        effect,
        stores,
        reads,
        writes,
        spills,
        steps,
        tests,
    })
}

/// The operand's value, or its address if it is in memory. `next` is the address of the next instruction.
fn sum(operand: &Operand, next: u64) -> Option<Sum> {
    let (base, offset) = match *operand {
        Operand::Disp { base, disp } if base == RegSpec::rip() => {
            (None, next.wrapping_add_signed(disp.into()))
        }
        Operand::Disp { base, disp } => (Some(register(base)?), i64::from(disp).cast_unsigned()),
        Operand::MemDeref { base } | Operand::Register { reg: base } => (Some(register(base)?), 0),
        Operand::AbsoluteU32 { addr } => (None, addr.into()),
        Operand::ImmediateI8 { imm } => (None, i64::from(imm).cast_unsigned()),
        Operand::ImmediateI32 { imm } => (None, i64::from(imm).cast_unsigned()),
        _ => return None,
    };
    Some(Sum { base, offset })
}

fn register(spec: RegSpec) -> Option<Register> {
    const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    DWARF_NUMBERS
        .get(usize::from(spec.num()))
        .filter(|_| [Q, D].contains(&spec.class()))
        .copied()
        .map(Register)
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
