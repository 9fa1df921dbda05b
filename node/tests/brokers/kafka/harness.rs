//! Kafka's brokers, and its own Java clients as the other end.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::brokers::Server;
use crate::connectors::eventually;

fn java(main: &str) -> Command {
    let jars = std::env::var("KAFKA_JARS").expect("KAFKA_JARS names the folder with Kafka's jars");
    let mut command = Command::new("java");
    command.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &format!("{jars}/*")]);
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", main]);
    command
}

/// Runs `Driver.java`, which ends when this is dropped.
pub struct Driver(Mutex<(Child, BufReader<ChildStdout>)>);

impl Driver {
    pub fn new(server: SocketAddr) -> Self {
        let mut command = java(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/brokers/kafka/Driver.java"));
        command.arg(server.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().expect("Java is installed");
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(Mutex::new((child, answers)))
    }

    pub fn attempt(&self, command: &Value) -> Value {
        let ((child, answers), mut line) = (&mut *self.0.lock().unwrap(), String::new());
        child.stdin.as_ref().unwrap().write_all(format!("{command}\n").as_bytes()).unwrap();
        answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("Driver.java compiles, which takes a JDK")
    }

    #[track_caller]
    pub fn ask(&self, command: Value) -> Value {
        let mut answer = self.attempt(&command);
        assert!(answer["error"].is_null(), "{answer}");
        answer["ok"].take()
    }

    /// Writes a broker's settings, and prepares its folder.
    pub fn format(&self, server: &Server, settings: &str, flags: &[String]) {
        let folder = server.desk.path().display();
        server.desk.write("settings", format!("{settings}\nlog.dirs={folder}/data"));
        let usual =
            ["format", "-t", "AAAAAAAAAAAAAAAAAAAAdw", "-c", &format!("{folder}/settings")].map(String::from);
        assert_eq!(self.ask(json!({"do": "format", "with": ([&usual, flags].concat())})), 0);
    }

    pub fn await_brokers(&self, count: usize) {
        eventually(
            || self.attempt(&json!({"do": "brokers"}))["ok"].to_string(),
            |seen| seen == count.to_string(),
        );
    }

    pub fn create(&self, topic: &str, partitions: usize, settings: Value) {
        self.ask(json!({"do": "create", "topic": topic, "partitions": partitions, "settings": settings}));
    }

    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Value>) -> Value {
        self.produce_with(json!({}), "", topic, records)
    }

    /// Returns the partition of each record. `steps` are those of a transaction.
    pub fn produce_with(
        &self,
        settings: Value,
        steps: &str,
        topic: &str,
        records: impl IntoIterator<Item = Value>,
    ) -> Value {
        let records = Value::from_iter(records);
        self.ask(json!({"do": "produce", "topic": topic, "settings": settings, "steps": steps, "records": records}))
    }

    /// Waits until the topic has so many records, and returns all that it has as lines.
    pub fn await_records(&self, topic: &str, count: usize) -> String {
        let observe = || {
            let records = self.ask(json!({"do": "consume", "topic": topic}));
            records.as_array().unwrap().iter().map(|record| format!("{record}\n")).collect()
        };
        eventually(observe, |lines| lines.lines().count() >= count)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let (child, _) = self.0.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        child.kill().and_then(|()| child.wait()).ok();
    }
}

pub fn start_broker(server: &mut Server) {
    let mut command = java("kafka.Kafka");
    command.arg("settings");
    server.start(command);
}

/// A record for the driver.
pub fn record(partition: usize, value: impl AsRef<[u8]>) -> Value {
    json!({"partition": partition, "value": String::from_iter(value.as_ref().iter().map(|&byte| char::from(byte)))})
}

pub fn numbered(partition: usize, numbers: impl IntoIterator<Item = usize>) -> Vec<Value> {
    numbers.into_iter().map(|n| record(partition, format!("{{\"n\":{n}}}"))).collect()
}

/// The values of records from [`Driver::await_records`], as lines.
pub fn values(records: &str) -> String {
    let value =
        |line| format!("{}\n", serde_json::from_str::<Value>(line).unwrap()["value"].as_str().unwrap());
    records.lines().map(value).collect()
}
