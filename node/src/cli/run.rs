//! `dunlin run` and `dunlin check`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use dunlin_engine::{Arrival, Config, request_on_shared_table};
use dunlin_protocol::{Events, NO_TIME, Schema, TableRows, UnitId};
use dunlin_query::{App, Options};

use super::Reported;
use super::apps::{AppText, StoreFlag};
use super::inputs::{EventChunk, InputName, Inputs};
use super::limits::LimitFlags;
use super::terminal::{Progress, counted, print, say, warn};
use super::units::FOR_EVER;
use crate::connect::{describe, read_options};
use crate::format::{
    OutputFormat, Presenter, ReadOptions, Rename, Streams, printable, quote, write_in_pieces,
};
use crate::local::{LocalRun, unit_that_answers};

/// How often the wall clock is passed on while no events come.
const LIVE_TICK: Duration = Duration::from_millis(10);

/// An app and its input.
#[derive(clap::Args)]
pub(super) struct Job {
    /// The app's SiddhiQL text
    #[arg(value_name = "APP.siddhi", required = true)]
    pub app: Option<PathBuf>,
    /// JSON or a table; - is standard input. Several are merged by time. In place of a stream, a shared table may be
    /// named, which then has the file's rows from the start
    #[arg(short, long, value_name = "[STREAM=]FILE", required = true, num_args = 1..)]
    input: Vec<InputName>,
    /// At the end of the input, fire the timers that are pending
    #[arg(long)]
    flush: bool,
    #[command(flatten)]
    stores: StoreFlag,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    limits: LimitFlags,
}

impl Job {
    pub fn compile(&self) -> anyhow::Result<App> {
        AppText::read(self.app.as_deref().context("no app is named")?)?
            .compile(Options::default(), self.stores.local_stores)
    }

    /// The rows of the app's shared tables, and the inputs that are left.
    fn read_tables(&self, app: &App) -> anyhow::Result<(Vec<TableRows>, Vec<InputName>)> {
        ensure!(
            self.input.iter().filter(|it| it.path == *"-").count() < 2,
            "standard input can be read only once"
        );
        let defined = app.streams().iter().chain(app.shared_tables().iter().map(|table| &table.schema));
        let is_known = |rename: &&Rename| {
            defined.clone().any(|schema| schema.stream.app.is_none() && rename.is_for(schema))
        };
        if let Some(stray) = self.read.columns.iter().find(|it| !is_known(it)) {
            bail!("no stream has the attribute {} for --column", quote(&stray.attribute));
        }
        let (mut tables, mut rest) = (Vec::new(), self.input.clone());
        for table in app.shared_tables() {
            let name = table.name();
            match &rest.extract_if(.., |it| it.stream.as_deref() == Some(name)).collect::<Vec<_>>()[..] {
                [] if self.input.is_empty() => {}
                [] => {
                    warn(format_args!("the shared table {name} is empty; fill it with --input {name}=FILE"))
                }
                [input] => {
                    let options = ReadOptions { time: None, ..self.read_options_for([&table.schema]) };
                    tables.push(super::tables::read_file(&input.path, table, options)?);
                }
                _ => bail!("the shared table {name} takes its rows from one file"),
            }
        }
        Ok((tables, rest))
    }

    /// Without the `--column` flags that are meant for other inputs.
    fn read_options_for<'a>(
        &self,
        schemas: impl IntoIterator<Item = &'a Arc<Schema>, IntoIter: Clone>,
    ) -> ReadOptions {
        let (mut options, schemas) =
            (self.read.clone(), schemas.into_iter().filter(|it| it.stream.app.is_none()));
        options.columns.retain(|rename| schemas.clone().any(|schema| rename.is_for(schema)));
        options
    }

    /// Passes all results to `sink`, as they come, and in the end the engine to `last`.
    pub fn run(
        &self,
        app: &App,
        live: bool,
        mut sink: impl FnMut(&Events) -> anyhow::Result<()>,
        last: impl FnOnce(&LocalRun) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if app.connectors().len() > 0 {
            warn(format_args!(
                "only a cluster serves `@source` and `@sink`: here events come from --input, and none is sent"
            ));
        }
        // What `#log()` writes.
        let lines = tracing_subscriber::fmt().without_time().with_target(false).with_writer(std::io::stderr);
        lines.log_internal_errors(false).try_init().ok();
        let (tables, events) = self.read_tables(app)?;
        let mut inputs =
            Inputs::open(&events, Streams::new(app.streams()), &self.read_options_for(app.streams()))?;
        let mut run = LocalRun::with_config(app, Config { ordered: true, limits: self.limits.limits() });
        run.load_tables(tables);
        let mut progress = Progress::new(!std::io::IsTerminal::is_terminal(&std::io::stdout()));
        let (mut timeless, mut has_failed) = (0, false);
        let mut deliver = |run: &mut LocalRun| {
            for failure in run.take_failures() {
                say(format_args!("error: {}", printable(&failure)));
                has_failed = true;
            }
            sink(&run.engine.take_output().events)
        };
        while let Some(EventChunk { mut events, clock }) =
            inputs.next(if live { LIVE_TICK } else { FOR_EVER })?
        {
            if live {
                let now = jiff::Timestamp::now().as_millisecond();
                events.fill_times(now);
                run.engine.advance(now);
                run.engine.push(&events, Arrival::At(now), &[]);
            } else {
                timeless +=
                    events.batches().iter().flat_map(|batch| batch.ts()).filter(|&&ts| ts == NO_TIME).count();
                run.engine.push(&events, Arrival::AtTs, &[]);
                clock.into_iter().for_each(|ts| run.engine.advance_all(ts));
            }
            deliver(&mut run)?;
            progress.add(events.len());
        }
        if self.flush {
            run.engine.flush();
            deliver(&mut run)?;
        }
        if timeless > 0 && app.depends_on_time() {
            let rows = counted(timeless, "row");
            warn(format_args!(
                "{rows} had no time and did not move the clock; give --time COLUMN, or --live"
            ));
        }
        if let late @ 1.. = run.engine.late_events() {
            let events = counted(late, "event");
            warn(format_args!(
                "{events} came with a time that had passed, and counted as happening at the present"
            ));
        }
        last(&run)?;
        inputs.finish()?;
        ensure!(!has_failed, Reported);
        Ok(())
    }
}

/// The streams that an app's queries write to.
pub(super) fn written_streams(app: &App) -> Vec<&Schema> {
    let targets = app.units().iter().flat_map(|unit| &unit.queries).map(|query| &query.target.schema.stream);
    let targets: foldhash::HashSet<_> = targets.collect();
    app.streams().iter().map(|schema| &**schema).filter(|schema| targets.contains(&schema.stream)).collect()
}

#[derive(clap::Args)]
#[command(mut_args = unless_replaying)]
pub(super) struct Run {
    /// Run the apps and events of a file from `dunlin export`, for the results that the cluster gave
    #[arg(long, value_name = "FILE", conflicts_with_all = ["app", "input", "live", "flush"])]
    replay: Option<PathBuf>,
    /// Also print the streams between the app's queries
    #[arg(long)]
    all: bool,
    /// Print this stream alone
    #[arg(long, conflicts_with = "all")]
    stream: Option<String>,
    /// In place of the results, print what this query finds in a table, window or aggregation at the end
    #[arg(long, value_name = "QUERY", conflicts_with_all = ["all", "stream", "replay"])]
    lookup: Option<String>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    /// Go by the wall clock, and not by the events' times
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    job: Job,
}

fn unless_replaying(arg: clap::Arg) -> clap::Arg {
    if arg.is_required_set() { arg.required(false).required_unless_present("replay") } else { arg }
}

impl Run {
    pub fn run(self) -> anyhow::Result<()> {
        if let Some(path) = &self.replay {
            let is_wanted =
                |schema: &Schema| self.stream.as_ref().is_none_or(|name| *schema.stream.name == **name);
            return super::replay::run(path, Presenter::new(self.format), is_wanted);
        }
        let app = self.job.compile()?;
        if let Some(query) = &self.lookup {
            return self.look_up(&app, query);
        }
        let has_sink = |schema: &Schema| app.connectors().any(|it| !it.is_source() && *it.stream == *schema);
        let is_wanted = |schema: &Schema| match &self.stream {
            Some(name) => *schema.stream.name == **name,
            None => self.all || !app.is_intermediate(&schema.stream) || has_sink(schema),
        };
        let written = written_streams(&app);
        let names = || {
            printable(&written.iter().take(10).map(|s| &*s.stream.name).collect::<Vec<_>>().join(", "))
                .into_owned()
        };
        match (written.iter().filter(|schema| is_wanted(schema)).count(), &self.stream) {
            (0, Some(name)) => bail!("no query writes to {}; the app has {}", quote(name), names()),
            (2.., _) if self.format == OutputFormat::Csv => {
                bail!("CSV holds one stream; choose among {} with --stream", names())
            }
            _ => {}
        }
        let mut presenter = Presenter::new(self.format);
        let show = |results: &Events| {
            write_in_pieces(results, is_wanted, |_| None, |lines| print(presenter.present(lines)?))
        };
        self.job.run(&app, self.live, show, |_| Ok(()))
    }

    fn look_up(&self, app: &App, query: &str) -> anyhow::Result<()> {
        let on_shared =
            |loaded: &[TableRows]| request_on_shared_table(query, (app.shared_tables(), loaded), 0);
        let unit = on_shared(&[])?.is_none().then(|| unit_that_answers(app, query)).transpose()?;
        let answer = |run: &LocalRun| {
            let rows = match unit {
                Some(unit) => run.engine.request(UnitId(unit as u64), query)?.into(),
                None => on_shared(&run.tables)?.map(Events::from).unwrap_or_default(),
            };
            let mut presenter = Presenter::new(self.format);
            write_in_pieces(&rows, |_| true, |_| None, |lines| print(presenter.present(lines)?))
        };
        self.job.run(app, self.live, |_| Ok(()), answer)
    }
}

#[derive(clap::Args)]
pub(super) struct Check {
    #[arg(value_name = "APP.siddhi", required = true)]
    apps: Vec<PathBuf>,
    #[command(flatten)]
    stores: StoreFlag,
}

fn with_sound_mappings(app: App) -> anyhow::Result<App> {
    for connector in app.connectors() {
        read_options(connector).with_context(|| format!("connector {}", quote(&connector.name)))?;
    }
    Ok(app)
}

impl Check {
    pub fn run(self) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for path in &self.apps {
            match AppText::read(path)?
                .compile(Options::default(), self.stores.local_stores)
                .and_then(with_sound_mappings)
            {
                Ok(app) => {
                    let queries =
                        counted(app.units().iter().map(|unit| unit.queries.len()).sum::<usize>(), "query");
                    let units = counted(app.split_unit_count(), "unit");
                    say(format_args!("{} is sound: {queries} in {units}", printable(app.name())));
                    for connector in app.connectors() {
                        say(format_args!(
                            "  {} {}",
                            printable(&connector.name),
                            printable(&describe(connector))
                        ));
                    }
                    super::visits::notes(&app).iter().for_each(|note| say(format_args!("  {note}")));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}
