mod access;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;
pub use yaxpeax_arm::armv8::a64::{Opcode, Operand, ShiftStyle, SizeCode};

use crate::Flow;
pub use access::{Access, AccessKind, WriteBack};

pub const LONGEST_INSTRUCTION: u64 = 4;
pub const INSTRUCTION_ALIGNMENT: usize = 4;

/// General-purpose registers have their DWARF numbers.
pub const FRAME_POINTER: u16 = 29;
pub const LINK_REGISTER: u16 = 30;
pub const STACK_POINTER: u16 = 31;

pub struct Instruction {
    pub length: u64,
    pub flow: Flow,
    /// Where a direct call goes.
    pub callee: Option<u64>,
    /// `Invalid` for one that is [`undecoded`](Self::undecoded).
    pub opcode: Opcode,
    pub operands: [Operand; 4],
    pub undecoded: Option<Undecoded>,
    address: u64,
}

/// What the place in the encoding tables says of an instruction that yaxpeax lacks, as it does all of SVE and SME.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undecoded {
    /// Its result goes to the register of this number, which is nearly always a vector.
    Vector(u16),
    /// It stores vectors near the address in this register.
    VectorStore(u16),
    /// It adds a multiple of the vector length, and puts the sum in this register.
    VectorLength(u16),
    /// It may write to these registers, and to the memory that they point to.
    Other([u16; 3]),
}

impl Instruction {
    pub fn decode(bytes: &[u8], address: u64) -> Option<Self> {
        let word = u32::from_le_bytes(*bytes.first_chunk()?);
        let (opcode, operands, undecoded) =
            match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
                Ok(it) if it.opcode != Opcode::Invalid => (it.opcode, it.operands, None),
                _ => (Opcode::Invalid, [Operand::Nothing; 4], Some(classify(word))),
            };
        let mut instruction = Self {
            length: 4,
            flow: Flow::Next,
            callee: None,
            opcode,
            operands,
            undecoded,
            address,
        };
        instruction.flow = instruction.find_flow()?;
        if opcode == Opcode::BL {
            instruction.callee = instruction.target();
        }
        Some(instruction)
    }

    fn find_flow(&self) -> Option<Flow> {
        use Opcode::*;
        Some(match self.opcode {
            B => Flow::Jump(self.target()?),
            Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ => Flow::Branch(self.target()?),
            BL | BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ => Flow::Call,
            RET if register(self.operands[0]) == Some(LINK_REGISTER) => Flow::Return,
            RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR => Flow::Return,
            RET | BR | BRAA | BRAAZ | BRAB | BRABZ => Flow::ComputedJump,
            BRK | HLT | UDF => Flow::Trap,
            _ => Flow::Next,
        })
    }

    /// The address that it gives as a distance from its own.
    pub fn target(&self) -> Option<u64> {
        let start = match self.opcode {
            Opcode::ADRP => self.address & !0xfff,
            _ => self.address,
        };
        self.operands.iter().find_map(|operand| match *operand {
            Operand::PCOffset(distance) => Some(start.wrapping_add_signed(distance)),
            _ => None,
        })
    }

    /// The general-purpose register that it sets, unless it is a load, a store or a branch.
    pub fn result(&self) -> Option<u16> {
        use Opcode::*;
        let only_reads = matches!(self.opcode, CCMN | CCMP | RMIF | SETF8 | SETF16 | SYS(_));
        if only_reads || self.flow != Flow::Next || self.access().is_some() {
            return None;
        }
        register(self.operands[0])
    }
}

/// The number of a general-purpose register. `None` for the zero register too.
pub fn register(operand: Operand) -> Option<u16> {
    match operand {
        Operand::Register(_, number) | Operand::RegShift(_, _, _, number) if number != 31 => {
            Some(number)
        }
        Operand::RegisterOrSP(_, number) => Some(number),
        _ => None,
    }
}

fn classify(word: u32) -> Undecoded {
    let [first, second, third] = [0, 5, 16].map(|lowest| (word >> lowest & 31) as u16);
    let is = |mask, pattern| word & mask == pattern;
    let (is_sve, is_sme) = (is(0x1e00_0000, 0x0400_0000), is(0x9e00_0000, 0x8000_0000));
    if is(0xffa0_f000, 0x0420_5000) {
        Undecoded::VectorLength(first)
    } else if (is_sve || is_sme) && word >> 29 == 7 {
        Undecoded::VectorStore(second)
    } else if is_sve || is_sme || is(0x0e00_0000, 0x0e00_0000) {
        Undecoded::Vector(first)
    } else {
        Undecoded::Other([first, second, third])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn decoded(word: u32) -> Instruction {
        Instruction::decode(&word.to_le_bytes(), 0x1000).unwrap()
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
            ("ret x1", 0xd65f_0020, Flow::ComputedJump),
            ("retaa", 0xd65f_0bff, Flow::Return),
            ("brk 1000", 0xd420_7d00, Flow::Trap),
            ("udf 0", 0, Flow::Trap),
            ("svc 0", 0xd400_0001, Flow::Next),
            ("yield", 0xd503_203f, Flow::Next),
        ] {
            assert_eq!(decoded(word).flow, flow, "{text}");
        }
        assert_eq!(decoded(0x9400_0010).callee, Some(0x1040));
    }

    #[test]
    fn scalable_vector_instructions_have_their_class() {
        for (text, word, class) in [
            ("addvl sp, sp, -2", 0x043f_57df, Undecoded::VectorLength(31)),
            ("str z8, [sp]", 0xe580_43e8, Undecoded::VectorStore(31)),
            ("fmul z30.d, z0.d, z1.d", 0x65c1_081e, Undecoded::Vector(30)),
            (
                "cpyfp [x0]!, [x1]!, x2!",
                0x1901_0440,
                Undecoded::Other([0, 2, 1]),
            ),
        ] {
            assert_eq!(decoded(word).undecoded, Some(class), "{text}");
        }
    }
}
