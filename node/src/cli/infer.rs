//! `dunlin infer`

use anyhow::Context;

use super::inputs::{self, InputName};
use super::terminal::print;
use crate::format::{Encoding, infer};

#[derive(clap::Args)]
pub(super) struct Args {
    /// JSON or a table; - is standard input
    #[arg(value_name = "[STREAM=]FILE")]
    file: InputName,
    /// The encoding of a file that has no byte-order mark [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let InputName { stream, path } = &self.file;
        let stem = path.file_prefix().filter(|&stem| stem != "-").map(|stem| stem.to_string_lossy());
        let name = stream.as_deref().or(stem.as_deref()).unwrap_or("Events");
        let definitions =
            inputs::open(path).map_err(Into::into).and_then(|file| infer(file, name, self.encoding));
        print(definitions.with_context(|| format!("cannot read {}", inputs::label(path)))?)
    }
}
