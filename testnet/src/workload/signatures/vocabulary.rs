//! The fields of a process start, and the words that both rules and events are made of.

use fastrand::Rng;

use crate::workload::draw::{Weighted, pick};

const WORDS: usize = 600;

/// What a field holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Program,
    /// With up to so many arguments.
    Command(usize),
    Folder,
    /// With so many words.
    Phrase(usize),
    Hashes,
}

pub(super) const FIELDS: [(&str, Content); 16] = [
    ("CommandLine", Content::Command(66)),
    ("Image", Content::Program),
    ("ParentImage", Content::Program),
    ("ParentCommandLine", Content::Command(45)),
    ("OriginalFileName", Content::Phrase(2)),
    ("CurrentDirectory", Content::Folder),
    ("Description", Content::Phrase(7)),
    ("Product", Content::Phrase(5)),
    ("Company", Content::Phrase(3)),
    ("FileVersion", Content::Phrase(3)),
    ("User", Content::Phrase(2)),
    ("ParentUser", Content::Phrase(2)),
    ("IntegrityLevel", Content::Phrase(1)),
    ("LogonId", Content::Phrase(1)),
    ("Computer", Content::Phrase(2)),
    ("Hashes", Content::Hashes),
];
pub(super) const COMMAND_LINE: usize = 0;
pub(super) const IMAGE: usize = 1;
pub(super) const PARENT_IMAGE: usize = 2;

pub(super) struct Vocabulary {
    words: Vec<String>,
    /// Zipf's law with a flattened head.
    popularity: Weighted,
}

impl Vocabulary {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let word = |_| {
            let syllable = |_| [pick(&mut rng, b"bcdfghklmnprstvw"), pick(&mut rng, b"aeiou")];
            (0..4).flat_map(syllable).map(char::from).collect::<String>()[..rng.usize(4..=8)].to_owned()
        };
        Self {
            words: (0..WORDS).map(word).collect(),
            popularity: Weighted::new((0..WORDS).map(|rank| 1.0 / (rank + 5) as f64)),
        }
    }

    pub(super) fn word(&self, rng: &mut Rng) -> &str {
        &self.words[self.popularity.draw(rng)]
    }

    /// How the path of a program ends.
    pub(super) fn program(&self, rng: &mut Rng) -> String {
        format!(r"\{}.exe", self.word(rng))
    }

    pub(super) fn folder(&self, rng: &mut Rng) -> String {
        (0..rng.usize(2..=5)).fold("c:".to_owned(), |path, _| path + r"\" + self.word(rng))
    }

    /// An argument of a command, with the space before it.
    pub(super) fn argument(&self, rng: &mut Rng) -> String {
        match rng.u8(..4) {
            0 => format!(" {}{}", pick(rng, &['-', '/']), rng.lowercase()),
            1 => format!(" -{}", self.word(rng)),
            2 => format!(" {}", self.folder(rng)),
            _ => format!(" {}", self.word(rng)),
        }
    }
}
