//! What is left of removed apps, packed into a few dozen bytes each.
//!
//! The version must stay, or a peer that was away could bring the app back. Its own streams stay so that their results can
//! still be read.

use std::sync::Arc;

use dunlin_protocol::{Attribute, Home, Schema, StreamName, hash};
use serde::{Deserialize, Serialize};

use super::AppState;
use crate::collections::{Packed, SharedMap};
use crate::pages::Window;

const BUCKETS: u64 = 1_024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemovedApps(SharedMap<u16, Packed<Arc<str>, Tombstone>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Tombstone {
    pub state: AppState,
    streams: Vec<OwnStream>,
}

/// A schema without the name of its app.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OwnStream(Arc<str>, Vec<Attribute>, Option<Arc<Home>>);

impl Tombstone {
    pub fn new(state: AppState, streams: &[Arc<Schema>]) -> Self {
        let own =
            |it: &Arc<Schema>| OwnStream(it.stream.name.clone(), it.attributes.clone(), it.home.clone());
        Self { state, streams: streams.iter().map(own).collect() }
    }

    pub fn streams(&self, app: &str) -> Vec<Arc<Schema>> {
        let schema = |OwnStream(name, attributes, home)| {
            Arc::new(Schema { stream: StreamName { app: Some(app.into()), name }, attributes, home })
        };
        self.streams.iter().cloned().map(schema).collect()
    }
}

fn bucket_of(app: &str) -> u16 {
    (hash::bytes(app.as_bytes()) % BUCKETS) as u16
}

impl RemovedApps {
    pub fn stream(&self, name: &StreamName) -> Option<Arc<Schema>> {
        let app = name.app.as_deref()?;
        self.get(app)?.streams(app).into_iter().find(|schema| schema.stream == *name)
    }

    /// It unpacks every app.
    pub fn streams(&self) -> impl Iterator<Item = Arc<Schema>> {
        self.iter().flat_map(|(app, tombstone)| tombstone.streams(&app))
    }

    pub(super) fn get(&self, app: &str) -> Option<Tombstone> {
        self.0.get(&bucket_of(app))?.get(app)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Arc<str>, Tombstone)> {
        self.0.values().flat_map(Packed::iter)
    }

    pub(super) fn set(&mut self, app: &Arc<str>, tombstone: Option<&Tombstone>) {
        let mut bucket = self.0.remove(&bucket_of(app)).unwrap_or_default();
        bucket.set(app, tombstone);
        self.0.extend((!bucket.is_empty()).then(|| (bucket_of(app), bucket)));
    }

    pub(super) fn page(&self, window: &mut Window) -> Self {
        Self(window.take(&self.0))
    }

    /// A page has whole buckets.
    pub(super) fn absorb(&mut self, page: &Self) {
        self.0.extend(page.0.iter());
    }
}
