//! Expressions and literals.
//!
//! From the loosest: `or`, `and`, `in`, `== !=`, `< <= > >=`, `+ -`, `* / %`, `not`, `is null`. So `not`
//! binds tighter than a comparison, as it does in Siddhi.

use std::borrow::Cow;

use super::Span;
use super::ast::{Call, Expr, ExprKind, Reference};
use super::lexer::Kind;
use super::parser::Parser;
use crate::diagnostics::{Problem, Result};
use dunlin_plan::{Arithmetic, Comparison, Datum, Pick};

/// Chains of `and` and `or` are flat and may be longer; other operators add a level each.
const MAX_HEIGHT: u16 = 200;

const UNITS_OF_TIME: [(&[&str], i64); 8] = [
    (&["millisec", "millisecond", "milliseconds"], 1),
    (&["sec", "second", "seconds"], 1_000),
    (&["min", "minute", "minutes"], 60_000),
    (&["hour", "hours"], 3_600_000),
    (&["day", "days"], 86_400_000),
    (&["week", "weeks"], 604_800_000),
    (&["month", "months"], 2_630_000_000),
    (&["year", "years"], 31_556_900_000),
];

/// Those that SQL has and SiddhiQL lacks.
const SQL_TESTS: [(&str, &str); 3] = [
    ("like", "write `str:like(a, 'x*')`"),
    ("ilike", "write `str:likeIgnoreCase(a, 'x*')`"),
    ("between", "write `a >= low and a <= high`"),
];

/// The milliseconds in the unit that `word` names.
pub(super) fn unit_of_time(word: &str) -> Option<i64> {
    let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    UNITS_OF_TIME.iter().find(|(names, _)| is_named(names)).map(|&(_, milliseconds)| milliseconds)
}

/// The milliseconds in a text such as `1 min 30 sec`, as annotations hold them.
pub(crate) fn parse_duration(text: &str) -> Option<i64> {
    let mut parser = Parser::new(text, 0);
    parser.duration().ok().filter(|_| parser.token.kind == Kind::End)
}

#[derive(Clone, Copy)]
enum Operator {
    Arithmetic(Arithmetic),
    Compare(Comparison),
}

/// A binary operator, with how tightly it binds.
fn operator(symbol: &str) -> Option<(Operator, u8)> {
    Some(match symbol {
        "==" => (Operator::Compare(Comparison::Equal), 0),
        "!=" => (Operator::Compare(Comparison::NotEqual), 0),
        "<" => (Operator::Compare(Comparison::Less), 1),
        "<=" => (Operator::Compare(Comparison::LessOrEqual), 1),
        ">" => (Operator::Compare(Comparison::Greater), 1),
        ">=" => (Operator::Compare(Comparison::GreaterOrEqual), 1),
        "+" => (Operator::Arithmetic(Arithmetic::Add), 2),
        "-" => (Operator::Arithmetic(Arithmetic::Subtract), 2),
        "*" => (Operator::Arithmetic(Arithmetic::Multiply), 3),
        "/" => (Operator::Arithmetic(Arithmetic::Divide), 3),
        "%" => (Operator::Arithmetic(Arithmetic::Remainder), 3),
        _ => return None,
    })
}

impl<'a> Parser<'a> {
    /// An expression that is the whole text.
    pub fn lone_expression(&mut self) -> Result<Expr<'a>> {
        let expr = self.expression()?;
        if self.token.kind == Kind::End { Ok(expr) } else { Err(self.expected("an operator")) }
    }

    pub(super) fn expression(&mut self) -> Result<Expr<'a>> {
        self.nested(|parser| {
            parser.connected("or", ExprKind::Or, |parser| {
                parser.connected("and", ExprKind::And, Self::membership)
            })
        })
    }

    fn connected(
        &mut self,
        connective: &'static str,
        kind: fn(Vec<Expr<'a>>) -> ExprKind<'a>,
        operand: fn(&mut Self) -> Result<Expr<'a>>,
    ) -> Result<Expr<'a>> {
        let first = operand(self)?;
        if !self.at(connective) {
            return Ok(first);
        }
        let start = first.span;
        let mut operands = Vec::with_capacity(4);
        operands.push(first);
        while self.eat(connective) {
            operands.push(operand(self)?);
        }
        self.node(start, kind(operands))
    }

    fn membership(&mut self) -> Result<Expr<'a>> {
        let tested = self.binary(0)?;
        let start = tested.span;
        if self.token.is("not") && self.peek(1).is("in") {
            return Err(self.expected("an operator").help("write `not (a in …)`"));
        }
        if let Some((_, help)) = SQL_TESTS.iter().find(|(word, _)| self.token.is(word)) {
            return Err(self.expected("an operator").help(*help));
        }
        if !self.eat("in") {
            return Ok(tested);
        }
        if !self.eat("(") {
            let table = self.name("the name of a table, or a list in brackets")?;
            if self.token.is(".") {
                let problem =
                    Problem::at(table.span, "`in` takes the name of a table, or a list in brackets");
                return Err(problem.help("for a list in the event, write `list:contains(list, value)`"));
            }
            return self.node(start, ExprKind::In(Box::new(tested), table));
        }
        let members = self.list(",", Self::expression)?;
        self.expect(")")?;
        self.node(start, ExprKind::Among([tested].into_iter().chain(members).collect()))
    }

    fn binary(&mut self, loosest: u8) -> Result<Expr<'a>> {
        let mut left = self.unary()?;
        while self.token.kind == Kind::Symbol
            && let Some((operator, binding)) = operator(self.token.text)
            && binding >= loosest
        {
            self.bump();
            let start = left.span;
            let operands = Box::new([left, self.binary(binding + 1)?]);
            let kind = match operator {
                Operator::Arithmetic(operator) => ExprKind::Arithmetic(operator, operands),
                Operator::Compare(operator) => ExprKind::Compare(operator, operands),
            };
            left = self.node(start, kind)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expr<'a>> {
        let start = self.token.span;
        if self.token.is("not") {
            self.bump_keyword();
            let operand = self.nested(Self::unary)?;
            return self.node(start, ExprKind::Not(Box::new(operand)));
        }
        if self.token.is("-") && self.peek(1).kind != Kind::Number {
            self.bump();
            let minus_one = self.node(start, ExprKind::Constant(Datum::int(-1)))?;
            let operands = Box::new([minus_one, self.nested(Self::unary)?]);
            return self.node(start, ExprKind::Arithmetic(Arithmetic::Multiply, operands));
        }
        let operand = self.path()?;
        if !self.eat("is") {
            return Ok(operand);
        }
        if self.token.is("not") {
            return Err(self.expected("`null`").help("write `not (a is null)`"));
        }
        self.expect("null")?;
        self.node(start, ExprKind::IsNull(Box::new(operand)))
    }

    fn path(&mut self) -> Result<Expr<'a>> {
        let mut value = self.primary()?;
        while self.token.is(".") || self.token.is("[") {
            let key = if self.bump().is(".") {
                let name = self.name("a key")?;
                self.node(name.span, ExprKind::Constant(name.text.into()))?
            } else if self.token.is("last") {
                let Pick::FromLast(back) = self.pick()? else { return Err(self.expected("`last`")) };
                self.node(self.last, ExprKind::Constant(Datum::Long(-1 - i64::from(back))))?
            } else if self.token.is("*") {
                let help = "write `#list:tokenize(list)` after the stream for an event of each item, or use `json:getObject`";
                return Err(self.expected("a position or a key").help(help));
            } else {
                self.expression().and_then(|key| self.expect("]").map(|()| key))?
            };
            value = self.node(value.span, ExprKind::Member(Box::new([value, key])))?;
        }
        Ok(value)
    }

    fn primary(&mut self) -> Result<Expr<'a>> {
        let token = self.token;
        let kind = match token.kind {
            Kind::String => ExprKind::Constant(self.bump().text.into()),
            Kind::Number => ExprKind::Constant(self.number("")?),
            Kind::Word if token.is("true") || token.is("false") => {
                self.bump_keyword();
                ExprKind::Constant(Datum::bool(token.is("true")))
            }
            Kind::Word | Kind::QuotedWord => match self.peek(1) {
                next if next.is("(") || next.is(":") => ExprKind::Call(self.call()?),
                _ => ExprKind::Reference(self.reference()?),
            },
            _ if token.is("#") || token.is("!") && self.peek(2).is(".") => {
                ExprKind::Reference(self.reference()?)
            }
            _ if (token.is("-") || token.is("+")) && self.peek(1).kind == Kind::Number => {
                self.bump();
                ExprKind::Constant(self.number(token.text)?)
            }
            _ if self.eat("(") => {
                let inner = self.expression()?;
                self.expect(")")?;
                return Ok(Expr { span: token.span.to(self.last), ..inner });
            }
            _ => return Err(self.expected("an expression")),
        };
        self.node(token.span, kind)
    }

    fn reference(&mut self) -> Result<Reference<'a>> {
        let first = self.stream_name()?;
        let index = self.peek(1);
        let has_pick =
            self.token.is("[") && (index.kind == Kind::Number || index.is("last") || index.is("previous"));
        let pick = has_pick.then(|| self.expect("[").and_then(|()| self.pick())).transpose()?;
        Ok(match self.after(".", |parser| parser.name("the name of an attribute"))? {
            Some(name) => Reference { owner: Some(first), pick, name },
            None => Reference { owner: None, pick, name: first },
        })
    }

    /// `0]`, `last]`, `last - 1]` or `previous]`.
    fn pick(&mut self) -> Result<Pick> {
        let pick = match self.eat("last") {
            true => Pick::FromLast(self.after("-", Self::count)?.unwrap_or(0)),
            false if self.eat("previous") => Pick::Previous,
            false => Pick::Nth(self.count()?),
        };
        self.expect("]").map(|()| pick)
    }

    pub(super) fn call(&mut self) -> Result<Call<'a>> {
        let first = self.name("the name of a function or window")?;
        let (namespace, name) = match self.after(":", |parser| parser.name("the name of a function"))? {
            Some(name) => (Some(first), name),
            None => (None, first),
        };
        self.expect("(")?;
        let is_empty = self.token.is(")") || self.eat("*");
        let arguments = if is_empty { Vec::new() } else { self.list(",", Self::expression)? };
        self.expect(")")?;
        Ok(Call { namespace, name, arguments })
    }

    fn number(&mut self, sign: &str) -> Result<Datum> {
        let next = self.peek(1);
        if next.kind == Kind::Word && unit_of_time(next.text).is_some() {
            return Ok(Datum::Long(if sign == "-" { -self.duration()? } else { self.duration()? }));
        }
        let token = self.bump();
        let text = if sign.is_empty() { Cow::from(token.text) } else { [sign, token.text].concat().into() };
        let digits = text.trim_end_matches(|last: char| last.is_ascii_alphabetic());
        let is_whole = !digits.contains(['.', 'e', 'E']);
        let (datum, ty) = match &text[digits.len()..] {
            "l" | "L" => (digits.parse().ok().map(Datum::Long), "a long"),
            "f" | "F" => (digits.parse().ok().filter(|v: &f32| v.is_finite()).map(Datum::float), "a float"),
            "" if is_whole => (digits.parse().ok().map(Datum::int), "an int"),
            _ => (digits.parse().ok().filter(|v: &f64| v.is_finite()).map(Datum::double), "a double"),
        };
        datum.ok_or_else(|| {
            let problem = Problem::at(token.span, format!("`{text}` does not fit {ty}"));
            if text.parse::<i64>().is_ok() {
                problem.help(format!("write `{text}L` for a long"))
            } else {
                problem
            }
        })
    }

    /// Such as `1 min 30 sec`, in milliseconds.
    pub(super) fn duration(&mut self) -> Result<i64> {
        let start = self.token.span;
        let mut total: i64 = 0;
        loop {
            let amount = i64::from(self.count()?);
            let unit = UNITS_OF_TIME.iter().find(|(names, _)| names.iter().any(|name| self.eat(name)));
            let &(_, unit) = unit.ok_or_else(|| self.expected("a unit of time, such as `sec`"))?;
            total = (amount.checked_mul(unit).and_then(|part| total.checked_add(part)))
                .ok_or_else(|| Problem::at(start.to(self.last), "this time is too long"))?;
            if self.token.kind != Kind::Number {
                return Ok(total);
            }
        }
    }

    /// A duration that something repeats at.
    pub(super) fn period(&mut self) -> Result<i64> {
        let start = self.token.span;
        match self.duration()? {
            0 => Err(Problem::at(start.to(self.last), "a period is at least one millisecond")),
            period => Ok(period),
        }
    }

    /// The expression that reaches from `start` to the token before this one.
    fn node(&self, start: Span, kind: ExprKind<'a>) -> Result<Expr<'a>> {
        let height = 1 + kind.operands().iter().map(|operand| operand.height).max().unwrap_or(0);
        if height > MAX_HEIGHT {
            let message = format!("this expression is more than {MAX_HEIGHT} operators deep");
            return Err(Problem::at(self.last, message).help("group its parts in brackets"));
        }
        Ok(Expr { kind, span: start.to(self.last), height })
    }
}
