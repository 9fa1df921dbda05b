//! The recipes in `docs/cookbook.md`, on random events of several keys, against plain computations.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::harness::{compile, pick, run_every_way};

const COOKBOOK: &str = include_str!("../../../../docs/cookbook.md");
/// Wednesday, 27 March 2024, 0:00 UTC.
const START: i64 = 1_711_497_600_000;
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// It is sent both as a login and as a reading. All places lie on the equator.
struct Event {
    ts: i64,
    key: &'static str,
    address: String,
    ok: bool,
    lon: f64,
    value: f64,
    /// Its network is listed just after it.
    is_threat: bool,
}

impl Event {
    fn network(&self) -> String {
        format!("{}.0/24", self.address.rsplit_once('.').unwrap().0)
    }

    fn lines(&self) -> Vec<Json> {
        let Self { ts, key, address, ok, lon, value, is_threat } = self;
        let login = json!({"user": key, "address": address, "ok": ok, "lat": 0.0, "lon": lon});
        let events = [("Logins", login), ("Readings", json!({"sensor": key, "value": value}))];
        let threat = is_threat.then(|| ("Threats", json!({"network": self.network()})));
        let line = |(stream, event)| json!({"stream": stream, "ts": ts, "event": event});
        events.into_iter().chain(threat).map(line).collect()
    }
}

/// Steps are whole multiples of `step`, so that events often lie on a window's edge.
fn events(seed: u64, step: i64) -> Vec<Event> {
    let (mut random, mut ts) = (Rng::with_seed(seed), START);
    let event = |_| {
        ts += step * random.i64(1..4);
        Event {
            ts,
            key: pick(&mut random, &["ann", "bo", "cy", "di"]),
            address: format!("10.0.{}.{}", random.u8(..2), random.u8(..2)),
            ok: random.u8(..3) == 0,
            lon: 0.1 * f64::from(random.u8(..4)),
            value: f64::from(10 * random.u8(4..10)),
            is_threat: random.u8(..100) == 0,
        }
    };
    (0..300).map(event).collect()
}

/// The time and the key of the alert that an event causes, given all events and its place among them.
type Plain = fn(&[Event], usize) -> Option<(i64, String)>;

fn alert(event: &Event, is_due: bool) -> Option<(i64, String)> {
    is_due.then(|| (event.ts, event.key.to_owned()))
}

/// The earlier events of the same key, the latest first.
fn before(all: &[Event], at: usize) -> impl Iterator<Item = &Event> {
    all[..at].iter().rev().filter(move |it| it.key == all[at].key)
}

const RECIPES: [(&str, i64, Plain); 10] = [
    ("Brute force, then success", 2000, |all, at| {
        let last: Vec<_> = before(all, at).take(3).take_while(|it| !it.ok).collect();
        alert(&all[at], all[at].ok && last.len() == 3 && all[at].ts - last[2].ts <= MINUTE)
    }),
    ("Spraying", 2000, |all, at| {
        let now = &all[at];
        let recent =
            all[..=at].iter().filter(|it| !it.ok && it.address == now.address && now.ts - it.ts < MINUTE);
        let users: std::collections::BTreeSet<_> = recent.map(|it| it.key).collect();
        (!now.ok && users.len() >= 3).then(|| (now.ts, now.address.clone()))
    }),
    ("First seen", 2000, |all, at| {
        alert(&all[at], all[at].ok && !before(all, at).any(|it| it.ok && it.address == all[at].address))
    }),
    ("Impossible travel", 2000, |all, at| {
        let (now, last) = (&all[at], before(all, at).find(|it| it.ok)?);
        alert(now, now.ok && (now.lon - last.lon).abs() * 111_195.0 > 0.3 * (now.ts - last.ts) as f64)
    }),
    ("A threat list", 2000, |all, at| {
        let is_listed = all[..at].iter().any(|it| it.is_threat && it.network() == all[at].network());
        is_listed.then(|| (all[at].ts, all[at].address.clone()))
    }),
    ("Business hours", HOUR / 4, |all, at| {
        let hours = (all[at].ts - START) / HOUR;
        // Summer time began on the Sunday at 1:00 UTC.
        let local = hours + if hours > 4 * 24 { 2 } else { 1 };
        alert(&all[at], !(8..18).contains(&(local % 24)) || [3, 4].contains(&(local / 24 % 7)))
    }),
    ("Suppression", 2000, |all, at| {
        let hot = all[..=at].iter().filter(|it| it.key == all[at].key && it.value > 80.0);
        let last_alert = hot.fold(0, |last, it| if it.ts - last >= MINUTE { it.ts } else { last });
        alert(&all[at], last_alert == all[at].ts)
    }),
    ("Once, until it has been calm", 2000, |all, at| {
        let was_hot = before(all, at).any(|it| it.value > 80.0 && all[at].ts - it.ts < MINUTE);
        alert(&all[at], all[at].value > 80.0 && !was_hot)
    }),
    ("Hysteresis", 2000, |all, at| {
        let is_on =
            before(all, at).find(|it| !(60.0..=80.0).contains(&it.value)).is_some_and(|it| it.value > 80.0);
        alert(&all[at], if is_on { all[at].value < 60.0 } else { all[at].value > 80.0 })
    }),
    ("A missing heartbeat", 2000, |all, at| {
        let (key, end) = (all[at].key, all[at].ts + MINUTE / 2);
        (!all[at + 1..].iter().any(|it| it.key == key && it.ts < end)).then(|| (end, key.to_owned()))
    }),
];

#[test]
fn every_recipe_gives_what_a_plain_computation_does() {
    let code = |section: &'static str| section.split("```").nth(1).unwrap().strip_prefix("sql").unwrap();
    let sections: Vec<_> = COOKBOOK.split("\n## ").collect();
    assert_eq!(sections.len(), 1 + RECIPES.len());
    for (section, (title, step, plain)) in sections[1..].iter().zip(RECIPES) {
        assert!(section.starts_with(title), "{title}");
        let (app, mut alerts) = (compile(&[code(sections[0]), code(section)].concat()), 0);
        let key = &app.streams().iter().find(|it| &*it.stream.name == "Alerts").unwrap().attributes[0].name;
        for seed in 0..5 {
            let all = events(seed, step);
            let end = json!({"ts": all[all.len() - 1].ts + HOUR});
            let input: Vec<_> = all.iter().flat_map(Event::lines).chain([end]).collect();
            let results = run_every_way(&app, &input).unwrap();
            let entry =
                |it: &Json| (it["ts"].as_i64().unwrap(), it["event"][&**key].as_str().unwrap().to_owned());
            let got: Vec<_> = results.iter().filter(|it| it["stream"] == "Alerts").map(entry).collect();
            assert_eq!(
                got,
                (0..all.len()).filter_map(|at| plain(&all, at)).collect::<Vec<_>>(),
                "{title}, seed {seed}"
            );
            alerts += got.len();
        }
        assert!((50..1400).contains(&alerts), "{title}: {alerts}");
    }
}
