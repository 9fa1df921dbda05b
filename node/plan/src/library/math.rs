//! `math:`, by a software libm, so that every processor gives the same bits.

use dunlin_protocol::Type;

use super::Parameter::{Number, Text, Whole};
use super::{Datum, Entry, entry, string};

macro_rules! unary {
    ($name:literal, $function:expr) => {
        entry($name, &[Number], Type::Double, |a| double($function(a[0].as_f64()?)))
    };
}

macro_rules! binary {
    ($name:literal, $function:expr) => {
        entry($name, &[Number, Number], Type::Double, |a| double($function(a[0].as_f64()?, a[1].as_f64()?)))
    };
}

pub(super) const FUNCTIONS: &[Entry] = &[
    unary!("math:abs", f64::abs),
    unary!("math:acos", libm::acos),
    unary!("math:asin", libm::asin),
    unary!("math:cbrt", libm::cbrt),
    unary!("math:ceil", libm::ceil),
    unary!("math:cos", libm::cos),
    unary!("math:cosh", libm::cosh),
    unary!("math:exp", libm::exp),
    unary!("math:floor", libm::floor),
    unary!("math:ln", libm::log),
    unary!("math:log2", libm::log2),
    unary!("math:log10", libm::log10),
    unary!("math:sin", libm::sin),
    unary!("math:sinh", libm::sinh),
    unary!("math:sqrt", libm::sqrt),
    unary!("math:tan", libm::tan),
    unary!("math:tanh", libm::tanh),
    unary!("math:toDegrees", f64::to_degrees),
    unary!("math:toRadians", f64::to_radians),
    binary!("math:copySign", libm::copysign),
    binary!("math:log", |number, base| libm::log(number) / libm::log(base)),
    binary!("math:max", libm::fmaximum),
    binary!("math:min", libm::fminimum),
    binary!("math:power", libm::pow),
    entry("math:atan", &[Number, Number], Type::Double, |a| match a {
        [y, x] => double(libm::atan2(y.as_f64()?, x.as_f64()?)),
        _ => double(libm::atan(a[0].as_f64()?)),
    })
    .optional(1),
    entry("math:e", &[], Type::Double, |_| double(std::f64::consts::E)),
    entry("math:pi", &[], Type::Double, |_| double(std::f64::consts::PI)),
    entry("math:isInfinite", &[Number], Type::Bool, |a| Some(Datum::bool(a[0].as_f64()?.is_infinite()))),
    entry("math:isNan", &[Number], Type::Bool, |a| Some(Datum::bool(a[0].as_f64()?.is_nan()))),
    entry("math:round", &[Number], Type::Long, |a| {
        a[0].as_i64().or(a[0].as_f64().map(round)).map(Datum::Long)
    }),
    entry("math:signum", &[Number], Type::Int, |a| {
        Some(Datum::int(a[0].as_f64()?.partial_cmp(&0.0).map_or(0, |order| order as i32)))
    }),
    entry("math:bin", &[Whole], Type::String, |a| string(format!("{:b}", bits(&a[0])?))),
    entry("math:oct", &[Whole], Type::String, |a| string(format!("{:o}", bits(&a[0])?))),
    entry("math:hex", &[Whole], Type::String, |a| string(format!("{:x}", bits(&a[0])?))),
    entry("math:conv", &[Text, Whole, Whole], Type::String, |a| {
        let radix = |at: usize| u32::try_from(a[at].as_i64()?).ok().filter(|radix| (2..=36).contains(radix));
        string(in_radix(i64::from_str_radix(a[0].as_str()?, radix(1)?).ok()?, radix(2)?)?)
    }),
    entry("math:getExponent", &[Number], Type::Int, |a| {
        Some(Datum::int((a[0].as_f64()?.to_bits() >> 52 & 0x7ff) as i32 - 1023))
    }),
    entry("#pol2Cart", &[Number, Number], Type::Object, |a| {
        let (angle, radius) = (a[0].as_f64()?.to_radians(), a[1].as_f64()?);
        Datum::list_of([double(radius * libm::cos(angle))?, double(radius * libm::sin(angle))?])
    }),
    entry("math:parseInt", &[Text], Type::Int, |a| a[0].as_str()?.parse().ok().map(Datum::int)),
    entry("math:parseLong", &[Text], Type::Long, |a| a[0].as_str()?.parse().ok().map(Datum::Long)),
    entry("math:parseFloat", &[Text], Type::Float, |a| a[0].as_str()?.trim().parse().ok().map(Datum::float)),
    entry("math:parseDouble", &[Text], Type::Double, |a| double(a[0].as_str()?.trim().parse().ok()?)),
];

/// Processors differ in the bits that they give a NaN.
fn double(value: f64) -> Option<Datum> {
    Some(Datum::double(if value.is_nan() { f64::NAN } else { value }))
}

/// Halves go up, as in Java.
fn round(value: f64) -> i64 {
    let floor = libm::floor(value);
    (floor + f64::from(value - floor >= 0.5)) as i64
}

fn bits(value: &Datum) -> Option<u64> {
    if let Datum::Int(narrow) = *value {
        Some((narrow.get() as u32).into())
    } else {
        Some(value.as_i64()? as u64)
    }
}

fn in_radix(number: i64, radix: u32) -> Option<String> {
    let base = u64::from(radix);
    let rests =
        std::iter::successors(Some(number.unsigned_abs()), |rest| (*rest >= base).then(|| rest / base));
    let digits: Vec<_> =
        rests.map(|rest| char::from_digit((rest % base) as u32, radix)).collect::<Option<_>>()?;
    Some((number < 0).then_some('-').into_iter().chain(digits.into_iter().rev()).collect())
}
