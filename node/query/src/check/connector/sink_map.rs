//! The `@map` of a sink.

use super::elements::Elements;
use crate::check::Checker;
use crate::connector::{Endpoint, SinkMap};
use crate::diagnostics::{Problem, Result};
use crate::syntax::ast::Annotation;

impl Checker<'_> {
    pub(super) fn sink_map(&mut self, map: &Annotation<'_>, endpoint: Option<&Endpoint>) -> Result<SinkMap> {
        let mut elements = Elements::of(map);
        let is_csv = elements.require("type")?.choice(&[("json", false), ("csv", true)])?;
        let mut mapping = SinkMap { is_csv, ..SinkMap::default() };
        if is_csv {
            let (header, is_file) = (
                elements.take_any(&["header", "header.present"]),
                matches!(endpoint, Some(Endpoint::File(_))),
            );
            mapping.has_header = header.map_or(Ok(is_file), |header| header.flag())?;
        }
        if let Some(inner) = map.nested.first() {
            let problem =
                Problem::unsupported(inner.name.span, format_args!("`@{}` in a sink", inner.name.text));
            return Err(problem.help("shape the message with a query's `select`"));
        }
        elements.finish()?.into_iter().for_each(|warning| self.warn(warning));
        Ok(mapping)
    }
}
