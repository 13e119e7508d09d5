//! The status of NCCL 2.24 to 2.28.3, which is written for people and names only the ranks that stand out.
//!
//! Each of its paragraphs becomes a communicator of its own. A member with no pid stands for those that are only counted.

use std::sync::{Arc, LazyLock};

use hangprobe_model::{NcclCommunicator, NcclMember, NcclState, NcclStatus};
use regex::{Captures, Regex};

use super::RasError;

/// The heading of the last section.
const WARNINGS: &str = "\nWarnings\n========\n\n";

static HEADING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^#\d+-\d+ \(0*(?<hash>[0-9a-f]+)\) (?<topic>[A-Z]+)$").unwrap());
static COUNTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^  Communicator ranks have different (?<collective>\w+) operation counts$")
        .unwrap()
});
static MEMBERS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^  (?:(?<many>\d+) ranks|Rank (?<rank>\d+))",
        r"(?: ha(?:s|ve) (?:launched up to operation (?<count>\d+)|(?<none>not) launched any operations))?",
        r"(?: -- (?:GPU .* managed by process (?<pid>\d+) on node (?<host>\S+)|\[.*\]))?$"
    ))
    .unwrap()
});
static PROCESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^  Process (?<pid>\d+) on node (?<host>\S+) managing").unwrap());

pub fn parse(text: &str) -> Result<NcclStatus, RasError> {
    let version = text
        .strip_prefix("NCCL version ")
        .and_then(|rest| rest.split_whitespace().next());
    // Every paragraph ends in an empty line, so one that was cut off cannot pass for whole.
    let version = version.filter(|_| text.contains(WARNINGS) && text.ends_with("\n\n"));
    let mut status = NcclStatus {
        version: version.ok_or(RasError::Truncated)?.into(),
        communicators: Vec::new(),
    };
    let mut hash: Arc<str> = "".into();
    for paragraph in text.split("\n\n") {
        let first = paragraph.lines().next().unwrap_or_default();
        let heading = HEADING.captures(first);
        if let Some(heading) = &heading {
            hash = format!("0x{}", &heading["hash"]).into();
        }
        let (size, members) = match heading
            .as_ref()
            .map_or(first, |it| it.name("topic").map_or("", |it| it.as_str()))
        {
            "DEAD" => (0, lost(paragraph, NcclState::Dead)),
            "INCOMPLETE" => (0, lost(paragraph, NcclState::Unresponsive)),
            _ => counted(paragraph),
        };
        if !members.is_empty() {
            let hash = hash.clone();
            status.communicators.push(NcclCommunicator {
                hash,
                size,
                members,
            });
        }
    }
    Ok(status)
}

fn lost(paragraph: &str, state: NcclState) -> Vec<NcclMember> {
    let processes = paragraph.lines().filter_map(|line| PROCESS.captures(line));
    processes.map(|process| member(&process, state)).collect()
}

/// With how many members there are in all.
fn counted(paragraph: &str) -> (u32, Vec<NcclMember>) {
    let mut lines = paragraph.lines();
    let Some(heading) = lines.find_map(|line| COUNTS.captures(line)) else {
        return (0, Vec::new());
    };
    let (mut size, mut members, mut count) = (0_u32, Vec::new(), 0);
    for found in lines.map_while(|line| MEMBERS.captures(line)) {
        // A line with no count lists one of the group above it.
        if let Some(stated) = number(&found, "count").or(found.name("none").map(|_| 0)) {
            (count, size) = (
                stated,
                size.saturating_add(number(&found, "many").unwrap_or(1)),
            );
        }
        let mut member = member(&found, NcclState::Running);
        member.launched.insert(heading["collective"].into(), count);
        members.push(member);
    }
    (size, members)
}

fn member(found: &Captures, state: NcclState) -> NcclMember {
    NcclMember {
        rank: number(found, "rank"),
        host: found.name("host").map(|host| host.as_str().into()),
        pid: number(found, "pid"),
        device: None,
        state,
        error: None,
        launched: Default::default(),
    }
}

fn number<T: std::str::FromStr>(found: &Captures, name: &str) -> Option<T> {
    found.name(name)?.as_str().parse().ok()
}
