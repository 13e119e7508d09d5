//! Puts together the lines that `mpirun --tag-output` has broken up: it tags each write, also in the middle of a line.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::pattern::Pattern;

static TAG: Pattern = Pattern::new(r"\[[0-9A-Za-z_.@-]+,[0-9]+\]<std(?:out|err)>:");

const MAX_UNFINISHED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Tags {
    /// By tag.
    unfinished: BTreeMap<String, String>,
    bytes: usize,
}

impl Tags {
    /// The line that ends here. Only the last write of a row has ended its line.
    pub fn mend<'a>(&mut self, row: Cow<'a, str>) -> Cow<'a, str> {
        let tags = || TAG.find_iter(&row);
        if self.unfinished.is_empty() && tags().nth(1).is_none()
            || self.bytes > MAX_UNFINISHED_BYTES
        {
            return row;
        }
        let tags: Vec<_> = tags().collect();
        let Some(last) = tags.last() else {
            return row;
        };
        for pair in tags.windows(2) {
            let (tag, text) = (pair[0].as_str(), &row[pair[0].end()..pair[1].start()]);
            self.unfinished
                .entry(tag.to_owned())
                .or_default()
                .push_str(text);
            self.bytes += tag.len() + text.len();
        }
        let start = self.unfinished.remove(last.as_str()).unwrap_or_default();
        if self.unfinished.is_empty() {
            self.bytes = 0;
        }
        let parts = [
            &row[..tags[0].start()],
            last.as_str(),
            &start,
            &row[last.end()..],
        ];
        parts.concat().into()
    }

    pub fn into_unfinished(self) -> impl Iterator<Item = String> {
        self.unfinished.into_iter().map(|(tag, text)| tag + &text)
    }
}
