//! Finds the names in a query that must be resolved before its expressions are checked.

use super::ast::{
    Expr, ExprKind, FromClause, Handler, Name, Query, Shape, ShapeKind, Source, Step, StepKind,
};

impl<'a> FromClause<'a> {
    /// In the order of the text.
    pub fn sources(&self) -> Vec<&Source<'a>> {
        match self {
            FromClause::Single(source) => vec![source],
            FromClause::Join(join) => join.sides.iter().collect(),
            FromClause::Pattern(pattern) => pattern.root.sources(),
            FromClause::Nested(nested) => nested.root.sources(),
        }
    }
}

impl<'a> Step<'a> {
    /// The names of those that can take more than one event.
    pub fn counted_names(&self) -> Vec<&'a str> {
        match &self.kind {
            StepKind::Event(source, Some((_, 2..))) => source.alias.iter().map(|alias| alias.text).collect(),
            StepKind::Event(..) | StepKind::Absent(..) => Vec::new(),
            StepKind::Every(inner) => inner.counted_names(),
            StepKind::Chain(steps) | StepKind::All(steps) | StepKind::Any(steps) => {
                steps.iter().flat_map(Step::counted_names).collect()
            }
        }
    }

    fn sources(&self) -> Vec<&Source<'a>> {
        match &self.kind {
            StepKind::Event(source, _) | StepKind::Absent(source, _) => vec![source],
            StepKind::Every(inner) => inner.sources(),
            StepKind::Chain(steps) | StepKind::All(steps) | StepKind::Any(steps) => {
                steps.iter().flat_map(Step::sources).collect()
            }
        }
    }
}

impl<'a> Shape<'a> {
    fn sources(&self) -> Vec<&Source<'a>> {
        match &self.kind {
            ShapeKind::Event(source) => vec![source],
            ShapeKind::Not(inner) | ShapeKind::Closure(inner) => inner.sources(),
            ShapeKind::Seq(shapes) | ShapeKind::And(shapes) | ShapeKind::Or(shapes) => {
                shapes.iter().flat_map(Shape::sources).collect()
            }
        }
    }
}

impl<'a> ExprKind<'a> {
    pub fn operands(&self) -> &[Expr<'a>] {
        match self {
            ExprKind::Constant(_) | ExprKind::Reference(_) => &[],
            ExprKind::Arithmetic(_, operands)
            | ExprKind::Compare(_, operands)
            | ExprKind::Member(operands) => &operands[..],
            ExprKind::And(operands) | ExprKind::Or(operands) | ExprKind::Among(operands) => operands,
            ExprKind::Not(operand) | ExprKind::IsNull(operand) | ExprKind::In(operand, _) => {
                std::slice::from_ref(operand)
            }
            ExprKind::Call(call) => &call.arguments,
        }
    }
}

impl<'a> Expr<'a> {
    fn add_names_after_in(&self, names: &mut Vec<Name<'a>>) {
        self.kind.operands().iter().for_each(|operand| operand.add_names_after_in(names));
        if let ExprKind::In(_, name) = self.kind {
            names.push(name);
        }
    }
}

impl<'a> Query<'a> {
    pub fn names_after_in(&self) -> Vec<Name<'a>> {
        let Query { input, select, output, .. } = self;
        let handlers = input.sources().into_iter().flat_map(|source| &source.handlers);
        let filters = handlers
            .filter_map(|handler| if let Handler::Filter(test) = handler { Some(test) } else { None });
        let on = if let FromClause::Join(join) = input { join.on.as_ref() } else { None };
        let selected = select.columns.iter().map(|(column, _)| column).chain(&select.having);
        let mut names = Vec::new();
        filters
            .chain(on)
            .chain(selected)
            .chain(&output.on)
            .for_each(|expr| expr.add_names_after_in(&mut names));
        // This is the order of the query's tables among its inputs, which fingerprints depend on.
        names.reverse();
        names
    }
}
