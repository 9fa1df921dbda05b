//! Queries, from `select` on, and the partitions that hold them.

use super::ast::{Action, Annotation, Output, Partition, PartitionKey, Query, Select};
use super::expression::unit_of_time;
use super::parser::Parser;
use crate::diagnostics::{Problem, Result};
use dunlin_plan::{Emit, Keep, Rate};

impl<'a> Parser<'a> {
    pub(super) fn query(&mut self, annotations: Vec<Annotation<'a>>) -> Result<Query<'a>> {
        let span = self.token.span;
        if !self.at_nested() {
            self.expect("from")?;
        }
        let input = self.input()?;
        let select = self.select()?;
        let rate_span = self.token.span;
        let rate = self.after("output", Self::rate)?.map(|rate| (rate, rate_span.to(self.last)));
        Ok(Query { annotations, span, input, select, rate, output: self.output()? })
    }

    pub(super) fn select(&mut self) -> Result<Select<'a>> {
        let mut select = Select::default();
        if self.eat("select") && !self.eat("*") {
            select.columns = self.list(",", |parser| {
                if parser.token.is("insert") && parser.peek(1).is("into") {
                    return Err(parser.expected("an attribute to select"));
                }
                Ok((parser.expression()?, parser.after("as", |parser| parser.name("a name"))?))
            })?;
        }
        if self.eat("group") {
            self.expect("by")?;
            select.group_by = self.list(",", Self::expression)?;
        }
        select.having = self.after("having", Self::expression)?;
        if self.eat("order") {
            self.expect("by")?;
            select.order_by = self.list(",", |parser| {
                let key = parser.expression()?;
                Ok((key, parser.eat_one_of(&[("asc", false), ("desc", true)]).unwrap_or(false)))
            })?;
        }
        select.limit = self.after("limit", Self::count)?;
        select.offset = self.after("offset", Self::count)?;
        Ok(select)
    }

    /// What follows `output`.
    fn rate(&mut self) -> Result<Rate> {
        if self.eat("snapshot") {
            self.expect("every")?;
            return Ok(Rate::Snapshot(self.period()?));
        }
        let keep = self.eat_one_of(&[("all", Keep::All), ("first", Keep::First), ("last", Keep::Last)]);
        let keep = keep.unwrap_or(Keep::All);
        self.expect("every")?;
        if unit_of_time(self.peek(1).text).is_some() {
            return Ok(Rate::Time(keep, self.period()?));
        }
        let count = self.count()?;
        if count == 0 {
            return Err(Problem::at(self.last, "an output rate needs at least one event"));
        }
        self.expect("events")?;
        Ok(Rate::Events(keep, count))
    }

    pub(super) fn emit(&mut self) -> Result<Emit> {
        let kinds = [("current", Emit::Current), ("expired", Emit::Expired), ("all", Emit::All)];
        let emit = self.eat_one_of(&kinds).unwrap_or(Emit::Current);
        self.expect("events")?;
        Ok(emit)
    }

    fn output(&mut self) -> Result<Output<'a>> {
        if self.eat("insert") {
            let names_events = ["current", "expired", "all", "events"].iter().any(|word| self.at(word));
            let emit = if names_events { self.emit()? } else { Emit::Current };
            self.expect("into")?;
            let target = self.stream_name()?;
            return Ok(Output { action: Action::Insert, target, emit, set: Vec::new(), on: None });
        }
        let mut action = match self.eat_one_of(&[("delete", Action::Delete), ("update", Action::Update)]) {
            Some(action) => action,
            None if self.token.is("return") => {
                let problem = Problem::at(self.token.span, "`return` is not supported");
                return Err(problem.help("write `insert into` and the name of a stream"));
            }
            None => return Err(self.expected("`insert into`")),
        };
        if action == Action::Update && self.eat("or") {
            self.expect("insert")?;
            self.expect("into")?;
            action = Action::Upsert;
        }
        let target = self.name("the name of a table")?;
        let emit = self.after("for", Self::emit)?.unwrap_or(Emit::Current);
        let mut set = Vec::new();
        if action != Action::Delete && self.eat("set") {
            set = self.list(",", |parser| {
                let attribute = parser.expression()?;
                parser.expect("=")?;
                Ok((attribute, parser.expression()?))
            })?;
        }
        self.expect("on")?;
        Ok(Output { action, target, emit, set, on: Some(self.expression()?) })
    }

    /// What follows `partition`.
    pub(super) fn partition(&mut self, annotations: Vec<Annotation<'a>>) -> Result<Partition<'a>> {
        self.in_partition = true;
        self.expect("with")?;
        self.expect("(")?;
        let keys = self.list(",", Self::partition_key)?;
        self.expect(")")?;
        self.expect("begin")?;
        let (mut queries, mut spans) = (Vec::new(), Vec::new());
        loop {
            let start = self.token.span;
            queries.push(self.annotations().and_then(|annotations| self.query(annotations))?);
            spans.push(start.to(self.last));
            let is_separated = self.skip_semicolon();
            if self.eat("end") {
                self.in_partition = false;
                return Ok(Partition { annotations, keys, queries, spans });
            }
            if !is_separated {
                return Err(self.expected("`;` or `end`"));
            }
        }
    }

    fn partition_key(&mut self) -> Result<PartitionKey<'a>> {
        let cases = self.list("or", |parser| {
            let value = parser.expression()?;
            let label = parser.after("as", |parser| parser.string("a label in quotes"))?;
            Ok((value, label.map(|label| label.text)))
        })?;
        if cases.len() > 1 && cases.iter().any(|(_, label)| label.is_none()) {
            return Err(self.expected("`as` and a label"));
        }
        self.expect("of")?;
        Ok(PartitionKey { stream: self.name("the name of a stream")?, cases })
    }
}
