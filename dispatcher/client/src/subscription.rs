//! Reads a stream, and resumes after the last whole line when the connection breaks.
//!
//! While the stream is quiet the peer sends progress lines, which move the offset to resume from. Without them that
//! offset would fall behind the start of the log, which other streams keep filling.

use std::io::Read;

use dunlin_protocol::{Offset, ReadFrom, Timestamp};
use serde::Deserialize;
use ureq::BodyReader;
use ureq::http::Method;

use crate::connection::Call;
use crate::shapes::{FROM_HEADER, PROGRESS_HEADER, PROGRESS_PREFIX};
use crate::{Client, ClientError, escape};

const READ_BYTES: usize = 256 << 10;

/// What to subscribe to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// The app that implies the stream, if several have one of this name.
    pub app: Option<String>,
    /// The stream's name.
    pub stream: String,
    /// Where to start.
    pub from: ReadFrom,
    /// In place of `from`: start with what arrived at this time, in ISO 8601, or this long ago, such as `2h`.
    pub from_time: Option<String>,
    /// Only the rows for which this SiddhiQL condition holds, such as `user == 'ann'`.
    pub condition: Option<String>,
    /// Whether to wait for more rows for ever. Otherwise it ends once the queries have caught up with the feed's
    /// present end.
    pub follow: bool,
    /// Also what a cut-off peer makes of its spool. Such results may repeat.
    pub tentative: bool,
    /// Needed only for a stream that is spread over several feeds, each of which has its own offsets.
    pub feed: Option<String>,
}

impl Reading {
    /// All that the stream holds once the queries have caught up.
    pub fn whole(app: Option<&str>, stream: &str) -> Self {
        let (app, stream) = (app.map(String::from), stream.into());
        Self {
            app,
            stream,
            from: ReadFrom::Start,
            from_time: None,
            condition: None,
            follow: false,
            tentative: false,
            feed: None,
        }
    }

    /// What comes from now on.
    pub fn live(app: Option<&str>, stream: &str) -> Self {
        Self { from: ReadFrom::End, follow: true, ..Self::whole(app, stream) }
    }
}

/// An event or a result.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// Its time, in milliseconds since the Unix epoch.
    pub ts: Timestamp,
    /// Its attributes by name.
    pub event: serde_json::Map<String, serde_json::Value>,
    /// Its position in the feed. `None` for a tentative result.
    pub offset: Option<Offset>,
    /// The app that produced it, if it is a result.
    pub app: Option<String>,
    /// The query that produced it, if it is a result.
    pub query: Option<String>,
}

/// Gives each committed row once and in order, whichever peers it has to ask.
pub struct Subscription {
    client: Client,
    reading: Reading,
    body: Option<BodyReader<'static>>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    buffer: Vec<u8>,
}

impl Subscription {
    /// Returns once the peer has fixed where the reading starts.
    pub fn open(client: Client, reading: Reading) -> Result<Self, ClientError> {
        let mut subscription =
            Self { client, reading, body: None, partial: Vec::new(), buffer: vec![0; READ_BYTES] };
        subscription.body = Some(subscription.connect()?);
        Ok(subscription)
    }

    /// The rows one by one. The iterator ends with the reading, or after an error.
    pub fn rows(self) -> impl Iterator<Item = Result<Row, ClientError>> {
        let mut subscription = Some(self);
        let pieces = std::iter::from_fn(move || {
            let piece = subscription.as_mut()?.next_lines().transpose();
            subscription.take_if(|_| !matches!(piece, Some(Ok(_))));
            piece
        });
        pieces.flat_map(|piece| match piece {
            Ok(lines) => {
                let rows = serde_json::Deserializer::from_slice(&lines).into_iter();
                rows.map(|row| row.map_err(|error| ClientError::Unusable(error.to_string()))).collect()
            }
            Err(error) => vec![Err(error)],
        })
    }

    /// One or more whole JSON lines, or None at the end.
    pub fn next_lines(&mut self) -> Result<Option<Vec<u8>>, ClientError> {
        loop {
            let mut body = self.body.take().map_or_else(|| self.connect(), Ok)?;
            let Ok(length) = body.read(&mut self.buffer) else { continue };
            self.body = Some(body);
            if length == 0 {
                return Ok(None);
            }
            let Some(last_break) = self.buffer[..length].iter().rposition(|&byte| byte == b'\n') else {
                self.partial.extend_from_slice(&self.buffer[..length]);
                continue;
            };
            let (whole, rest) = self.buffer[..length].split_at(last_break + 1);
            let mut lines = std::mem::replace(&mut self.partial, rest.to_vec());
            lines.extend_from_slice(whole);
            if let Some(next) = lines.rsplit(|&byte| byte == b'\n').find_map(offset_after) {
                self.resume_at(next);
            }
            remove_progress(&mut lines);
            if !lines.is_empty() {
                return Ok(Some(lines));
            }
        }
    }

    fn resume_at(&mut self, offset: Offset) {
        (self.reading.from, self.reading.from_time) = (ReadFrom::At(offset), None);
    }

    fn connect(&mut self) -> Result<BodyReader<'static>, ClientError> {
        let Reading { app, stream, from, from_time, condition, follow, tentative, feed } = &self.reading;
        let from = match from {
            _ if let Some(time) = from_time => escape(time),
            ReadFrom::Start => "start".into(),
            ReadFrom::End => "end".into(),
            ReadFrom::At(offset) => offset.to_string(),
        };
        let (stream, app) = (escape(stream), escape(app.as_deref().unwrap_or_default()));
        let feed = feed.as_deref().map_or_else(String::new, |feed| format!("&feed={}", escape(feed)));
        let condition = condition.as_deref().map_or_else(String::new, |it| format!("&where={}", escape(it)));
        let path = format!(
            "/v1/streams/{stream}/events?app={app}&from={from}&follow={follow}&tentative={tentative}{feed}{condition}"
        );
        let call = Call { headers: &[(PROGRESS_HEADER, "true")], ..Call::slow(Method::GET, &path) };
        let response = self.client.open(&call)?;
        let first = response.headers().get(FROM_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        first.into_iter().for_each(|first| self.resume_at(first));
        self.partial.clear();
        Ok(response.into_body().into_reader())
    }
}

/// The offset to resume from after this line. A tentative result has none.
fn offset_after(line: &[u8]) -> Option<Offset> {
    #[derive(Deserialize)]
    struct Line {
        offset: Option<Offset>,
        next: Option<Offset>,
    }
    let Line { offset, next } = serde_json::from_slice(line).ok()?;
    next.or(offset.map(|offset| offset.saturating_add(1)))
}

/// Leaves only the rows among some whole lines.
fn remove_progress(lines: &mut Vec<u8>) {
    let (mut start, mut kept) = (0, 0);
    while let Some(length) = memchr::memchr(b'\n', &lines[start..]) {
        let line = start..start + length + 1;
        start = line.end;
        if !lines[line.clone()].starts_with(PROGRESS_PREFIX.as_bytes()) {
            if kept < line.start {
                lines.copy_within(line.clone(), kept);
            }
            kept += line.len();
        }
    }
    lines.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_moves_the_offset_and_is_not_taken_for_a_row() {
        let (row, progress) = (r#"{"stream":"S","event":{"next":1},"offset":4}"#, r#"{"next":9}"#);
        let tentative = r#"{"stream":"S","event":{"offset":1},"tentative":true}"#;
        assert_eq!(
            [row, progress, tentative].map(|line| offset_after(line.as_bytes())),
            [Some(5), Some(9), None]
        );

        let mut lines = format!("{progress}\n{row}\n{progress}\n{tentative}\n{progress}\n").into_bytes();
        remove_progress(&mut lines);
        assert_eq!(String::from_utf8(lines).unwrap(), format!("{row}\n{tentative}\n"));
    }
}
