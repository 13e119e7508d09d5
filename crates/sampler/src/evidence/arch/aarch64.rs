use hangprobe_model::Register;

use super::{Effect, Flow, Instruction, Sum, Value};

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
    let flow = match () {
        () if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        () if is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        () if is(0xfeff_0000, 0xd63f_0000) => Flow::Call(None),
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        () if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        () if is(0xffff_0000, 0xd65f_0000) => Flow::Return,
        // The other branches to a register, exceptions, and the undefined instructions.
        () if is(0xfe00_0000, 0xd600_0000)
            || is(0xff00_0000, 0xd400_0000)
            || is(0x1e00_0000, 0) =>
        {
            Flow::Unknown
        }
        () => Flow::Next,
    };

    let is_access = is(0x0a00_0000, 0x0800_0000);
    let is_exclusive = is(0x3f80_0000, 0x0800_0000) || is(0x3fa0_0000, 0x08a0_0000);
    let is_atomic = is(0x3f20_0c00, 0x3820_0000);
    let stores = match () {
        () if is_exclusive || is(0x3b00_0000, 0x1800_0000) => false,
        // All but a swap and a load with acquire.
        () if is_atomic => field(15, 1) == 0,
        // Those of one register, where two bits tell a store from the loads that extend a sign.
        () if is(0x3c00_0000, 0x3800_0000) => field(22, 2) == 0,
        () => field(22, 1) == 0,
    };
    let is_on_stack = matches!(field(5, 5), FRAME_POINTER | STACK_POINTER);
    let is_vector_arithmetic = is(0x0e00_0000, 0x0e00_0000) || is(0x1e00_0000, 0x0400_0000);
    let is_integer_arithmetic = is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000);
    let effect = match () {
        () if is_access && stores && !is_on_stack || is_vector_arithmetic => Effect::Acts,
        () if is_access && stores => Effect::Spills,
        () if is_integer_arithmetic && (19..=28).contains(&field(0, 5)) => Effect::Counts,
        () if is(0x1f80_0000, 0x1100_0000) && !is_on_stack => Effect::Adds,
        () => Effect::None,
    };

    let from = |low, offset: u64| Sum {
        base: Some(Register(field(low, 5) as u16)),
        offset,
    };
    let size = 1 << field(30, 2);
    let place = match () {
        // ldr and str with an unsigned offset, ldur and stur, then ldar and ldaxr, then ldapr.
        () if is(0x3f00_0000, 0x3900_0000) => {
            Some(from(5, u64::from(field(10, 12)) * u64::from(size)))
        }
        () if is(0x3f20_0c00, 0x3800_0000) => Some(from(
            5,
            i64::from((field(12, 9) << 23).cast_signed() >> 23).cast_unsigned(),
        )),
        () if is(0x3f60_0000, 0x0840_0000) || is(0x3fff_fc00, 0x38bf_c000) => Some(from(5, 0)),
        () => None,
    };
    let (reads, spills) = (
        place.filter(|_| !stores).zip(Some(size)),
        place.filter(|_| stores && is_on_stack),
    );
    let value = match () {
        () if reads.is_some() => Some(Value::Loaded),
        // adrp, add and mov.
        () if is(0x9f00_0000, 0x9000_0000) => {
            let pages = (field(5, 19) << 13 | field(29, 2) << 11).cast_signed() >> 11;
            Some(Value::Sum(Sum {
                base: None,
                offset: (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12),
            }))
        }
        () if is(0xffc0_0000, 0x9100_0000) => Some(Value::Sum(from(5, field(10, 12).into()))),
        () if is(0xffe0_ffe0, 0xaa00_03e0) => Some(Value::Sum(from(16, 0))),
        () => (is_integer_arithmetic || is_access && !stores).then_some(Value::Other),
    };
    // As a target, number 31 is mostly the zero register.
    let writes = value
        .filter(|_| field(0, 5) != STACK_POINTER)
        .map(|value| (Register(field(0, 5) as u16), value));
    let swaps = is_atomic && field(12, 4) == 0b1000 || is_exclusive && field(22, 1) == 0;
    let stores = is_access && (stores || swaps) && !is_on_stack;
    let register = |low| Some(Register(field(low, 5) as u16));
    let steps = is(0x1f80_0000, 0x1100_0000) && field(0, 5) == field(5, 5);
    let tests = match () {
        // adds and subs, which cmp is one of, with a constant and with a register. Then cbz and cbnz.
        () if is(0x3f80_0000, 0x3100_0000) => Some([register(5), None]),
        () if is(0x3f00_0000, 0x2b00_0000) => Some([register(5), register(16)]),
        () if is(0x7e00_0000, 0x3400_0000) => Some([register(0), None]),
        // ccmn and ccmp, whose outcome rests on an earlier test too.
        () if is(0x3fe0_0000, 0x3a40_0000) => Some([None; 2]),
        // b.cond, and arithmetic that leaves the flags alone.
        () if is_access
            || is(0xff00_0000, 0x5400_0000)
            || writes.is_some() && field(29, 2) != 0b11 =>
        {
            None
        }
        () => Some([None; 2]),
    };
    Some(Instruction {
        length: 4,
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
    fn stores_and_vector_arithmetic_act() {
        for (name, word, acts) in [
            ("ldr w0, [x1]", 0xb940_0020, false),
            ("ldrsw x0, [x1]", 0xb980_0020, false),
            ("ldar w0, [x1]", 0x88df_fc20, false),
            ("stxr w2, w0, [x1]", 0x8802_7c20, false),
            ("swpa w0, w0, [x1]", 0xb8a0_8020, false),
            ("stp x29, x30, [sp, #-16]!", 0xa9bf_7bfd, false),
            ("str w0, [x1]", 0xb900_0020, true),
            ("stlr w0, [x1]", 0x889f_fc20, true),
            ("ldadd w0, w0, [x1]", 0xb820_0020, true),
            ("fmul d0, d0, d1", 0x1e61_0800, true),
        ] {
            assert_eq!(decoded(word).effect == Effect::Acts, acts, "{name}");
        }
        assert_eq!(
            decoded(0x1100_0673).effect,
            Effect::Counts,
            "add w19, w19, #1"
        );
    }

    #[test]
    fn counters_are_stepped_and_tested() {
        let registers = |one, other: Option<u16>| Some([Some(Register(one)), other.map(Register)]);
        for (name, word, steps, tests) in [
            ("subs w19, w19, #1", 0x7100_0673, true, registers(19, None)),
            ("add w19, w19, #1", 0x1100_0673, true, None),
            ("add x0, x1, #16", 0x9100_4020, false, None),
            ("cmp w19, w20", 0x6b14_027f, false, registers(19, Some(20))),
            ("cbz w0, .-4", 0x34ff_ffe0, false, registers(0, None)),
            ("ccmn w0, #1, #0, lt", 0x3a41_b800, false, Some([None; 2])),
            ("bl", 0x9400_0010, false, Some([None; 2])),
        ] {
            assert_eq!(
                (decoded(word).steps, decoded(word).tests),
                (steps, tests),
                "{name}"
            );
        }
        let below_frame = Sum {
            base: Some(Register(29)),
            offset: 8u64.wrapping_neg(),
        };
        assert_eq!(
            decoded(0xb81f_83a8).spills,
            Some(below_frame),
            "stur w8, [x29, #-8]"
        );
    }

    #[test]
    fn addresses_are_followed() {
        let sum = |base: Option<u16>, offset| Sum {
            base: base.map(Register),
            offset,
        };
        assert_eq!(
            decoded(0xb000_0100).writes,
            Some((Register(0), Value::Sum(sum(None, 0x22000)))),
            "adrp x0"
        );
        assert_eq!(
            decoded(0x9100_4020).writes,
            Some((Register(0), Value::Sum(sum(Some(1), 16)))),
            "add x0, x1, #16"
        );
        assert_eq!(
            decoded(0xaa13_03e0).writes,
            Some((Register(0), Value::Sum(sum(Some(19), 0)))),
            "mov x0, x19"
        );
        assert_eq!(
            decoded(0xb940_0a60).reads,
            Some((sum(Some(19), 8), 4)),
            "ldr w0, [x19, #8]"
        );
        assert_eq!(
            decoded(0x08df_fc20).reads,
            Some((sum(Some(1), 0), 1)),
            "ldarb w0, [x1]"
        );
        assert!(
            decoded(0xb8a0_8020).stores && !decoded(0x88df_fc20).stores,
            "swpa, ldar"
        );
    }
}
