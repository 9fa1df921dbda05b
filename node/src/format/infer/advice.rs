//! Writes a definition for the columns, with the flags that read them, and tries those on the sample.

use std::sync::Arc;

use clap::{Args, FromArgMatches};
use dunlin_protocol::Type;

use super::Found;
use super::column::{Column, Times};
use crate::format::number::DecimalMark;
use crate::format::streams::same_name;
use crate::format::{Destination, ReadOptions, Reader, Streams, printable};

pub(super) fn definition(found: &Found) -> (String, Vec<String>) {
    let (mut names, mut attributes, mut flags) = (Vec::<String>::new(), Vec::new(), Vec::new());
    let mut flag = |words: &[&str]| flags.extend(words.iter().map(ToString::to_string));
    // One input has one decimal mark, so a column with the other stays text.
    let has_points = found.columns.iter().any(Column::needs_point);
    let reading =
        |it: &Column| Some(it.reading()).filter(|&(_, mark)| mark != DecimalMark::Comma || !has_points);
    for column in &found.columns {
        let mut name = identifier(&column.name);
        while names.contains(&name) {
            name.push('_');
        }
        if !same_name(&column.name, &name) {
            flag(&["--column", &format!("{name}={}", column.name)]);
        }
        attributes.push(format!("{name} {}", reading(column).map_or(Type::String, |(ty, _)| ty)));
        names.push(name);
    }
    if found.lacks_header {
        flag(&["--no-header"]);
    }
    if let Some((time, times)) = time_of(found) {
        flag(&["--time", &time]);
        if let Times::Numbers(format) = times
            && format != "millis"
        {
            flag(&["--time-format", format]);
        }
    }
    let mut marks = found.columns.iter().filter_map(reading).map(|(_, mark)| mark);
    match marks.find(|&mark| mark != DecimalMark::Assumed) {
        Some(DecimalMark::Comma) => flag(&["--decimal-comma"]),
        Some(_) => flag(&["--decimal-point"]),
        None => {}
    }
    (format!("define stream {} ({});\n", identifier(&found.stream), attributes.join(", ")), flags)
}

/// Numbers count only under a name that says they are times, since an account's may look like one.
fn time_of(found: &Found) -> Option<(String, Times)> {
    let says_time = |column: &Column| {
        let name = column.name.to_lowercase();
        let last_word = name.rsplit(|it: char| !it.is_alphanumeric()).next().unwrap_or_default();
        ["time", "date", "epoch"].iter().any(|word| name.contains(word))
            || ["ts", "at", "t"].contains(&last_word)
    };
    let mut complete: Vec<_> = found.columns.iter().filter(|it| it.values == found.rows).collect();
    complete.sort_by_key(|&column| {
        (
            !says_time(column),
            !["ts", "time", "timestamp", "@timestamp"].iter().any(|it| same_name(&column.name, it)),
        )
    });
    let first = |wanted: Times| complete.iter().find(|it| it.times == Some(wanted)).map(|it| it.name.clone());
    let numbers = complete.iter().find(|it| says_time(it) && matches!(it.times, Some(Times::Numbers(_))));
    let is_date = |times| times == Times::Numbers("%Y%m%d");
    let numbers = numbers.and_then(|it| Some((it.name.clone(), it.times?)));
    match (first(Times::Instants), first(Times::Dates), first(Times::OfDay)) {
        (Some(instants), ..) => Some((instants, Times::Instants)),
        (_, Some(dates), Some(times)) => Some((format!("{dates},{times}"), Times::Instants)),
        // A date alone would put all rows of a day at midnight.
        (_, None, Some(_)) => numbers.filter(|&(_, times)| !is_date(times)),
        (_, dates, None) => numbers.or(dates.map(|dates| (dates, Times::Dates))),
    }
}

/// What goes above the definition. `sample` holds only rows of its stream.
pub(super) fn comments(definition: &str, flags: &[String], sample: Option<&[u8]>) -> String {
    let words: Vec<_> = flags.iter().map(|word| shell_word(word)).collect();
    let advice = (!flags.is_empty()).then(|| format!("Read it with {}", words.join(" ")));
    let trouble = sample.and_then(|sample| first_trouble(definition, flags, sample));
    let trouble = trouble.map(|cause| format!("Even so, not all of it can be read: {cause}"));
    advice.into_iter().chain(trouble).map(|line| format!("-- {}\n", printable(&line))).collect()
}

fn first_trouble(definition: &str, flags: &[String], sample: &[u8]) -> Option<String> {
    let schema = dunlin_query::compile(definition, &Default::default()).ok()?.streams().first()?.clone();
    let command = ReadOptions::augment_args(clap::Command::new("infer").no_binary_name(true));
    let options = ReadOptions::from_arg_matches(&command.try_get_matches_from(flags).ok()?).ok()?;
    let destination = Destination { streams: Arc::new(Streams::new([&schema])), named: Some(schema) };
    match Reader::read_all(sample, destination, options, u64::MAX) {
        Ok(chunk) => chunk.bad_rows.first().map(|row| format!("line {}: {}", row.line, row.cause)),
        Err(error) => Some(error.to_string()),
    }
}

/// The nearest name that SiddhiQL takes. The compiler knows best which words are reserved.
fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    let probe = format!("define stream {name} ({name} int); from {name} select {name} insert into _{name};");
    if dunlin_query::compile(&probe, &Default::default()).is_ok() { name } else { format!("_{name}") }
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_.=,%-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
