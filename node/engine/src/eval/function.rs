//! The functions of Siddhi's core.

use dunlin_plan::{Datum, Expr, Function, Level, library};
use dunlin_protocol::{Type, Value, hash};

use super::Scope;

/// Under this, `#log()` writes to `tracing`.
pub const LOG_TARGET: &str = "dunlin::query_log";

impl Scope<'_> {
    pub(super) fn call(&self, function: Function, arguments: &[Expr]) -> Datum {
        let argument = |index: usize| self.value(&arguments[index]);
        let mut present = arguments.iter().map(|expr| self.value(expr)).filter(|value| !value.is_null());
        match function {
            Function::Cast(ty) => match argument(0) {
                value if ty == Type::Object || value.ty().is_none_or(|own| own == ty) => value,
                // Earlier releases kept nested JSON as text, and apps cast it to that.
                value @ Datum::Collection(_) if ty == Type::String && value.as_set().is_none() => {
                    (*value.to_json()).into()
                }
                _ => {
                    self.env.meter.fault(&format!("`cast` met a value that is no {ty}"));
                    Datum::Null
                }
            },
            Function::Library(place) => library::get(place)
                .map(|entry| self.call_library(entry.name, arguments, |arguments| entry.call(arguments)))
                .unwrap_or_default(),
            Function::Convert(ty) => convert(argument(0), ty).unwrap_or_default(),
            Function::InstanceOf(ty) => Datum::bool(argument(0).ty() == Some(ty)),
            Function::Coalesce => present.next().unwrap_or_default(),
            Function::IfThenElse => argument(if self.holds(&arguments[0]) { 1 } else { 2 }),
            Function::Maximum => present.max().unwrap_or_default(),
            Function::Minimum => present.min().unwrap_or_default(),
            Function::CreateSet => Datum::set_of([argument(0)]),
            Function::SizeOfSet => {
                Datum::int(argument(0).as_list().map_or(0, |members| members.len() as i32))
            }
            Function::Member => self.with(&arguments[0], |value| {
                self.with(&arguments[1], |key| {
                    value.as_collection().and_then(|it| it.member(key)).cloned().unwrap_or_default()
                })
            }),
            Function::Extract(ty) => self.with(&arguments[0], |value| value.extract(ty)),
            Function::Normal => self.with(&arguments[0], Datum::normal),
            Function::Log(level) => {
                log(
                    level,
                    &arguments.iter().map(|it| self.value(it).to_json()).collect::<Vec<_>>().join(" "),
                );
                Datum::TRUE
            }
            Function::InShard(shard) => {
                let key = argument(0);
                let text = key.as_bytes().map(hash::bytes);
                let hash = text.or_else(|| Value::from(key.clone()).key_hash());
                if hash.is_some_and(|hash| shard.owns(hash)) { key } else { Datum::Null }
            }
            Function::CurrentTime => Datum::Long(self.env.now),
            Function::Uuid => uuid(self.env.meter.draw()).as_str().into(),
            Function::Random => {
                let bits = match present.next().and_then(|seed| seed.as_i64()) {
                    Some(seed) => java_random(seed, self.env.meter.count_draw()),
                    None => (self.env.meter.draw() >> 75) as u64,
                };
                Datum::double(bits as f64 / (1u64 << 53) as f64)
            }
        }
    }

    pub(super) fn call_library(
        &self,
        name: &str,
        arguments: &[Expr],
        call: impl Fn(&[Datum]) -> Option<Datum>,
    ) -> Datum {
        let arguments: Vec<_> = arguments.iter().map(|argument| self.value(argument)).collect();
        let meter = self.env.meter;
        let length =
            |it: &Datum| it.as_bytes().map(<[u8]>::len).or(it.as_collection().map(|it| it.items().len()));
        let bytes = arguments.iter().filter_map(length).sum();
        let value = meter.call(name, bytes, || call(&arguments)).unwrap_or_else(|| {
            meter.fault(&format!("`{name}` cannot work with its arguments"));
            Datum::Null
        });
        drop(arguments);
        meter.computed(&value);
        value
    }
}

fn log(level: Level, line: &str) {
    // JSON lets through some control characters that terminals obey.
    let line = line.replace(char::is_control, "\u{fffd}");
    match level {
        Level::Trace => tracing::trace!(target: LOG_TARGET, "{line}"),
        Level::Debug => tracing::debug!(target: LOG_TARGET, "{line}"),
        Level::Info => tracing::info!(target: LOG_TARGET, "{line}"),
        Level::Warn => tracing::warn!(target: LOG_TARGET, "{line}"),
        Level::Error => tracing::error!(target: LOG_TARGET, "{line}"),
    }
}

fn convert(value: Datum, ty: Type) -> Option<Datum> {
    Some(match (ty, value.as_str()) {
        (Type::Bool, _) if value.is_null() => Datum::bool(false),
        _ if value.is_null() || ty == Type::Object => value,
        (Type::String, _) => value.to_text().as_ref().into(),
        (Type::Bool, Some(text)) => Datum::bool(text.eq_ignore_ascii_case("true")),
        (Type::Int, Some(text)) => Datum::int(text.parse().ok()?),
        (Type::Long, Some(text)) => Datum::Long(text.parse().ok()?),
        (Type::Float, Some(text)) => Datum::float(real_text(text)?.parse().ok()?),
        (Type::Double, Some(text)) => Datum::double(real_text(text)?.parse().ok()?),
        (Type::Bool, None) => Datum::bool(value.is_true() || value.as_f64() == Some(1.0)),
        _ => value.as_bool().map_or(value, |flag| Datum::int(flag.into())).to_number(ty),
    })
}

/// Java allows spaces around a number and a type's letter after it, and spells out `Infinity`.
fn real_text(text: &str) -> Option<&str> {
    let text = text.trim_ascii();
    if matches!(text, "NaN" | "Infinity" | "-Infinity" | "+Infinity") {
        return Some(text);
    }
    let digits = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text);
    digits.ends_with(|last: char| last.is_ascii_digit() || last == '.').then_some(digits)
}

/// The 53 bits of the double that Java's `Random` gives after `earlier` others. Each takes two steps of its generator.
fn java_random(seed: i64, earlier: u64) -> u64 {
    const STEP: (u64, u64) = (0x5_deec_e66d, 11);
    let apply = |(factor, addend): (u64, u64), state: u64| state.wrapping_mul(factor).wrapping_add(addend);
    let twice = |steps: (u64, u64)| (steps.0.wrapping_mul(steps.0), apply(steps, steps.1));
    // Only the number of draws is stored, so the generator jumps ahead by powers of two.
    let (mut state, mut jump) = (seed as u64 ^ STEP.0, twice(STEP));
    for bit in 0..u64::BITS - earlier.leading_zeros() {
        (state, jump) = (if earlier >> bit & 1 == 1 { apply(jump, state) } else { state }, twice(jump));
    }
    let top = |state: u64, bits: u32| state << 16 >> (64 - bits);
    top(apply(STEP, state), 26) << 27 | top(apply(twice(STEP), state), 27)
}

/// A version 4 UUID.
fn uuid(bits: u128) -> String {
    let hex = format!("{:032x}", bits & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
