//! Files what a record holds for a part: events from outside, and the chunks and watermarks of other parts.

use dunlin_plan::{Channel, Clock, Cut, Datum, Expr, Link};
use dunlin_protocol::NO_TIME;

use super::work::Worker;
use super::{Backlog, Chunk, OrderingKey, Watermark};
use crate::config::abandon;
use crate::eval::Env;
use crate::rows::size_of_cells;
use crate::slice::{Slice, StreamRows};

impl Worker<'_> {
    pub(super) fn take_in(&mut self, slice: &Slice<'_>) {
        let plan = self.part.plan.clone();
        let Some(cut) = plan.cut.as_deref() else { return };
        // Parts of an earlier version of the app may still be sending, under the same names.
        let first_id = self.part.id.0.wrapping_sub(cut.number.into());
        let sender = |position: usize| {
            let number = slice.origins.get(position)?.0.wrapping_sub(first_id);
            (number < cut.count.into()).then_some(number as u16)
        };
        let mut events = Vec::new();
        for rows in &slice.parts {
            let schema = rows.batch.schema();
            let senders = (0..rows.len()).map(|row| (row, sender(rows.position(row))));
            let sent = senders.clone().filter_map(|(row, sender)| Some((row, sender?)));
            if let Some(link) = cut.links.iter().find(|link| link.is_incoming && link.schema == *schema) {
                let width = plan.channels[link.channel as usize].relation.schema.attributes.len();
                sent.for_each(|(row, _)| self.take_linked(link, width, rows, row));
            } else if cut.upstream.iter().any(|(_, watermarks)| watermarks == schema) {
                sent.for_each(|(row, sender)| self.take_watermark(cut, sender, rows, row));
            } else if !self.part.backlog.is_stopped {
                let is_read = |channel: &Channel| channel.is_external() && channel.relation.schema == *schema;
                if let Some(channel) = plan.channels.iter().position(is_read) {
                    let is_forebear =
                        |row| slice.origins.get(rows.position(row)).is_some_and(|&it| plan.descends_from(it));
                    let outside = senders.filter(|&(row, sender)| sender.is_none() && !is_forebear(row));
                    events.extend(outside.map(|(row, _)| (rows.position(row), channel, rows, row)));
                }
                // The clock must not fire timers in the middle of a record.
                self.part.is_in_record |=
                    matches!(&plan.clock, Clock::Playback(of) if of.streams.contains(schema));
            }
        }
        events.sort_unstable_by_key(|&(position, ..)| position);
        self.take_events(&events);
        let limit = self.part.meter.limits.state_bytes;
        if self.part.backlog.size_bytes() > limit {
            abandon(format!("more than {limit} bytes of events waited for the queries before it"));
        }
    }

    /// Each event comes as its position, its channel, its stream's rows, and its row among those.
    fn take_events(&mut self, events: &[(usize, usize, &StreamRows<'_>, usize)]) {
        let (plan, part) = (&self.part.plan.clone(), &mut *self.part);
        let time_at =
            |position: usize| part.clocks.domains[0].times.get(position).copied().unwrap_or(NO_TIME);
        let Some(&(first, ..)) = events.first() else { return };
        part.is_in_record = true;
        part.backlog.firsts.push_back((part.backlog.events + 1, time_at(first)));
        let readers_of = |channel: &Channel| -> Vec<_> {
            let own = (0..)
                .zip(&channel.readers)
                .filter(|(_, reader)| channel.is_external() && plan.serves(**reader));
            let with_demand = |(place, &reader)| {
                let mut demand = plan.demand(channel, reader);
                demand.columns.extend(demand.filter.into_iter().flat_map(Expr::columns));
                (place, demand)
            };
            own.map(with_demand).collect()
        };
        let (readers, mut cells): (Vec<_>, _) = (plan.channels.iter().map(readers_of).collect(), Vec::new());
        for &(position, channel, rows, row) in events {
            let (backlog, now) = (&mut part.backlog, time_at(position));
            backlog.events += 1;
            for &(reader, ref demand) in &readers[channel] {
                rows.load(row, &demand.columns, &mut cells);
                if Env::bare(now, &part.meter).with_constants(&plan.constants).passes(demand.filter, &cells) {
                    backlog.due_bytes += Backlog::bytes_of(&cells);
                    let cells = std::mem::take(&mut cells);
                    let chunk = Chunk { channel: channel as u32, reader, now, ringing: None, cells };
                    backlog.due.insert(OrderingKey::of_event(now, backlog.events, reader), chunk);
                }
            }
            part.meter.start_event();
        }
    }

    /// The rows of one chunk have one ordering key.
    fn take_linked(&mut self, link: &Link, width: usize, rows: &StreamRows<'_>, row: usize) {
        let [time, event, path, now, ringing] = std::array::from_fn(|column| rows.datum(column as u16, row));
        let number = |datum: &Datum| datum.as_i64().unwrap_or(0);
        let key = OrderingKey {
            time: number(&time),
            event: number(&event) as u64,
            path: path.as_str().unwrap_or("").into(),
        };
        let mut cells = vec![Datum::Null; width + 1];
        for (place, &column) in (Link::HEAD as u16..).zip(&link.columns) {
            cells[usize::from(column)] = rows.datum(place, row);
        }
        cells[width] = Datum::Long(rows.ts[row]);
        let (backlog, &Link { channel, reader, .. }) = (&mut self.part.backlog, link);
        let ringing = ringing.as_i64().map(|query| query as u32);
        let empty = || Chunk { channel, reader, now: number(&now), ringing, cells: Vec::new() };
        let chunk = backlog.due.entry(key).or_insert_with(empty);
        backlog.due_bytes +=
            if chunk.cells.is_empty() { Backlog::bytes_of(&cells) } else { size_of_cells(&cells) };
        chunk.cells.extend(cells);
        self.part.is_in_record = true;
    }

    fn take_watermark(&mut self, cut: &Cut, sender: u16, rows: &StreamRows<'_>, row: usize) {
        let [events, deadline] = [0, 1].map(|column| rows.datum(column, row).as_i64().unwrap_or(0));
        if let Some(place) = cut.upstream.iter().position(|&(number, _)| number == sender) {
            self.part.backlog.watermarks[place] = Watermark { events: events as u64, deadline };
            self.part.is_in_record = true;
        }
    }
}
