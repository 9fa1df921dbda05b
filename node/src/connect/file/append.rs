//! A sink that appends to a file. It opens the file for each batch, so the file may be renamed at any time.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use async_trait::async_trait;
use dunlin_query::connector::File;

use crate::connect::encode::lines;
use crate::connect::message::Message;
use crate::connect::sink::SinkConnection;
use crate::connect::{Context, Permits};

#[derive(Clone)]
pub(in crate::connect) struct Appender {
    permits: Arc<Permits>,
    path: PathBuf,
}

impl Appender {
    pub async fn open(context: &Context, file: &File) -> anyhow::Result<Self> {
        let appender = Self { permits: context.permits.clone(), path: file.path.clone().into() };
        tokio::task::spawn_blocking(move || appender.permits.open(&appender.path, true).map(|_| appender))
            .await?
    }

    fn append(&self, heading: &str, lines: &[u8]) -> anyhow::Result<()> {
        let mut file = self.permits.open(&self.path, true)?;
        let mut write = || {
            let (length, mut last) = (file.metadata()?.len(), [0]);
            file.read_at(&mut last, length.saturating_sub(1))?;
            // A crash may have left half a line.
            let opening = if length == 0 {
                heading
            } else if last == *b"\n" {
                ""
            } else {
                "\n"
            };
            file.write_all(&[opening.as_bytes(), lines].concat())?;
            file.sync_data()?;
            match self.path.parent().filter(|_| length == 0) {
                Some(folder) => std::fs::File::open(folder)?.sync_all(),
                None => Ok(()),
            }
        };
        write().with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

#[async_trait]
impl SinkConnection for Appender {
    fn batch_size(&self) -> usize {
        usize::MAX
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let (appender, heading, lines) = (self.clone(), heading.to_owned(), lines("", messages));
        tokio::task::spawn_blocking(move || appender.append(&heading, &lines)).await?
    }
}
