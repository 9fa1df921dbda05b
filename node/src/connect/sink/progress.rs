//! A sink's position, as it is saved in the log.

use std::fmt;
use std::str::FromStr;

use dunlin_protocol::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    /// Everything before this offset has been delivered.
    pub next: Offset,
    /// Where the batch ends that may have gone out. After a crash the same batch must follow, under the same key.
    pub batch_end: Option<Offset>,
    /// False while what comes next may have been sent by a release whose ids did not name the cluster.
    pub names_cluster: bool,
}

/// Those releases read a number with `+` in front as the same number.
impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.names_cluster { "+" } else { "" }, self.next)?;
        self.batch_end.filter(|&end| end > self.next).map_or(Ok(()), |end| write!(f, " sending up to {end}"))
    }
}

impl FromStr for Progress {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (next, end) =
            text.split_once(" sending up to ").map_or((text, None), |(next, end)| (next, Some(end)));
        Ok(Self {
            next: next.parse()?,
            batch_end: end.map(str::parse).transpose()?,
            names_cluster: text.starts_with('+'),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_of_earlier_releases_are_read_and_can_read_those_without_a_batch() {
        let plain = Progress { next: 7, batch_end: None, names_cluster: false };
        assert_eq!("7".parse(), Ok(plain));
        assert_eq!(
            Progress { names_cluster: true, batch_end: Some(7), ..plain }.to_string().parse(),
            Ok(7u64)
        );
        let sending = Progress { names_cluster: true, batch_end: Some(9), ..plain };
        assert_eq!(sending.to_string().parse(), Ok(sending));
    }
}
