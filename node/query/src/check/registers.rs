//! Lays out the registers of a pattern's partial matches, and makes its expressions read those.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_plan::pattern::{Capture, Role, Step, Which};
use dunlin_plan::{Comparison, Datum, Expr, Field, Function, Pick, Relation, Select};

/// An event of the pattern, a column of it, and its number if that is counted from the first.
type Source = (u16, u16, Option<u32>);
/// The number that stands for all events of a count. No index is as large.
const ALL: u32 = u32::MAX;

struct Layout<'a> {
    relations: &'a [Arc<Relation>],
    /// For each source: how many of its latest values are kept, and the first register that holds them.
    kept: BTreeMap<Source, (u16, u16)>,
}

impl Layout<'_> {
    /// What `expr` reads of an event: the source, and how far back from its latest value.
    fn source(&self, expr: &Expr) -> Option<(Source, u16, Pick)> {
        let (event, column, pick) = match *expr {
            Expr::Field(Field { slot, column, pick }) => (slot, column, pick),
            Expr::Stamp(slot, pick) => {
                (slot, self.relations.get(usize::from(slot))?.schema.attributes.len() as u16, pick)
            }
            _ => return None,
        };
        Some(match pick {
            Pick::Nth(number) => ((event, column, Some(number)), 0, pick),
            Pick::All => ((event, column, Some(ALL)), 0, pick),
            Pick::FromLast(back) => ((event, column, None), back as u16, pick),
            Pick::Present | Pick::Previous => ((event, column, None), 0, pick),
        })
    }

    /// `arriving` is the event whose condition `expr` is.
    fn note(&mut self, expr: &Expr, arriving: Option<u16>) {
        expr.any(&mut |expr| {
            if let Some((source, back, pick)) = self.source(expr)
                && (Some(source.0), pick) != (arriving, Pick::Present)
            {
                let depth = &mut self.kept.entry(source).or_default().0;
                *depth = (back + 1).max(*depth);
            }
            false
        });
    }

    /// `count` is the register with the number of events that the arriving one follows in its step.
    fn redirect(&self, expr: &mut Expr, arriving: Option<u16>, count: Option<u16>) {
        expr.rewrite(&mut |expr| {
            let Some((source @ (event, column, _), back, pick)) = self.source(expr) else { return };
            let (own, kept) = (Expr::field(1, column), || Expr::field(0, self.kept[&source].1 + back));
            *expr = match (pick, count) {
                _ if Some(event) != arriving => kept(),
                (Pick::Present, _) | (Pick::Nth(0), None) => own,
                (Pick::Nth(number), Some(count)) => {
                    let before = Expr::Call(Function::Coalesce, Box::new([Expr::field(0, count), whole(0)]));
                    let is_own = Expr::Compare(Comparison::Equal, Box::new([before, whole(number)]));
                    Expr::Call(Function::IfThenElse, Box::new([is_own, own, kept()]))
                }
                _ => kept(),
            };
        });
    }
}

fn whole(number: u32) -> Expr {
    Expr::Constant(Datum::Long(number.into()))
}

/// Returns how many registers there are, unless they are too many.
pub(super) fn allocate(
    steps: &mut [Step],
    select: &mut Select,
    relations: &[Arc<Relation>],
) -> Option<usize> {
    let mut layout = Layout { relations, kept: BTreeMap::new() };
    select.expressions().for_each(|expr| layout.note(expr, None));
    for (event, part) in (0..).zip(steps.iter().flat_map(|step| &step.parts)) {
        part.condition.iter().for_each(|condition| layout.note(condition, Some(event)));
    }
    let (mut next, mut event) = (0u16, 0);
    for step in steps {
        step.first_register = next.into();
        let mut reserve = |count| next.checked_add(count).map(|end| std::mem::replace(&mut next, end));
        if let Some(count) = &mut step.count {
            count.register = reserve(1)?;
        }
        if step.parts.iter().any(|part| matches!(part.role, Role::AbsentFor(_))) {
            step.began = Some(reserve(1)?);
        }
        for part in &mut step.parts {
            for (&(_, column, number), (depth, register)) in
                layout.kept.range_mut((event, 0, None)..(event + 1, 0, None))
            {
                *register = reserve(*depth)?;
                let which = number
                    .map_or(Which::Latest(*depth), |it| if it == ALL { Which::All } else { Which::Nth(it) });
                part.captures.push(Capture { column, register: *register, which });
            }
            let count = step.count.map(|count| count.register);
            part.condition.iter_mut().for_each(|condition| layout.redirect(condition, Some(event), count));
            event += 1;
        }
    }
    select.expressions_mut().for_each(|expr| layout.redirect(expr, None, None));
    Some(next.into())
}
