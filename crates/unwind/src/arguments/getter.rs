//! Where an object keeps a field, by the code of a method that reads it.

use hangprobe_instructions::Flow;

use super::operation::{Address, Operation, Operator, Source, Width};
use crate::arch;

/// The offset from which a function loads, if it does nothing before but copy its first argument, which is the base.
pub fn first_loaded_field(mut code: &[u8]) -> Option<u64> {
    let mut copies = vec![arch::ARGUMENT_REGISTERS[0]];
    loop {
        let mut operations = Vec::new();
        let lowered = arch::lower(code, 0, &mut operations).filter(|it| it.flow == Flow::Next)?;
        code = code.get(lowered.length as usize..)?;
        match operations[..] {
            [] => {}
            [
                Operation::Compute {
                    to,
                    operator: Operator::Add,
                    left: Source::Variable(from),
                    right: Source::Constant(0),
                    width: Width::Full,
                },
            ] if copies.contains(&from) => copies.push(to),
            [
                Operation::Load {
                    from:
                        Address {
                            base: Source::Variable(base),
                            offset,
                            index: None,
                        },
                    size: 4 | 8,
                    ..
                },
            ] if copies.contains(&base) => return offset.try_into().ok(),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A mark for branches, a copy of `this`, a load from 0x150 in the copy, and the same load from another register.
    #[cfg(target_arch = "x86_64")]
    const CODE: [&[u8]; 4] = [
        &[0xf3, 0x0f, 0x1e, 0xfa],
        &[0x48, 0x89, 0xfa],
        &[0x8b, 0x82, 0x50, 1, 0, 0],
        &[0x8b, 0x86, 0x50, 1, 0, 0],
    ];
    #[cfg(target_arch = "aarch64")]
    const CODE: [&[u8]; 4] = [
        &0xd503_245f_u32.to_le_bytes(),
        &0xaa00_03e1_u32.to_le_bytes(),
        &0xb941_5020_u32.to_le_bytes(),
        &0xb941_5040_u32.to_le_bytes(),
    ];

    #[test]
    fn only_a_load_through_the_first_argument_gives_a_field() {
        let [mark, copy, load, other_load] = CODE;
        assert_eq!(
            first_loaded_field(&[mark, copy, load].concat()),
            Some(0x150)
        );
        assert_eq!(first_loaded_field(&[mark, load].concat()), None);
        assert_eq!(first_loaded_field(&[copy, other_load, load].concat()), None);
    }
}
