//! The streams that a peer knows at one moment. It shares its memory with the registry, so taking it visits no stream.

use std::sync::Arc;

use dunlin_cluster::collections::SharedMap;
use dunlin_cluster::log::RemovedApps;
use dunlin_protocol::{Schema, StreamName, TableDefinition};

#[derive(Clone, Debug)]
pub struct KnownStreams {
    /// The cluster-wide ones sort first.
    pub present: SharedMap<StreamName, Arc<Schema>>,
    /// The streams of each app with `@app:playback`.
    pub in_playback: SharedMap<Arc<str>, Arc<[Arc<str>]>>,
    pub(super) removed: RemovedApps,
}

impl KnownStreams {
    pub fn get(&self, name: &StreamName) -> Option<Arc<Schema>> {
        self.present.get(name).cloned().or_else(|| self.removed.stream(name))
    }

    pub fn cluster_wide(&self) -> impl Iterator<Item = &Arc<Schema>> {
        self.present.values().take_while(|schema| schema.stream.app.is_none())
    }

    /// The shared tables, as they are listed among streams.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Schema>> {
        let first = TableDefinition::listed_name("");
        let rest = self.present.iter_from(move |name| *name < first).map(|(_, schema)| schema);
        rest.take_while(|schema| TableDefinition::is_listing(schema))
    }

    /// Sorted, with those of removed apps, and without tables.
    pub fn all(&self) -> Vec<Arc<Schema>> {
        let mut all = self.present.clone();
        let removed = self.removed.streams().filter(|schema| self.present.get(&schema.stream).is_none());
        all.extend(removed.map(|schema| (schema.stream.clone(), schema)));
        all.values().filter(|schema| !TableDefinition::is_listing(schema)).cloned().collect()
    }

    /// At least those cluster-wide streams that a text names, at a cost that follows the text and not their number.
    pub fn named_in(&self, text: &str) -> Vec<Arc<Schema>> {
        if self.cluster_wide().nth(text.len() / 8).is_none() {
            return self.cluster_wide().cloned().collect();
        }
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').chain(text.split('`'));
        let find = |word| self.present.find(|name| (name.app.is_some(), &*name.name).cmp(&(false, word)));
        words.filter_map(find).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_streams_a_text_is_given_only_those_that_it_names() {
        let names =
            (0..1_000).map(|n| StreamName::shared(&format!("S{n}"))).chain([StreamName::shared("a b")]);
        let present = names.map(|name| (name.clone(), Arc::new(Schema::new(name, &[])))).collect();
        let known =
            KnownStreams { present, in_playback: Default::default(), removed: RemovedApps::default() };
        let named = known.named_in("from S7[v>1] insert into `a b`;");
        assert_eq!(Vec::from_iter(named.iter().map(|schema| &*schema.stream.name)), ["S7", "a b"]);
    }
}
