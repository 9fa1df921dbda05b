//! Sends the ledger in [pages](dunlin_cluster::pages): to a keeper that lacks trimmed records, and for a backup.

use std::io;

use dunlin_cluster::pages::Paged;
use dunlin_cluster::wire::{Answer, Bookmark, Denial, FeedInfo, Keeper, SnapshotPage};
use dunlin_protocol::{Offset, PeerId};
use serde_bytes::ByteBuf;

use super::context::{CallError, Context};
use super::replica::Replica;
use crate::ledger::Ledger;

/// A cluster that cannot take pages yet may have peers that read only format 2.
fn encode(page: SnapshotPage<Ledger>, replica: &Replica) -> io::Result<SnapshotPage<ByteBuf>> {
    let to_bytes = if replica.snapshots.are_paged() { postcard::to_stdvec } else { Ledger::to_format_2 };
    page.try_map(|ledger| to_bytes(&ledger).map(ByteBuf::from).map_err(io::Error::other))
}

/// The bytes of the ledger that these are the pages of.
pub fn join_ledger(mut pages: Vec<Vec<u8>>) -> io::Result<Vec<u8>> {
    if pages.len() == 1 {
        return Ok(pages.remove(0));
    }
    let mut pages =
        pages.into_iter().map(|page| postcard::from_bytes::<Ledger>(&page).map_err(io::Error::other));
    let mut whole = pages.next().transpose()?.unwrap_or_default();
    pages.try_for_each(|page| page.map(|page| whole.absorb(page)))?;
    postcard::to_stdvec(&whole).map_err(io::Error::other)
}

/// The answer to a fetch of trimmed records, and about its size.
pub(super) fn reset(replica: &mut Replica) -> io::Result<(Keeper, usize)> {
    let (start, ledger) = (replica.start(), replica.ledger().clone());
    let page = encode(replica.snapshots.first(&ledger, start), replica)?;
    let bytes = page.content.len();
    let message = if page.is_only() {
        Keeper::Reset { start, ledger: page.content }
    } else {
        Keeper::LedgerPage { start, page }
    };
    Ok((message, bytes))
}

/// Without a bookmark it is the first page, of the ledger as it is now.
pub(super) fn for_backup(
    replica: &mut Replica,
    at: Option<Bookmark>,
    info: FeedInfo,
) -> Result<Answer, CallError> {
    let ledger = replica.ledger().clone();
    let page = match at {
        None => replica.snapshots.first(&ledger, ledger.end()),
        Some(at) => replica.snapshots.page(at).ok_or(Denial::Retry)?,
    };
    let page = encode(page, replica)?;
    Ok(if page.is_only() {
        Answer::Ledger { info, ledger: page.content }
    } else {
        Answer::LedgerPage { info, page }
    })
}

/// Takes any of the three messages about ledgers. Returns whether the replica has skipped ahead.
pub(super) fn hear(cx: &mut Context, peer: PeerId, message: Keeper, is_follower: bool) -> io::Result<bool> {
    match message {
        Keeper::Reset { start, ledger } => {
            on_page(cx, peer, start, SnapshotPage::only(0, ledger), is_follower)
        }
        Keeper::LedgerPage { start, page } => on_page(cx, peer, start, page, is_follower),
        Keeper::WantLedgerPage(at) if let Some(page) = cx.replica.snapshots.page(at) => {
            cx.tell(peer, Keeper::LedgerPage { start: cx.replica.start(), page: encode(page, &cx.replica)? });
            Ok(false)
        }
        _ => Ok(false),
    }
}

/// `peer` has trimmed the records before `start`, and sends its ledger in their place.
fn on_page(
    cx: &mut Context,
    peer: PeerId,
    start: Offset,
    page: SnapshotPage<ByteBuf>,
    is_follower: bool,
) -> io::Result<bool> {
    cx.replica.note_trimmed_by(peer, start, cx.me);
    let log = &cx.replica.log;
    if !is_follower || (start <= log.end() && log.gaps().all(|gap| gap.start >= start)) {
        return Ok(false);
    }
    let page = page.try_map(|bytes| postcard::from_bytes::<Ledger>(&bytes));
    let page =
        page.inspect_err(|error| tracing::warn!("a keeper sent a ledger that cannot be read: {error}"));
    let whole = page.ok().and_then(|page| cx.replica.download.add(peer, page, cx.now.ms));
    ask(cx);
    let Some(ledger) = whole.filter(|ledger| ledger.end() >= start) else { return Ok(false) };
    cx.replica.skip_to(start, ledger).map(|()| true)
}

/// Asks for the next page of a ledger that is on its way, if that is due.
pub(super) fn ask(cx: &mut Context) {
    if let Some((source, at)) = cx.replica.download.due(cx.now.ms) {
        cx.tell(source, Keeper::WantLedgerPage(at));
    }
}

#[cfg(test)]
mod tests {
    use dunlin_cluster::log::{Body, InputBatch, Producer};

    use super::*;
    use crate::feed::testing::{append, commit_all, context, fill, input, start_of_a_unit, told};

    /// A keeper with a unit and 200 producers, which has trimmed its first records.
    fn source(page_bytes: Option<usize>) -> Context {
        let mut cx = context(1);
        fill(&mut cx, 30);
        let start = start_of_a_unit(cx.replica.ledger());
        append(&mut cx, start);
        for name in 0..200 {
            let producer = Producer { name: name.to_string().into(), sequence: 1 };
            append(&mut cx, Body::Input(InputBatch { producer, ..input(1) }));
        }
        commit_all(&mut cx);
        cx.replica.trim(30, 0).unwrap();
        cx.replica.snapshots.tick(0, page_bytes);
        cx
    }

    #[test]
    fn a_new_keeper_gets_the_ledger_in_small_pages_or_under_protocol_2_in_one() {
        for (page_bytes, expected_pages) in [(Some(200), 10..30), (None, 1..2)] {
            let (mut source, mut keeper, mut pages) = (source(page_bytes), context(2), 1);
            let (mut message, _) = source.replica.answer_fetch(0).unwrap().unwrap();
            assert_eq!(matches!(message, Keeper::Reset { .. }), page_bytes.is_none());
            while !hear(&mut keeper, PeerId(1), message, true).unwrap() {
                hear(&mut source, PeerId(2), told(&mut keeper).remove(0).1, false).unwrap();
                (message, pages) = (told(&mut source).remove(0).1, pages + 1);
                assert!(postcard::to_stdvec(&message).unwrap().len() < 300);
            }
            assert!(expected_pages.contains(&pages), "{pages}");
            let [got, sent] = [&keeper, &source].map(|cx| cx.replica.ledger());
            assert_eq!(got.to_format_2(), sent.to_format_2());
            // A peer of protocol 2 could not read the counts.
            assert_eq!(got == sent, page_bytes.is_some());
        }
    }

    #[test]
    fn the_pages_of_a_backup_join_to_the_ledger_as_it_was_at_the_first() {
        let (mut cx, mut pages, mut at) = (source(Some(200)), Vec::new(), None);
        let whole = postcard::to_stdvec(cx.replica.ledger()).unwrap();
        let info = FeedInfo { start: 0, commit: 0, revision: 0, pinned_by: None };
        while pages.is_empty() || at.is_some() {
            let Answer::LedgerPage { page, .. } = for_backup(&mut cx.replica, at, info).unwrap() else {
                panic!()
            };
            at = page.following();
            pages.push(page.content.into_vec());
            append(&mut cx, Body::Input(input(pages.len() as u64)));
            commit_all(&mut cx);
        }
        assert_eq!(join_ledger(pages).unwrap(), whole);
    }
}
