//! Turns our own JSON Lines into a table for people, or CSV for spreadsheets.

use std::borrow::Cow;
use std::fmt::Write;

use anyhow::{Context, bail};

use super::cell::{Field, Spelling, decoded};
use super::printable;
use super::scan::Scanned;

const MAX_COLUMN_CHARS: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    #[default]
    Jsonl,
    Table,
    Csv,
}

pub struct Presenter {
    format: OutputFormat,
    scanned: Scanned,
    /// The stream and the columns of the last row.
    heading: Vec<String>,
    widths: Vec<usize>,
}

/// A stream's name, and then `ts` and the attributes.
struct Row<'a> {
    heading: Vec<&'a str>,
    fields: Vec<Field<'a>>,
}

impl Presenter {
    pub fn new(format: OutputFormat) -> Self {
        Self { format, scanned: Scanned::default(), heading: Vec::new(), widths: Vec::new() }
    }

    /// Takes whole lines.
    pub fn present<'a>(&mut self, lines: &'a [u8]) -> anyhow::Result<Cow<'a, [u8]>> {
        if self.format == OutputFormat::Jsonl {
            return Ok(lines.into());
        }
        let rows =
            str::from_utf8(lines)?.lines().map(|line| self.split(line).context("a result is not JSON"));
        let (rows, mut out) = (rows.collect::<Result<Vec<_>, _>>()?, String::new());
        for run in rows.chunk_by(|one, next| one.heading == next.heading) {
            let is_new = run[0].heading != self.heading;
            if self.format == OutputFormat::Table {
                self.table(run, is_new, &mut out);
            } else if is_new && !self.heading.is_empty() {
                bail!(
                    "CSV has one header, and the columns of {} differ from those before",
                    run[0].heading[0]
                );
            } else {
                csv(run, is_new, &mut out);
            }
            self.heading = run[0].heading.iter().map(ToString::to_string).collect();
        }
        Ok(out.into_bytes().into())
    }

    fn split<'a>(&mut self, line: &'a str) -> Option<Row<'a>> {
        self.scanned.scan(line.as_bytes()).ok()?;
        let Scanned { outer, event, .. } = &self.scanned;
        let find =
            |key| outer.iter().find(|member| member.key.field(line).text == key).map(|m| m.value.field(line));
        let ts = find("ts").unwrap_or(Field { text: "null", spelling: Spelling::Literal });
        let mut row = Row { heading: vec![find("stream")?.text, "ts"], fields: vec![ts] };
        row.heading.extend(event.iter().map(|member| member.key.field(line).text));
        row.fields.extend(event.iter().map(|member| member.value.field(line)));
        if let Some(mark) = find("tentative") {
            row.heading.push("tentative");
            row.fields.push(mark);
        }
        Some(row)
    }

    /// Columns only ever widen, so that a stream that trickles stays lined up.
    fn table(&mut self, run: &[Row<'_>], is_new: bool, out: &mut String) {
        let cell = |(column, &field): (usize, &Field<'_>)| match field.text.parse() {
            Ok(ts) if column == 0 => iso_8601(ts),
            _ => printable(&text_of(field)).into_owned(),
        };
        let mut lines: Vec<Vec<_>> =
            run.iter().map(|row| row.fields.iter().enumerate().map(cell).collect()).collect();
        if is_new {
            let gap = if self.heading.is_empty() { "" } else { "\n" };
            writeln!(out, "{gap}{}", printable(run[0].heading[0])).ok();
            lines.insert(0, run[0].heading[1..].iter().map(|name| printable(name).into()).collect());
            self.widths = vec![0; run[0].fields.len()];
        }
        for (column, cell) in lines.iter().flat_map(|line| line.iter().enumerate()) {
            self.widths[column] = self.widths[column].max(cell.chars().count().min(MAX_COLUMN_CHARS));
        }
        for line in &lines {
            let cells: String =
                line.iter().zip(&self.widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
            writeln!(out, "{}", cells.trim_end()).ok();
        }
    }
}

fn iso_8601(ts: i64) -> String {
    jiff::Timestamp::from_millisecond(ts).map_or_else(|_| ts.to_string(), |time| format!("{time:.3}"))
}

fn text_of(field: Field<'_>) -> Cow<'_, str> {
    decoded(field).unwrap_or(field.text.into())
}

fn csv(run: &[Row<'_>], is_new: bool, out: &mut String) {
    let names = run[0].heading[1..].iter().map(|&text| Field { text, spelling: Spelling::Quoted }).collect();
    for fields in is_new.then_some(&names).into_iter().chain(run.iter().map(|row| &row.fields)) {
        csv_row(fields, out);
        out.push('\n');
    }
}

fn csv_row(fields: &[Field<'_>], out: &mut String) {
    for (column, &field) in fields.iter().enumerate() {
        out.extend((column > 0).then_some(','));
        csv_cell(field, out);
    }
}

fn csv_cell(field: Field<'_>, out: &mut String) {
    if field.spelling == Spelling::Literal {
        return out.push_str(if field.is_null() { "" } else { field.text });
    }
    csv_text(&text_of(field), ',', out);
}

/// Text that a spreadsheet would take for a formula gets an apostrophe in front.
pub fn csv_text(text: &str, delimiter: char, out: &mut String) {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    let needs_quotes =
        text.is_empty() || text.trim() != text || text.contains([delimiter, ',', ';', '"', '\t', '\n', '\r']);
    out.extend(needs_quotes.then_some('"'));
    out.extend(is_formula.then_some('\''));
    for character in text.chars() {
        match character {
            '"' => out.push_str("\"\""),
            '\t' | '\n' | '\r' => out.push(character),
            control if control.is_control() => out.extend(control.escape_default()),
            plain => out.push(plain),
        }
    }
    out.extend(needs_quotes.then_some('"'));
}
