//! The part of JSONPath that leads to one value: `$.quote.bids[0]`, `$['a b']`, or the same without `$`.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    /// All of it as one name, which is tried first: a key or a column may have dots in its name.
    pub key: String,
    /// Keys, and positions in arrays. There are none in `$`.
    pub steps: Vec<String>,
}

const ONE_VALUE: &str = "a path leads to one value, by keys and positions, as in $.quote.bids[0]";

impl Path {
    /// Keys and positions with dots between them, and no other syntax.
    pub fn dotted(text: &str) -> Self {
        // `a[0].b` is how the language writes `a.0.b`.
        let steps =
            text.split('.').flat_map(|step| match step.strip_suffix(']').and_then(|it| it.split_once('[')) {
                Some((key, place)) if place.parse::<usize>().is_ok() => vec![key, place],
                _ => vec![step],
            });
        Self { key: text.into(), steps: steps.map(String::from).collect() }
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if let Some(rest) =
            text.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        {
            let steps = steps(rest).ok_or(ONE_VALUE)?;
            if rest.strip_prefix('[').is_some_and(|inside| inside.starts_with(|c: char| c.is_ascii_digit())) {
                return Err("each item of an array at the top is an event, and a path starts inside it");
            }
            return Ok(Self { key: steps.join("."), steps });
        }
        // Without a `$` it may be any key, unless it is plainly meant to be a search.
        let is_search =
            ["[*]", "[?", "..", ".*"].iter().any(|mark| text.contains(mark)) || text.ends_with("()");
        let is_range = |inside: &str| {
            inside.contains(|c: char| c.is_ascii_digit())
                && inside.chars().all(|c| "0123456789-:, ".contains(c))
        };
        let has_range =
            text.split('[').skip(1).filter_map(|rest| rest.split_once(']')).any(|it| is_range(it.0));
        match steps(&format!("{}{text}", if text.starts_with('[') { "" } else { "." })) {
            Some(steps) => Ok(Self { key: text.into(), steps }),
            None if is_search || has_range || text.is_empty() => Err(ONE_VALUE),
            None => Ok(Self::dotted(text)),
        }
    }
}

fn steps(mut rest: &str) -> Option<Vec<String>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        if let Some(inside) = rest.strip_prefix(".[").or(rest.strip_prefix('[')) {
            (step, rest) = match inside.chars().next()? {
                quote @ ('\'' | '"') => {
                    let (key, after) =
                        inside[1..].split_once(quote).filter(|(key, _)| !key.contains('\\'))?;
                    (key, after.strip_prefix(']')?)
                }
                _ => inside.split_once(']').filter(|(position, _)| position.parse::<u32>().is_ok())?,
            };
        } else {
            let named = rest.strip_prefix('.')?;
            (step, rest) = named.split_at(named.find(['.', '[']).unwrap_or(named.len()));
            if matches!(step, "" | "*") || step.ends_with("()") {
                return None;
            }
        }
        steps.push(step.to_owned());
    }
    Some(steps)
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.steps.is_empty() { "$" } else { &self.key })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_to_one_value_or_is_refused() {
        let steps = |text| Path::parse(text).map(|path| path.steps.join("|")).ok();
        for (text, wanted) in [
            ("$", ""),
            ("$.a['b.c'][2].d", "a|b.c|2|d"),
            ("$[\"a]\"]", "a]"),
            ("a.b[0]", "a|b|0"),
            ("$type", "$type"),
            ("mass [kg]", "mass [kg]"),
        ] {
            assert_eq!(steps(text).as_deref(), Some(wanted), "{text}");
        }
        for text in [
            "",
            "$.",
            "$..a",
            "$.a[*]",
            "$.*",
            "$.a[-1]",
            "a[0:2]",
            "$.a[?(@.b)]",
            "a.length()",
            "$[0]",
            "$['a','b']",
        ] {
            assert_eq!(steps(text), None, "{text}");
        }
    }
}
