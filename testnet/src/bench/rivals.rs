//! Builds and runs the drivers of other engines, in `testnet/rivals`, from their published packages.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};

use crate::workload::Kind;

/// Carried in the binary, so that it also works outside a checkout.
const PROJECT: [(&str, &str); 9] = [
    ("pom.xml", include_str!("../../rivals/pom.xml")),
    ("src/Bench.java", include_str!("../../rivals/src/Bench.java")),
    ("src/Esper.java", include_str!("../../rivals/src/Esper.java")),
    ("src/EsperFamily.java", include_str!("../../rivals/src/EsperFamily.java")),
    ("src/EsperQuery.java", include_str!("../../rivals/src/EsperQuery.java")),
    ("src/Flink.java", include_str!("../../rivals/src/Flink.java")),
    ("src/Siddhi.java", include_str!("../../rivals/src/Siddhi.java")),
    ("rsigma/Cargo.toml", include_str!("../../rivals/rsigma/Cargo.toml")),
    ("rsigma/src/main.rs", include_str!("../../rivals/rsigma/src/main.rs")),
];
const GAVE_UP: i32 = 3;
/// The heap is touched beforehand. One that grows during the laps makes the engines five times slower on a
/// virtual machine, where fresh pages are dear. So are misses of the TLB, hence the huge pages, which only
/// Java for Linux knows.
const JAVA_FLAGS: [&str; 8] = [
    "-XX:+UseParallelGC",
    "-Xms3g",
    "-Xmx6g",
    "-Xmn512m",
    "-XX:+AlwaysPreTouch",
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UseTransparentHugePages",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Rival {
    Siddhi,
    Esper,
    Flink,
    Rsigma,
}

impl Rival {
    /// Whether its driver has a translation of the workload.
    pub fn runs(self, kind: Kind) -> bool {
        match self {
            Rival::Siddhi => !kind.is_family() && kind != Kind::Signatures,
            Rival::Esper => !matches!(kind, Kind::Mixed | Kind::Sensors | Kind::Logins | Kind::Signatures),
            Rival::Flink => kind == Kind::Pattern,
            Rival::Rsigma => kind == Kind::Signatures,
        }
    }
}

impl fmt::Display for Rival {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

pub struct Driver {
    pub rival: Rival,
    folder: PathBuf,
    /// The program that runs the driver, and its arguments but for the workload.
    program: &'static str,
    arguments: Vec<String>,
}

pub struct RivalFigures {
    pub events_per_second: f64,
    /// How many of the events it got through in its time, and their results.
    pub events: usize,
    pub results: u64,
    /// What else the driver has to say.
    pub notes: Vec<String>,
}

impl Driver {
    pub fn build(rival: Rival, scratch: &Path) -> anyhow::Result<Self> {
        let folder = scratch.join(rival.to_string());
        std::fs::create_dir_all(folder.join("src"))?;
        std::fs::create_dir_all(folder.join("rsigma/src"))?;
        PROJECT.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
        if rival == Rival::Rsigma {
            Self::with_cargo(rival, folder.join("rsigma"))
        } else {
            Self::with_maven(rival, folder)
        }
    }

    fn with_cargo(rival: Rival, folder: PathBuf) -> anyhow::Result<Self> {
        let mut cargo = Command::new("cargo");
        let output = cargo
            .current_dir(&folder)
            .args(["build", "--release", "--quiet"])
            .output()
            .context("cannot run Cargo")?;
        if !output.status.success() {
            bail!("{}", String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("Cargo failed"));
        }
        let arguments = ["run", "--release", "--quiet", "--"].map(String::from).into();
        Ok(Self { rival, folder, program: "cargo", arguments })
    }

    fn with_maven(rival: Rival, folder: PathBuf) -> anyhow::Result<Self> {
        let mut maven = Command::new("mvn");
        maven.current_dir(&folder).args([
            "-q",
            "-B",
            &format!("-P{rival}"),
            "compile",
            "dependency:build-classpath",
        ]);
        let output = maven.output().context("cannot run Maven")?;
        if !output.status.success() {
            bail!("{}", String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or("Maven failed"));
        }
        let classpath = format!("target/classes:{}", std::fs::read_to_string(folder.join("classpath"))?);
        let arguments =
            JAVA_FLAGS.into_iter().chain(["-cp", &classpath, &rival.to_string()]).map(String::from).collect();
        Ok(Self { rival, folder, program: "java", arguments })
    }

    /// `workload` is a folder that `Workload::write` has filled. The inner error says why it is beyond the engine.
    pub fn measure(&self, workload: &Path) -> anyhow::Result<Result<RivalFigures, String>> {
        let mut driver = Command::new(self.program);
        driver.current_dir(&self.folder).args(&self.arguments).arg(workload);
        let output = driver.output().with_context(|| format!("cannot run {}", self.program))?;
        let (said, errors) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let last_line = said.lines().last().unwrap_or_default();
        match last_line.split(' ').collect::<Vec<_>>()[..] {
            [rate, events, results] if output.status.success() => Ok(Ok(RivalFigures {
                events_per_second: rate.parse()?,
                events: events.parse()?,
                results: results.parse()?,
                notes: said
                    .lines()
                    .filter_map(|line| line.strip_prefix("note: "))
                    .map(String::from)
                    .collect(),
            })),
            _ if output.status.code() == Some(GAVE_UP) => Ok(Err(last_line.into())),
            _ => {
                let is_cause = |line: &&str| line.starts_with("Exception") || line.starts_with("Error");
                bail!("{}", errors.lines().find(is_cause).unwrap_or(last_line))
            }
        }
    }
}
