//! Finds, in one pass over a string, all the literals that any filter looks for in it.
//!
//! There is a *searcher* for each term and change of case. Its large automaton is rebuilt only when a good share
//! of its literals have come or gone. Until then new ones are in a small automaton, and old ones lead nowhere.

use dunlin_plan::library::MAX_TEXT_BYTES;
use dunlin_plan::{Anchor, Expr, Fold, Literal};
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::automaton::{Automaton, WINDOW_BYTES, Window};
use crate::interner::Interner;

/// An automaton of so many windows is built in about a millisecond.
const FEW_WINDOWS: usize = 256;
/// A literal's window is chosen among its last so many.
const MAX_CHOICES: usize = 64;

#[derive(Default)]
pub(super) struct Texts {
    searchers: Interner<(Expr, Fold), Searcher>,
    /// The searchers that have changed since they were settled.
    changed: Vec<(Expr, Fold)>,
}

#[derive(Default)]
struct Searcher {
    columns: Vec<u16>,
    literals: Interner<Literal, Window>,
    /// In the order of the automata's patterns.
    windows: Vec<(Window, SmallVec<[Owner; 1]>)>,
    places: HashMap<Window, usize>,
    /// The large one and then the small one, each with the windows that it holds.
    automata: Vec<(Automaton, std::ops::Range<usize>)>,
    /// The literals that have gone since the large automaton was built.
    removals: usize,
    is_changed: bool,
}

/// A literal that a window is part of. It holds what rules out most false alarms without a look at the literal.
struct Owner {
    literal: u32,
    /// The literal's bytes up to the end of the window, and after it.
    before: u32,
    after: u32,
    anchor: Anchor,
}

/// The literals that searches have found, one search after the other.
#[derive(Default)]
pub(super) struct Hits {
    pub literals: Vec<u32>,
    /// By literal, during one search. A text that repeats a literal adds it only once.
    is_found: Vec<bool>,
}

impl Texts {
    /// Returns the numbers of the searcher and of the literal in it.
    pub fn acquire(&mut self, term: &Expr, fold: Fold, literal: &Literal) -> (u32, u32) {
        let new = || Searcher { columns: term.columns(), ..Searcher::default() };
        let searcher = self.searchers.acquire(&(term.clone(), fold), new);
        self.touch(searcher);
        (searcher, self.searchers[searcher].add(literal))
    }

    pub fn release(&mut self, searcher: u32, literal: u32) {
        self.touch(searcher);
        self.searchers[searcher].remove(literal);
        self.searchers.release(searcher);
    }

    fn touch(&mut self, searcher: u32) {
        if !std::mem::replace(&mut self.searchers[searcher].is_changed, true) {
            self.changed.push(self.searchers.key(searcher).clone());
        }
    }

    pub fn settle(&mut self) {
        while let Some(key) = self.changed.pop() {
            if let Some(searcher) = self.searchers.find(&key) {
                self.searchers[searcher].settle();
            }
        }
    }

    /// Every searcher's number is below this.
    pub fn id_bound(&self) -> usize {
        self.searchers.id_bound()
    }

    /// What a searcher searches, and the columns that this reads.
    pub fn term(&self, searcher: u32) -> (&Expr, &[u16]) {
        (&self.searchers.key(searcher).0, &self.searchers[searcher].columns)
    }

    pub fn literal(&self, searcher: u32, literal: u32) -> &Literal {
        self.searchers[searcher].literals.key(literal)
    }

    /// Appends the literals that are in `text` to `hits`, sorted, and returns where they lie.
    pub fn search(&self, searcher: u32, text: Option<&str>, hits: &mut Hits) -> std::ops::Range<usize> {
        let (start, fold) = (hits.literals.len(), self.searchers.key(searcher).1);
        let searcher = &self.searchers[searcher];
        match (text, fold) {
            (None, _) => {}
            (Some(text), Fold::Lower) if !text.is_ascii() => {
                searcher.search(text.to_lowercase().as_bytes(), hits)
            }
            (Some(text), Fold::Upper) if !text.is_ascii() => {
                searcher.search(text.to_uppercase().as_bytes(), hits)
            }
            (Some(text), _) => searcher.search(text.as_bytes(), hits),
        }
        hits.literals[start..].sort_unstable();
        hits.literals[start..].iter().for_each(|&literal| hits.is_found[literal as usize] = false);
        start..hits.literals.len()
    }
}

impl Searcher {
    fn add(&mut self, literal: &Literal) -> u32 {
        if let Some(known) = self.literals.find(literal) {
            self.literals.retain(known);
            return known;
        }
        let bytes = literal.text.as_bytes();
        let (offset, window) = self.rarest_window(bytes);
        let place = *self.places.entry(window).or_insert(self.windows.len());
        if place == self.windows.len() {
            self.windows.push((window, SmallVec::new()));
        }
        let (id, end) = (self.literals.acquire(literal, || window), offset + window.as_ref().len());
        let owner = Owner {
            literal: id,
            before: end as u32,
            after: (bytes.len() - end) as u32,
            anchor: literal.anchor,
        };
        self.windows[place].1.push(owner);
        id
    }

    /// What many literals have in common, such as `.exe` or a directory, is common in texts too.
    fn rarest_window(&self, bytes: &[u8]) -> (usize, Window) {
        let owners =
            |window: &Window| self.places.get(window).map_or(0, |&place| self.windows[place].1.len());
        let offsets = (0..=bytes.len().saturating_sub(WINDOW_BYTES)).rev().take(MAX_CHOICES);
        let windows = offsets.map(|offset| (offset, Window::new(&bytes[offset..])));
        windows.min_by_key(|(_, window)| owners(window)).unwrap_or((0, Window::new(bytes)))
    }

    fn remove(&mut self, literal: u32) {
        if self.literals.users(literal) == 1 {
            self.windows[self.places[&self.literals[literal]]].1.retain(|owner| owner.literal != literal);
            self.removals += 1;
        }
        self.literals.release(literal);
    }

    fn covered(&self) -> usize {
        self.automata.last().map_or(0, |(_, windows)| windows.end)
    }

    fn settle(&mut self) {
        self.is_changed = false;
        let large = self.automata.first().map_or(0, |(_, windows)| windows.end);
        let is_outgrown = large < FEW_WINDOWS || self.windows.len() - large > FEW_WINDOWS.max(large / 16);
        if self.removals > FEW_WINDOWS.max(large / 2) || (is_outgrown && self.covered() < self.windows.len())
        {
            self.windows.retain(|(_, owners)| !owners.is_empty());
            self.places = self.windows.iter().zip(0..).map(|((window, _), place)| (*window, place)).collect();
            self.automata.clear();
            self.removals = 0;
        }
        if self.covered() < self.windows.len() {
            self.automata.truncate(1);
            let rest = self.covered()..self.windows.len();
            let automaton = Automaton::new(self.windows[rest.clone()].iter().map(|(window, _)| *window));
            self.automata.extend(automaton.map(|automaton| (automaton, rest)));
        }
    }

    fn search(&self, text: &[u8], hits: &mut Hits) {
        if hits.is_found.len() < self.literals.id_bound() {
            hits.is_found.resize(self.literals.id_bound(), false);
        }
        let mut compare = |place: usize, end: usize| {
            for owner in &self.windows[place].1 {
                if self.stands_at(owner, text, end)
                    && !std::mem::replace(&mut hits.is_found[owner.literal as usize], true)
                {
                    hits.literals.push(owner.literal);
                }
            }
        };
        for (automaton, windows) in &self.automata {
            automaton.search(text, |window, end| compare(windows.start + window, end));
        }
        // Windows that no automaton holds yet are tried everywhere.
        for place in self.covered()..self.windows.len() {
            (1..=text.len()).for_each(|end| compare(place, end));
        }
    }

    #[inline]
    fn stands_at(&self, owner: &Owner, text: &[u8], window_end: usize) -> bool {
        let Some(start) = window_end.checked_sub(owner.before as usize) else { return false };
        let end = window_end + owner.after as usize;
        let is_placed = match owner.anchor {
            Anchor::Anywhere => end <= text.len(),
            Anchor::Start => start == 0 && end <= text.len(),
            Anchor::End => end == text.len(),
            Anchor::Whole => start == 0 && end == text.len(),
        };
        is_placed && {
            let (literal, found) = (self.literals.key(owner.literal), &text[start..end]);
            let wanted = literal.text.as_bytes();
            let is_same =
                if literal.ignores_case { found.eq_ignore_ascii_case(wanted) } else { found == wanted };
            is_same && !(literal.is_bounded && text.len() > MAX_TEXT_BYTES)
        }
    }
}

#[cfg(test)]
mod tests {
    use dunlin_plan::Datum;

    use super::*;

    #[test]
    fn literals_are_found_while_they_come_and_go_and_few_of_them_rebuild_nothing_large() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word =
            |lengths| (0..random.usize(lengths)).map(|_| random.char('a'..='e')).collect::<String>();
        let (mut texts, mut live, mut hits) = (Texts::default(), Vec::new(), Hits::default());
        // How many come, how many go, and how many automata there are then.
        for (added, removed, automata) in [(2000, 0, 1), (20, 5, 2), (20, 5, 2), (900, 0, 1), (5, 2800, 1)] {
            for text in (0..added).map(|_| word(1..12)) {
                let literal = Literal {
                    text: text.as_str().into(),
                    anchor: Anchor::Anywhere,
                    ignores_case: false,
                    is_bounded: false,
                };
                live.push((texts.acquire(&Expr::Constant(Datum::Null), Fold::None, &literal).1, text));
            }
            live.drain(..removed).for_each(|(literal, _)| texts.release(0, literal));
            for round in 0..60 {
                let text = word(0..300);
                let mut expected: Vec<_> =
                    live.iter().filter(|(_, one)| text.contains(one)).map(|one| one.0).collect();
                expected.sort_unstable();
                expected.dedup();
                let found = texts.search(0, Some(&text), &mut hits);
                assert_eq!(hits.literals[found], expected, "round {round}: {text}");
                texts.settle();
            }
            assert_eq!(texts.searchers[0].automata.len(), automata);
        }
    }
}
