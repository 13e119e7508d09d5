//! Turns bits into numbers.

use hangprobe_model::Value;

use crate::object::truncated;

pub(crate) fn integer(bits: u128, count: u64, is_signed: bool) -> Value {
    let unused = 128 - count.clamp(1, 128);
    match is_signed {
        true => Value::Int((bits << unused).cast_signed() >> unused),
        false => bits
            .try_into()
            .map_or_else(|_| Value::Symbol(bits.to_string().into()), Value::Int),
    }
}

/// A wider one is rounded to a double. `None` if it is beyond a double's range, or of a format that is not read.
pub(crate) fn float(bits: u128, count: u64, type_name: &str) -> Option<Value> {
    let has = |parts: &[&str]| parts.iter().any(|part| type_name.contains(part));
    match count {
        32 => Some(Value::single(f32::from_bits(bits as u32))),
        64 => Some(Value::float(f64::from_bits(bits as u64))),
        // On x86-64 the two formats of this size differ only in their names.
        128 if cfg!(target_arch = "aarch64") || has(&["128", "kind=16"]) => {
            wide(bits >> 112, truncated(bits, 112), 112)
        }
        128 if has(&["long double", "kind=10"]) => {
            wide(truncated(bits >> 64, 16), truncated(bits, 63), 63)
        }
        _ => None,
    }
}

/// `head` is the sign and an exponent of 15 bits.
fn wide(head: u128, fraction: u128, fraction_bits: i32) -> Option<Value> {
    let magnitude = match (head & 0x7fff, fraction) {
        (0, 0) => 0.0,
        (0x7fff, 0) => f64::INFINITY,
        (0x7fff, _) => f64::NAN,
        (exponent, _) => {
            let mantissa = 1.0 + fraction as f64 / 2f64.powi(fraction_bits);
            Some(mantissa * 2f64.powi(exponent as i32 - 16383))
                .filter(|number| number.is_normal())?
        }
    };
    Some(Value::float(if head >> 15 == 1 {
        -magnitude
    } else {
        magnitude
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_float_is_rounded_and_never_made_infinite() {
        let quad = |bits| float(bits, 128, "_Float128");
        assert_eq!(quad(0xc000_4000 << 96), Some(Value::float(-2.5)));
        assert_eq!(quad(0x7fff << 112), Some(Value::float(f64::INFINITY)));
        assert_eq!(quad(0x7ffe << 112), None);
        assert_eq!(quad(0x0001 << 112), None);
    }

    #[test]
    fn an_integer_keeps_its_sign_at_every_width() {
        assert_eq!(integer(0b101, 3, true), Value::Int(-3));
        assert_eq!(integer(0b101, 3, false), Value::Int(5));
        assert_eq!(integer(u128::MAX, 128, true), Value::Int(-1));
        assert_eq!(
            integer(u128::MAX, 128, false),
            Value::Symbol(u128::MAX.to_string().into())
        );
    }
}
