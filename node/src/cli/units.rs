//! Sizes, durations and shares as users write them.

use std::time::Duration;

/// The longest duration: some years, which stands for "no limit" and cannot overflow a clock.
pub const FOR_EVER: Duration = Duration::from_secs(100_000_000);

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) =
        text.trim().split_at(text.trim().find(char::is_alphabetic).unwrap_or(text.trim().len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    Some(non_negative(number.trim()).ok()? * scale)
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let decimal = [("", 1.0), ("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)];
    let binary =
        [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)].map(|(name, bits)| (name, 2f64.powi(bits)));
    let bytes = scaled(text, &decimal).or_else(|| scaled(text, &binary)).filter(|&bytes| bytes < 1e18);
    bytes.map(|bytes| bytes as u64).ok_or("expected a size such as 500MB or 2GiB")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3_600.0)];
    let seconds = scaled(text, &units).map(|seconds| seconds.min(FOR_EVER.as_secs_f64()));
    seconds.map(Duration::from_secs_f64).ok_or("expected a time with its unit, such as 500ms, 2s or 5min")
}

pub fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a number, 0 or more")
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    non_negative(text).ok().filter(|&number| number > 0.0).ok_or("expected a number above 0")
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    let share =
        text.strip_suffix('%').map_or_else(|| positive(text), |percent| Ok(positive(percent)? / 100.0));
    share.ok().filter(|&share| share <= 1.0).ok_or("expected a share above 0 and up to 1, such as 0.8 or 80%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_and_a_time_must_have_one() {
        assert_eq!([bytes("1.5 kB"), bytes("2gib"), bytes("7")], [Ok(1_500), Ok(2 << 30), Ok(7)]);
        assert_eq!(duration("1.5min"), Ok(Duration::from_secs(90)));
        assert_eq!([share("80%"), share("0.8")], [Ok(0.8); 2]);
        assert!(["5", "-1s", "s", "NaNs", "1é"].iter().all(|text| duration(text).is_err()));
        assert!(bytes("1G").is_err() && share("80").is_err() && positive("0").is_err());
    }
}
