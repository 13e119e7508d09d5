use std::ops::Deref;
use std::sync::OnceLock;

use regex::{Captures, Regex};

/// A regular expression that is compiled when it is first used, and fails most of the lines that it sees.
pub struct Pattern {
    text: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub const fn new(text: &'static str) -> Self {
        Self {
            text,
            compiled: OnceLock::new(),
        }
    }

    /// Allocates only for a match.
    pub fn captures<'a>(&self, line: &'a str) -> Option<Captures<'a>> {
        self.is_match(line).then(|| Regex::captures(self, line))?
    }
}

impl Deref for Pattern {
    type Target = Regex;

    fn deref(&self) -> &Regex {
        self.compiled
            .get_or_init(|| Regex::new(self.text).expect("the pattern is valid"))
    }
}
