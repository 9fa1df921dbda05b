//! A rehearsal as one HTML page: a timeline of steps, peers and results, and then the account.

// Writing to a string cannot fail, so the results of `write!` are dropped.
use std::fmt::Write;

use dunlin_protocol::Timestamp;

use super::account::{Account, Finding};
use super::{PeerState, Rehearsal};
use crate::report::escape;
use crate::scenario::Who;

const LISTED_ROWS: usize = 1_000;
const LEFT: f64 = 70.0;
const WIDTH: f64 = 900.0;
const LANE: f64 = 30.0;
const BARS_HEIGHT: f64 = 90.0;
const BARS: usize = 100;
const STYLE: &str = "
:root { color-scheme: light dark }
body { max-width: 1000px; margin: 40px auto; padding: 0 20px; font: 15px/1.5 system-ui, sans-serif }
figure { margin: 0; overflow-x: auto } svg { width: 100%; min-width: 700px; font-size: 12px; fill: currentColor }
line { stroke: currentColor; stroke-dasharray: 2 3; opacity: .5 } rect { stroke: Canvas }
.up, .timely { --c: light-dark(#9fd4de, #1d6573) } .cut, .late { --c: light-dark(#f3c56b, #8a6410) }
.down { --c: light-dark(#d0d0d0, #4a4a4a) } .extra { --c: light-dark(#e58f8f, #a03d3d) }
rect { fill: var(--c) } span { background: var(--c); padding: 0 6px; border-radius: 3px; white-space: nowrap }
summary { cursor: pointer } li { font-family: ui-monospace, monospace; font-size: 13px; overflow-wrap: anywhere }
.steps li { font: inherit }
";

/// Maps times to places on the page.
struct Axis {
    start: Timestamp,
    end: Timestamp,
}

impl Axis {
    fn share(&self, at: Timestamp) -> f64 {
        ((at - self.start) as f64 / (self.end - self.start).max(1) as f64).clamp(0.0, 1.0)
    }

    fn x(&self, at: Timestamp) -> f64 {
        LEFT + WIDTH * self.share(at)
    }

    fn seconds(&self, at: Timestamp) -> f64 {
        (at - self.start) as f64 / 1000.0
    }
}

pub(super) fn render(rehearsal: &Rehearsal, account: &Account, verdict: &str) -> String {
    let times = || {
        let (looks, steps) = (rehearsal.looks.iter().map(|it| it.0), rehearsal.steps.iter().map(|it| it.0));
        looks.chain(steps).chain(account.committed.iter().map(|result| result.at))
    };
    let axis = Axis { start: times().min().unwrap_or_default(), end: times().max().unwrap_or_default() };
    let names: Vec<_> = rehearsal.apps.iter().map(|it| it.app.name()).collect();
    let title = escape(&format!("A rehearsal of {}", names.join(", ")));
    let mut html = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n<style>{STYLE}</style>\n\
         <h1>{title}</h1>\n<p>{}</p>\n<h2>Timeline</h2>\n<figure>{}</figure>\n\
         <p>A peer is <span class=\"up\">up</span>, <span class=\"cut\">cut off from most</span> or \
         <span class=\"down\">down</span>. Its number is the queries that it owns, and ✎ marks the log's writer. \
         A result is <span class=\"timely\">on time</span>, <span class=\"late\">late</span> or \
         <span class=\"extra\">extra</span>.</p>\n<ol class=\"steps\">\n",
        escape(verdict),
        timeline(rehearsal, account, &axis),
    );
    for (at, text) in &rehearsal.steps {
        _ = writeln!(html, "<li>{} at {:.1} s</li>", escape(text), axis.seconds(*at));
    }
    html += "</ol>\n<h2>Results</h2>\n";
    account.findings().iter().for_each(|finding| html += &listing(finding));
    html + "</html>\n"
}

fn listing(Finding { sentence, rows }: &Finding) -> String {
    if rows.is_empty() {
        return format!("<p>{}</p>\n", escape(sentence));
    }
    let mut html = format!("<details><summary>{}</summary><ul>\n", escape(sentence));
    rows.iter().take(LISTED_ROWS).for_each(|row| _ = writeln!(html, "<li>{}</li>", escape(row)));
    if rows.len() > LISTED_ROWS {
        _ = writeln!(html, "<li>and {} more</li>", rows.len() - LISTED_ROWS);
    }
    html + "</ul></details>\n"
}

fn timeline(rehearsal: &Rehearsal, account: &Account, axis: &Axis) -> String {
    let peers = rehearsal.looks.iter().map(|(_, peers)| peers.len()).max().unwrap_or_default();
    let floor = LANE * (peers + 1) as f64 + BARS_HEIGHT + 10.0;
    let mut svg = format!(
        "<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Peers and results over time\">\n",
        LEFT + WIDTH + 20.0,
        floor + 20.0
    );
    (0..peers).for_each(|peer| svg += &lane(rehearsal, peer, axis));
    svg += &bars(account, axis, floor);
    for (number, (at, text)) in rehearsal.steps.iter().enumerate() {
        // Steps often come in the same instant, so their numbers take turns between two heights.
        let (x, y) = (axis.x(*at), 11 + 13 * (number % 2));
        _ = writeln!(
            svg,
            "<line x1=\"{x:.1}\" x2=\"{x:.1}\" y1=\"{LANE}\" y2=\"{floor}\"/>\
             <text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\"><title>{}</title>{}</text>",
            escape(text),
            number + 1
        );
    }
    for at in (0..=5).map(|tick| axis.start + (axis.end - axis.start) * tick / 5) {
        let (x, y, seconds) = (axis.x(at), floor + 16.0, axis.seconds(at));
        _ = writeln!(svg, "<text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\">{seconds:.1} s</text>");
    }
    svg + "<text y=\"18\">steps</text></svg>"
}

/// One block for each stretch in which the peer has looked the same.
fn lane(rehearsal: &Rehearsal, peer: usize, axis: &Axis) -> String {
    let y = LANE * (peer + 1) as f64;
    let mut svg = format!("<text y=\"{}\">{}</text>\n", y + 18.0, Who::Node(peer));
    let mut changes: Vec<_> =
        rehearsal.looks.iter().filter_map(|(at, peers)| Some((*at, *peers.get(peer)?))).collect();
    changes.dedup_by_key(|(_, view)| *view);
    let ends = changes.iter().skip(1).map(|&(at, _)| at).chain([axis.end]);
    for ((at, view), end) in changes.iter().zip(ends) {
        let class = match view.state {
            PeerState::Up => "up",
            PeerState::CutOff => "cut",
            PeerState::Down => "down",
        };
        let (x, width) = (axis.x(*at), axis.x(end) - axis.x(*at));
        let label = format!("{}{}", view.queries, if view.is_writer { " ✎" } else { "" });
        _ = writeln!(
            svg,
            "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"26\">\
             <title>{class}, {label}</title></rect>"
        );
        if width > 8.0 * label.chars().count() as f64 + 6.0 {
            _ = writeln!(svg, "<text x=\"{:.1}\" y=\"{}\">{label}</text>", x + 5.0, y + 18.0);
        }
    }
    svg
}

/// The results by when they were committed.
fn bars(account: &Account, axis: &Axis, floor: f64) -> String {
    let mut counts = [[0_usize; 3]; BARS];
    for result in &account.committed {
        let kind = if result.delay_ms.is_none() { 2 } else { usize::from(result.is_late()) };
        counts[((axis.share(result.at) * BARS as f64) as usize).min(BARS - 1)][kind] += 1;
    }
    let most = counts.iter().map(|bar| bar.iter().sum::<usize>()).max().unwrap_or_default();
    let top = floor - BARS_HEIGHT + 10.0;
    let mut svg = format!("<text y=\"{top}\">{most}</text><text y=\"{}\">results</text>\n", floor - 35.0);
    let width = WIDTH / BARS as f64;
    for (place, bar) in counts.iter().enumerate() {
        let (x, mut y) = (LEFT + width * place as f64, floor);
        for (&count, class) in bar.iter().zip(["timely", "late", "extra"]).filter(|(count, _)| **count > 0) {
            let height = (BARS_HEIGHT * count as f64 / most as f64).max(2.0);
            y -= height;
            _ = writeln!(
                svg,
                "<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\">\
                 <title>{count} {class}</title></rect>"
            );
        }
    }
    svg
}
