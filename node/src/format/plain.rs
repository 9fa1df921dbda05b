//! A fast path for the commonest fields. It gives the same values as [`Field::to_cell`].

use dunlin_protocol::PlainField;

use super::cell::{Field, Spelling};

/// A double holds any 15 decimal digits exactly, so longer numbers take the slow path.
const POWERS_OF_TEN: [f64; 15] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
/// The most digits, and the most of them after the point, that are exact as floats.
const EXACT_IN_FLOAT: (i64, usize) = (1 << 24, 10);

pub(super) struct Plain<'a> {
    pub field: Field<'a>,
    pub decimal_comma: bool,
}

impl Plain<'_> {
    /// For a number such as `-12.50`: its sign, all its digits as one number, and how many follow the point.
    #[inline(always)]
    fn decimal(&self) -> Option<(bool, i64, usize)> {
        let text = self.field.text.as_bytes();
        let bytes = text.strip_prefix(b"-").unwrap_or(text);
        if bytes.is_empty() || bytes.len() > POWERS_OF_TEN.len() {
            return None;
        }
        let (mut digits, mut decimals) = (0, 0);
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = 10 * digits + i64::from(byte - b'0'),
                b'.' if decimals == 0 && at > 0 && at + 1 < bytes.len() && !self.decimal_comma => {
                    decimals = bytes.len() - at - 1;
                }
                _ => return None,
            }
        }
        Some((bytes.len() < text.len(), digits, decimals))
    }
}

/// Where two numbers are exact, their quotient is rounded as a parser would round it.
impl PlainField for Plain<'_> {
    #[inline(always)]
    fn is_null(&self) -> bool {
        self.field.is_null()
    }

    #[inline(always)]
    fn text(&self) -> Option<&str> {
        let Field { text, spelling } = self.field;
        (matches!(spelling, Spelling::Quoted | Spelling::Bare) && !text.is_empty()).then_some(text)
    }

    #[inline(always)]
    fn truth(&self) -> Option<bool> {
        self.field.text.parse().ok()
    }

    #[inline(always)]
    fn whole(&self) -> Option<i64> {
        let (is_negative, digits, 0) = self.decimal()? else { return None };
        Some(if is_negative { -digits } else { digits })
    }

    #[inline(always)]
    fn float(&self) -> Option<f32> {
        let (is_negative, digits, decimals) = self.decimal()?;
        let is_exact = digits <= EXACT_IN_FLOAT.0 && decimals <= EXACT_IN_FLOAT.1;
        let magnitude = is_exact.then(|| digits as f32 / POWERS_OF_TEN[decimals] as f32)?;
        Some(if is_negative { -magnitude } else { magnitude })
    }

    #[inline(always)]
    fn double(&self) -> Option<f64> {
        let (is_negative, digits, decimals) = self.decimal()?;
        let magnitude = digits as f64 / POWERS_OF_TEN[decimals];
        Some(if is_negative { -magnitude } else { magnitude })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dunlin_protocol::{EventsBuilder, Schema, StreamName, Type, Value};

    use super::*;
    use crate::format::number::DecimalMark;

    #[test]
    fn the_short_way_gives_the_same_bits_as_the_long() {
        let (mut rng, mut taken) = (fastrand::Rng::with_seed(1), 0);
        let types = [Type::Int, Type::Long, Type::Float, Type::Double, Type::String, Type::Bool];
        for _ in 0..100_000 {
            let ty = rng.choice(types).unwrap();
            let mut text: String =
                (0..rng.usize(..18)).map(|_| char::from(*rng.choice(b"00123456789999-.").unwrap())).collect();
            if rng.u8(..10) == 0 {
                text = rng.bool().to_string();
            }
            let spelling = rng.choice([Spelling::Literal, Spelling::Bare, Spelling::Quoted]).unwrap();
            let (field, decimal_comma) = (Field { text: &text, spelling }, rng.bool());
            let fields =
                [Field { text: "1", spelling }, field].map(|field| Some(Plain { field, decimal_comma }));

            let schema = Arc::new(Schema::new(StreamName::shared("S"), &[("first", Type::Int), ("it", ty)]));
            let [mut short, mut long] = [(); 2].map(|()| EventsBuilder::default());
            for builder in [&mut short, &mut long] {
                builder.push(&schema, 0, &[Value::Null.into(), Value::Null.into()]).unwrap();
            }
            if short.push_plain(&schema, 1, fields.into_iter()) {
                long.push(
                    &schema,
                    1,
                    &[
                        Value::Int(1).into(),
                        field
                            .to_cell(
                                ty,
                                if decimal_comma { DecimalMark::Comma } else { DecimalMark::Assumed },
                            )
                            .unwrap(),
                    ],
                )
                .unwrap();
                taken += 1;
            }
            assert_eq!(format!("{:?}", short.finish()), format!("{:?}", long.finish()), "{field:?}");
        }
        assert!(taken > 20_000);
    }
}
