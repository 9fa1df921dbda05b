//! `dunlin tail`

use super::remote::Remote;
use super::terminal::print;
use crate::api::Position;
use crate::client::{Reading, Subscription};
use crate::format::{OutputFormat, Presenter};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The app need only be named if several have a stream of this name
    #[arg(value_name = "[APP/]STREAM")]
    stream: String,
    /// Where to start; a TIME is ISO 8601, or a duration back from now such as 2h [default: end, or start with
    /// --no-follow]
    #[arg(long, value_name = "start|end|OFFSET|TIME")]
    from: Option<Position>,
    /// Only the rows for which this holds, such as 'user == "ann"'
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    condition: Option<String>,
    /// Wait until the queries have caught up with what has been sent, and then exit
    #[arg(long)]
    no_follow: bool,
    /// Also print the results that a cut-off peer works out from its spool
    #[arg(long)]
    tentative: bool,
    /// Which of its feeds to read, if the stream is spread over several
    #[arg(long, value_name = "NAME")]
    feed: Option<String>,
    /// How events are printed
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let (app, stream) =
            self.stream.rsplit_once('/').map_or((None, &*self.stream), |(app, name)| (Some(app), name));
        let mut reading =
            if self.no_follow { Reading::whole(app, stream) } else { Reading::live(app, stream) };
        match self.from {
            Some(Position::InLog(from)) => reading.from = from,
            Some(Position::Time(_, text)) => reading.from_time = Some(text),
            None => {}
        }
        (reading.tentative, reading.feed, reading.condition) = (self.tentative, self.feed, self.condition);
        let mut subscription = Subscription::open(self.remote.client()?, reading)?;
        let mut presenter = Presenter::new(self.format);
        while let Some(lines) = subscription.next_lines()? {
            print(presenter.present(&lines)?)?;
        }
        Ok(())
    }
}
