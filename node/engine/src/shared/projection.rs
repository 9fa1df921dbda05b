//! Units that only filter and select.
//!
//! Those that select alike share a [`Template`], and all their results in a slice are written together, one
//! column at a time.

use std::cell::Cell;

use dunlin_plan::{Datum, Expr};
use dunlin_protocol::UnitId;

use super::term::Term;
use crate::index::View;
use crate::interner::Interner;
use crate::output::{Cause, Origin, OutputBuffer};
use crate::rows::NEVER;
use crate::writer::gather;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Template {
    outlet: u32,
    /// By column of the result. `None` stands for the unit's next constant.
    columns: Box<[Option<Term>]>,
}

/// What sets one unit apart from the others of its template.
pub(crate) struct Projection {
    unit: UnitId,
    pub template: u32,
    position: u32,
    /// Most have just one, such as the id of an alert, and it is best kept close.
    first_constant: Datum,
    more_constants: Box<[Datum]>,
    pub results: Cell<u64>,
    /// What its filter and its columns have spent on texts, until the work is next reported.
    pub steps: Cell<u32>,
}

impl Projection {
    #[inline]
    pub fn charge(&self, steps: u64) {
        self.steps.set(self.steps.get().saturating_add(steps.try_into().unwrap_or(u32::MAX)));
    }
}

#[derive(Default)]
pub(crate) struct Templates(Interner<Template, ()>);

impl Templates {
    pub fn acquire(
        &mut self,
        (unit, position): (UnitId, u32),
        (columns, row): (&[Expr], &[Datum]),
        outlet: u32,
    ) -> Projection {
        let mut constants = Vec::new();
        let source = |column: &Expr| match column.bound(row) {
            Expr::Constant(value) => {
                constants.push(value);
                None
            }
            other => Some(Term::new(other)),
        };
        let template = Template { outlet, columns: columns.iter().map(source).collect() };
        let template = self.0.acquire(&template, || ());
        let mut constants = constants.into_iter();
        let (first_constant, more_constants) = (constants.next().unwrap_or_default(), constants.collect());
        let (results, steps) = Default::default();
        Projection { unit, template, position, first_constant, more_constants, results, steps }
    }

    pub fn release(&mut self, projection: &Projection) {
        self.0.release(projection.template);
    }

    /// Writes a result for each of `rows`, by the projection that goes with it. All have `template`.
    pub fn write<'a>(
        &self,
        template: u32,
        (view, first_event): (&View<'_>, u64),
        rows: &[u16],
        projections: impl Iterator<Item = &'a Projection> + Clone,
        output_buffer: &mut OutputBuffer,
    ) {
        if rows.is_empty() {
            return;
        }
        let (template, part) = (self.0.key(template), view.part);
        let outlet = output_buffer.open(template.outlet, rows.len());
        gather(&mut outlet.ts, part.ts, rows);
        let mut constant = 0;
        for (writer, source) in outlet.columns.iter_mut().zip(&template.columns) {
            match source {
                Some(term) if let Some(column) = term.column() => writer.gather(part, column, rows),
                Some(term) => {
                    let mut values = Vec::with_capacity(rows.len());
                    term.gather(view, rows, &mut values);
                    values.iter().for_each(|value| writer.push(value));
                }
                None => {
                    for projection in projections.clone() {
                        writer.push(if constant == 0 {
                            &projection.first_constant
                        } else {
                            &projection.more_constants[constant - 1]
                        });
                    }
                    constant += 1;
                }
            }
        }
        output_buffer
            .origins
            .extend(projections.clone().map(|projection| Origin { unit: projection.unit, query: 0 }));
        if let Some(causes) = &mut output_buffer.causes {
            causes.extend(projections.zip(rows).map(|(projection, &row)| Cause {
                event: first_event + part.position(row.into()) as u64,
                deadline: NEVER,
                rank: projection.position,
            }));
        }
    }
}
