//! What follows `from`: one source, a join, a pattern or a sequence.
//!
//! All four begin alike, so the parser reads a pattern, and then sees whether it is only a plain source.

use super::Span;
use super::ast::{Expr, FromClause, Handler, Join, Name, Pattern, Source, Step, StepKind};
use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostics::{Problem, Result};
use dunlin_plan::JoinKind;

impl<'a> Parser<'a> {
    pub(super) fn input(&mut self) -> Result<FromClause<'a>> {
        if self.at_nested() {
            return Ok(FromClause::Nested(Box::new(self.nested_pattern()?)));
        }
        let is_labelled = self.peek(1).is("=");
        let mut separator = None;
        match self.chain(&mut separator)? {
            Step { kind: StepKind::Event(source, None), .. } if !is_labelled => self.single_or_join(source),
            root => {
                let within = self.after("within", Self::duration)?;
                let (is_sequence, skips) = (separator == Some(","), self.skip_clause()?);
                Ok(FromClause::Pattern(Pattern { root, is_sequence, within, skips }))
            }
        }
    }

    pub(super) fn skip_clause(&mut self) -> Result<bool> {
        let has_clause = self.eat("after");
        if has_clause && !["match", "skip", "past", "last", "row"].into_iter().all(|word| self.eat(word)) {
            return Err(self.expected("the words `after match skip past last row`"));
        }
        Ok(has_clause)
    }

    fn single_or_join(&mut self, mut left: Source<'a>) -> Result<FromClause<'a>> {
        left.alias = self.alias()?;
        let left_only = self.eat("unidirectional");
        let start = self.token.span;
        let outer = [("left", JoinKind::Left), ("right", JoinKind::Right), ("full", JoinKind::Full)];
        let kind = match self.eat_one_of(&outer) {
            Some(kind) => self.expect("outer").map(|()| kind)?,
            None if self.eat("outer") => JoinKind::Full,
            None if self.eat("inner") || self.at("join") || left_only => JoinKind::Inner,
            None => return Ok(FromClause::Single(left)),
        };
        self.expect("join")?;
        let span = start.to(self.last);
        let right = self.source()?;
        let right = Source { alias: self.alias()?, ..right };
        let unidirectional = [left_only, self.eat("unidirectional")];
        let (on, within, per) = self.join_conditions()?;
        Ok(FromClause::Join(Box::new(Join {
            sides: [left, right],
            unidirectional,
            kind,
            span,
            on,
            within,
            per,
        })))
    }

    /// `on`, `within` and `per`.
    pub(super) fn join_conditions(&mut self) -> Result<(Option<Expr<'a>>, Vec<Expr<'a>>, Option<Expr<'a>>)> {
        let on = self.after("on", Self::expression)?;
        let within = self.after("within", |parser| parser.list(",", Self::expression))?.unwrap_or_default();
        Ok((on, within, self.after("per", Self::expression)?))
    }

    pub(super) fn alias(&mut self) -> Result<Option<Name<'a>>> {
        self.after("as", |parser| parser.name("an alias"))
    }

    pub(super) fn stream_name(&mut self) -> Result<Name<'a>> {
        let start = self.token.span;
        let has_prefix = self.eat("#") || self.eat("!");
        let name = self.name("the name of a stream")?;
        if !has_prefix {
            return Ok(name);
        }
        let span = start.to(name.span);
        match self.text.get(span.start as usize..span.end as usize) {
            Some(text) if text.len() == name.text.len() + 1 => Ok(Name { text, span }),
            _ => Err(Problem::at(span, "nothing may stand between `#` or `!` and the name of the stream")),
        }
    }

    pub(super) fn source(&mut self) -> Result<Source<'a>> {
        let name = self.stream_name()?;
        let mut handlers = Vec::new();
        loop {
            let has_hash = self.eat("#");
            handlers.push(if self.eat("[") {
                let condition = self.expression()?;
                self.expect("]")?;
                Handler::Filter(condition)
            } else if !has_hash {
                return Ok(Source { name, handlers, alias: None });
            } else if self.peek(1).is(".") {
                self.expect("window")?;
                self.expect(".")?;
                Handler::Window(self.call()?)
            } else {
                Handler::Function(self.call()?)
            });
        }
    }

    /// Steps with `->` or `,` between them. `separator` is the one that this input has used so far.
    fn chain(&mut self, separator: &mut Option<&'static str>) -> Result<Step<'a>> {
        let start = self.token.span;
        let mut steps = vec![self.repeated(separator)?];
        while let Some(found) = self.eat_one_of(&[("->", "->"), (",", ",")]) {
            if *separator.get_or_insert(found) != found {
                return Err(Problem::at(self.last, "`->` (a pattern) and `,` (a sequence) cannot be mixed"));
            }
            steps.push(self.repeated(separator)?);
        }
        Ok(self.group(start, steps, StepKind::Chain))
    }

    fn repeated(&mut self, separator: &mut Option<&'static str>) -> Result<Step<'a>> {
        let start = self.token.span;
        let is_repeated = self.eat("every");
        let alternatives = self.list("or", |parser| {
            let start = parser.token.span;
            let parts = parser.list("and", |parser| parser.step(separator))?;
            Ok(parser.group(start, parts, StepKind::All))
        })?;
        let step = self.group(start, alternatives, StepKind::Any);
        Ok(if is_repeated {
            Step { span: start.to(self.last), kind: StepKind::Every(Box::new(step)) }
        } else {
            step
        })
    }

    fn group(
        &self,
        start: Span,
        mut steps: Vec<Step<'a>>,
        kind: fn(Vec<Step<'a>>) -> StepKind<'a>,
    ) -> Step<'a> {
        if steps.len() == 1 { steps.remove(0) } else { Step { kind: kind(steps), span: start.to(self.last) } }
    }

    fn step(&mut self, separator: &mut Option<&'static str>) -> Result<Step<'a>> {
        let start = self.token.span;
        let kind = if self.eat("(") {
            if self.token.is("from") {
                let problem = Problem::at(self.token.span, "a query inside `from` is not supported");
                return Err(problem.help("insert its results into a stream, and read that"));
            }
            let inner = self.nested(|parser| parser.chain(separator))?;
            return self.expect(")").map(|()| inner);
        } else if self.eat("not") {
            StepKind::Absent(self.source()?, self.after("for", Self::duration)?)
        } else {
            let alias = self.peek(1).is("=").then(|| self.name("a name for the event")).transpose()?;
            self.eat("=");
            StepKind::Event(Source { alias, ..self.source()? }, self.bounds()?)
        };
        Ok(Step { kind, span: start.to(self.last) })
    }

    /// `<2:5>`, `<2:>`, `<:5>`, `<2>`, `*`, `+` or `?`.
    fn bounds(&mut self) -> Result<Option<(u32, u32)>> {
        let start = self.token.span;
        if !self.eat("<") {
            return Ok(self.eat_one_of(&[("*", (0, u32::MAX)), ("+", (1, u32::MAX)), ("?", (0, 1))]));
        }
        let least = if self.token.is(":") { 0 } else { self.count()? };
        let most = match self.eat(":") {
            true if self.token.kind == Kind::Number => self.count()?,
            true => u32::MAX,
            false => least,
        };
        self.expect(">")?;
        if most < least.max(1) {
            return Err(Problem::at(start.to(self.last), "no number of events fits this count"));
        }
        Ok(Some((least, most)))
    }
}
