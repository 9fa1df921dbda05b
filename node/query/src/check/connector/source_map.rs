//! The `@map` of a source.

use dunlin_protocol::Schema;

use super::elements::Elements;
use super::only_nested;
use crate::check::Checker;
use crate::connector::{Endpoint, SourceMap};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Annotation;

impl Checker<'_> {
    pub(super) fn source_map(
        &mut self,
        map: &Annotation<'_>,
        stream: &Schema,
        endpoint: Option<&Endpoint>,
    ) -> Result<SourceMap> {
        let mut elements = Elements::of(map);
        let is_csv = elements.require("type")?.choice(&[("json", false), ("csv", true)])?;
        let mut mapping = SourceMap { is_csv, ..SourceMap::default() };
        if is_csv {
            let (header, is_file) = (
                elements.take_any(&["header", "header.present"]),
                matches!(endpoint, Some(Endpoint::File(_))),
            );
            mapping.has_header = header.map_or(Ok(is_file), |header| header.flag())?;
        }
        let mut text = |key| elements.take(key).map(|element| element.value.to_owned());
        (mapping.time, mapping.time_format) = (text("time"), text("time.format"));
        (mapping.encoding, mapping.delimiter) = (text("encoding"), text("delimiter"));
        mapping.decimal_comma = elements.take("decimal.comma").map_or(Ok(false), |it| it.flag())?;
        for element in only_nested(map, "attributes")?.iter().flat_map(|attributes| &attributes.elements) {
            let names = || stream.attributes.iter().map(|attribute| &attribute.name);
            let Some(attribute) = names().find(|name| name.to_lowercase() == element.key) else {
                let problem =
                    Problem::at(element.span, "expected an attribute of the stream, as in price='quote.bid'");
                return Err(problem.suggest(&element.key, names().map(|name| &**name)));
            };
            if is_csv && !mapping.has_header {
                let problem =
                    Problem::at(element.span, "without a header, the columns are the attributes in order");
                return Err(problem.help("say header='true' if each message has one"));
            }
            let path = element.value.strip_prefix("$.").map(|path| path.replace('[', ".").replace(']', ""));
            mapping.attributes.push((attribute.clone(), path.unwrap_or_else(|| element.value.to_owned())));
        }
        elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        Ok(mapping)
    }
}
