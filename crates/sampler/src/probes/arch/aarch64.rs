use hangprobe_instructions::{
    Access, AccessKind, FRAME_POINTER, Instruction, Opcode, Operand, STACK_POINTER, Undecoded,
    WriteBack, register,
};

use super::Effect;

/// `None` for a system call, and for what cannot be told.
pub fn effect(instruction: &Instruction) -> Option<Effect> {
    use Opcode::*;
    let [_, second, third, _] = instruction.operands;
    if let Some(access) = instruction.access() {
        return Some(of_access(access));
    }
    let has = |is_it: fn(&Operand) -> bool| instruction.operands.iter().any(is_it);
    Some(match (instruction.opcode, instruction.undecoded) {
        (SVC, _) | (_, Some(Undecoded::Other(_))) => return None,
        (_, Some(_)) => Effect::Acts,
        // These only copy or compare.
        (FMOV | MOVI | FCMP | FCMPE, _) => Effect::None,
        (ORR, _) if has(is_vector) && second == third => Effect::None,
        _ if has(is_vector) => Effect::Acts,
        _ if has(|operand| matches!(operand, Operand::SIMDRegister(..))) => Effect::Updates,
        _ if matches!(instruction.result(), Some(19..=28)) => Effect::Counts,
        (ADD | ADDS | SUB | SUBS, _)
            if matches!(third, Operand::Immediate(_) | Operand::ImmShift(..))
                && !is_on_stack(register(second)) =>
        {
            Effect::Adds
        }
        _ => Effect::None,
    })
}

/// It multiplies, divides or shifts, which is more than counting or timing turns takes.
pub fn computes(instruction: &Instruction) -> bool {
    use Opcode::*;
    match instruction.opcode {
        MADD | MSUB | SMADDL | SMSUBL | SMULH | UMADDL | UMSUBL | UMULH | UDIV | SDIV => true,
        LSLV | LSRV | ASRV | RORV | BFM | UBFM | SBFM | EXTR => true,
        FMUL | FDIV | FMADD | FMSUB | FNMADD | FNMSUB => true,
        EOR | EON => matches!(instruction.operands[2], Operand::RegShift(_, 1.., ..)),
        _ => false,
    }
}

fn of_access(access: Access) -> Effect {
    // The address has an index register, or moves on with each store.
    let is_in_array = access.index.is_some() || access.write_back != WriteBack::None;
    if !access.kind.writes() || access.kind == AccessKind::Exchange {
        Effect::None
    } else if is_on_stack(access.base) {
        Effect::Spills
    } else if is_in_array {
        Effect::Acts
    } else {
        Effect::Updates
    }
}

fn is_on_stack(base: Option<u16>) -> bool {
    matches!(base, Some(FRAME_POINTER | STACK_POINTER))
}

fn is_vector(operand: &Operand) -> bool {
    use Operand::*;
    matches!(
        operand,
        SIMDRegisterElements(..) | SIMDRegisterElementsLane(..) | SIMDRegisterGroup(..)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(word: u32) -> Instruction {
        Instruction::decode(&word.to_le_bytes(), 0x1000).unwrap()
    }

    #[test]
    fn only_more_than_counting_computes() {
        for (name, word, expected) in [
            ("mul x0, x0, x1", 0x9b01_7c00, true),
            ("udiv x0, x0, x1", 0x9ac1_0800, true),
            ("lsr x0, x0, #7", 0xd347_fc00, true),
            ("eor x0, x0, x0, lsl #13", 0xca00_3400, true),
            ("fmul d0, d0, d1", 0x1e61_0800, true),
            ("fsub d0, d0, d1", 0x1e61_3800, false),
            ("add w19, w19, #1", 0x1100_0673, false),
            ("ldr w0, [x1]", 0xb940_0020, false),
        ] {
            assert_eq!(computes(&decoded(word)), expected, "{name}");
        }
    }

    #[test]
    fn stores_and_arithmetic_have_their_effects() {
        for (name, word, expected) in [
            ("ldr w0, [x1]", 0xb940_0020, Effect::None),
            ("ldrsw x0, [x1]", 0xb980_0020, Effect::None),
            ("ldar w0, [x1]", 0x88df_fc20, Effect::None),
            ("stxr w2, w0, [x1]", 0x8802_7c20, Effect::None),
            ("swpa w0, w0, [x1]", 0xb8a0_8020, Effect::None),
            ("stp x29, x30, [sp, #-16]!", 0xa9bf_7bfd, Effect::Spills),
            ("add w19, w19, #1", 0x1100_0673, Effect::Counts),
            ("str w0, [x1]", 0xb900_0020, Effect::Updates),
            ("stlr w0, [x1]", 0x889f_fc20, Effect::Updates),
            ("ldadd w0, w0, [x1]", 0xb820_0020, Effect::Updates),
            ("fmul d0, d0, d1", 0x1e61_0800, Effect::Updates),
            ("str w0, [x1, x2]", 0xb822_6820, Effect::Acts),
            ("str w0, [x1], #4", 0xb800_4420, Effect::Acts),
            ("fmul v0.2d, v0.2d, v1.2d", 0x6e61_dc00, Effect::Acts),
            ("fmul z30.d, z0.d, z1.d", 0x65c1_081e, Effect::Acts),
            ("mov v0.16b, v1.16b", 0x4ea1_1c20, Effect::None),
        ] {
            assert_eq!(effect(&decoded(word)), Some(expected), "{name}");
        }
    }
}
