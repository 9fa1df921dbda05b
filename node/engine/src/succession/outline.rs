//! What each operator of a unit means, in [terms](super::term).
//!
//! Which rows flow is kept apart from the values in them. So a change to one column concerns only those who read that.

use std::sync::Arc;

use dunlin_plan::{
    Action, Channel, Clock, Datum, Expr, Field, Items, Keep, Pick, Query, QueryInput, Rate, Reader,
    RelationKind, Source, Windowed,
};
use dunlin_query::UnitPlan;
use hashbrown::HashMap;

use super::term::{TIME, Term, Terms, hash};
use super::{
    patterns,
    windows::{Form, Forms},
};
use crate::physical::Physical;

/// The rows of a channel or an input.
#[derive(Clone, Default)]
pub(super) struct Flow {
    pub rows: Term,
    /// By attribute.
    pub columns: Arc<[Term]>,
}

impl Flow {
    /// One past the last attribute is the time.
    pub fn column(&self, column: u16) -> Term {
        self.columns.get(usize::from(column)).copied().unwrap_or(TIME)
    }

    /// A cell of the row that a query keeps of its input. One past the last is the time.
    fn cell(&self, input: &QueryInput, cell: u16) -> Term {
        input.columns.get(usize::from(cell)).map_or(TIME, |&column| self.column(column))
    }
}

/// How an input's rows reach a query.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub channel: u32,
    /// Its place among that channel's readers, or that of its partition.
    pub reader: u32,
    /// The partition's key for it.
    pub key: Option<u16>,
}

#[derive(Default)]
pub(super) struct QueryOutline {
    /// By slot: the rows that pass its filter, and how they come. A table's do not come.
    pub inputs: Vec<Flow>,
    pub entries: Vec<Option<Entry>>,
    /// The rows that reach `select`.
    pub source: Term,
    /// Those rows in their groups, and the same whatever the extent of the query's window.
    pub totals: Term,
    pub lasting: Term,
    pub groups: Vec<Term>,
    pub aggregates: Vec<Term>,
    pub columns: Arc<[Term]>,
    pub having: Option<Term>,
    /// The results before and after the output rate.
    pub selected: Term,
    pub results: Term,
    /// What the keys of its partition are, if it is in one.
    pub partition: Term,
}

pub(super) struct Outline {
    pub plan: Arc<UnitPlan>,
    pub forms: Forms,
    pub clock: Term,
    pub channels: Vec<Flow>,
    pub queries: Vec<QueryOutline>,
}

/// Makes outlines, and plans each shape only once for that.
#[derive(Default)]
pub(super) struct Outlines(HashMap<usize, (Arc<UnitPlan>, Forms)>);

impl Outlines {
    pub fn of(&mut self, plan: &Arc<UnitPlan>) -> Outline {
        let forms = || (plan.clone(), Form::all(&Physical::new(plan.shape.clone())));
        let forms = self.0.entry(Arc::as_ptr(&plan.shape).addr()).or_insert_with(forms).1.clone();
        let clock = match &plan.clock {
            // The streams are left out, or defining one more would reset every query.
            Clock::Playback(it) => hash((it.lateness, it.max_ahead, it.idle)),
            Clock::Arrival | Clock::Unused => 0,
        };
        let queries = plan
            .queries
            .iter()
            .map(|query| QueryOutline { entries: vec![None; query.inputs.len()], ..QueryOutline::default() });
        let channels = vec![Flow::default(); plan.channels.len()];
        let mut outline = Outline { plan: plan.clone(), forms, clock, channels, queries: queries.collect() };
        outline.note_entries();
        outline.follow_flows();
        outline
    }
}

impl Outline {
    pub fn query(&self, index: u32) -> (&Query, &QueryOutline) {
        (&self.plan.queries[index as usize], &self.queries[index as usize])
    }

    fn note_entries(&mut self) {
        let channels = &self.plan.channels;
        for (channel, outer) in (0..).zip(channels).filter(|(_, it)| !it.is_inside) {
            for (reader, own) in (0..).zip(&outer.readers) {
                let (readers, key) = match *own {
                    Reader::Partition { inner, key, .. } => (&*channels[inner as usize].readers, key),
                    _ => (std::slice::from_ref(own), None),
                };
                for &inner in readers {
                    if let Reader::Query { query, slot } = inner {
                        self.queries[query as usize].entries[usize::from(slot)] =
                            Some(Entry { channel, reader, key });
                    }
                }
            }
        }
    }

    /// Takes each query after all that write to its inputs. The channels of a cycle are known by the whole unit.
    fn follow_flows(&mut self) {
        let plan = self.plan.clone();
        let mut writers = vec![Vec::new(); plan.channels.len()];
        let mut readers = writers.clone();
        for (index, (query, outline)) in plan.queries.iter().zip(&self.queries).enumerate() {
            let target = query.channel.filter(|&it| !is_table(&plan.channels[it as usize]));
            target.into_iter().for_each(|channel| writers[channel as usize].push(index));
            self.channels_before(query, outline).for_each(|channel| readers[channel as usize].push(index));
        }
        let mut unwritten: Vec<_> = writers.iter().map(Vec::len).collect();
        let mut unread: Vec<_> = plan
            .queries
            .iter()
            .zip(&self.queries)
            .map(|(it, own)| self.channels_before(it, own).count())
            .collect();
        let (mut ready, mut left): (Vec<_>, Vec<_>) =
            (0..plan.channels.len()).partition(|&it| unwritten[it] == 0);
        let mut is_known = vec![false; plan.channels.len()];
        while let Some(channel) = ready.pop().or_else(|| left.pop()) {
            if std::mem::replace(&mut is_known[channel], true) {
                continue;
            }
            self.channels[channel] =
                self.flow(channel, (unwritten[channel] == 0).then_some(&writers[channel]));
            for &query in &readers[channel] {
                unread[query] -= 1;
                if unread[query] == 0 {
                    self.describe(query as u32, &writers);
                    let target = plan.queries[query].channel.map(|it| it as usize);
                    if let Some(target) = target.filter(|&it| unwritten[it] > 0) {
                        unwritten[target] -= 1;
                        ready.extend((unwritten[target] == 0).then_some(target));
                    }
                }
            }
        }
    }

    /// The channels that a query's meaning depends on.
    fn channels_before<'a>(
        &'a self,
        query: &Query,
        own: &'a QueryOutline,
    ) -> impl Iterator<Item = u32> + use<'a> {
        let counting = query.partition.filter(|&it| self.plan.partitions[it as usize].counts_keys);
        let keyed = counting.into_iter().flat_map(|partition| self.keyed_entries(partition));
        own.entries.iter().flatten().copied().chain(keyed).map(|entry| entry.channel)
    }

    fn keyed_entries(&self, partition: u32) -> impl Iterator<Item = Entry> {
        let queries = self.plan.partitions[partition as usize].queries.clone();
        let entries = queries.flat_map(|query| self.queries[query as usize].entries.iter().flatten());
        entries.filter(|entry| entry.key.is_some()).copied()
    }

    fn flow(&self, index: usize, writers: Option<&Vec<usize>>) -> Flow {
        let Channel { relation, faults, .. } = &self.plan.channels[index];
        let (name, attributes) = (&relation.schema.stream, relation.schema.attributes.iter());
        let by_name = || attributes.clone().map(|attribute| hash((name, attribute))).collect();
        let Some(writers) = writers.filter(|_| !matches!(relation.kind, RelationKind::Faults(_))) else {
            return Flow { rows: hash((name, self.plan.fingerprint)), columns: by_name() };
        };
        let writers: Vec<_> = writers.iter().map(|&query| &self.queries[query]).collect();
        let written =
            |column: usize| writers.iter().map(|it| it.columns.get(column).copied()).collect::<Vec<_>>();
        let own = match &relation.kind {
            RelationKind::Defined => Some(hash((name, self.plan.clock.lateness().map(|_| self.clock)))),
            RelationKind::Implied | RelationKind::Inner => None,
            _ if relation.reads_clock() => Some(hash((relation.fingerprint, self.clock))),
            _ => Some(hash(relation.fingerprint)),
        };
        let rows = hash((own, faults.is_some(), writers.iter().map(|it| it.results).collect::<Vec<_>>()));
        let column = |(column, attribute)| hash((own.map(|_| (name, attribute)), written(column)));
        Flow {
            rows,
            columns: if writers.is_empty() {
                by_name()
            } else {
                attributes.enumerate().map(column).collect()
            },
        }
    }

    /// The terms of expressions whose other leaves `leaf` knows.
    pub fn terms<'a>(&'a self, leaf: impl Fn(&Expr) -> Option<Term> + 'a) -> impl Terms + 'a {
        Leaves { outline: self, leaf }
    }

    /// Of expressions over all the columns of a flow.
    pub fn wide_terms<'a>(&'a self, flow: &'a Flow) -> impl Terms + 'a {
        self.terms(move |expr| one_row(expr, |column| flow.column(column)))
    }

    /// Of expressions over the columns that a query keeps of one input.
    pub fn row_terms(&self, query: u32, slot: usize) -> impl Terms + '_ {
        let (input, flow) =
            (&self.plan.queries[query as usize].inputs[slot], &self.queries[query as usize].inputs[slot]);
        self.terms(move |expr| one_row(expr, |cell| flow.cell(input, cell)))
    }

    /// Of the expressions of `select`, and of a join's condition.
    pub fn select_terms(&self, index: u32) -> impl Terms + '_ {
        let (query, own) = self.query(index);
        let kept = move |slot: u16, column: u16| {
            let slot = usize::from(slot);
            own.inputs[slot].cell(&query.inputs[slot], column)
        };
        let registers = patterns::registers(self, index);
        self.terms(move |expr| match (expr, &query.source) {
            (&Expr::Aggregate(at), _) => Some(hash((own.totals, own.aggregates[at as usize]))),
            (&Expr::Selected(at), _) => own.columns.get(at as usize).copied(),
            (_, Source::Plain | Source::Windowed(_)) => one_row(expr, |column| kept(0, column)),
            (&Expr::Field(Field { slot, column, .. }), Source::Join(_)) => {
                Some(hash((slot, kept(slot, column))))
            }
            (&Expr::Field(field), Source::Pattern(_)) => Some(registers[usize::from(field.column)]),
            (_, Source::Nested(nested)) => patterns::nested_leaf(self, (own, nested), expr),
            (&Expr::Stamp(slot, _), _) => Some(hash((slot, TIME))),
            _ => None,
        })
    }

    /// The keys that a partition has seen. Its channels must be known.
    pub fn keys_of(&self, partition: u32) -> Term {
        let mut keyed: Vec<_> =
            self.keyed_entries(partition).map(|it| self.keyed_rows(partition, it)).collect();
        keyed.sort_unstable();
        keyed.dedup();
        let purge = self.plan.partitions[partition as usize].purge;
        hash((keyed, purge, purge.map(|_| self.clock)))
    }

    fn keyed_rows(&self, partition: u32, Entry { channel, key, .. }: Entry) -> Term {
        let (flow, keys) = (&self.channels[channel as usize], &self.plan.partitions[partition as usize].keys);
        let terms = self.wide_terms(flow);
        let cases = key.into_iter().flat_map(|key| &keys[usize::from(key)]);
        hash((flow.rows, cases.map(|(value, label)| (terms.of(value), label)).collect::<Vec<_>>()))
    }

    fn input(&self, index: u32, slot: usize) -> Flow {
        let (query, own) = self.query(index);
        let (relation, filter) = (&query.inputs[slot].relation, &query.inputs[slot].filter);
        let Some(entry) = own.entries[slot] else {
            let columns =
                relation.schema.attributes.iter().map(|it| hash((&relation.schema.stream, it))).collect();
            let flow = Flow { rows: hash(relation.fingerprint), columns };
            return Flow { rows: hash((flow.rows, self.wide_terms(&flow).of_all(filter))), ..flow.clone() };
        };
        let flow = &self.channels[entry.channel as usize];
        let partitioned = query.partition.map(|number| {
            let reaches_all = entry.key.is_none() && !matches!(relation.kind, RelationKind::Inner);
            let is_eager = matches!(&query.source, Source::Pattern(pattern) if !pattern.starts_lazily);
            let counts = reaches_all || is_eager || self.plan.partitions[number as usize].purge.is_some();
            (self.keyed_rows(number, entry), counts.then(|| self.keys_of(number)))
        });
        let mut flow = Flow {
            rows: hash((flow.rows, partitioned, self.wide_terms(flow).of_all(filter))),
            ..flow.clone()
        };
        for Items { cells, width } in &query.inputs[slot].items {
            let items = self.wide_terms(&flow).of(cells);
            let columns = flow
                .columns
                .iter()
                .copied()
                .chain((0..*width).map(|cell| hash((items, flow.rows, cell))))
                .collect();
            flow = Flow { rows: hash((flow.rows, items)), columns };
        }
        flow
    }

    /// The rows that enter a window, the window, and the condition after it.
    pub fn windowed(&self, rows: Term, windowed: &Windowed, terms: &impl Terms) -> [Term; 3] {
        let mut window = windowed.window.clone();
        window
            .iter_mut()
            .flat_map(|it| it.expressions_mut())
            .for_each(|expr| *expr = terms.standing_for(expr));
        let keeps_released =
            window.as_ref().filter(|it| it.is_batch()).map(|_| (windowed.expires, windowed.is_joined));
        let clock = window.as_ref().filter(|it| it.has_timers()).map(|_| self.clock);
        [
            hash((rows, terms.of_all(&windowed.before), clock)),
            hash((window, keeps_released)),
            hash(terms.of_all(&windowed.after)),
        ]
    }

    /// `writers` are by channel.
    fn describe(&mut self, index: u32, writers: &[Vec<usize>]) {
        let (plan, at) = (self.plan.clone(), index as usize);
        let query = &plan.queries[at];
        self.queries[at].inputs = (0..query.inputs.len()).map(|slot| self.input(index, slot)).collect();
        let own = &self.queries[at];
        // The order of the text decides which input sees an event first.
        let first_writer = |entry: &Entry| writers[entry.channel as usize].first().copied().unwrap_or(at);
        let firsts: Vec<_> = own.entries.iter().flatten().map(first_writer).collect();
        let order: Vec<_> =
            firsts.iter().map(|one| firsts.iter().filter(|other| *other < one).count()).collect();
        let side = |slot: usize, windowed| {
            self.windowed(own.inputs[slot].rows, windowed, &self.row_terms(index, slot))
        };
        let single =
            |[entering, window, after]: [Term; 3]| (hash((entering, window, after)), hash((entering, after)));
        let (source, entered) = match &query.source {
            Source::Plain => single(side(0, &Windowed::default())),
            Source::Windowed(windowed) => single(side(0, windowed)),
            Source::Join(sides) => {
                let terms = self.select_terms(index);
                let both = [0, 1].map(|slot| {
                    let it = &sides[slot];
                    let range = it.range.iter().flat_map(|range| range.bounds.iter().chain([&range.per]));
                    let condition = terms.of(it.lookup.condition());
                    (side(slot, &it.windowed), it.triggers, it.is_outer, condition, terms.of_all(range))
                });
                [hash((both, order)); 2].into()
            }
            Source::Pattern(_) | Source::Nested(_) => {
                [hash((patterns::meaning(self, index), order)); 2].into()
            }
        };

        let (select, terms) = (&query.select, self.select_terms(index));
        let groups = terms.of_all(&select.group_by);
        let aggregates =
            select.aggregates.iter().map(|it| hash((it.aggregator, terms.of(&it.argument)))).collect();
        drop(terms);
        let own = &mut self.queries[at];
        (own.totals, own.lasting) = (hash((source, &groups, select.retraction)), hash((entered, &groups)));
        (own.source, own.groups, own.aggregates) = (source, groups, aggregates);
        let columns = self.select_terms(index).of_all(&select.columns).into();
        let having = select.having_in_full().map(|having| self.select_terms(index).of(&having));
        let keys = query.partition.filter(|_| query.waits_from_start()).map(|number| self.keys_of(number));
        let keyed = query.partition.zip(self.queries[at].entries.iter().flatten().next());
        let partition = keyed.map_or(0, |(number, &entry)| self.keyed_rows(number, entry));

        let own = &mut self.queries[at];
        (own.columns, own.having, own.partition) = (columns, having, partition);
        let order: Vec<_> =
            select.order_by.iter().map(|&(column, descends)| (own.columns[column], descends)).collect();
        let chunks = (query.emit, select.is_grouping(), &own.groups, order, select.offset, select.limit);
        own.selected = hash((source, having, chunks, keys));
        // What a rate holds is released early if any column changes.
        let held = holds_results(query).then_some(&own.columns[..]);
        let timed = query.rate.filter(|rate| !matches!(rate, Rate::Events(..))).map(|_| self.clock);
        own.results = hash((own.selected, query.rate, held, timed, matches!(query.action, Action::Insert)));
    }
}

pub(super) fn holds_results(query: &Query) -> bool {
    !matches!(query.rate, None | Some(Rate::Events(Keep::First, _) | Rate::Time(Keep::First, _)))
}

/// A table means the same whatever writes to it.
fn is_table(channel: &Channel) -> bool {
    matches!(channel.relation.kind, RelationKind::Table { .. })
}

fn one_row(expr: &Expr, column: impl Fn(u16) -> Term) -> Option<Term> {
    match *expr {
        Expr::Field(Field { column: at, pick: Pick::Present, .. }) => Some(column(at)),
        Expr::Field(Field { column: at, pick, .. }) => Some(hash((column(at), pick))),
        Expr::Stamp(_, Pick::Present) => Some(TIME),
        _ => None,
    }
}

struct Leaves<'a, F> {
    outline: &'a Outline,
    leaf: F,
}

impl<F: Fn(&Expr) -> Option<Term>> Terms for Leaves<'_, F> {
    fn leaf(&self, expr: &Expr) -> Option<Term> {
        let plan = &self.outline.plan;
        let constant = |value: &Datum| Some(hash(value));
        match expr {
            Expr::Constant(value) => constant(value),
            &Expr::Parameter(place, _) => constant(&plan.constants[place as usize]),
            Expr::In(lookup) => Some(hash((
                plan.channels[lookup.store as usize].relation.fingerprint,
                self.of(lookup.condition()),
            ))),
            _ => (self.leaf)(expr),
        }
    }
}
