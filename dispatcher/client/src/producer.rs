//! Sends events so that a retry never repeats them.

use dunlin_protocol::Events;
use ureq::http::Method;

use crate::connection::Call;
use crate::shapes::{
    BINARY_MEDIA_TYPE, BINARY_VERSION, PRODUCER_HEADER, SEQUENCE_HEADER, SendReceipt, SendState,
};
use crate::{Client, ClientError};

/// Numbers its requests under a random name. The cluster takes each number once, whichever peer gets it.
pub struct Producer {
    client: Client,
    name: String,
    sent: u64,
    may_spool: bool,
    has_spooled: bool,
}

fn random_name() -> Result<String, ClientError> {
    let random = || getrandom::u64().map_err(|error| ClientError::Unusable(error.to_string()));
    Ok(format!("{:016x}{:016x}", random()?, random()?))
}

impl Producer {
    /// With `may_spool`, a peer that is cut off may keep events on its own disk. Without, it is asked again.
    pub fn new(client: Client, may_spool: bool) -> Result<Self, ClientError> {
        Ok(Self { client, name: random_name()?, sent: 0, may_spool, has_spooled: false })
    }

    /// The producer's name and the sequence number that the next batch will have in the log.
    #[doc(hidden)]
    pub fn next_name(&self) -> (&str, u64) {
        (&self.name, self.sent + 1)
    }

    #[doc(hidden)]
    #[deprecated(note = "it returns an internal type of Dunlin's first release")]
    #[allow(deprecated)]
    pub fn next_batch(&self) -> dunlin_protocol::log::Producer {
        let (name, sequence) = self.next_name();
        dunlin_protocol::log::Producer { name: name.into(), sequence }
    }

    /// Talks to other peers from now on, under the same name.
    #[doc(hidden)]
    pub fn redirect(&mut self, client: Client) {
        self.client = client;
    }

    /// Sends the events as one batch. After an error they may have arrived all the same, so the next call reuses the
    /// sequence number: pass it the same events, or stop using this producer.
    pub fn send(&mut self, events: &Events) -> Result<SendReceipt, ClientError> {
        let body = postcard::to_extend(events, vec![BINARY_VERSION])
            .map_err(|error| ClientError::Unusable(error.to_string()))?;
        self.post(BINARY_MEDIA_TYPE, &body)
    }

    /// Like [`Producer::send`], for events as JSON Lines.
    pub fn send_lines(&mut self, lines: &[u8]) -> Result<SendReceipt, ClientError> {
        self.post("application/x-ndjson", lines)
    }

    fn post(&mut self, media_type: &str, body: &[u8]) -> Result<SendReceipt, ClientError> {
        let sequence = (self.sent + 1).to_string();
        let headers =
            [("content-type", media_type), (PRODUCER_HEADER, &self.name), (SEQUENCE_HEADER, &sequence)];
        let path = if self.may_spool { "/v1/events" } else { "/v1/events?spool=false" };
        let receipt: SendReceipt =
            self.client.json(&Call { headers: &headers, body, ..Call::new(Method::POST, path) })?;
        self.sent += 1;
        // Once batches commit again, take a new name. A spooled batch may be in the log already, and more numbers
        // under the old name could make the log forget that, and take the batch twice when the spool drains.
        let is_spooled = receipt.state == SendState::Spooled;
        if std::mem::replace(&mut self.has_spooled, is_spooled)
            && !is_spooled
            && let Ok(name) = random_name()
        {
            (self.name, self.sent) = (name, 0);
        }
        Ok(receipt)
    }
}
