//! `value in (a, b, …)` and `ip:inRange`. Both become equalities, which the index can answer.

use dunlin_plan::library::{Parameter, ip_range};
use dunlin_plan::{Comparison, Datum, Expr};

use super::expression::{Scope, compared};
use super::function::arity;
use super::library::call_of;
use crate::diagnostics::{Problem, Result};
use crate::syntax::Span;
use crate::syntax::ast::{self, Call};

/// Each member gets a copy of the value's expression, so lists within lists could grow without bound.
const MAX_VALUE_PARTS: usize = 32;

impl Scope<'_> {
    /// The first operand is the value, and the others are the members.
    pub(super) fn among(&mut self, operands: &[ast::Expr<'_>]) -> Result<Expr> {
        let value = self.check(&operands[0])?;
        require_copyable(&value.0, operands[0].span)?;
        let test = |member: &ast::Expr<'_>| {
            compared(Comparison::Equal, [value.clone(), self.check(member)?], member.span)
        };
        operands[1..].iter().map(test).collect::<Result<_>>().map(Expr::Or)
    }

    pub(super) fn in_ip_ranges(&mut self, call: &Call<'_>) -> Result<Expr> {
        let address = self.argument(&arity(call, 2..=usize::MAX)?[0], Parameter::Text)?;
        require_copyable(&address, call.arguments[0].span)?;
        let test = |range: &ast::Expr<'_>| {
            let (name, argument, expected) = match range.constant_text().map(ip_range) {
                Some(Some(range)) => {
                    let length = Expr::Constant(Datum::int(range.prefix_len().into()));
                    ("ip:network", length, range.to_string().as_str().into())
                }
                Some(None) => {
                    let problem = Problem::at(range.span, "this is no range of IP addresses");
                    return Err(problem.help("write '10.0.0.0/8', '2001:db8::/32', or one address"));
                }
                None => ("ip:inRange", self.argument(range, Parameter::Text)?, Datum::TRUE),
            };
            let term = call_of(name, [address.clone(), argument]);
            Ok(Expr::Compare(Comparison::Equal, Box::new([term, Expr::Constant(expected)])))
        };
        call.arguments[1..].iter().map(test).collect::<Result<_>>().map(Expr::Or)
    }
}

fn require_copyable(value: &Expr, span: Span) -> Result<()> {
    let mut parts = 0;
    let is_long = value.any(&mut |_| {
        parts += 1;
        parts > MAX_VALUE_PARTS
    });
    let cause = match (is_long, value.is_random()) {
        (true, _) => "is too long to be compared with a list",
        (_, true) => "would be drawn afresh for each member of the list",
        _ => return Ok(()),
    };
    let problem = Problem::at(span, format!("this value {cause}"));
    Err(problem.help("select it under a name in an earlier query"))
}
