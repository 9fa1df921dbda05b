//! An app's texts and versions at one moment. They share their memory with the registry, so taking them costs the peer
//! nothing, and another thread puts the text together.

use std::sync::Arc;

use dunlin_cluster::log::{History, QueryEdit, Registry, Text};
use dunlin_protocol::{AppDefinition, Schema};
use dunlin_query::outline::Outline;

use super::request::{Refusal, RefusalKind};
use super::streams::KnownStreams;

/// The texts of an app.
#[derive(Clone, Debug)]
pub struct AppSource {
    pub app: Arc<str>,
    /// The number of its present version in the log, or of its removal.
    pub number: u64,
    pub history: History,
    /// The catalog's, if that is the text to show.
    pub submitted: Option<Arc<AppDefinition>>,
    /// The cluster-wide streams and shared tables of the text to show, as the app has them.
    pub streams: Vec<Arc<Schema>>,
}

fn damaged(app: &str) -> Refusal {
    RefusalKind::Conflict
        .because(format!("the history of app '{app}' is damaged"), "submit its whole text again")
}

/// Makes an edit that the history holds.
pub fn replay(outline: &mut Outline, edit: &QueryEdit) -> Option<()> {
    outline.apply(outline.splice(&edit.name, edit.text.as_deref(), edit.moves_to_end).ok()?);
    Some(())
}

impl AppSource {
    /// It takes time that grows with the app.
    pub fn text(&self) -> Result<String, Refusal> {
        self.submitted.as_ref().map_or_else(|| self.text_of(self.number), |it| Ok(it.text.clone()))
    }

    /// The text of a version that the history holds.
    pub fn text_of(&self, number: u64) -> Result<String, Refusal> {
        match self.history.text_up_to(&self.app, number) {
            Some((of, text)) if of == number => text.unpack().ok_or_else(|| damaged(&self.app)),
            _ => Ok(self.outline_of(number)?.text()),
        }
    }

    pub fn outline_of(&self, number: u64) -> Result<Outline, Refusal> {
        let build = || {
            let (of, text) = self.history.text_up_to(&self.app, number)?;
            let mut outline = Outline::parse(&text.unpack()?).ok()?;
            let later = self.history.versions_up_to(&self.app, number).take_while(|&(number, _)| number > of);
            let edits: Vec<_> = later.map(|(_, version)| version.query.as_ref()).collect::<Option<_>>()?;
            edits.into_iter().rev().try_for_each(|edit| replay(&mut outline, edit)).map(|()| outline)
        };
        build().ok_or_else(|| damaged(&self.app))
    }

    /// The present text and its number, if an earlier release took it, and the history therefore lacks it.
    pub fn unrecorded_text(&self) -> Option<(u64, Text)> {
        let submitted = self.submitted.as_ref().filter(|_| self.history.latest(&self.app).is_none())?;
        Some((self.number, Text::pack(&submitted.text)))
    }
}

/// What an edit is worked out from: the app as the log has it, without the edits that are pending or were refused.
#[derive(Clone, Debug)]
pub struct Basis {
    pub source: AppSource,
    pub exists: bool,
    pub main: Registry,
    /// Those of the other feeds that the app has used.
    pub further: Vec<Registry>,
    /// Registries of different eras cannot be compared.
    pub era: u64,
    pub streams: KnownStreams,
    /// Why no proposal can be made now.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug)]
pub enum Obstacle {
    /// A record that must come first is on its way to the log.
    Passing,
    Lasting(Refusal),
}
