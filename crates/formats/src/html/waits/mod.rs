//! Who waits for whom, in clusters that have nothing to do with each other.

mod arrange;
mod links;

use hangprobe_model::{Finding, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::stacks::{Site, site};
use super::tasks::Tasks;
use super::{Report, TextId, Texts, cards, owned};
use crate::labels::gather;
use arrange::{arrange, cycle_from};
use links::{Arrow, Link, Party, links};

#[derive(Serialize)]
pub struct Cluster {
    /// A waiter comes before its owner, as far as cycles allow.
    nodes: Vec<Node>,
    /// Each of these nodes waits for the next, and the last for the first.
    cycle: Vec<usize>,
    /// No finding is about it.
    is_minor: bool,
}

#[derive(Serialize)]
struct Node {
    who: String,
    /// What it waits for, or does.
    detail: TextId,
    /// The function and the line of the user's code.
    site: Option<[TextId; 2]>,
    card: Option<usize>,
    /// For tasks, the thread of their loop.
    threads: Vec<ThreadId>,
    /// The nodes that it waits for.
    arrows: Vec<(usize, Arrow)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_cause: bool,
}

/// Threads that wait for the same at the same place share a box, unless another waits for one of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum BoxKey<'a> {
    Alone(Party),
    /// Their group, their site, what they do, and their links.
    Queue(Option<usize>, Option<[TextId; 2]>, TextId, &'a [Link]),
}

/// Those with a cycle come first, and those that no finding is about come last.
pub fn clusters(report: &Report, tasks: &Tasks, texts: &mut Texts) -> Vec<Cluster> {
    let mut nodes: Vec<_> = nodes(report, tasks, texts).into_iter().map(Some).collect();
    let arrows = |index: usize| nodes[index].iter().flat_map(|node| &node.arrows);
    let parts = arrange(
        nodes.len(),
        |index| arrows(index).next().map(|arrow| arrow.0),
        (0..nodes.len()).flat_map(|from| arrows(from).map(move |arrow| (from, arrow.0))),
    );
    let findings = report.diagnosis.findings.iter();
    let told: FxHashSet<_> = findings
        .flat_map(|finding| finding.threads.iter().chain(&finding.chain))
        .collect();
    let cluster = |members: Vec<usize>| {
        let places: FxHashMap<_, _> = members.iter().copied().zip(0..).collect();
        let mut nodes: Vec<_> = members.iter().filter_map(|&it| nodes[it].take()).collect();
        for (to, _) in nodes.iter_mut().flat_map(|node| &mut node.arrows) {
            *to = places[to];
        }
        let next = |index: usize| Some(nodes[index].arrows.iter().find(|it| it.1.in_cycle)?.0);
        let start = (0..nodes.len()).find(|&index| next(index).is_some());
        let cycle = start.map_or_else(Vec::new, |start| cycle_from(start, next));
        let mut threads = nodes.iter().flat_map(|node| &node.threads);
        Cluster {
            is_minor: cycle.is_empty() && !threads.any(|thread| told.contains(thread)),
            cycle,
            nodes,
        }
    };
    let mut clusters: Vec<_> = parts.into_iter().map(cluster).collect();
    clusters.sort_by_key(|cluster| (cluster.is_minor, cluster.cycle.is_empty()));
    clusters
}

fn nodes(report: &Report, tasks: &Tasks, texts: &mut Texts) -> Vec<Node> {
    let mut waiters: Vec<_> = gather(links(report, tasks, texts)).collect();
    let owners = waiters.iter().flat_map(|(_, links)| links);
    let owners: Vec<_> = owners.map(|link| link.awaited).collect();
    let mut known: FxHashSet<_> = waiters.iter().map(|&(party, _)| party).collect();
    let ends = owners.iter().filter(|&&owner| known.insert(owner));
    waiters.extend(ends.map(|&owner| (owner, Vec::new())));
    let owners: FxHashSet<_> = owners.into_iter().collect();

    let keyed = waiters.iter().map(|(party, links)| {
        let key = match *party {
            Party::Thread(thread) if !owners.contains(party) => {
                let site = site_of(report, thread).map(|site| add_site(&site, texts));
                let words = links.first().and_then(|link| link.words);
                let doing =
                    words.unwrap_or_else(|| texts.add(&report.words.thread_activity(thread)));
                BoxKey::Queue(report.group_of[thread.index()], site, doing, links)
            }
            party => BoxKey::Alone(party),
        };
        (key, (*party, &links[..]))
    });
    let boxes: Vec<_> = gather(keyed).collect();
    let places: FxHashMap<_, _> = boxes.iter().map(|&(key, _)| key).zip(0..).collect();

    let causes = report.diagnosis.findings.iter().filter(|it| it.is_cause);
    let subjects = |finding: &Finding| finding.threads[..finding.subjects].to_vec();
    let causes: FxHashSet<_> = causes.flat_map(subjects).collect();
    // Where a chain ends, the text may know what is awaited, though not from whom.
    let rows = report.words.chains();
    let ends = rows.iter().filter(|row| row.threads.len() == 1);
    let ends: FxHashMap<_, _> = ends.map(|row| (row.threads[0], &row.what)).collect();
    let node = |(_, members): &(BoxKey, Vec<(Party, &[Link])>)| {
        let (party, links) = members[0];
        let threads = members.iter().filter_map(|member| match member.0 {
            Party::Thread(thread) => Some(thread),
            _ => None,
        });
        let mut node = describe(report, tasks, party, threads.collect(), texts);
        let arrow = |link: &Link| (places[&BoxKey::Alone(link.awaited)], link.arrow);
        node.arrows = links.iter().map(arrow).collect();
        node.detail = (links.first().and_then(|link| link.words)).unwrap_or(node.detail);
        if let (Party::Thread(thread), []) = (party, links) {
            node.is_cause = causes.contains(&thread);
            node.detail = ends.get(&thread).map_or(node.detail, |it| texts.add(it));
        }
        node
    };
    boxes.iter().map(node).collect()
}

/// A node without its arrows. `threads` are those that share it.
fn describe(
    report: &Report,
    tasks: &Tasks,
    party: Party,
    mut threads: Vec<ThreadId>,
    texts: &mut Texts,
) -> Node {
    let (who, detail, site, card) = match party {
        Party::Thread(first) => (
            report.labels.threads(&threads, cards::MAX_NAMED),
            texts.add(&report.words.thread_activity(first)),
            site_of(report, first),
            report.group_of[first.index()],
        ),
        Party::Tasks(number, group) => {
            let event_loop = &tasks.loops[number];
            threads.push(event_loop.words.thread);
            (
                event_loop.words.who(group),
                texts.add(&event_loop.words.activity(group)),
                tasks.site(report.diagnosis, event_loop, group),
                Some(event_loop.cards[group]),
            )
        }
        Party::Unsampled(name) => (String::new(), name, None, None),
    };
    Node {
        who: owned(&who),
        detail,
        site: site.map(|site| add_site(&site, texts)),
        card,
        threads,
        arrows: Vec::new(),
        is_cause: false,
    }
}

fn site_of(report: &Report, thread: ThreadId) -> Option<Site> {
    let catalog = &report.recording.catalog;
    let summary = report.diagnosis[thread].summary.as_ref()?;
    let frame = catalog.frames_of(summary.stack).nth(summary.focus?)?;
    Some(site(catalog, report.diagnosis, frame))
}

fn add_site(site: &Site, texts: &mut Texts) -> [TextId; 2] {
    [texts.add(&site.name), texts.add(&site.place)]
}
