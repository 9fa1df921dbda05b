//! The console on both sides of a partition. Only the testnet's peers have links that can be cut.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::browser::Browser;
use crate::support::{APP, BINARY, Desk};

/// Three peers at the testnet's prompt. They end with their input.
struct Testnet {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Testnet {
    fn start() -> Self {
        let mut command = Command::new(Path::new(BINARY).with_file_name("dunlin-testnet"));
        command.args(["up", "--rate", "0"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().expect("the testnet has been built");
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn next_address(&mut self) -> SocketAddr {
        self.lines.find_map(|line| line.unwrap().split_once(" is up on ")?.1.parse().ok()).unwrap()
    }

    fn take(&mut self, step: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{step}").unwrap();
    }
}

impl Drop for Testnet {
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}

#[test]
#[ignore = "needs Chromium, chromedriver and dunlin-testnet"]
fn each_side_says_whom_it_cannot_reach_and_tentative_results_give_way_to_committed_ones() {
    let mut testnet = Testnet::start();
    let [n1, _, n3] = [(); 3].map(|()| testnet.next_address());
    let desk = Desk::with(&[]);
    desk.pipe(&format!("submit - --name shop --peer {n3}"), APP).succeeds();
    let browser = Browser::open();
    browser.visit(n1, "cluster");
    browser.until("return document.querySelector('#feeds .good')?.innerText === arguments[0]", "protected");
    let is_whole = "return !document.querySelector('#reach').checkVisibility() && document.querySelector('#contact .good') !== null";

    // Gossip goes round this cut, and n1 is no party to it.
    desk.run(&format!("move shop/dear n2 --peer {n1}")).succeeds();
    testnet.take("cut n2 > n3");
    browser.sees("#reach", "no link");
    assert!(!browser.text_of("#peers").unwrap().contains("down"));
    browser.visit(n3, "queries/shop/dear");
    browser.sees("#query-notices", "no link to n2, which runs the query");
    testnet.take("heal");
    browser.sees("#funnel", "Reached select");
    browser.visit(n1, "cluster");
    browser.until(is_whole, "");

    testnet.take("partition n3");
    browser.sees("#warnings", "n1, n2 cannot reach n3");
    browser.sees("#reach", "n1\tno link\nn2\tno link");
    browser.visit(n3, "cluster");
    browser.sees("#warnings", "n3 cannot reach n1, n2");
    browser.sees("#contact", "cut off");

    browser.go("streams//Trades");
    browser.enter("#rows", r#"{"symbol":"APART","price":150}"#);
    browser.click("#send");
    browser.sees("#sent", "1 spooled");
    browser.go("streams/shop/Dear");
    browser.sees("#tentative", "APART\t150.0\tdear");
    browser.sees("#contact", "cut off");
    assert!(!browser.text_of("#tail").unwrap().contains("APART"));
    browser.go("queries/shop/dear");
    browser.sees("#query-text", "insert into Dear");
    browser.sees("#query-notices", "these figures may be old");
    browser.sees("#contact", "cut off");

    browser.go("streams/shop/Dear");
    testnet.take("heal");
    browser.sees("#tail", "APART\t150.0\tdear");
    browser.until("return !document.querySelector('#tentative').checkVisibility()", "");
    browser.go("cluster");
    browser.until(is_whole, "");
}
