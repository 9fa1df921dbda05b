//! The client library, and the operator's routes that only the command line and the testnet use.

pub use dunlin_client::*;
use serde::de::DeserializeOwned;
use ureq::http::Method;

use crate::archive::ArchiveReader;
use crate::peer::request::Recovery;
use crate::peer::status::{ClusterStatus, QueryStatus};

pub type Download = ArchiveReader<ureq::BodyReader<'static>>;

pub trait Operate {
    fn client(&self) -> &Client;

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        self.client().json(&Call::new(Method::GET, path))
    }

    /// An answer as the peer wrote it.
    fn get_bytes(&self, path: &str) -> Result<Vec<u8>, ClientError> {
        self.client().bytes(&Call::slow(Method::GET, path))
    }

    fn command(&self, path: &str) -> Result<(), ClientError> {
        self.client().bytes(&Call::slow(Method::POST, path)).map(drop)
    }

    fn download(&self, path: &str) -> anyhow::Result<Download> {
        ArchiveReader::open(self.client().open(&Call::new(Method::GET, path))?.into_body().into_reader())
    }

    fn cluster(&self) -> Result<ClusterStatus, ClientError> {
        self.get("/v1/cluster")
    }

    fn queries(&self) -> Result<Vec<QueryStatus>, ClientError> {
        self.get("/v1/queries")
    }

    /// Gives one query of an app this text, or without one removes it.
    fn edit_query(&self, app: &str, query: &str, text: Option<&str>) -> Result<EditAnswer, ClientError> {
        let path = format!("/v1/apps/{}/queries/{}", escape(app), escape(query));
        let method = if text.is_some() { Method::PUT } else { Method::DELETE };
        self.client().json(&Call { body: text.unwrap_or_default().as_bytes(), ..Call::slow(method, &path) })
    }

    fn move_query(&self, app: &str, query: &str, node: &str) -> Result<(), ClientError> {
        self.command(&format!("/v1/apps/{}/queries/{}/move?to={}", escape(app), escape(query), escape(node)))
    }

    fn drain(&self, node: &str) -> Result<(), ClientError> {
        self.command(&format!("/v1/peers/{}/drain", escape(node)))
    }

    fn forget(&self, peer: &str) -> Result<(), ClientError> {
        self.client().bytes(&Call::new(Method::DELETE, &format!("/v1/peers/{}", escape(peer)))).map(drop)
    }

    fn recover(&self, confirm: bool) -> Result<Recovery, ClientError> {
        self.client().json(&Call::new(Method::POST, &format!("/v1/recover?confirm={confirm}")))
    }

    /// The committed records, up to the feed's present end.
    fn export(&self, feed: &str, from: Option<impl ToString>) -> anyhow::Result<Download> {
        let from = from.map(|from| escape(&from.to_string())).unwrap_or_default();
        self.download(&format!("/v1/feeds/{}/export?from={from}", escape(feed)))
    }

    /// Returns once all queries have read what the feed holds now. `stream` is any that exists.
    fn settle(&self, stream: &str) -> Result<(), ClientError> {
        self.get_bytes(&format!("/v1/streams/{}/events?from=end&follow=false", escape(stream))).map(drop)
    }
}

impl Operate for Client {
    fn client(&self) -> &Client {
        self
    }
}
