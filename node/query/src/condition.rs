//! A condition on the rows of one stream, by itself.

use std::sync::Arc;

use dunlin_plan::{Expr, Relation, RelationKind};
use dunlin_protocol::Schema;

use crate::check;
use crate::diagnostics::{Diagnostics, Problem};
use crate::syntax::{Parser, Span};

const MAX_CONDITION_BYTES: usize = 16 << 10;

/// What could stand in the brackets of `from Stream[…]`, and depends on the row alone.
#[derive(Debug)]
pub struct Condition {
    /// The definition that it was checked against.
    pub schema: Arc<Schema>,
    /// It reads the row in slot 0.
    pub test: Expr,
}

impl Condition {
    /// The text is parsed as one expression, and never becomes part of a statement.
    pub fn compile(text: &str, schema: &Arc<Schema>) -> Result<Self, Diagnostics> {
        let check = || {
            if text.len() > MAX_CONDITION_BYTES {
                return Err(Problem::at(Span::default(), "a condition has at most 16 KiB"));
            }
            let parsed = Parser::new(text, 0).lone_expression()?;
            let stream = Arc::new(Relation::new(schema.clone(), RelationKind::Defined, 0));
            Some(check::lone_condition(&parsed, &stream)?).filter(Expr::is_pure).ok_or_else(|| {
                Problem::at(parsed.span, "the condition must depend on the row alone").help(
                    "with the present time or a random value, a reader that resumes would get other rows",
                )
            })
        };
        let test = check().map_err(|problem| Diagnostics::locate(text, vec![*problem], false))?;
        Ok(Self { schema: schema.clone(), test })
    }
}
