use super::{Effect, Flow, Instruction};

const FRAME_POINTER: u32 = 29;
const STACK_POINTER: u32 = 31;

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let is = |mask: u32, value: u32| word & mask == value;
    let field = |low: u32, width: u32| word >> low & ((1 << width) - 1);
    let target = |low, width| {
        let distance = (field(low, width) << (32 - width)).cast_signed() >> (32 - width);
        address.wrapping_add_signed(i64::from(distance) * 4)
    };
    // Branches to a register that are neither calls nor returns, exceptions, and the undefined instructions.
    let is_unknown =
        is(0xfe00_0000, 0xd600_0000) || is(0xff00_0000, 0xd400_0000) || is(0x1e00_0000, 0);
    let flow = if is(0xfc00_0000, 0x1400_0000) {
        Flow::Jump(target(0, 26))
    } else if is(0xfc00_0000, 0x9400_0000) {
        Flow::Call(Some(target(0, 26)))
    } else if is(0xfeff_0000, 0xd63f_0000) {
        Flow::Call(None)
    } else if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
        Flow::Branch(target(5, 19))
    } else if is(0x7e00_0000, 0x3600_0000) {
        Flow::Branch(target(5, 14))
    } else if is(0xffff_0000, 0xd65f_0000) {
        Flow::Return
    } else if is_unknown {
        Flow::Unknown
    } else {
        Flow::Next
    };

    let is_access = is(0x0a00_0000, 0x0800_0000);
    let is_exclusive = is(0x3f80_0000, 0x0800_0000) || is(0x3fa0_0000, 0x08a0_0000);
    let is_atomic = is(0x3f20_0c00, 0x3820_0000);
    let is_literal_load = is(0x3b00_0000, 0x1800_0000);
    let has_one_register = is(0x3c00_0000, 0x3800_0000);
    let stores = if !is_access || is_exclusive || is_literal_load {
        false
    } else if is_atomic {
        // All but a swap and a load with acquire.
        field(15, 1) == 0
    } else if has_one_register {
        // Two bits tell a store from the loads that extend a sign.
        field(22, 2) == 0
    } else {
        field(22, 1) == 0
    };
    let is_on_stack = matches!(field(5, 5), FRAME_POINTER | STACK_POINTER);
    let is_vector_arithmetic = is(0x0e00_0000, 0x0e00_0000) || is(0x1e00_0000, 0x0400_0000);
    let is_integer_arithmetic = is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000);
    let is_scalar_float = is(0x5e00_0000, 0x1e00_0000);
    // The address has an index register, or moves on with each store.
    let is_in_array = is(0x3b20_0c00, 0x3820_0800) || is(0x3b20_0400, 0x3800_0400);
    let stores_outside = stores && !is_on_stack;
    let effect = if stores_outside && is_in_array || is_vector_arithmetic && !is_scalar_float {
        Effect::Acts
    } else if stores_outside || is_vector_arithmetic {
        Effect::Updates
    } else if stores {
        Effect::Spills
    } else if is_integer_arithmetic && (19..=28).contains(&field(0, 5)) {
        Effect::Counts
    } else if is(0x1f80_0000, 0x1100_0000) && !is_on_stack {
        Effect::Adds
    } else {
        Effect::None
    };
    // Multiplications; divisions and shifts by a register; shifts by a constant; a shifted `eor`; `fmul` and `fdiv`; `fmadd`.
    let computes = is(0x1f00_0000, 0x1b00_0000)
        || is(0x5fe0_0000, 0x1ac0_0000)
        || is(0x1f00_0000, 0x1300_0000)
        || is(0x7f00_0000, 0x4a00_0000) && field(10, 6) != 0
        || is(0x5f20_ec00, 0x1e20_0800)
        || is(0x5f00_0000, 0x1f00_0000);
    Some(Instruction {
        length: 4,
        flow,
        effect,
        computes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(word: u32) -> Instruction {
        decode(&word.to_le_bytes(), 0x1000).unwrap()
    }

    #[test]
    fn branches_give_their_targets() {
        for (name, word, flow) in [
            ("b .-4", 0x17ff_ffff, Flow::Jump(0xffc)),
            ("cbz w0, .-4", 0x34ff_ffe0, Flow::Branch(0xffc)),
            ("b.ne .+8", 0x5400_0041, Flow::Branch(0x1008)),
            ("tbz w0, #0, .+8", 0x3600_0040, Flow::Branch(0x1008)),
            ("bl", 0x9400_0010, Flow::Call(Some(0x1040))),
            ("blr x1", 0xd63f_0020, Flow::Call(None)),
            ("ret", 0xd65f_03c0, Flow::Return),
            ("br x17", 0xd61f_0220, Flow::Unknown),
            ("svc #0", 0xd400_0001, Flow::Unknown),
            ("yield", 0xd503_203f, Flow::Next),
        ] {
            assert_eq!(decoded(word).flow, flow, "{name}");
        }
    }

    #[test]
    fn only_more_than_counting_computes() {
        for (name, word, computes) in [
            ("mul x0, x0, x1", 0x9b01_7c00, true),
            ("udiv x0, x0, x1", 0x9ac1_0800, true),
            ("lsr x0, x0, #7", 0xd347_fc00, true),
            ("eor x0, x0, x0, lsl #13", 0xca00_3400, true),
            ("fmul d0, d0, d1", 0x1e61_0800, true),
            ("fsub d0, d0, d1", 0x1e61_3800, false),
            ("add w19, w19, #1", 0x1100_0673, false),
            ("ldr w0, [x1]", 0xb940_0020, false),
        ] {
            assert_eq!(decoded(word).computes, computes, "{name}");
        }
    }

    #[test]
    fn stores_and_arithmetic_have_their_effects() {
        for (name, word, effect) in [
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
        ] {
            assert_eq!(decoded(word).effect, effect, "{name}");
        }
    }
}
