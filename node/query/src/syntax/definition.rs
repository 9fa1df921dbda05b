//! Annotations, and the statements that begin with `define`.

use dunlin_protocol::Type;

use super::ast::{Aggregation, Annotation, Definition, DefinitionKind, Element, Name, StatementKind};
use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostics::{Problem, Result};
use dunlin_plan::{Emit, TYPE_NAMES};

impl<'a> Parser<'a> {
    pub(super) fn annotations(&mut self) -> Result<Vec<Annotation<'a>>> {
        let mut annotations = Vec::new();
        while self.token.is("@") {
            annotations.push(self.annotation()?);
        }
        Ok(annotations)
    }

    pub(super) fn annotation(&mut self) -> Result<Annotation<'a>> {
        self.expect("@")?;
        if self.peek(1).is(":") {
            self.expect("app")?;
            self.expect(":")?;
        }
        let name = self.name("the name of an annotation")?;
        let (mut elements, mut nested) = (Vec::new(), Vec::new());
        if self.eat("(") && !self.eat(")") {
            self.list(",", |parser| match parser.token.is("@") {
                true => parser.nested(Self::annotation).map(|inner| nested.push(inner)),
                false => parser.element().map(|element| elements.push(element)),
            })?;
            self.expect(")")?;
        }
        Ok(Annotation { name, elements, nested })
    }

    /// `'value'` or `dotted.key = 'value'`.
    fn element(&mut self) -> Result<Element<'a>> {
        let start = self.token.span;
        let mut key = String::new();
        if self.token.kind != Kind::String || self.peek(1).is("=") {
            while key.is_empty() && self.token.kind == Kind::String
                || self.token.is_name()
                || [".", "-", ":"].iter().any(|joint| self.token.is(joint))
            {
                key += &self.bump().text.to_lowercase();
            }
            if key.is_empty() || !self.eat("=") {
                return Err(Problem::at(start, "expected `'value'` or `key = 'value'`"));
            }
        }
        let value = self.string("a value in quotes")?;
        Ok(Element { key, value: value.text, span: start.to(value.span) })
    }

    /// What follows `define`.
    pub(super) fn definition(&mut self, annotations: Vec<Annotation<'a>>) -> Result<StatementKind<'a>> {
        const KINDS: [&str; 6] = ["stream", "table", "window", "trigger", "aggregation", "function"];
        let Some(keyword) = KINDS.into_iter().find(|keyword| self.eat(keyword)) else {
            return Err(self.expected("`stream`, `table`, `window`, `trigger` or `aggregation`"));
        };
        let name = self.name("a name")?;
        let (attributes, kind) = match keyword {
            "stream" => (self.attributes()?, DefinitionKind::Stream),
            "table" => (self.attributes()?, DefinitionKind::Table),
            "window" => (self.attributes()?, self.named_window()?),
            "trigger" => (vec![(Name { text: "triggered_time", ..name }, Type::Long)], self.trigger()?),
            "aggregation" => return self.aggregation(annotations, name),
            _ => {
                return Err(Problem::at(name.span, "script functions (`define function`) are not supported"));
            }
        };
        Ok(StatementKind::Definition(Definition { annotations, name, attributes, kind }))
    }

    fn attributes(&mut self) -> Result<Vec<(Name<'a>, Type)>> {
        self.expect("(")?;
        let attributes = self.list(",", |parser| {
            let name = parser.name("the name of an attribute")?;
            match parser.eat_one_of(&TYPE_NAMES) {
                Some(ty) => Ok((name, ty)),
                None => Err(parser.expected("a type (string, int, long, float, double, bool or object)")),
            }
        })?;
        self.expect(")")?;
        Ok(attributes)
    }

    fn named_window(&mut self) -> Result<DefinitionKind<'a>> {
        let window = self.call()?;
        Ok(DefinitionKind::Window(window, self.after("output", Self::emit)?.unwrap_or(Emit::All)))
    }

    fn trigger(&mut self) -> Result<DefinitionKind<'a>> {
        self.expect("at")?;
        if self.eat("every") {
            return Ok(DefinitionKind::PeriodicTrigger(self.period()?));
        }
        Ok(DefinitionKind::NamedTrigger(self.string("`every`, `'start'` or a cron expression")?))
    }

    fn aggregation(&mut self, annotations: Vec<Annotation<'a>>, name: Name<'a>) -> Result<StatementKind<'a>> {
        self.expect("from")?;
        let source = self.source()?;
        let select = self.select()?;
        self.expect("aggregate")?;
        let time = self.after("by", Self::expression)?;
        self.expect("every")?;
        let period = |parser: &mut Self| parser.name("a unit of time");
        let is_range = self.peek(1).is("...");
        let periods = self.list(if is_range { "..." } else { "," }, period)?;
        let aggregation = Aggregation { annotations, name, source, select, time, periods, is_range };
        Ok(StatementKind::Aggregation(Box::new(aggregation)))
    }
}
