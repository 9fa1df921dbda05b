//! The definitions under which units read each stream. They differ once a stream has gained or widened an attribute.

use std::sync::Arc;

use dunlin_plan::{Clock, Unit};
use dunlin_protocol::{Batch, Events, Schema, StreamName};
use hashbrown::HashMap;

#[derive(Default)]
pub(crate) struct Views {
    by_stream: HashMap<StreamName, Vec<Arc<Schema>>>,
    /// How many there are. Some may have no reader any more.
    pub count: usize,
}

impl Views {
    pub fn add(&mut self, unit: &Unit) {
        let read = unit.channels.iter().filter(|channel| channel.is_external()).map(|it| &it.relation.schema);
        let followed = if let Clock::Playback(playback) = &unit.clock { &playback.streams[..] } else { &[] };
        for schema in read.chain(followed) {
            let known = self.by_stream.entry(schema.stream.clone()).or_default();
            if !known.contains(schema) {
                known.push(schema.clone());
                self.count += 1;
            }
        }
    }

    /// For each batch, by its position: its rows under the other definitions of its stream.
    pub fn of(&self, events: &Events) -> Vec<(usize, Batch)> {
        let mut all = Vec::new();
        for (position, batch) in events.batches().iter().enumerate() {
            let (own, views) = (batch.schema(), self.by_stream.get(&batch.schema().stream));
            let others = views.into_iter().flatten().filter(|view| *view != own && view.agrees_with(own));
            all.extend(others.map(|view| (position, batch.by_name(view))));
        }
        all
    }
}
