//! Loads of a shared table, and the app that reads it.

use std::sync::Arc;

use dunlin::peer::request::Request;
use dunlin_cluster::log::Producer;
use dunlin_protocol::{EventsBuilder, FeedId, Schema, StreamName, TableDefinition, TableRows, Type, Value};

use super::clients::Errand;
use super::host::name;
use super::proposals::{Manner, Wish};
use super::world::World;

const APP: &str = "rated";
const TABLE: &str = "@shared define table Rates (key int, label string, rate long);";
/// `$` stands for a small number, so that an edit keeps the state of some.
const READERS: [&str; 7] = [
    "from Left join Rates on Left.key == Rates.key select value, rate insert into Rated",
    "from Wide left outer join Rates on Wide.label == Rates.label select Wide.key, rate insert into Spread",
    "from Right[not (Rates.key == key in Rates)] select key insert into Unrated",
    "from Left#window.time(700) join Rates on Left.key == Rates.key select sum(rate) as total having total != $ insert all events into Totals",
    "from every a=Left[Rates.label == label in Rates] -> b=Right[key == a.key] within 400 millisec select b.value + $ as value insert into Pairs",
    "@dist(parallel='2') partition with (key of Right) begin
     from Right join Rates on Right.key == Rates.key select max(rate) as top having top != $ insert into Tops; end",
    "from Beat join Rates on Rates.key < 3 select rate insert into Polled",
];

impl World {
    /// Changes or moves the table's readers through this host, and then loads it a few times through any. Says what it did.
    pub fn use_shared_table(&mut self, host: usize) -> anyhow::Result<String> {
        let main = self.best_informed(FeedId::MAIN).map(|peer| peer.tables().2[0]);
        let mut done = if main.is_some_and(|main| main.app(APP).is_some()) && self.rng.bool() {
            let request = self.move_request_in(APP, host)?;
            self.ask(host, request, Errand::Ignored);
            format!("move a reader of the table to {}", name(host))
        } else {
            self.edit_readers(host)
        };
        for _ in 0..self.rng.u8(1..=3) {
            let (pause_ms, host) = (self.rng.u64(..300), self.rng.usize(..self.hosts.len()));
            self.wait(pause_ms)?;
            done += &format!("; load {} rows via {}", self.load_rates(host), name(host));
        }
        Ok(done)
    }

    fn edit_readers(&mut self, host: usize) -> String {
        let readers = READERS.iter().filter(|_| self.rng.u8(..4) > 0);
        let text = readers.fold(TABLE.to_owned(), |text, reader| text + reader + ";");
        let text = self.clients.traffic.app_of(&text.replace('$', &self.rng.u8(..3).to_string()));
        let way = self.rng.usize(..4);
        let manner = Manner { is_plain: true, from_start: way == 0, warms: way == 1 };
        self.propose(host, Wish { app: APP.into(), query: None, text: Some(text), manner });
        format!("submit {APP} via {}{}", name(host), [", from the start", ", warmed"].get(way).unwrap_or(&""))
    }

    /// Each load's rates differ from all others, so a result shows which load it has met. Some are asked for twice.
    fn load_rates(&mut self, host: usize) -> usize {
        let attributes = [("key", Type::Int), ("label", Type::String), ("rate", Type::Long)];
        let (schema, mut rows) =
            (Arc::new(Schema::new(StreamName::shared("Rates"), &attributes)), EventsBuilder::default());
        for _ in 0..self.rng.usize(1..15) {
            let label = format!("k{}", self.rng.u8(..10));
            let row = [
                Value::Int(self.rng.i32(0..10)),
                label.as_str().into(),
                Value::Long(self.rng.i32(..).into()),
            ];
            rows.push(&schema, 0, &row.map(Into::into)).expect("the row is of that schema");
        }
        let (events, table) = (rows.finish(), TableDefinition { schema, key: Box::default() });
        let producer = Producer { name: format!("load {}", self.rng.u64(..)).into(), sequence: 1 };
        let again = self.rng.bool().then(|| self.rng.usize(..self.hosts.len()));
        for host in [host].into_iter().chain(again) {
            let (table, rows) = (table.clone(), TableRows::new(events.batches()[0].clone()));
            let request = Request::Load { table, rows, producer: Some((producer.name.clone(), 1)) };
            self.ask(host, request, Errand::Load(producer.clone(), events.clone()));
        }
        events.len()
    }

    /// A further feed whose shared tables are not those of `main`.
    pub fn feed_with_other_tables(&self) -> Option<FeedId> {
        let peer = self.best_informed(FeedId::MAIN)?;
        let registries = peer.tables().2;
        let rows = |position: usize| registries[position].all_loaded().map(|loaded| &loaded.rows);
        let is_open = |feed: &FeedId| registries[0].feeds().contains_key(feed);
        let mut feeds = peer.feed_ids().into_iter().enumerate();
        feeds.find(|(position, feed)| is_open(feed) && !rows(*position).eq(rows(0))).map(|(_, feed)| feed)
    }
}
