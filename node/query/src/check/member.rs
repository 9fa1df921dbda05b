//! Paths into lists and maps, such as `detail.user.name` and `tags[0]`.

use dunlin_plan::{Datum, Expr, Function, Pick, library};
use dunlin_protocol::Type;

use super::expression::{Scope, Typed, extracted};
use crate::diagnostics::Result;
use crate::syntax::ast::{self, Reference};

impl Scope<'_> {
    /// An event's attribute if the first name is an event's, and otherwise a path into an attribute.
    pub(super) fn reference(&self, reference: &Reference<'_>) -> Result<Typed> {
        self.attribute(reference).or_else(|problem| self.path(reference).ok_or(problem))
    }

    fn path(&self, &Reference { owner, pick, name }: &Reference<'_>) -> Option<Typed> {
        let first = owner.unwrap_or(name);
        let root = self.attribute(&Reference { owner: None, pick: None, name: first }).ok();
        let (root, _) = root.filter(|(_, ty)| *ty == Type::Object && self.slot(first, None).is_err())?;
        let place = match pick {
            Some(Pick::Nth(place)) => Some(i64::from(place)),
            Some(Pick::FromLast(back)) => Some(-1 - i64::from(back)),
            Some(_) => return None,
            None => None,
        };
        let keys = place.map(Datum::Long).into_iter().chain(owner.map(|_| name.text.into()));
        Some((keys.map(Expr::Constant).fold(root, member_of), Type::Object))
    }

    pub(super) fn member(&mut self, value: &ast::Expr<'_>, key: &ast::Expr<'_>) -> Result<Typed> {
        let (value, _) = self.of_type(value, "a list or a map", |ty| ty == Type::Object)?;
        Ok((member_of(value, self.check(key)?.0), Type::Object))
    }
}

fn member_of(value: Expr, key: Expr) -> Expr {
    Expr::Call(Function::Member, Box::new([value, key]))
}

/// Whether its value comes out of a list or a map, where a number has whatever type JSON gave it.
pub(super) fn is_member(expr: &Expr) -> bool {
    match *expr {
        Expr::Call(Function::Library(place), _) => {
            library::get(place).is_some_and(|it| matches!(it.name, "list:get" | "map:get" | "json:getObject"))
        }
        _ => matches!(expr, Expr::Call(Function::Member, _)),
    }
}

/// A value that is to tell groups apart. Out of a list or a map, 1 and 1.0 are the same.
pub(super) fn as_key((expr, ty): Typed) -> Typed {
    if is_member(&expr) { extracted((expr, ty), ty) } else { (expr, ty) }
}
