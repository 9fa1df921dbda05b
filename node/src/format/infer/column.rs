//! What the values of one column show: its type, and whether it holds times.

use dunlin_protocol::Type;

use crate::format::calendar::Calendar;
use crate::format::cell::{Field, Spelling};
use crate::format::number::DecimalMark;
use crate::format::time::likely_format;

/// The readings that are tried, narrowest first.
const READINGS: [(Type, DecimalMark); 5] = [
    (Type::Long, DecimalMark::Assumed),
    (Type::Double, DecimalMark::Assumed),
    (Type::Double, DecimalMark::Comma),
    (Type::Double, DecimalMark::Point),
    (Type::Bool, DecimalMark::Assumed),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Times {
    Instants,
    Dates,
    OfDay,
    /// With the `--time-format` that reads them.
    Numbers(&'static str),
}

impl Times {
    fn of(text: &str) -> Option<Self> {
        if text.parse::<f64>().is_ok() {
            return likely_format(text).map(Self::Numbers);
        } else if Calendar::default().unaided(text).is_ok() {
            return Some(if text.contains(':') { Self::Instants } else { Self::Dates });
        }
        Calendar::default()
            .unaided(&format!("2000-01-01 {text}"))
            .ok()
            .filter(|_| text.contains(':'))
            .map(|_| Self::OfDay)
    }
}

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    fits: [bool; READINGS.len()],
    /// What all of its values are. A row that lacks a time would be refused, so it must have no null.
    pub times: Option<Times>,
    pub values: usize,
    has_lists: bool,
    /// The one that some number in it leaves no doubt of.
    mark: DecimalMark,
}

impl Column {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            fits: [true; READINGS.len()],
            times: None,
            values: 0,
            has_lists: false,
            mark: DecimalMark::Unknown,
        }
    }

    pub fn see(&mut self, field: Field<'_>) {
        if field.is_null() || field.text.is_empty() {
            return;
        }
        self.has_lists |= field.spelling == Spelling::Nested;
        // A number would lose the zeros of a code such as 007, and the gaps of a telephone number.
        let is_code = matches!(field.text.as_bytes(), [b'0', b'0'..=b'9', ..])
            || field.text.contains(' ') && !field.text.contains([',', '.']);
        let is_huge = field.text.len() > 18 && field.text.bytes().all(|byte| byte.is_ascii_digit());
        for (fits, (ty, mark)) in self.fits.iter_mut().zip(READINGS) {
            let is_exact = match ty {
                Type::Long => !field.text.contains('.'),
                Type::Bool => field.text.len() > 1 || field.text.starts_with(['0', '1']),
                _ => !is_huge && (field.text.matches('.').count() < 2 || field.text.contains(',')),
            };
            *fits = *fits && !is_code && is_exact && field.to_cell(ty, mark).is_ok();
        }
        if self.values == 0 || self.times.is_some() {
            self.times = match (self.times, Times::of(field.text)) {
                // Some tools leave out midnight.
                (Some(Times::Instants), Some(Times::Dates)) | (Some(Times::Dates), Some(Times::Instants)) => {
                    Some(Times::Instants)
                }
                (known, own) => own.filter(|_| known.is_none() || known == own),
            };
        }
        let shown = DecimalMark::shown_by(field.text);
        if field.spelling != Spelling::Literal && matches!(shown, DecimalMark::Point | DecimalMark::Comma) {
            self.mark = shown;
        }
        self.values += 1;
    }

    /// Its type, and the decimal mark that it needs a flag for.
    pub fn reading(&self) -> (Type, DecimalMark) {
        if self.has_lists {
            return (Type::Object, DecimalMark::Assumed);
        }
        let is_shown = |mark| mark == DecimalMark::Assumed || mark == self.mark;
        let mut readings = READINGS.into_iter().zip(self.fits);
        let first = readings.find(|&((_, mark), fits)| fits && self.values > 0 && is_shown(mark));
        first.map_or((Type::String, DecimalMark::Assumed), |(reading, _)| reading)
    }

    /// Whether it has numbers whose point would be lost among decimal commas.
    pub fn needs_point(&self) -> bool {
        self.reading().0 == Type::Double && self.reading().1 != DecimalMark::Comma && !self.fits[2]
    }

    /// Whether its name could be one more of its values. None for text, where that cannot be told.
    pub fn is_named_like_a_value(&self) -> Option<bool> {
        let mut with_name = self.clone();
        with_name.see(Field { text: &self.name, spelling: Spelling::Bare });
        let is_typed = |column: &Self| column.reading().0 != Type::String || column.times.is_some();
        is_typed(self).then(|| is_typed(&with_name))
    }
}
