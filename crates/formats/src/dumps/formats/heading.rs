//! The headings that people and their scripts put above each process's stacks: `node=n01, pid=300:` or `== rank 3 ==`.

use super::Format;
use crate::dumps::line::{Facts, Line};
use crate::dumps::pattern::Pattern;
use crate::dumps::tool::Tool;

pub const FORMAT: Format = Format {
    claims: |text, _| HEADING.is_match(text),
    ..Format::new(parse)
};

static HEADING: Pattern = Pattern::new(
    r"(?i-u)^[-=#* ]*(?:(?:(?:node|host|hostname)[=: ]+[\w.-]+|(?:pid|rank)[=: ]+\d+)(?:[,;() ]| on )*){1,3}(?::|[-=#*]{2,})$",
);
static PART: Pattern = Pattern::new(r"(?i-u)\b(node|host|hostname|pid|rank)[=: ]+([\w.-]*\w)");

fn parse(text: &str, _: Option<Tool>) -> Option<Line> {
    if !HEADING.is_match(text) {
        return None;
    }
    let mut facts = Facts::default();
    for part in PART.captures_iter(text) {
        match &*part[1].to_ascii_lowercase() {
            "pid" => facts.pid = part[2].parse().ok(),
            "rank" => facts.rank = part[2].parse().ok(),
            _ => facts.host = Some(part[2].into()),
        }
    }
    Some(Line::Heading(facts))
}
