//! One value of `@attributes`, or a mapping's `time`: where in a message it is found, or with it.

use dunlin_plan::library::Groups;

use crate::connector::{Endpoint, Path, Property, Selector, SourceFormat, XPath};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Element;

const HEADER: &str = "header.NAME";
const MAX_COLUMN: usize = 100_000;

/// What a mapping's selectors may refer to.
pub(super) struct Scope<'a> {
    pub format: &'a SourceFormat,
    pub endpoint: Option<&'a Endpoint>,
    /// The names after `regex.`, in the order of the format's expressions.
    pub regexes: &'a [&'a str],
    pub namespaces: &'a [(&'a str, &'a str)],
    pub numbers_columns: bool,
}

impl Scope<'_> {
    pub fn selector(&self, element: &Element<'_>) -> Result<Selector> {
        let text = element.value.trim();
        if let Some(name) = text.strip_prefix("trp:") {
            return self.property(element, name).map(Selector::Property);
        }
        match self.format {
            SourceFormat::Csv { .. } if self.numbers_columns => {
                element.number(text, 0..=MAX_COLUMN).map(Selector::Column)
            }
            // A column may have any name.
            SourceFormat::Csv { .. } if !text.starts_with("$.") => Ok(Selector::Path(Path::dotted(text))),
            SourceFormat::Text { regexes, .. } if !regexes.is_empty() => self.group(element, regexes),
            SourceFormat::Text { .. } => {
                let is_name = !text.is_empty() && !text.contains(['[', ':']);
                element.expect(is_name, "a name, or a group such as A[1] of the element regex.A='…'")?;
                Ok(Selector::Path(Path::dotted(text)))
            }
            SourceFormat::Xml { .. } => element.xpath(self.namespaces).map(Selector::XPath),
            _ => element.path().map(Selector::Path),
        }
    }

    /// `A[2]`, or `A` for the first group. If the expression has none, that is the whole match.
    fn group(&self, element: &Element<'_>, regexes: &[Groups]) -> Result<Selector> {
        let text = element.value.trim();
        let bracketed = text.strip_suffix(']').and_then(|open| open.split_once('['));
        let name = bracketed.map_or(text, |(name, _)| name);
        let Some(regex) = self.regexes.iter().position(|known| known.eq_ignore_ascii_case(name)) else {
            return Err(Problem::at(element.span, format!("this `@map` has no regex.{name}='…'")));
        };
        let count = regexes[regex].count();
        let group = bracketed.map_or(Ok(count.min(1)), |(_, number)| element.number(number, 0..=count))?;
        Ok(Selector::Group { regex, group })
    }

    fn property(&self, element: &Element<'_>, name: &str) -> Result<Property> {
        use Property::*;
        let header = (HEADER, Header(name.strip_prefix("header.").unwrap_or_default().into()));
        let mut known = match self.endpoint {
            Some(Endpoint::Kafka(_)) => vec![
                ("topic", Origin),
                ("partition", Partition),
                ("offset", Offset),
                ("key", Key),
                ("record.timestamp", Time),
                ("event.timestamp", ReadTime),
                header,
            ],
            Some(Endpoint::Nats(_)) => {
                vec![("subject", Origin), ("sequenceNumber", Offset), ("record.timestamp", Time), header]
            }
            Some(Endpoint::Mqtt(_)) => vec![("topic", Origin), header],
            Some(Endpoint::File(_)) => vec![("file.path", Origin), ("file.name", FileName)],
            Some(Endpoint::Syslog(_)) => vec![("sender", Origin)],
            _ => Vec::new(),
        };
        let wanted =
            if name.strip_prefix("header.").is_some_and(|it| !it.is_empty()) { HEADER } else { name };
        match known.iter().position(|(known, _)| known.eq_ignore_ascii_case(wanted)) {
            Some(at) => Ok(known.swap_remove(at).1),
            None => Err(Problem::at(element.span, format!("this source's messages come with no `{name}`"))
                .suggest(name, known.iter().map(|(known, _)| *known))),
        }
    }
}

impl Element<'_> {
    pub(super) fn path(&self) -> Result<Path> {
        Path::parse(self.value)
            .map_err(|help| Problem::at(self.span, "this path is not understood").help(help))
    }

    pub(super) fn xpath(&self, namespaces: &[(&str, &str)]) -> Result<XPath> {
        let problem = |help| Problem::at(self.span, "this XPath is not understood").help(help);
        XPath::parse(self.value, namespaces).map_err(problem)
    }
}
