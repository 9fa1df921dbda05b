//! `dunlin-testnet differential`: random apps and inputs, through Dunlin and through the real Siddhi.

mod compare;
mod faults;
mod grammar;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use clap::builder::PossibleValuesParser;
use dunlin::cli::terminal::print;
use serde_json::Value as Json;

use compare::Verdict;

/// Carried in the binary, so that it also works outside a checkout.
const PROJECT: [(&str, &str); 2] = [
    ("pom.xml", include_str!("../../oracle/pom.xml")),
    ("Oracle.java", include_str!("../../oracle/Oracle.java")),
];
/// Of each family, the differences with the shortest inputs are shown, and one case without an answer.
const DIFFERENCES_SHOWN: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    #[arg(value_parser = PossibleValuesParser::new(grammar::FAMILIES))]
    families: Vec<String>,
    #[arg(long, value_name = "N", default_value_t = 6_300)]
    cases: u32,
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Write the cases that differ here, in the form of the engine's conformance cases
    #[arg(long, value_name = "FILE")]
    keep: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let is_chosen =
            |family: &&str| self.families.is_empty() || self.families.iter().any(|one| one == family);
        let families: Vec<_> = grammar::FAMILIES.into_iter().filter(is_chosen).collect();
        let seeds = (0..self.cases).map(|case| u64::from(self.seed) << 32 | u64::from(case));
        let cases: String = seeds
            .zip(families.iter().cycle())
            .map(|(seed, family)| format!("{}\n", grammar::case(family, seed)))
            .collect();
        let answered = ask_siddhi(&cases, tempfile::tempdir()?.path())?;
        ensure!(answered.len() == self.cases as usize, "Siddhi answered only {} cases", answered.len());

        print(format!(
            "{:12}{:>8}{:>10}{:>11}{:>16}{:>11}\n",
            "FAMILY", "SAME", "RESULTS", "NO ANSWER", "SIDDHI'S FAULT", "DIFFERENT"
        ))?;
        let (mut kept, mut compared, mut all_excused) = (String::new(), 0, 0);
        for (first, family) in families.iter().enumerate() {
            let (mut same, mut results, mut unanswered, mut different) = (0, 0, Vec::new(), Vec::new());
            let mut excused = 0;
            for case in answered.iter().skip(first).step_by(families.len()) {
                match compare::judge(case)? {
                    Verdict::Same(count) => (same, results) = (same + 1, results + count),
                    Verdict::NoAnswer(why) => unanswered.push((case, why)),
                    Verdict::SiddhisFault => excused += 1,
                    Verdict::Different(how) => different.push((case, how)),
                }
            }
            compared += same + excused + different.len();
            all_excused += excused;
            print(format!(
                "{family:12}{same:>8}{results:>10}{:>11}{excused:>16}{:>11}\n",
                unanswered.len(),
                different.len()
            ))?;
            different.sort_by_key(|(case, _)| case["input"].as_array().map(Vec::len));
            for (case, how) in different.iter().take(DIFFERENCES_SHOWN).chain(unanswered.first()) {
                let queries = case["app"].as_str().and_then(|app| app.lines().last()).unwrap_or_default();
                print(format!("  {}: {queries}\n    {how}\n", case["id"]))?;
            }
            kept.extend(different.iter().map(|(case, _)| format!("{case}\n")));
        }
        if let Some(path) = &self.keep {
            std::fs::write(path, &kept).with_context(|| format!("cannot write {}", path.display()))?;
        }
        ensure!(compared > 0, "Siddhi answered no case");
        ensure!(kept.is_empty(), "{} of {compared} cases differ", kept.lines().count());
        let note = format!(", {all_excused} of them up to where a known fault of Siddhi can show");
        print(format!(
            "All {compared} cases that Siddhi answered agree{}.\n",
            if all_excused > 0 { &note } else { "" }
        ))
    }
}

fn ask_siddhi(cases: &str, folder: &Path) -> anyhow::Result<Vec<Json>> {
    PROJECT
        .iter()
        .chain(&[("cases", cases)])
        .try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
    let steps: [(&str, &[&str]); 3] = [
        ("mvn", &["-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=lib"]),
        ("javac", &["-proc:none", "-cp", "lib/*", "Oracle.java"]),
        ("java", &["-XX:TieredStopAtLevel=1", "-cp", "lib/*:.", "Oracle", "cases", "answers"]),
    ];
    for (program, arguments) in steps {
        let output = Command::new(program).args(arguments).current_dir(folder).output();
        let output =
            output.with_context(|| format!("cannot run `{program}`; this takes Maven and Java 17"))?;
        let said =
            String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
        ensure!(output.status.success(), "`{program}` failed: {}", said.lines().next().unwrap_or_default());
    }
    let answers = std::fs::read_to_string(folder.join("answers"))?;
    Ok(answers.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}
