//! The many forms of loads and stores, as one.

use yaxpeax_arm::armv8::a64::SIMDSizeCode;

use super::{Instruction, Opcode, Operand, SizeCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub kind: AccessKind,
    /// Without one, `offset` is the address.
    pub base: Option<u16>,
    pub offset: i64,
    /// With the factor that scales it.
    pub index: Option<(u16, u8)>,
    pub write_back: WriteBack,
}

/// The operands before the address are the registers that are loaded or stored. A size is that of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Load {
        size: u8,
        is_signed: bool,
    },
    Store {
        size: u8,
    },
    /// `ld1` and its like.
    LoadVectors,
    StoreVectors,
    Prefetch,
    /// Atomic arithmetic.
    Update,
    /// A swap, an exclusive store, or anything else that may write both memory and its registers.
    Exchange,
}

/// What becomes of the base register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteBack {
    None,
    Add(i64),
    AddRegister,
}

impl AccessKind {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Load { .. } | Self::LoadVectors | Self::Prefetch)
    }
}

impl Instruction {
    pub fn access(&self) -> Option<Access> {
        let is_literal_load = matches!(self.opcode, Opcode::LDR | Opcode::LDRSW | Opcode::PRFM);
        let place = |operand: &Operand| match *operand {
            Operand::RegPreIndex(base, offset, false) => {
                Some((Some(base), offset.into(), None, WriteBack::None))
            }
            Operand::RegPreIndex(base, offset, true) => Some((
                Some(base),
                offset.into(),
                None,
                WriteBack::Add(offset.into()),
            )),
            Operand::RegPostIndex(base, step) => {
                Some((Some(base), 0, None, WriteBack::Add(step.into())))
            }
            Operand::RegPostIndexReg(base, _) => {
                Some((Some(base), 0, None, WriteBack::AddRegister))
            }
            Operand::RegRegOffset(base, index, _, _, shift) => {
                let index = (index != 31).then_some((index, 1 << shift.min(4)));
                Some((Some(base), 0, index, WriteBack::None))
            }
            Operand::PCOffset(_) if is_literal_load => {
                Some((None, self.target()? as i64, None, WriteBack::None))
            }
            _ => None,
        };
        let (base, offset, index, write_back) = self.operands.iter().find_map(place)?;
        Some(Access {
            kind: self.access_kind(),
            base,
            offset,
            index,
            write_back,
        })
    }

    /// The registers that an access loads or stores.
    pub fn transferred(&self) -> impl Iterator<Item = Operand> {
        use Operand::*;
        (self.operands.into_iter())
            .filter(|operand| matches!(operand, Register(..) | RegisterPair(..) | SIMDRegister(..)))
    }

    fn access_kind(&self) -> AccessKind {
        use Opcode::*;
        let whole = match self.operands[0] {
            Operand::SIMDRegister(SIMDSizeCode::B, _) => 1,
            Operand::SIMDRegister(SIMDSizeCode::H, _) => 2,
            Operand::SIMDRegister(SIMDSizeCode::S, _) | Operand::Register(SizeCode::W, _) => 4,
            Operand::SIMDRegister(SIMDSizeCode::Q, _) => 16,
            _ => 8,
        };
        let load = |size, is_signed| AccessKind::Load { size, is_signed };
        let store = |size| AccessKind::Store { size };
        match self.opcode {
            LDR | LDUR | LDTR | LDP | LDNP | LDAR | LDLAR | LDAPR | LDAPUR | LDXR | LDAXR
            | LDXP | LDAXP => load(whole, false),
            LDRB | LDURB | LDTRB | LDARB | LDLARB | LDAPRB | LDAPURB | LDXRB | LDAXRB => {
                load(1, false)
            }
            LDRH | LDURH | LDTRH | LDARH | LDLARH | LDAPRH | LDAPURH | LDXRH | LDAXRH => {
                load(2, false)
            }
            LDRSB | LDURSB | LDTRSB | LDAPURSB => load(1, true),
            LDRSH | LDURSH | LDTRSH | LDAPURSH => load(2, true),
            LDRSW | LDURSW | LDTRSW | LDAPURSW | LDPSW => load(4, true),
            STR | STRW | STUR | STTR | STP | STNP | STLR | STLLR | STLUR => store(whole),
            STRB | STURB | STTRB | STLRB | STLLRB | STLURB => store(1),
            STRH | STURH | STTRH | STLRH | STLLRH | STLURH => store(2),
            LD1 | LD2 | LD3 | LD4 | LD1R | LD2R | LD3R | LD4R => AccessKind::LoadVectors,
            ST1 | ST2 | ST3 | ST4 => AccessKind::StoreVectors,
            PRFM | PRFUM => AccessKind::Prefetch,
            LDADD(_) | LDADDB(_) | LDADDH(_) | LDCLR(_) | LDCLRB(_) | LDCLRH(_) | LDEOR(_)
            | LDEORB(_) | LDEORH(_) | LDSET(_) | LDSETB(_) | LDSETH(_) | LDSMAX(_) | LDSMAXB(_)
            | LDSMAXH(_) | LDSMIN(_) | LDSMINB(_) | LDSMINH(_) | LDUMAX(_) | LDUMAXB(_)
            | LDUMAXH(_) | LDUMIN(_) | LDUMINB(_) | LDUMINH(_) => AccessKind::Update,
            _ => AccessKind::Exchange,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::decoded;
    use super::*;

    #[test]
    fn each_form_gives_its_address() {
        let load = |size, is_signed| AccessKind::Load { size, is_signed };
        for (text, word, expected) in [
            (
                "ldr x30, [sp, 24]",
                0xf940_0ffe,
                (load(8, false), Some(31), 24, None, WriteBack::None),
            ),
            (
                "ldrsw x0, .+8",
                0x9800_0040,
                (load(4, true), None, 0x1008, None, WriteBack::None),
            ),
            (
                "ldr w0, [x1, x2, lsl 2]",
                0xb862_7820,
                (load(4, false), Some(1), 0, Some((2, 4)), WriteBack::None),
            ),
            (
                "ldp x29, x30, [sp], 48",
                0xa8c3_7bfd,
                (load(8, false), Some(31), 0, None, WriteBack::Add(48)),
            ),
            (
                "stp q8, q9, [sp, -64]!",
                0xadbe_27e8,
                (
                    AccessKind::Store { size: 16 },
                    Some(31),
                    -64,
                    None,
                    WriteBack::Add(-64),
                ),
            ),
            (
                "stxr w2, w0, [x1]",
                0x8802_7c20,
                (AccessKind::Exchange, Some(1), 0, None, WriteBack::None),
            ),
        ] {
            let it = decoded(word).access().unwrap();
            assert_eq!(
                (it.kind, it.base, it.offset, it.index, it.write_back),
                expected,
                "{text}"
            );
        }
        assert_eq!(decoded(0x1000_0040).access(), None, "adr x0, .+8");
    }
}
