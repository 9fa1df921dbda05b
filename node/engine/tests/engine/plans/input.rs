//! Random events, with the values and the times that break things.

use dunlin_protocol::{Timestamp, Value};
use fastrand::Rng;

use crate::harness::pick;

pub const STREAMS: [&str; 3] = ["A", "B", "C"];
/// `t` is a time for the windows that take theirs from the rows.
pub const ATTRIBUTES: &str = "(id int, k string, i int, l long, f float, d double, b bool, t long)";
pub const KEYS: [&str; 7] = [
    "a",
    "b",
    "a string that is too long to be kept inline",
    "",
    "A",
    "a string that is too long as well",
    "8 bytes!",
];

#[derive(Clone, Debug)]
pub struct Event {
    pub stream: &'static str,
    pub ts: Timestamp,
    pub values: Vec<Value>,
}

pub struct Source {
    random: Rng,
    /// What the time may move on by from one event to the next.
    gaps: &'static [i64],
    keys: usize,
    /// One value in so many is extreme, and one event in so many has a null.
    rarity: u32,
    has_late_events: bool,
    pub now: Timestamp,
    count: i32,
}

impl Source {
    pub fn new(mut random: Rng) -> Self {
        let gaps: [&[i64]; 3] = [&[0, 1, 1, 2], &[0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 5, 30], &[0, 0, 0, 0, 1, 1]];
        let (gaps, keys, rarity) =
            (pick(&mut random, &gaps), pick(&mut random, &[2, 3, 7]), pick(&mut random, &[3, 10, 50]));
        Self { gaps, keys, rarity, has_late_events: random.u8(..3) == 0, now: 1000, count: 0, random }
    }

    pub fn event(&mut self) -> Event {
        const BIG: i64 = 1 << 53;
        let random = &mut self.random;
        self.now += pick(random, self.gaps);
        self.count += 1;
        let [i, l, f, d, has_null, is_late, goes_back] = [(); 7].map(|()| random.u32(..self.rarity) == 0);
        let floats = [f32::NAN, f32::INFINITY, f32::MAX, -0.0];
        let doubles =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, -f64::MAX, 1e300, 1e17, 5e-324, -0.0];
        let usual = [0.0, 1.0, 1.5, 2.0, random.f64() * 4.0, random.f64() - 0.5];
        let mut values = vec![
            Value::Int(self.count),
            pick(random, &KEYS[..self.keys]).into(),
            Value::Int(if i { pick(random, &[i32::MAX, i32::MIN, -1, 4]) } else { random.i32(0..4) }),
            Value::Long(if l { pick(random, &[BIG, BIG + 1, i64::MIN, i64::MAX]) } else { random.i64(0..4) }),
            Value::Float(if f { pick(random, &floats) } else { pick(random, &[0.0, 0.1, 1.0, 1.5, 2.0]) }),
            Value::Double(if d { pick(random, &doubles) } else { pick(random, &usual) }),
            Value::Bool(random.bool()),
            Value::Long(3 * self.now / 2 - if goes_back { random.i64(0..20) } else { 0 }),
        ];
        if has_null {
            values[random.usize(1..8)] = Value::Null;
        }
        let delay = if is_late && self.has_late_events { random.i64(0..12) } else { 0 };
        Event { stream: STREAMS[pick(random, &[0, 0, 1, 1, 2])], ts: self.now - delay, values }
    }
}
