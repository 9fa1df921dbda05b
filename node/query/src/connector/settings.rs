//! `${name}` in the elements of a connector, which stands for a value from the peer's configuration.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub values: BTreeMap<String, String>,
    /// Only their names. The compiler leaves them as `${name}`, so no message or description can show their values.
    pub secrets: BTreeSet<String>,
}

pub fn is_setting_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && super::is_plain_name(name)
}

/// Puts `value_of(name)` in place of each `${name}`, or leaves that if it returns none.
pub fn substitute<'a>(mut text: &str, mut value_of: impl FnMut(&str) -> Option<&'a str>) -> String {
    let mut out = String::new();
    while let Some((before, inside)) = text.split_once("${") {
        let named = inside.split_once('}').filter(|(name, _)| is_setting_name(name));
        let (value, rest) =
            named.and_then(|(name, rest)| Some((value_of(name)?, rest))).unwrap_or(("${", inside));
        out.extend([before, value]);
        text = rest;
    }
    out + text
}
