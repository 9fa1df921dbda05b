//! The front end, through its public API.

mod diagnostics;
mod fingerprints;
mod robustness;
mod splitting;
mod units;

use dunlin_query::{App, Diagnostics, Options, compile};

const TRADES: &str = "define stream Trades (symbol string, price double, volume int);\n";

fn try_compile(queries: &str) -> Result<App, Diagnostics> {
    compile(&format!("{TRADES}{queries}"), &Options::default())
}

fn app(queries: &str) -> App {
    try_compile(queries).unwrap_or_else(|errors| panic!("{errors}"))
}
