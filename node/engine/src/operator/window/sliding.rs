//! Windows that rows leave one by one, oldest first. A row is kept with the time at which it entered.

use dunlin_plan::{Extent, Window};
use dunlin_protocol::Timestamp;

use crate::eval::Env;
use crate::rows::NEVER;
use crate::rows::{Kind, Queue, Row, Sink, time_of};

#[inline]
pub(super) fn insert(rows: &mut Queue, window: &Window, row: &Row, env: &Env<'_>, out: &mut impl Sink) {
    if env.is_before_timers {
        fire(rows, window, env.now, out);
    }
    let mut entered = env.now;
    match *window {
        Window::Delay(_) => return rows.push(row, entered),
        Window::Length(0) => {
            out.current(row);
            out.row(Kind::Expired, row, env.now);
            return out.reset();
        }
        Window::Length(_) => entered = time_of(row),
        Window::ExternalTime { ref time, .. } => {
            let Some(time) = env.value(time, row).as_i64() else { return };
            entered = time;
        }
        _ => {}
    }
    // What has outlasted its time on the clock leaves by a timer, in a chunk of its own.
    let (extent, now) = match (window.extent(), window) {
        (Some(extent), Window::ExternalTime { .. }) => (extent, entered),
        (Some(extent), _) => (Extent { span: None, ..extent }, env.now),
        (None, _) => return,
    };
    while let Some(oldest) = rows.front().filter(|oldest| extent.pushes_out(time_of(oldest), rows.len(), now))
    {
        out.row(Kind::Expired, oldest, now);
        rows.pop();
    }
    rows.push(row, entered);
    out.current(row);
}

#[inline]
pub(super) fn deadline(rows: &Queue, window: &Window) -> Timestamp {
    let extent = window.extent().filter(|_| window.has_timers());
    extent.zip(rows.front()).map_or(NEVER, |(extent, oldest)| extent.expiry(time_of(oldest)))
}

pub(super) fn fire(rows: &mut Queue, window: &Window, now: Timestamp, out: &mut impl Sink) {
    let kind = if let Window::Delay(_) = window { Kind::Current } else { Kind::Expired };
    while let Some(oldest) = rows.front().filter(|_| deadline(rows, window) <= now) {
        out.row(kind, oldest, now);
        rows.pop();
    }
}
