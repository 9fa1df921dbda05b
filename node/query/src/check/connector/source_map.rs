//! The `@map` of a source.

use std::sync::Arc;

use dunlin_plan::library::Groups;
use dunlin_protocol::{Attribute, Schema, Type};

use super::elements::Elements;
use super::only_nested;
use super::schema::schema_format;
use super::selector::Scope;
use crate::check::Checker;
use crate::connector::{
    Endpoint, Path, Property, SchemaLanguage, Selector, SourceFormat, SourceMap, XEnd, XPath,
};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::{Annotation, Element};

const MAX_REGEXES: usize = 64;
const USUAL_SEPARATOR: &str = "~~~~~~~~~~";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Json,
    Csv,
    Text,
    Xml,
    Schema(SchemaLanguage),
}

const KINDS: [(&str, Kind); 7] = [
    ("json", Kind::Json),
    ("passThrough", Kind::Json),
    ("csv", Kind::Csv),
    ("text", Kind::Text),
    ("xml", Kind::Xml),
    ("avro", Kind::Schema(SchemaLanguage::Avro)),
    ("protobuf", Kind::Schema(SchemaLanguage::Protobuf)),
];

/// An attribute, and its element in `@attributes`.
type Given<'a> = (&'a Arc<str>, &'a Element<'a>);

impl Checker<'_> {
    pub(super) fn source_map(
        &mut self,
        map: &Annotation<'_>,
        stream: &Schema,
        endpoint: Option<&Endpoint>,
    ) -> Result<SourceMap> {
        let named = Elements::of(map).require("type")?;
        let kind = named.choice(&KINDS)?;
        let is_syslog = matches!(endpoint, Some(Endpoint::Syslog(_)));
        named.expect(
            kind == Kind::Json || !is_syslog,
            "'json', which is how a syslog source gives its fields",
        )?;
        // The app chooses the names of these, so they are not among those that can be known.
        let (regexes, others): (Vec<_>, Vec<_>) =
            map.elements.iter().partition(|it| kind == Kind::Text && it.key.starts_with("regex."));
        let others = others.into_iter().map(|it| Element { key: it.key.clone(), ..*it }).collect();
        let others = Annotation { name: map.name, elements: others, nested: Vec::new() };
        let mut elements = Elements::of(&others);
        elements.take("type");

        let given = only_nested(map, "attributes")?.map_or(Ok(Vec::new()), |it| attributes(it, stream))?;
        let in_body = || given.iter().filter(|(_, element)| !element.value.trim().starts_with("trp:"));
        // Unless all are numbers, they are names such as `2024`.
        let numbers_columns = kind == Kind::Csv
            && given.len() == stream.attributes.len()
            && in_body().all(|(_, element)| element.value.trim().parse::<usize>().is_ok());
        let namespaces =
            if kind == Kind::Xml { namespaces(elements.take("namespaces"))? } else { Vec::new() };
        let format = match kind {
            Kind::Json => {
                let enclosing = elements.take("enclosing.element").map(Element::path).transpose()?;
                SourceFormat::Json { enclosing: enclosing.filter(|path| !path.steps.is_empty()) }
            }
            Kind::Csv => {
                let is_file = matches!(endpoint, Some(Endpoint::File(_)));
                let numbers_columns = numbers_columns && in_body().next().is_some();
                let header = elements.take_any(&["header", "header.present"]);
                let of_file = if let Some(Endpoint::File(file)) = endpoint { file.has_header } else { None };
                let header = header.map(Element::flag).transpose()?.or(of_file);
                let has_header = header.unwrap_or(is_file && !numbers_columns);
                if let Some((_, named)) = in_body().next().filter(|_| !has_header && !numbers_columns) {
                    let problem = Problem::at(named.span, "without a header, columns have no names");
                    return Err(problem.help("give every attribute a column's number, or say header='true'"));
                }
                if is_file && numbers_columns && header.is_none() {
                    let problem =
                        Problem::at(map.name.span, "columns go by number, so the first line is a row");
                    self.warn(*problem.help("say header='true' if it is not, or header='false' if it is"));
                }
                // A message may always hold several rows.
                elements.take("event.grouping.enabled").map(Element::flag).transpose()?;
                SourceFormat::Csv { has_header }
            }
            Kind::Schema(language) => {
                SourceFormat::Schema(schema_format(&mut elements, language, endpoint, true)?)
            }
            Kind::Text => text(&mut elements, &regexes)?,
            Kind::Xml => {
                let enclosing =
                    elements.take("enclosing.element").map(|it| enclosing_elements(it, &namespaces));
                SourceFormat::Xml {
                    enclosing: enclosing.transpose()?,
                    is_default: in_body().next().is_none(),
                }
            }
        };

        let regexes: Vec<_> = regexes.iter().map(|element| &element.key["regex.".len()..]).collect();
        let scope =
            Scope { format: &format, endpoint, regexes: &regexes, namespaces: &namespaces, numbers_columns };
        let mut attributes = Vec::new();
        for attribute in &stream.attributes {
            let selector = match given.iter().find(|(name, _)| **name == attribute.name) {
                Some((_, element)) => match scope
                    .selector(element)
                    .and_then(|it| holding(it, attribute, element))
                {
                    // Earlier releases took any text for a key, and an app that they have admitted runs on as it did.
                    Err(_)
                        if self.is_admitted && matches!(kind, Kind::Json | Kind::Csv) && !numbers_columns =>
                    {
                        Selector::Path(Path::dotted(element.value))
                    }
                    checked => checked?,
                },
                None if matches!(kind, Kind::Json | Kind::Csv) => continue,
                None if kind == Kind::Xml => Selector::XPath(XPath::child(&attribute.name)),
                None if regexes.is_empty() => Selector::Path(Path::dotted(&attribute.name)),
                None => {
                    let problem = Problem::at(map.name.span, format!("no group gives `{}`", attribute.name));
                    return Err(
                        problem.help(format!("name one, as in @attributes({}='A[1]')", attribute.name))
                    );
                }
            };
            attributes.push((attribute.name.clone(), selector));
        }
        let time = elements.take("time").map(|element| time(element, &scope, &attributes)).transpose()?;
        let fails_on_missing = elements.take_any(&["fail.on.missing.attribute", "fail.on.unknown.attribute"]);
        let usually_fails = (!matches!(kind, Kind::Json | Kind::Csv)).then_some(true);
        let mut value = |key| elements.take(key).map(|element| element.value.to_owned());
        let mapping = SourceMap {
            time_format: value("time.format"),
            zone: value("zone"),
            year: value("year"),
            encoding: if matches!(kind, Kind::Schema(_)) { None } else { value("encoding") },
            delimiter: value("delimiter").filter(|_| matches!(kind, Kind::Json | Kind::Csv)),
            decimal_comma: elements.take("decimal.comma").map_or(Ok(false), Element::flag)?,
            fails_on_missing: fails_on_missing.map(Element::flag).transpose()?.or(usually_fails),
            format,
            time,
            attributes,
        };
        elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        Ok(mapping)
    }
}

/// The elements name their attributes, or else there is one for each, in order.
fn attributes<'a>(annotation: &'a Annotation<'a>, stream: &'a Schema) -> Result<Vec<Given<'a>>> {
    let (names, elements) =
        (|| stream.attributes.iter().map(|attribute| &attribute.name), &annotation.elements);
    if elements.first().is_some_and(|first| first.key.is_empty()) {
        if elements.len() != names().len() || elements.iter().any(|element| !element.key.is_empty()) {
            let message = format!("expected {} values without names, or a name for each", names().len());
            return Err(Problem::at(annotation.name.span, message));
        }
        return Ok(names().zip(elements).collect());
    }
    let mut given = Vec::<Given<'a>>::new();
    for element in elements {
        // Keys come in lower case, so attributes that differ only in case are taken in turn.
        let mut alike = names().filter(|name| name.to_lowercase() == element.key).peekable();
        if alike.peek().is_none() {
            let problem =
                Problem::at(element.span, "expected an attribute of the stream, as in price='quote.bid'");
            return Err(problem.suggest(&element.key, names().map(|name| &**name)));
        }
        let attribute = alike.find(|name| given.iter().all(|(earlier, _)| earlier != name));
        let twice = || Problem::at(element.span, format!("`{}` is given twice", element.key));
        given.push((attribute.ok_or_else(twice)?, element));
    }
    Ok(given)
}

/// Refuses a property that the attribute's type cannot be trusted to hold.
fn holding(selector: Selector, attribute: &Attribute, element: &Element<'_>) -> Result<Selector> {
    let numbers: &[Type] = match selector.property() {
        None | Some(Property::Key | Property::Header(_)) => return Ok(selector),
        Some(Property::Origin | Property::FileName) => &[],
        Some(Property::Partition | Property::Offset) => &[Type::Int, Type::Long, Type::Double],
        Some(Property::Time | Property::ReadTime) => &[Type::Long, Type::Double],
    };
    match numbers.iter().chain(&[Type::String, Type::Object]).any(|ty| *ty == attribute.ty) {
        true => Ok(selector),
        false => {
            Err(Problem::at(element.span, format!("{} does not fit in {}", element.value, attribute.ty)))
        }
    }
}

/// It is a selector, or an attribute's name. In JSON and under a header, a name is first of all a key or a column.
fn time(element: &Element<'_>, scope: &Scope<'_>, attributes: &[(Arc<str>, Selector)]) -> Result<Selector> {
    let has_names = !scope.numbers_columns
        && matches!(scope.format, SourceFormat::Json { .. } | SourceFormat::Csv { .. });
    let named = attributes
        .iter()
        .find(|(name, it)| **name == *element.value && (!has_names || it.property().is_some()));
    let selector = named.map_or_else(|| scope.selector(element), |(_, selector)| Ok(selector.clone()))?;
    let is_time = selector.property().is_none_or(|property| *property == Property::Time);
    element.expect(is_time, "a value in the message, or trp:record.timestamp").map(|_| selector)
}

fn text(elements: &mut Elements<'_>, regexes: &[&Element<'_>]) -> Result<SourceFormat> {
    let compile = |(at, element): (usize, &&Element<'_>)| {
        if at == MAX_REGEXES || regexes[..at].iter().any(|earlier| earlier.key == element.key) {
            return Err(Problem::at(
                element.span,
                format!("expected at most {MAX_REGEXES} expressions, each with its own name"),
            ));
        }
        Groups::new(element.value).map_err(|cause| Problem::at(element.span, cause))
    };
    if let Some(ending) = elements.take("new.line.character") {
        // Both are always read.
        ending.expect(matches!(ending.value, "\\n" | "\\r\\n" | "\n" | "\r\n"), "\\n or \\r\\n")?;
    }
    let is_grouped = elements.take("event.grouping.enabled").map_or(Ok(false), Element::flag)?;
    let separator = elements.take("delimiter").map_or(USUAL_SEPARATOR, |element| element.value.trim());
    Ok(SourceFormat::Text {
        regexes: regexes.iter().enumerate().map(compile).collect::<Result<_>>()?,
        separator: is_grouped.then(|| separator.to_owned()),
    })
}

fn namespaces<'a>(element: Option<&'a Element<'a>>) -> Result<Vec<(&'a str, &'a str)>> {
    let Some(element) = element else { return Ok(Vec::new()) };
    let pair = |item: &'a str| item.split_once('=').map(|(prefix, uri)| (prefix.trim(), uri.trim()));
    let pairs: Option<_> = element.list().map(pair).collect();
    pairs.ok_or_else(|| Problem::at(element.span, "expected PREFIX=URI, with commas between"))
}

fn enclosing_elements(element: &Element<'_>, namespaces: &[(&str, &str)]) -> Result<XPath> {
    let path = element.xpath(namespaces)?;
    element.expect(path.end == XEnd::Content, "a path to elements").map(|_| path)
}
