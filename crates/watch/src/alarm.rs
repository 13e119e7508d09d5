//! Keeps a hang from being reported twice.

use hangprobe_model::Verdict;

/// The mildest verdict that `--on-hang`, `--kill` and `--check` act on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ActOn {
    #[default]
    Hung,
    Stalled,
}

impl ActOn {
    pub fn includes(self, verdict: Verdict) -> bool {
        verdict.is_stuck() || (self == Self::Stalled && verdict == Verdict::Stalled)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    #[default]
    None,
    Stalled,
    Stuck,
}

impl Severity {
    fn of(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Stalled => Self::Stalled,
            verdict if verdict.is_stuck() => Self::Stuck,
            _ => Self::None,
        }
    }
}

/// What has been reported since the job last got on.
#[derive(Default)]
pub(crate) struct Alarm {
    reported: Severity,
    has_acted_without_doubt: bool,
}

impl Alarm {
    /// Whether the verdict is sharper than what was reported, or the first that is sure enough to act on.
    pub fn is_news(&self, verdict: Verdict, is_actionable: bool) -> bool {
        Severity::of(verdict) > self.reported || (is_actionable && !self.has_acted_without_doubt)
    }

    pub fn note_report(&mut self, verdict: Verdict, is_actionable: bool) {
        self.reported = self.reported.max(Severity::of(verdict));
        self.has_acted_without_doubt |= is_actionable;
    }

    /// The next hang is a new one.
    pub fn rearm(&mut self) {
        *self = Self::default();
    }
}
