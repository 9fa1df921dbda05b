//! `pattern seq(A a, not(B b), C+ c) where … within …`, and queries on demand.

use super::ast::{Nested, Request, Shape, ShapeKind};
use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostics::{Problem, Result};
use dunlin_plan::nested::{Selection, Tree};

impl<'a> Parser<'a> {
    /// `pattern` is no reserved word, so a stream may have that name.
    pub(super) fn at_nested(&self) -> bool {
        self.token.is("pattern") && self.peek(1).is_name() && self.peek(2).is("(")
    }

    pub(super) fn nested_pattern(&mut self) -> Result<Nested<'a>> {
        self.expect("pattern")?;
        let root = self.shape()?;
        let condition = self.after("where", Self::expression)?;
        self.expect("within")?;
        let within = self.duration()?;
        let mut selection = Selection::Any;
        if self.eat("match") {
            let choices = [("any", Selection::Any), ("next", Selection::Next), ("strict", Selection::Strict)];
            selection =
                self.eat_one_of(&choices).ok_or_else(|| self.expected("`any`, `next` or `strict`"))?;
        }
        Ok(Nested { root, condition, within, selection, skips: self.skip_clause()? })
    }

    fn shape(&mut self) -> Result<Shape<'a>> {
        let start = self.token.span;
        let (kind, is_repeated) = if self.peek(1).is("(") {
            (self.operator()?, self.eat("+"))
        } else {
            let mut source = self.source()?;
            let is_repeated = self.eat("+");
            source.alias = Some(self.name("a name for the event")?);
            (ShapeKind::Event(source), is_repeated || self.eat("+"))
        };
        let shape = Shape { kind, span: start.to(self.last) };
        Ok(if is_repeated {
            Shape { span: shape.span, kind: ShapeKind::Closure(Box::new(shape)) }
        } else {
            shape
        })
    }

    fn operator(&mut self) -> Result<ShapeKind<'a>> {
        let start = self.token.span;
        let Some(word) = ["seq", "and", "or", "not", "kleene"].into_iter().find(|word| self.eat(word)) else {
            return Err(self.expected("`seq`, `and`, `or`, `not` or `kleene`"));
        };
        self.expect("(")?;
        let mut operands = self.nested(|parser| parser.list(",", Self::shape))?;
        self.expect(")")?;
        Ok(match word {
            "seq" => ShapeKind::Seq(operands),
            "and" => ShapeKind::And(operands),
            "or" => ShapeKind::Or(operands),
            _ if operands.len() > 1 => return Err(Problem::at(start, format!("`{word}` takes one pattern"))),
            "not" => ShapeKind::Not(Box::new(operands.remove(0))),
            _ => ShapeKind::Closure(Box::new(operands.remove(0))),
        })
    }

    /// An order of joins that is the whole text, such as `c, (a, b)`.
    pub fn lone_tree(&mut self, names: &[&str]) -> Option<Tree> {
        self.tree(names).ok().filter(|_| self.token.kind == Kind::End)
    }

    fn tree(&mut self, names: &[&str]) -> Result<Tree> {
        let operands = self.list(",", |parser| {
            if parser.eat("(") {
                let inner = parser.nested(|parser| parser.tree(names))?;
                return parser.expect(")").map(|()| inner);
            }
            let name = parser.name("a variable")?;
            names
                .iter()
                .position(|known| *known == name.text)
                .map(Tree::leaf)
                .ok_or_else(|| parser.expected(""))
        })?;
        Ok(operands.into_iter().reduce(|tree, next| tree.join(&next)).unwrap_or_default())
    }

    /// A query on demand that is the whole text.
    pub fn lone_request(&mut self) -> Result<Request<'a>> {
        let refusal = |span| {
            Problem::at(span, "a query on demand only reads: it begins with `from`, and has no `insert`, `update` or `delete`")
                .help("to change a table, send an event to a query that changes it, so that the log has it")
        };
        if !self.eat("from") {
            return Err(refusal(self.token.span));
        }
        let name = self.name("the name of a table, window or aggregation")?;
        let alias = self.alias()?;
        let (on, within, per) = self.join_conditions()?;
        let select = self.select()?;
        self.skip_semicolon();
        match self.token.kind {
            Kind::End => Ok(Request { name, alias, on, within, per, select }),
            _ if ["insert", "update", "delete"].iter().any(|word| self.token.is(word)) => {
                Err(refusal(self.token.span))
            }
            _ => Err(self.expected("the end of the query")),
        }
    }
}
