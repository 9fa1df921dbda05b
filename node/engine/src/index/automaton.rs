//! An Aho-Corasick automaton over *windows*: short pieces of literals, in a reduced alphabet without case.
//!
//! A window that is found only says where to compare. Even so, each step of an automaton of thousands waits for
//! memory. So two small bit sets first rule out nearly every place in a text, and the automaton reads the rest.

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton as _;
use aho_corasick::nfa::contiguous::NFA;

pub(super) const WINDOW_BYTES: usize = 6;

const SYMBOL_BITS: usize = 6;
/// Windows of up to this many symbols are *short*.
const SHORT_BYTES: usize = 3;
/// One place in so many gets past the set of long windows by chance.
const BITS_PER_WINDOW: usize = 128;

/// Each byte's symbol.
const SYMBOLS: [u8; 256] = {
    let common = b"abcdefghijklmnopqrstuvwxyz0123456789 \\/.-_:,;=\"'()%$@&";
    let (mut symbols, mut at) = ([0; 256], 0);
    while at < 256 {
        symbols[at] = if at < 128 { common.len() + at % (63 - common.len()) } else { at % 63 } as u8;
        at += 1;
    }
    at = 0;
    while at < common.len() {
        symbols[common[at] as usize] = at as u8;
        symbols[common[at].to_ascii_uppercase() as usize] = at as u8;
        at += 1;
    }
    symbols
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Window {
    symbols: [u8; WINDOW_BYTES],
    len: u8,
}

impl Window {
    /// The window at the start of `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        let mut symbols = [0; WINDOW_BYTES];
        symbols.iter_mut().zip(bytes).for_each(|(symbol, &byte)| *symbol = SYMBOLS[usize::from(byte)]);
        Self { symbols, len: bytes.len().min(WINDOW_BYTES) as u8 }
    }
}

impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        &self.symbols[..self.len.into()]
    }
}

pub(super) struct Automaton {
    steps: NFA,
    /// By the last two symbols of a short window, a bit for the one before. A single 0 if there are none.
    short_ends: Box<[u64]>,
    /// A bit for the hash of the last four symbols of each long window. Its length is a power of two.
    long_ends: Box<[u64]>,
}

/// `recent` holds the latest symbols, the very latest in its lowest bits.
#[inline(always)]
fn push(recent: u32, symbol: u8) -> u32 {
    recent << SYMBOL_BITS | u32::from(symbol)
}

/// A word, to be cut to the length of the set, and a bit in it.
#[inline(always)]
fn short_place(recent: u32) -> (usize, u32) {
    (recent as usize, recent >> (2 * SYMBOL_BITS) & 63)
}

#[inline(always)]
fn long_place(recent: u32) -> (usize, u32) {
    let hash = u64::from(recent << (32 - 4 * SYMBOL_BITS)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 36) as usize, (hash >> 58) as u32)
}

#[inline(always)]
fn is_set(words: &[u64], (word, bit): (usize, u32)) -> bool {
    words[word & (words.len() - 1)] >> bit & 1 != 0
}

fn set(words: &mut [u64], (word, bit): (usize, u32)) {
    words[word & (words.len() - 1)] |= 1 << bit;
}

impl Automaton {
    /// `None` if they are too many to number.
    pub fn new(windows: impl ExactSizeIterator<Item = Window> + Clone) -> Option<Self> {
        let has_short = windows.clone().any(|window| window.as_ref().len() <= SHORT_BYTES);
        let mut short_ends = vec![0; if has_short { 1 << (2 * SYMBOL_BITS) } else { 1 }];
        let mut long_ends = vec![0; (windows.len() * BITS_PER_WINDOW / 64).max(64).next_power_of_two()];
        for window in windows.clone() {
            let (recent, len) = (window.as_ref().iter().copied().fold(0, push), window.as_ref().len());
            match SHORT_BYTES.checked_sub(len) {
                // Any symbols may come before it.
                Some(free) => (0..1 << (free * SYMBOL_BITS)).for_each(|before| {
                    set(&mut short_ends, short_place(before << (len * SYMBOL_BITS) | recent))
                }),
                None => set(&mut long_ends, long_place(recent)),
            }
        }
        let steps = NFA::builder().prefilter(false).build(windows).ok()?;
        Some(Self { steps, short_ends: short_ends.into(), long_ends: long_ends.into() })
    }

    /// Visits each occurrence, with the window's number and the offset just past it.
    pub fn search(&self, text: &[u8], mut visit: impl FnMut(usize, usize)) {
        let (short_ends, long_ends, mut recent) = (&*self.short_ends, &*self.long_ends, 0);
        for (at, &byte) in text.iter().enumerate() {
            recent = push(recent, SYMBOLS[usize::from(byte)]);
            let may_be_long = is_set(long_ends, long_place(recent));
            if may_be_long || is_set(short_ends, short_place(recent)) {
                let len = if may_be_long { WINDOW_BYTES } else { SHORT_BYTES };
                self.read(&text[(at + 1).saturating_sub(len)..=at], |window| visit(window, at + 1));
            }
        }
    }

    /// Visits the windows that `piece` ends with.
    #[inline(never)]
    fn read(&self, piece: &[u8], mut visit: impl FnMut(usize)) {
        let Ok(start) = self.steps.start_state(Anchored::No) else { return };
        let step = |state, &byte| self.steps.next_state(Anchored::No, state, SYMBOLS[usize::from(byte)]);
        let state = piece.iter().fold(start, step);
        if self.steps.is_match(state) {
            (0..self.steps.match_len(state))
                .for_each(|nth| visit(self.steps.match_pattern(state, nth).as_usize()));
        }
    }
}
