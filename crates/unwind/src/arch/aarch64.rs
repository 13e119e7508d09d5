//! Only the few instruction classes that can change the flow, sp, x29 or x30 are told apart.

mod operations;

use hangprobe_model::{CodeAddress, Maps, Memory, Register, Registers};

use super::{CallOperand, read_words};
use crate::code::Code;
use crate::flow::Tracked::{Frame, Link, Stack};
use crate::flow::{Effect, Flow, Instruction, Tracked};
use crate::signal;
pub(crate) use operations::{ARGUMENT_REGISTERS, lower};

pub const LINK_REGISTER: Option<Register> = Some(hangprobe_model::arch::LINK_REGISTER);
pub const PUSHED_BY_CALL: u64 = 0;
pub const LONGEST_INSTRUCTION: u64 = 4;

/// In the kernel's `rt_sigframe`.
pub const SIGNAL_INFO_OFFSET: u64 = 0;
pub const SIGNAL_MASK_OFFSET: u64 = 168;
const FAULT_ADDRESS_OFFSET: u64 = 304;
const SIGNAL_REGISTERS_OFFSET: u64 = 312;

const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;
const SVC: u32 = 0xd400_0001;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Word(u32);

impl Word {
    fn first(bytes: &[u8]) -> Option<Self> {
        Some(Self(u32::from_le_bytes(*bytes.first_chunk()?)))
    }

    fn last(bytes: &[u8]) -> Option<Self> {
        Some(Self(u32::from_le_bytes(*bytes.last_chunk()?)))
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        ((self.0 << (32 - lowest - count)) as i32 >> (32 - count)).into()
    }

    /// The register field at `lowest`, where 31 means the stack pointer.
    fn register(self, lowest: u32) -> Option<Tracked> {
        [Frame, Link, Stack]
            .get((self.bits(lowest, 5) as usize).checked_sub(29)?)
            .copied()
    }

    /// The same, where 31 means zero.
    fn general(self, lowest: u32) -> Option<Tracked> {
        self.register(lowest).filter(|&register| register != Stack)
    }

    fn is_load_or_store(self) -> bool {
        self.is(0x0a00_0000, 0x0800_0000)
    }
}

/// Pointer authentication signs a return address in the bits above those that any mapping needs.
pub fn without_signature(address: u64, maps: &Maps) -> u64 {
    let highest = maps
        .all()
        .last()
        .map_or(u64::MAX, |mapping| mapping.end - 1);
    address & u64::MAX >> highest.leading_zeros()
}

/// The length of the no-op that `bytes` start with.
pub fn padding(bytes: &[u8]) -> Option<u64> {
    matches!(Word::first(bytes)?.0, NOP | BTI_C).then_some(4)
}

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let word = Word::first(bytes)?;
    let flow = flow(word, address);
    let effects = match flow {
        Flow::Call => vec![Effect::Clobber(Link)],
        _ if word.is_load_or_store() => transfer(word).unwrap_or_default(),
        _ => arithmetic(word).into_iter().collect(),
    };
    Some(Instruction {
        length: 4,
        effects,
        flow,
    })
}

fn flow(word: Word, address: u64) -> Flow {
    let target = |lowest, count| address.wrapping_add_signed(word.signed(lowest, count) * 4);
    match () {
        () if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        () if word.is(0xfc00_0000, 0x9400_0000) => Flow::Call,
        // b.cond; cbz and cbnz; tbz and tbnz.
        () if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        () if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        // br, blr and ret, with or without authentication.
        () if word.is(0xfe00_0000, 0xd600_0000) => match word.bits(21, 3) {
            1 => Flow::Call,
            2 if word.bits(5, 5) >= 30 => Flow::Return,
            _ => Flow::ComputedJump,
        },
        // brk, hlt and udf.
        () if word.is(0xffe0_0000, 0xd420_0000)
            || word.is(0xffe0_0000, 0xd440_0000)
            || word.0 >> 16 == 0 =>
        {
            Flow::Trap
        }
        () => Flow::Next,
    }
}

fn arithmetic(word: Word) -> Option<Effect> {
    if word.is(0xbf80_0000, 0x9100_0000) {
        let amount = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
        let offset = if word.bits(30, 1) == 0 {
            amount
        } else {
            -amount
        };
        return Some(match (word.register(0)?, word.register(5)) {
            (to, Some(from)) => Effect::Add { to, from, offset },
            (Stack, None) => Effect::Restore {
                from: Register(word.bits(5, 5) as u16),
                offset,
            },
            (to, None) => Effect::Clobber(to),
        });
    }
    let is_add_extended = word.is(0x3fe0_0000, 0x0b20_0000);
    let is_logical_immediate = word.is(0x1f80_0000, 0x1200_0000) && word.bits(29, 2) != 3;
    let is_add_vector_length = word.is(0xffa0_f800, 0x0420_5000);
    let is_authentication = word.is(0xffff_0000, 0xdac1_0000);
    let is_data_processing = word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000);
    if is_add_extended || is_logical_immediate || is_add_vector_length {
        word.register(0).map(Effect::Clobber)
    } else {
        word.general(0)
            .filter(|_| is_data_processing && !is_authentication)
            .map(Effect::Clobber)
    }
}

/// Loads and stores of one register or a pair, which may also move their base.
fn transfer(word: Word) -> Option<Vec<Effect>> {
    const POST_INDEX: u32 = 1;
    const PRE_INDEX: u32 = 3;
    let (size, is_vector) = (word.bits(30, 2), word.bits(26, 1) == 1);
    let (fields, is_load, is_whole, offset, mode): (&[u32], _, _, _, _) =
        if word.is(0x3a00_0000, 0x2800_0000) {
            let scale = 4 << if is_vector { size } else { size / 2 };
            (
                &[0, 10],
                word.bits(22, 1) == 1,
                size == 2,
                word.signed(15, 7) * scale,
                word.bits(23, 2),
            )
        } else if word.is(0x3b00_0000, 0x3900_0000) {
            (
                &[0],
                word.bits(22, 2) != 0,
                size == 3,
                i64::from(word.bits(10, 12)) << size,
                0,
            )
        } else if word.is(0x3b20_0000, 0x3800_0000) {
            (
                &[0],
                word.bits(22, 2) != 0,
                size == 3,
                word.signed(12, 9),
                word.bits(10, 2),
            )
        } else if word.is(0x3b20_0000, 0x3820_0000) {
            (&[0], word.bits(22, 2) != 0, false, 0, 0)
        } else if word.is(0xbe80_0000, 0x0c80_0000) {
            // ld1, st1 and their like, which move their base afterwards.
            return Some(word.register(5).map(Effect::Clobber).into_iter().collect());
        } else {
            return None;
        };

    let mut effects = Vec::new();
    let first = if mode == POST_INDEX { 0 } else { offset };
    for (&field, offset) in fields.iter().zip([first, first + 8]).filter(|_| !is_vector) {
        effects.extend(word.general(field).and_then(|register| {
            match word.register(5).filter(|_| is_whole) {
                Some(base) if is_load => Some(Effect::Load {
                    to: register,
                    base,
                    offset,
                }),
                Some(base) => Some(Effect::Store {
                    from: register,
                    base,
                    offset,
                }),
                None => is_load.then_some(Effect::Clobber(register)),
            }
        }));
    }
    // `ldp x29, x30, [x29]` reads both before it changes its base.
    effects.reverse();
    if let (Some(base), POST_INDEX | PRE_INDEX) = (word.register(5), mode) {
        effects.push(Effect::Add {
            to: base,
            from: base,
            offset,
        });
    }
    Some(effects)
}

pub fn call_before(before: &[u8], end: u64, _: impl Fn(u64) -> bool) -> Option<CallOperand> {
    let (word, address) = (
        Word::last(before).filter(|_| end.is_multiple_of(4))?,
        end.wrapping_sub(4),
    );
    (flow(word, address) == Flow::Call).then(|| match word.is(0xfc00_0000, 0x9400_0000) {
        true => CallOperand::Direct(address.wrapping_add_signed(word.signed(0, 26) * 4)),
        false => CallOperand::Computed,
    })
}

/// Where `stp x29, x30, [sp, offset]` is, with or without writeback.
pub fn prologues(code: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    let words = code
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| Word(u32::from_le_bytes(bytes)));
    words
        .enumerate()
        .filter(|(_, word)| word.is(0xff40_7fff, 0xa900_7bfd))
        .map(|(index, _)| index * 4)
}

/// The slot that a PLT entry jumps through: it starts with `adrp x16, page; ldr x17, [x16, offset]`.
pub fn plt_slot(entry: &[u8], address: u64) -> Option<u64> {
    let skipped = if Word::first(entry)?.0 == BTI_C { 4 } else { 0 };
    let (adrp, load) = (
        Word::first(entry.get(skipped..)?)?,
        Word::first(entry.get(skipped + 4..)?)?,
    );
    (adrp.is(0x9f00_001f, 0x9000_0010) && load.is(0xffc0_03ff, 0xf940_0211)).then(|| {
        let pages = adrp.signed(5, 19) << 2 | i64::from(adrp.bits(29, 2));
        let page = (address.wrapping_add(skipped as u64) & !0xfff).wrapping_add_signed(pages << 12);
        page.wrapping_add(u64::from(load.bits(10, 12)) * 8)
    })
}

/// The PLT's header has no unwind table, and starts with `stp x16, x30, [sp, -16]!`.
pub fn pushed_by_plt(before: &[u8]) -> u64 {
    if before
        .rchunks(4)
        .take(4)
        .any(|bytes| Word::first(bytes) == Some(Word(0xa9bf_7bf0)))
    {
        16
    } else {
        0
    }
}

/// Whether the address is at either instruction of `mov x8, SYS_rt_sigreturn; svc 0`.
pub fn is_signal_return(before: &[u8], after: &[u8]) -> bool {
    let words = [
        Word::last(before),
        Word::first(after),
        after.get(4..).and_then(Word::first),
    ];
    words
        .windows(2)
        .any(|pair| pair == [Some(Word(0xd280_1168)), Some(Word(SVC))])
}

/// glibc's `__startcontext`, which begins with `mov x0, x19; cbnz x0, setcontext`.
pub fn is_context_start(code: &[u8]) -> bool {
    let words = code
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| u32::from_le_bytes(bytes));
    let mut words = words.skip_while(|&word| matches!(word, NOP | BTI_C));
    words.next() == Some(0xaa13_03e0)
        && words
            .next()
            .is_some_and(|word| Word(word).is(0xff00_001f, 0xb500_0000))
}

pub fn interrupted_registers(stack: &dyn Memory, frame: u64) -> Option<Registers> {
    read_words(stack, frame.wrapping_add(SIGNAL_REGISTERS_OFFSET)).map(Registers::all)
}

/// The signal of a fault, or the one that the thread had just sent with `tgkill`, as `abort` and `raise` do.
pub fn self_inflicted_signal(
    code: &Code,
    stack: &dyn Memory,
    frame: u64,
    interrupted: &Registers,
) -> Option<i32> {
    const SYS_TGKILL: u64 = 131;
    const SIGILL: i32 = 4;
    const SIGTRAP: i32 = 5;
    /// How far an access may be from its base register.
    const REACH: u64 = 1 << 16;
    let (pc, register) = (interrupted.pc()?, |number| {
        interrupted.get(Register(number))
    });
    if !code.space.is_code(pc) {
        return Some(signal::SIGSEGV);
    }
    let (before, after) = code.window(CodeAddress::Exact(pc))?;
    if Word::last(&before) == Some(Word(SVC)) {
        return (register(8)? == SYS_TGKILL && register(0)? == 0).then_some(register(2)? as i32);
    }
    let word = Word::first(&after)?;
    if flow(word, pc) == Flow::Trap {
        return Some(if word.is(0xffe0_0000, 0xd420_0000) {
            SIGTRAP
        } else {
            SIGILL
        });
    }
    // The address is that of the thread's last fault, however old, so the instruction must be an access to it.
    let address = stack.read_u64(frame.wrapping_add(FAULT_ADDRESS_OFFSET))?;
    let (is_literal, is_indexed) = (
        word.is(0x3b00_0000, 0x1800_0000),
        word.is(0x3b20_0c00, 0x3820_0800),
    );
    let base =
        register(word.bits(5, 5) as u16).filter(|_| word.is_load_or_store() && !is_literal)?;
    // With no fault so far the address is 0, and a small "base" may be the index, added to a good pointer.
    let is_good_pointer =
        |number| register(number).is_some_and(|value| code.space.maps().find(value).is_some());
    let is_access =
        base.abs_diff(address) < REACH && !(is_indexed && is_good_pointer(word.bits(16, 5) as u16));
    // Of one integer register, a second bit tells a store from the loads that extend a sign.
    let is_write = word.bits(
        22,
        if word.is(0x3c00_0000, 0x3800_0000) {
            2
        } else {
            1
        },
    ) == 0;
    let may_fault = code
        .space
        .maps()
        .find(address)
        .is_none_or(|at| at.file.is_some() || !at.writable);
    (is_access && may_fault)
        .then(|| signal::of_page_fault(code.space.maps(), address, is_write, false))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(word: u32) -> Instruction {
        decode(&word.to_le_bytes(), 0x1000).unwrap()
    }

    #[test]
    fn effects_on_the_stack() {
        let add = |to, from, offset| Effect::Add { to, from, offset };
        let load = |to, offset| Effect::Load {
            to,
            base: Stack,
            offset,
        };
        let store = |from, offset| Effect::Store {
            from,
            base: Stack,
            offset,
        };
        for (text, word, effects) in [
            (
                "stp x29, x30, [sp, -48]!",
                0xa9bd_7bfd,
                vec![store(Link, -40), store(Frame, -48), add(Stack, Stack, -48)],
            ),
            (
                "ldp x29, x30, [sp], 48",
                0xa8c3_7bfd,
                vec![load(Link, 8), load(Frame, 0), add(Stack, Stack, 48)],
            ),
            (
                "str x30, [sp, -16]!",
                0xf81f_0ffe,
                vec![store(Link, -16), add(Stack, Stack, -16)],
            ),
            ("ldr x30, [sp, 24]", 0xf940_0ffe, vec![load(Link, 24)]),
            (
                "stp q8, q9, [sp, -64]!",
                0xadbe_27e8,
                vec![add(Stack, Stack, -64)],
            ),
            ("stp xzr, xzr, [sp, 16]", 0xa901_7fff, vec![]),
            (
                "ld1 {v8.1d-v11.1d}, [sp], 32",
                0x0cdf_2fe8,
                vec![Effect::Clobber(Stack)],
            ),
            ("mov x29, sp", 0x9100_03fd, vec![add(Frame, Stack, 0)]),
            (
                "sub sp, sp, 2, lsl 12",
                0xd140_0bff,
                vec![add(Stack, Stack, -8192)],
            ),
            ("sub sp, sp, x12", 0xcb2c_63ff, vec![Effect::Clobber(Stack)]),
            ("and sp, x9, -64", 0x927a_e53f, vec![Effect::Clobber(Stack)]),
            (
                "addvl sp, sp, -2",
                0x043f_57df,
                vec![Effect::Clobber(Stack)],
            ),
            ("cmp x0, 1", 0xf100_041f, vec![]),
            ("mov x30, x1", 0xaa01_03fe, vec![Effect::Clobber(Link)]),
            ("paciasp", 0xd503_233f, vec![]),
        ] {
            assert_eq!(decoded(word).effects, effects, "{text}");
        }
    }

    #[test]
    fn changes_of_flow() {
        for (text, word, flow) in [
            ("b .-8", 0x17ff_fffe, Flow::Jump(0xff8)),
            ("b.ne .+8", 0x5400_0041, Flow::Branch(0x1008)),
            ("cbz x0, .-4", 0xb4ff_ffe0, Flow::Branch(0xffc)),
            ("tbnz x0, 63, .+16", 0xb7f8_0080, Flow::Branch(0x1010)),
            ("bl .+64", 0x9400_0010, Flow::Call),
            ("blraaz x1", 0xd63f_083f, Flow::Call),
            ("br x17", 0xd61f_0220, Flow::ComputedJump),
            ("ret", 0xd65f_03c0, Flow::Return),
            ("retaa", 0xd65f_0bff, Flow::Return),
            ("brk 1000", 0xd420_7d00, Flow::Trap),
            ("svc 0", 0xd400_0001, Flow::Next),
        ] {
            assert_eq!(decoded(word).flow, flow, "{text}");
        }
    }
}
