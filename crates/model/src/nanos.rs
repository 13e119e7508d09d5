use std::num::NonZeroU64;
use std::time::Duration;

/// A time of up to 584 years, in half the room of a `Duration`. It is stored plus one, which leaves zero for `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanos(NonZeroU64);

impl From<Duration> for Nanos {
    fn from(time: Duration) -> Self {
        Self(NonZeroU64::MIN.saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0.get() - 1)
    }
}
