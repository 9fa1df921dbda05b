//! A headless Chromium, driven over WebDriver.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use dunlin::supervise::{free_address, wait_until};
use serde_json::{Value, json};

use crate::peer::Peer;

pub const PATIENCE: Duration = Duration::from_secs(60);
/// WebDriver's codes for keys.
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
const TAB: &str = "\u{e004}";

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    session: String,
}

impl Browser {
    pub fn open() -> Self {
        let address = free_address().unwrap();
        let mut command = Command::new("chromedriver");
        let driver = command.arg(format!("--port={}", address.port())).stdout(Stdio::null()).spawn().unwrap();
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        let mut browser = Self { driver, agent, session: format!("http://{address}/session") };
        wait_until("the driver listens", PATIENCE, || Ok(std::net::TcpStream::connect(address).is_ok()))
            .unwrap();

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1200,800";
        let mut flags: Vec<_> = quiet.split_whitespace().collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium does not start as root with its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes = json!({"acceptInsecureCerts": true, "goog:chromeOptions": {"args": flags}});
        let id =
            browser.post("", json!({"capabilities": {"alwaysMatch": wishes}})).unwrap()["sessionId"].clone();
        browser.session += &format!("/{}", id.as_str().unwrap());
        browser
    }

    pub fn at(peer: &Peer, place: &str) -> Self {
        let browser = Self::open();
        browser.visit(peer.process.address, place);
        browser
    }

    pub fn visit(&self, address: SocketAddr, place: &str) {
        self.post("/url", json!({"url": format!("http://{address}/#{place}")})).unwrap();
    }

    pub fn post(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        let mut response = self.agent.post(format!("{}{path}", self.session)).send(body.to_string())?;
        let answer: Value = serde_json::from_str(&response.body_mut().read_to_string()?)?;
        anyhow::ensure!(response.status().is_success(), "{path}: {}", answer["value"]["message"]);
        Ok(answer["value"].clone())
    }

    /// Does something to an element, as soon as it is there and will take it.
    fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = || {
            let found = self.post("/element", json!({"using": "css selector", "value": selector}))?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
            self.post(&format!("/element/{id}/{action}"), body.clone())
        };
        wait_until(&format!("{selector} takes a {action}"), PATIENCE, || Ok(attempt().is_ok())).unwrap();
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    pub fn enter(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    /// The second click comes late enough for the peer to have answered the first.
    pub fn double_click(&self, selector: &str) {
        self.until("return document.querySelector(arguments[0]).checkVisibility()", selector);
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).unwrap();
        let (down, up) =
            (json!({"type": "pointerDown", "button": 0}), json!({"type": "pointerUp", "button": 0}));
        let arrive = json!({"type": "pointerMove", "origin": found, "x": 0, "y": 0});
        let steps = json!([arrive, down, up, {"type": "pause", "duration": 100}, down, up]);
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}))
            .unwrap();
    }

    /// Types into whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}),
        )
        .unwrap();
    }

    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        self.until("return document.querySelector(arguments[0])?.checkVisibility()", selector);
        let has_focus = || self.run("return document.activeElement.matches(arguments[0])", selector) == true;
        let is_reached = has_focus() || (0..100).map(|_| self.press(TAB)).any(|()| has_focus());
        assert!(is_reached, "the Tab key does not lead to {selector}");
    }

    pub fn run(&self, script: &str, argument: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": [argument]})).unwrap()
    }

    pub fn go(&self, place: &str) {
        self.run("location.hash = arguments[0]", place);
    }

    pub fn text_of(&self, selector: &str) -> Option<String> {
        self.run("return document.querySelector(arguments[0])?.innerText", selector)
            .as_str()
            .map(String::from)
    }

    pub fn is_visible(&self, selector: &str) -> bool {
        self.run("return document.querySelector(arguments[0]).checkVisibility()", selector) == true
    }

    /// Waits until the script returns true.
    #[track_caller]
    pub fn until(&self, script: &str, argument: &str) {
        let outcome = wait_until(&format!("{script} for {argument:?}"), PATIENCE, || {
            Ok(self.run(script, argument) == true)
        });
        assert!(outcome.is_ok(), "{outcome:?}\n{}", self.text_of("body").unwrap_or_default());
    }

    #[track_caller]
    pub fn edits(&self, text: &str) {
        self.until("return document.querySelector('#app-text').value === arguments[0]", text);
    }

    /// The dialog keeps its text when it closes, so this waits for an open one.
    #[track_caller]
    pub fn is_asked(&self, wanted: &str) {
        self.sees("#dialog[open]", wanted);
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, wanted: &str) {
        let shows = || Ok(self.text_of(selector).is_some_and(|text| text.contains(wanted)));
        let outcome = wait_until(&format!("{selector} shows {wanted:?}"), PATIENCE, shows);
        assert!(outcome.is_ok(), "{outcome:?}\n{}", self.text_of("body").unwrap_or_default());
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.agent.delete(&self.session).call().ok();
        self.driver.kill().and_then(|()| self.driver.wait()).ok();
    }
}
