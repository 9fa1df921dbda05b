//! Edits, made as the HTTP API makes them, and what must hold of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use dunlin::editing::{self, Conditions, Forecast, QueryEditor, QueryError, Retained, Tags};
use dunlin::peer::request::{Edited, Refusal, RefusalKind, Reply, Request};
use dunlin::peer::source::Basis;
use dunlin_cluster::crdt::EditOptions;
use dunlin_protocol::{FeedId, UnitSpec};
use dunlin_query::Options;

use super::clients::Errand;
use super::operations::submission_of;
use super::world::World;

/// What a user wants done to an app. No text removes the query or the app.
#[derive(Clone, Debug)]
pub(super) struct Wish {
    pub app: String,
    pub query: Option<String>,
    pub text: Option<String>,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Manner {
    /// A whole app goes through the catalog, without a condition.
    pub is_plain: bool,
    pub from_start: bool,
    pub warms: bool,
}

#[derive(Default)]
pub(super) struct Proposals {
    /// By host and app.
    editors: BTreeMap<(usize, String), QueryEditor>,
    /// Each version that a proposal was told it had made.
    pub made: BTreeSet<(String, u64)>,
}

impl World {
    pub fn work_out(&mut self, host: usize, wish: &Wish, basis: &Basis) -> Result<Request, Refusal> {
        let (mut request, basis) = self.prepare(host, wish, basis)?;
        // Whether the log is whole decides only which of two states a query prefers, so either answer must be safe.
        let since = self.rng.bool().then_some((FeedId::MAIN, 0)).into_iter().collect();
        let retained = Some(Retained { since, now: 0 }).filter(|_| wish.manner.warms);
        Forecast::of(&mut request, &basis, retained.as_ref()).map(|_| request)
    }

    /// Unless it is plain, a whole app is edited only if it is as the basis has it.
    fn prepare(&mut self, host: usize, wish: &Wish, basis: &Basis) -> Result<(Request, Basis), Refusal> {
        let Wish { app, query, text, manner } = wish;
        let Some(query) = query else {
            let request = text
                .as_ref()
                .map(|text| submission_of(app, text, manner.from_start).expect("the app is sound"));
            let conditions = match basis.exists {
                _ if manner.is_plain => Conditions::default(),
                true => Conditions {
                    matches: Some(Tags::Versions(vec![basis.source.number])),
                    ..Conditions::default()
                },
                false => Conditions { matches_none: Some(Tags::Any), ..Conditions::default() },
            };
            let request = request.unwrap_or_else(|| Request::remove(app));
            return Ok((editing::whole(request, basis, &conditions)?, basis.clone()));
        };
        let editors = &mut self.clients.proposals.editors;
        let editor = editors.entry((host, app.clone())).or_insert_with(|| QueryEditor::new(1 << 20));
        match editor.prepare(basis, (query, text.as_deref()), &Conditions::default(), EditOptions::default())
        {
            Ok(prepared) => Ok((prepared.request, prepared.basis)),
            Err(QueryError::Refused(refusal)) => Err(refusal),
            Err(QueryError::Invalid(errors)) => {
                Err(RefusalKind::Invalid.because(errors.to_string(), "correct it"))
            }
        }
    }

    pub fn propose(&mut self, host: usize, wish: Wish) {
        self.ask(host, Request::Basis(wish.app.as_str().into()), Errand::Basis(wish));
    }

    pub fn on_basis(&mut self, host: usize, wish: Wish, basis: &Basis) {
        if (basis.obstacle.is_none() || wish.manner.is_plain)
            && let Ok(request) = self.work_out(host, &wish, basis)
        {
            let errand = if wish.manner.is_plain {
                Errand::Edit(wish.app)
            } else {
                Errand::Proposal(wish, basis.source.number)
            };
            self.ask(host, request, errand);
        }
    }

    pub fn on_decision(
        &mut self,
        host: usize,
        wish: Wish,
        based_on: u64,
        reply: Reply,
    ) -> anyhow::Result<()> {
        match reply {
            Reply::Edited(Edited::Applied { version, .. }) => {
                ensure!(
                    wish.query.is_some() || version == based_on + 1,
                    "{wish:?} was made over another edit"
                );
                ensure!(
                    self.clients.proposals.made.insert((wish.app, version)),
                    "two edits made version {version}"
                );
            }
            Reply::Edited(Edited::Overtaken) if wish.query.is_some() => self.propose(host, wish),
            _ => {}
        }
        Ok(())
    }

    /// Whatever edits of single queries have made of an app, it runs the units that its whole text compiles to.
    ///
    /// Without `is_exact` only the names in each unit count, since naming a query in the text changes its fingerprint.
    pub fn check_text(&mut self, host: usize, app: &str, is_exact: bool) -> anyhow::Result<()> {
        let Ok(Reply::Basis(basis)) = self.await_reply(host, Request::Basis(app.into()))? else {
            return Ok(());
        };
        let Some((_, latest)) = basis.source.history.latest(app).filter(|(_, it)| it.query.is_some()) else {
            return Ok(());
        };
        let text = basis.source.text()?;
        let options =
            Options { name: Some(app.into()), streams: basis.source.streams.clone(), ..Options::default() };
        let wanted =
            dunlin_query::compile(&text, &options).with_context(|| format!("in {text}"))?.definition();
        // The writer widens the columns of a unit that has them in another order than the cluster.
        let streams =
            |spec: &UnitSpec| Vec::from_iter(spec.reads.iter().map(|it| (it.stream.clone(), it.clock_only)));
        let key = |spec: &UnitSpec| -> (FeedId, Vec<Arc<str>>, _) {
            (spec.feed, spec.labels().collect(), is_exact.then(|| (spec.fingerprint, streams(spec))))
        };
        let state = basis.main.app(app);
        let here = state.iter().flat_map(|it| &it.units).filter_map(|&id| Some(&*basis.main.unit(id)?.spec));
        let elsewhere = state.iter().flat_map(|it| &it.other_feeds).flat_map(|it| it.units());
        let [mut running, mut compiled] = [
            Vec::from_iter(here.chain(elsewhere).map(key)),
            Vec::from_iter(wanted.units.iter().map(|it| key(it))),
        ];
        [&mut running, &mut compiled]
            .into_iter()
            .for_each(|it| it.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1))));
        let [surplus, missing] = [(&running, &compiled), (&compiled, &running)]
            .map(|(these, those)| Vec::from_iter(these.iter().filter(|it| !those.contains(it))));
        ensure!(running == compiled, "app '{app}' runs {surplus:?} in place of {missing:?}: {text}");
        let count: usize = compiled.iter().map(|(_, queries, _)| queries.len()).sum();
        ensure!(
            latest.queries == count,
            "app '{app}' is said to have {} queries, and has {count}",
            latest.queries
        );
        Ok(())
    }
}
