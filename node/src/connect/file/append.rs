//! A sink that appends to a file. It opens the file for each batch, so the file may be renamed at any time.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use async_trait::async_trait;
use dunlin_query::connector::{File, Template, is_file_path};

use crate::connect::encode::lines;
use crate::connect::message::{Message, Undeliverable};
use crate::connect::sink::SinkConnection;
use crate::connect::{Context, Permits};
use crate::format::quote;

pub(in crate::connect) struct Appender {
    permits: Arc<Permits>,
    path: Template,
}

impl Appender {
    pub async fn open(context: &Context, file: &File) -> anyhow::Result<Self> {
        if let Some(path) = file.path.fixed() {
            let (permits, path) = (context.permits.clone(), PathBuf::from(path));
            tokio::task::spawn_blocking(move || permits.open(&path, true)).await??;
        }
        Ok(Self { permits: context.permits.clone(), path: file.path.clone() })
    }

    fn path_of(&self, message: &Message) -> Result<PathBuf, Undeliverable> {
        let path = message.fill_address(&self.path, |character| character == '/')?;
        let refusal = || message.undeliverable(format!("{} cannot be a file's path", quote(&path)));
        is_file_path(&path).then(|| PathBuf::from(&path)).ok_or_else(refusal)
    }
}

fn append(permits: &Permits, path: &Path, heading: &str, lines: &[u8]) -> anyhow::Result<()> {
    let mut file = permits.open(path, true)?;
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
        match path.parent().filter(|_| length == 0) {
            Some(folder) => std::fs::File::open(folder)?.sync_all(),
            None => Ok(()),
        }
    };
    write().with_context(|| format!("cannot write to {}", path.display()))
}

#[async_trait]
impl SinkConnection for Appender {
    fn batch_size(&self) -> usize {
        // Each further file is one more sync, and a batch must end before the sink gives up on it.
        if self.path.fixed().is_some() { usize::MAX } else { 256 }
    }

    async fn deliver(&mut self, heading: &str, messages: &[Message]) -> anyhow::Result<()> {
        let (mut by_path, mut refusal) = (BTreeMap::<_, Vec<_>>::new(), Ok(()));
        for message in messages {
            match self.path_of(message) {
                Ok(path) => by_path.entry(path).or_default().push(message),
                Err(cause) => {
                    refusal = Err(cause);
                    break;
                }
            }
        }
        for (path, messages) in by_path {
            let (permits, heading, lines) = (self.permits.clone(), heading.to_owned(), lines("", messages));
            tokio::task::spawn_blocking(move || append(&permits, &path, &heading, &lines)).await??;
        }
        Ok(refusal?)
    }
}
