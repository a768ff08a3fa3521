//! A length of time, as it is stored and shown.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize, Serializer};

/// A duration written like `90s` or `30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Interval(pub Duration);

#[derive(Debug, thiserror::Error)]
#[error("write a duration from 1ms to 100 years with its unit, such as \"500ms\", \"90s\", \"5m\" or \"30d\"")]
pub struct InvalidInterval;

impl FromStr for Interval {
    type Err = InvalidInterval;

    fn from_str(text: &str) -> Result<Self, InvalidInterval> {
        let allowed = Duration::from_millis(1)..=Duration::from_hours(24 * 366 * 100);
        // humantime reads "5M" as months, where a person may well mean minutes.
        let length = humantime::parse_duration(text).ok().filter(|_| !text.contains('M'));
        length.filter(|length| allowed.contains(length)).map(Self).ok_or(InvalidInterval)
    }
}

impl TryFrom<String> for Interval {
    type Error = InvalidInterval;

    fn try_from(text: String) -> Result<Self, InvalidInterval> {
        text.parse()
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The largest unit that is exact; humantime would write 90 days in months of 30.44 days.
        let millis = self.0.as_millis();
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let (size, unit) = units.into_iter().find(|(size, _)| millis.is_multiple_of(*size)).unwrap_or((1, "ms"));
        write!(f, "{}{unit}", millis / size)
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
