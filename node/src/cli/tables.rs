//! `dunlin load` and `dunlin tables`

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use dunlin_client::shapes::{BINARY_MEDIA_TYPE, BINARY_VERSION, PRODUCER_HEADER, SEQUENCE_HEADER};
use dunlin_protocol::{Events, Schema, TableDefinition, TableRows};
use ureq::http::Method;

use super::inputs::{self, label};
use super::remote::Remote;
use super::terminal::{counted, grouped, print, say, table, warn};
use crate::api::{LoadReceipt, TableInfo};
use crate::client::{Call, Client, ClientError, Operate, Producer, escape};
use crate::format::{ReadOptions, TableError, near_miss, printable, quote, read_table};

/// A file may be far larger than the table that it fills, since its other columns are left out.
const MAX_FILE_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub(super) struct Load {
    /// A table that some app defines as @shared
    table: String,
    /// JSON or a table, with all the rows; - is standard input
    file: PathBuf,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    remote: Remote,
}

impl Load {
    pub fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client()?;
        let tables = definitions(&client)?;
        let Some(table) = tables.iter().find(|table| **table.name() == *self.table) else {
            match near_miss(&self.table, tables.iter().map(|table| &**table.name())) {
                Some(near) => {
                    bail!("there is no shared table {}; did you mean {}?", quote(&self.table), quote(near))
                }
                None => bail!(
                    "there is no shared table {}; first submit an app that has `@shared define table`",
                    quote(&self.table)
                ),
            }
        };
        let rows = read_file(&self.file, table, self.read).context("nothing is loaded")?;
        let events = if rows.batch().is_empty() { Events::default() } else { rows.batch().clone().into() };
        let body = postcard::to_extend(&events, vec![BINARY_VERSION])?;
        let producer = Producer::new(client.clone(), false)?;
        let headers = [
            ("content-type", BINARY_MEDIA_TYPE),
            (PRODUCER_HEADER, producer.next_name().0),
            (SEQUENCE_HEADER, "1"),
        ];
        let path = format!("/v1/tables/{}/rows", escape(&self.table));
        let LoadReceipt { rows, offset, .. } =
            client.json(&Call { headers: &headers, body: &body, ..Call::slow(Method::PUT, &path) })?;
        say(format_args!("{} has {} from offset {offset} on", table.name(), counted(rows, "row")));
        Ok(())
    }
}

/// Prints the warnings and the bad rows.
pub(super) fn read_file(
    path: &Path,
    table: &TableDefinition,
    options: ReadOptions,
) -> anyhow::Result<TableRows> {
    let label = label(path);
    let read = || {
        let mut text = Vec::new();
        inputs::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut text)?;
        ensure!(text.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
        let (rows, warnings) = read_table(&text, table, options, MAX_FILE_BYTES).inspect_err(|error| {
            for bad in if let TableError::BadRows(rows, _) = error { &rows[..] } else { &[] } {
                say(format_args!("error: {label}:{}: {}", bad.line, printable(&bad.cause)));
            }
        })?;
        warnings.iter().for_each(|warning| warn(format_args!("{label}: {warning}")));
        Ok(rows)
    };
    read().with_context(|| format!("cannot use {label}"))
}

fn definitions(client: &Client) -> anyhow::Result<Vec<TableDefinition>> {
    let tables: Vec<TableInfo> = match client.get("/v1/tables") {
        // A peer of an earlier release has neither the route nor any table.
        Err(ClientError::Refused(problem)) if problem.status == 404 => Vec::new(),
        tables => tables?,
    };
    let text: String = tables.iter().map(|table| format!("{};", table.definition)).collect();
    Ok(if text.is_empty() {
        Vec::new()
    } else {
        dunlin_query::compile(&text, &Default::default())?.shared_tables().into()
    })
}

/// The streams and shared tables that an app may use without defining them.
pub(super) fn borrowable(client: &Client) -> anyhow::Result<Vec<Arc<Schema>>> {
    Ok(client
        .streams()?
        .into_iter()
        .chain(definitions(client)?.iter().map(TableDefinition::listed))
        .collect())
}

#[derive(clap::Args)]
pub(super) struct List {
    /// Print the peer's answer as it is
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

impl List {
    pub fn run(self) -> anyhow::Result<()> {
        let client = self.remote.client()?;
        if self.json {
            return print(client.get_bytes("/v1/tables")?);
        }
        let row = |it: TableInfo| {
            [it.name, grouped(it.rows as u64), it.loaded_at.unwrap_or_else(|| "never".into()), it.definition]
        };
        let tables: Vec<TableInfo> = client.get("/v1/tables")?;
        print(table(["TABLE", ">ROWS", "LOADED", "DEFINITION"], tables.into_iter().map(row)))
    }
}
