//! A source's position: for each partition the offset to read next, as `trades/0@17 trades/1@4`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::Partition;

/// How a position begins once its partition has been found too short. A new topic would soon grow past it, and
/// its first messages would be skipped.
pub(super) const BEYOND_THE_END: &str = "the partition ends before";

pub(super) type Offsets = BTreeMap<Partition, i64>;

pub(super) fn parse(position: &str) -> Option<Offsets> {
    let entry = |text: &str| {
        let (topic, rest) = text.split_once('/')?;
        let (number, offset) = rest.split_once('@')?;
        Some((Partition { topic: topic.into(), number: number.parse().ok()? }, offset.parse().ok()?))
    };
    position.split_whitespace().map(entry).collect()
}

pub(super) fn spell<'a>(offsets: impl IntoIterator<Item = (&'a Partition, &'a i64)>) -> String {
    let mut position = String::new();
    for (partition, offset) in offsets {
        _ = write!(position, "{partition}@{offset} ");
    }
    position.pop();
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_positions_keep_their_spelling() {
        for position in ["", "a.b/2@0 a.b/10@9007199254740993 c/0@1"] {
            assert_eq!(spell(&parse(position).unwrap()), position);
        }
        assert_eq!(parse(&format!("{BEYOND_THE_END} a/0@1")), None);
    }
}
