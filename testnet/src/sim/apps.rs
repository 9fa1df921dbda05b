//! The apps and events of a simulation.

use std::sync::Arc;

use dunlin_protocol::{Attribute, Events, EventsBuilder, Schema, Timestamp, Type, Value};
use fastrand::Rng;

use crate::workload::{EventSource, Workload};

/// `{in}`, `{notes}` and `{wide}` stand for `@feed` annotations, or for nothing.
const PRELUDE: &str = "
    {in} define stream Left (key int, value double, label string);
    {in} define stream Right (key int, value double, label string);
    {wide} define stream Wide (key int, value double, label string);
    {in} define stream Alarms (key int, value double);
    {notes} define stream Notes (key int, value double);
    define table Last (key int, value double);
    define trigger Beat at every 700 millisec;
";
const INPUTS: [&str; 3] = ["Left", "Right", "Wide"];
const HOMES: [(&str, &str); 3] = [
    ("{in}", "@feed('in')"),
    ("{notes}", "@feed('notes')"),
    ("{wide}", "@feed('wide', key='key', shards='2')"),
];

/// Ways to define the inputs, each as a change to the prelude.
const EVOLVED: [(&str, &str); 5] = [
    ("label string", "label string"),
    ("label string", "label string, extra int"),
    ("label string", "label string, extra long"),
    ("value double, label string", "extra long, value double, label string"),
    ("value double, label string", "label string, value double"),
];
const READS_EXTRA: &str =
    "@info(name='extra') from Left#window.length(3) select label, max(extra) as top insert into Extra;";

/// An app has one of these. One that had both would read two feeds in one unit.
const NOTES: [&str; 2] = [
    "from Wide[value > 5#] select key, value insert into Notes; from Left[key == #] select key, value insert into Notes",
    "from Notes#window.length(#) select sum(value) as total insert into Out$",
];

/// `#` stands for a small number, and `$` for the query's own.
const QUERIES: &[&str] = &[
    "from Left[value > #0] select key, value insert into Out$",
    "from Right[label == 'k#'] select label, value * 2 as twice insert into Out$",
    "from Left#window.length(#0) select key, sum(value) as total group by key insert into Out$",
    "from Right#window.lengthBatch(#) select max(value) as top, count() as n insert into Out$",
    "from Left#window.time(#00) select key, avg(value) as mean insert all events into Out$",
    "from Right#window.timeBatch(#00) select label, count() as n group by label insert into Out$",
    "from Left[key == #] select currentTimeMillis() as at, UUID() as id insert into Out$",
    "from Right[value > 8#] select key, value insert into Alarms",
    "from Alarms#window.length(#) select sum(value) as total insert into Out$",
    "from every a=Left[value > 7#] -> b=Right[key == a.key] within #00 millisec select a.key, b.value insert into Out$",
    "from every a=Left[key == #] -> not Right[key == a.key] for #00 millisec select a.value insert into Out$",
    "from every a=Left, b=Left[value > a.value], c=Left[value > b.value] select c.value insert into Out$",
    "from Left#window.length(#) as l join Right#window.time(#00) as r on l.key == r.key
     select l.value as x, r.value as y insert into Out$",
    "from Left select key, count() as n group by key output last every #00 millisec insert into Out$",
    "from Left select key, value update or insert into Last on Last.key == key;
     from Right as r join Last as l on r.key == l.key select l.value insert into Out$",
    "from Beat select triggered_time insert into Out$",
    "from Right[key < #] select key, value insert into Part$;
     partition with (key of Part$) begin from Part$#window.timeBatch(#00) select key, sum(value) as total insert into Out$; end",
    "from pattern seq(Left a, Right b, Left c) where a.key == b.key and b.key == c.key and a.value < c.value
     within #00 millisec select a.value as low, c.value as high insert into Out$",
    "from Left[key < #] select key, value insert into Mid$;
     from Mid$#window.time(#00) select count() as n insert expired events into Out$",
    "from Wide[key < #] select label, value insert into Out$",
    "partition with (key of Wide) begin from Wide#window.time(#00) select key, sum(value) as total insert all events into Out$; end",
    "@dist(parallel='3') partition with (label of Left, label of Right) begin
     from every a=Left[value > #0] -> not Right for #00 millisec select a.label, a.value insert into Out$; end",
    "from Right[value > #] select key, value insert into Kept$;
     @dist(parallel='2') partition with (key of Kept$) begin from Kept$#window.length(#) select key, sum(value) as total insert into Sums$; end;
     from Sums$#window.timeBatch(#00) select max(total) as top insert into Out$",
    "@dist(execGroup='first') from Left#window.timeBatch(#00) select key, count() as n group by key insert into Counts$;
     @dist(execGroup='second') from every c=Counts$ -> r=Right[key == c.key] within #00 millisec select c.n, r.value insert into Out$",
    "@dist(operators='true') from pattern seq(seq(Left a, Right b), Left c) where a.key == b.key and b.key == c.key
     and a.value > b.value and c.value > 8# within #00 millisec select a.value as x, c.value as y insert into Out$",
    // A change of the number keeps the state of each of these.
    "from Left#window.length(12) select key, sum(value) * # as total group by key output all every # events insert into Out$",
    "@dist(parallel='2') partition with (key of Right) begin
     from Right#window.time(800) select key, count() as n having n > # / 3 insert into Out$; end",
    "@dist(execGroup='first') from Left#window.length(9) select key, count() as n group by key insert into Counts$;
     @dist(execGroup='second') from Counts$#window.time(600) select sum(n) + # as total insert into Out$",
    // The rules of each of these share work, with each other and with those of other apps.
    "from Left#window.time(900) select key, sum(value) as total group by key having total > #0 insert into Out$;
     from Left#window.time(900) select key, sum(value) as total group by key having total < #0 insert into Low$;
     from Left#window.time(#00) select stdDev(value) as spread, distinctCount(label) as labels insert into Spread$",
    "from Right#window.lengthBatch(7) select label, avg(value) as mean group by label having mean > #0 insert into Out$;
     from Right#window.lengthBatch(7) select label, avg(value) as mean group by label insert into Means$",
    "from every a=Left[value > 60] -> b=Right[key == a.key] within 600 millisec select a.key, b.value + # as x insert into Out$;
     from every a=Left[value > 60] -> b=Right[key == a.key] within 600 millisec select b.value having value > #0 insert into High$",
    "from Left#window.length(20) as l join Right#window.length(#) as r on l.key == r.key select r.value insert into Out$;
     from Left#window.length(20) as l join Right#window.lengthBatch(#) as r on l.label == r.label select l.value insert into Met$",
    // Each reader of a stateless derived stream is a unit.
    "from Right[value > #] select key, value * 2 as twice insert into Twice$;
     from Twice$[key == #] insert into Own$;
     from Own$#window.length(4) select max(twice) as top insert into Out$;
     from Twice$#window.time(500) select sum(twice) as total having total > #00 insert into Much$;
     from Twice$#window.time(500) select sum(twice) as total having total < #00 insert into Little$;
     from every t=Twice$ -> l=Left[key == t.key] within #00 millisec select t.twice, l.value insert into Pairs$",
];

/// It is charged some milliseconds for each event that passes, and takes a fraction of that.
pub(super) const HOG: &str = "@info(name='hog') from Left[key < 2]
    select sum(str:length(str:repeat(label, 500000))) as total insert into Out;";

pub(super) enum Traffic {
    /// Small apps of every kind of state, on both clocks, that feed each other.
    Random {
        prelude: String,
        streams: Vec<Arc<Schema>>,
        ts: Timestamp,
        /// Events have one more attribute, which apps define in several ways or not at all.
        evolves: bool,
    },
    Workload {
        workload: Workload,
        events: EventSource,
    },
}

impl Traffic {
    pub fn random() -> Self {
        Self::under(HOMES.iter().fold(PRELUDE.into(), |text, (place, _)| text.replace(place, "")))
    }

    pub fn on_several_feeds() -> Self {
        Self::under(HOMES.iter().fold(PRELUDE.into(), |text, (place, home)| text.replace(place, home)))
    }

    fn under(prelude: String) -> Self {
        let app = dunlin_query::compile(&prelude, &Default::default()).expect("the prelude is sound");
        let streams = app.streams().iter().filter(|schema| INPUTS.contains(&&*schema.stream.name)).cloned();
        Self::Random { streams: streams.collect(), prelude, ts: 0, evolves: false }
    }

    pub fn evolving(mut self) -> Self {
        if let Self::Random { streams, evolves, .. } = &mut self {
            let extra = Attribute { name: "extra".into(), ty: Type::Long };
            streams.iter_mut().for_each(|schema| Arc::make_mut(schema).attributes.push(extra.clone()));
            *evolves = true;
        }
        self
    }

    #[cfg(test)]
    pub fn app_of_every_kind(&self) -> String {
        let Self::Random { prelude, .. } = self else { panic!("a workload has one kind") };
        let queries = QUERIES.iter().chain(&NOTES[..1]).enumerate();
        queries.fold(prelude.clone(), |app, (position, template)| app + &query(template, 7, position))
    }

    /// These queries over the streams of random apps.
    pub fn app_of(&self, queries: &str) -> String {
        let prelude = if let Self::Random { prelude, .. } = self { prelude } else { "" };
        format!("{prelude}{queries}")
    }

    pub fn of(workload: Workload) -> Self {
        Self::Workload { events: workload.events(), workload }
    }

    /// The app that every run begins with has edition 0.
    pub fn app(&self, name: &str, edition: u64, rng: &mut Rng) -> String {
        match *self {
            Self::Workload { workload, .. } if edition == 0 => workload.variant(name, 0),
            Self::Workload { workload, .. } => Workload { queries: 12, ..workload }.variant(name, edition),
            Self::Random { ref prelude, evolves: true, .. } if edition > 0 => {
                let (old, new) = EVOLVED[rng.usize(..EVOLVED.len())];
                let reader = if new.contains("extra") { READS_EXTRA } else { "" };
                random_app(name, &prelude.replace(old, new), rng) + reader
            }
            Self::Random { ref prelude, .. } => random_app(name, prelude, rng),
        }
    }

    /// A query for this position in a random app. Many read what another query there may have derived.
    pub fn query(position: usize, rng: &mut Rng) -> String {
        let statements =
            QUERIES[rng.usize(..QUERIES.len())].split(";\n").filter(|it| !it.contains("@dist(exec"));
        let statement = rng.choice(Vec::from_iter(statements)).unwrap_or(QUERIES[0]);
        query(statement, rng.u8(1..=9), position).replacen(&format!("@info(name='q{position}') "), "", 1)
    }

    pub fn events(&mut self, count: usize, rng: &mut Rng) -> Events {
        let (streams, ts) = match self {
            Self::Workload { events, .. } => return events.take(count),
            Self::Random { streams, ts, .. } => (streams, ts),
        };
        let mut builder = EventsBuilder::default();
        for _ in 0..rng.usize(1..=2 * count) {
            *ts += rng.i64(0..20);
            let value = if rng.u8(..20) == 0 {
                Value::Null
            } else {
                Value::Double(f64::from(rng.u32(..1_000)) / 10.0)
            };
            let row = [Value::Int(rng.i32(0..10)), value, format!("k{}", rng.u8(..10)).as_str().into()];
            let schema = &streams[rng.usize(..streams.len())];
            let row = row.into_iter().chain([Value::Long(*ts << 22)]).take(schema.attributes.len());
            builder
                .push(schema, *ts, &row.map(Into::into).collect::<Vec<_>>())
                .expect("the row is of that schema");
        }
        builder.finish()
    }
}

/// Editions of one app share most of their queries, and some but for a number. So an update leaves some units alone, has
/// some inherit, and replaces others.
fn random_app(name: &str, prelude: &str, rng: &mut Rng) -> String {
    let mut shared = Rng::with_seed(dunlin_protocol::hash::bytes(name.as_bytes()));
    let mut text = format!("{}{prelude}", if shared.u8(..3) == 0 { "@app:playback" } else { "" });
    for position in 0..rng.usize(3..=14) {
        let mut own = Rng::with_seed(if rng.u8(..4) > 0 { shared.get_seed() } else { rng.u64(..) });
        shared.u64(..);
        let (template, usual) = (QUERIES[own.usize(..QUERIES.len())], own.u8(1..=9));
        text += &query(template, if rng.bool() { usual } else { rng.u8(1..=9) }, position);
    }
    text + &query(NOTES[rng.usize(..2)], rng.u8(1..=9), 99)
}

fn query(template: &str, number: u8, position: usize) -> String {
    let text = template.replace("#window", "~").replace('#', &number.to_string()).replace('~', "#window");
    format!(
        "{};\n",
        text.replace('$', &position.to_string()).replacen(
            "from ",
            &format!("@info(name='q{position}') from "),
            1
        )
    )
}
