//! The report for scripts. Fields may be added, but never renamed or given another meaning.

mod failures;
mod printer;
mod ranks;
mod stacks;
mod tasks;
mod variables;

use std::io::{self, Write};
use std::time::Duration;

use hangprobe_model::{
    Basis, Connection, DeadChild, Diagnosis, ExitStage, FindingKind, Followed, Gil, LockFile,
    Losses, Observation, RankNode, Recording, Rendezvous, SchedulerState, StackId, SystemCall,
    ThreadId, ThreadState, ThreadSummary, UnreachedHost, Verdict, Wait,
};
use serde::{Serialize, Serializer};

use crate::Options;
use crate::words::Words;
use stacks::{Frame, Stack, frame, stacks};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    verdict: Verdict,
    headline: String,
    observed_seconds: Option<f64>,
    stuck_seconds: Option<f64>,
    partial: bool,
    interval_seconds: Option<f64>,
    missed_ticks: Option<u64>,
    findings: Vec<Finding<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<Vec<String>>,
    suspect_ranks: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failures: Vec<failures::Failure<'a>>,
    notes: Vec<Note<'a>>,
    unreached: &'a [UnreachedHost],
    waits: Vec<WaitEdge<'a>>,
    rank_waits: Vec<ranks::RankWait<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    variables: Option<Vec<variables::Finding<'a>>>,
    groups: Vec<Group<'a>>,
    event_loops: Vec<tasks::EventLoop<'a>>,
    rank_tree: Vec<RankCall<'a>>,
    processes: Processes<'a>,
    stacks: Vec<Stack<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    kind: FindingKind,
    basis: Basis,
    summary: String,
    evidence: Vec<String>,
    hint: Option<String>,
    observed_seconds: Option<f64>,
    threads: ThreadKeys<'a>,
    chain: ThreadKeys<'a>,
}

#[derive(Serialize)]
struct ThreadKey<'a> {
    host: Option<&'a str>,
    pid: Option<u32>,
    rank: Option<u32>,
    tid: Option<u32>,
}

impl<'a> ThreadKey<'a> {
    fn new(recording: &'a Recording, id: ThreadId) -> Self {
        let process = &recording.process_of(id).info;
        Self {
            host: process.host.as_deref(),
            pid: process.pid,
            rank: process.rank.as_ref().map(|rank| rank.number),
            tid: recording[id].info.tid,
        }
    }
}

/// Spelled out only as they are written: a group of a large job has millions.
struct ThreadKeys<'a>(&'a Recording, &'a [ThreadId]);

impl Serialize for ThreadKeys<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|&id| ThreadKey::new(self.0, id)))
    }
}

#[derive(Serialize)]
struct Note<'a> {
    host: Option<&'a str>,
    pid: Option<u32>,
    text: &'a str,
}

#[derive(Serialize)]
struct WaitEdge<'a> {
    waiter: ThreadKey<'a>,
    object: String,
    owner: Option<ThreadKey<'a>>,
    owner_label: String,
    in_cycle: bool,
}

#[derive(Serialize)]
struct Group<'a> {
    state: ThreadState,
    activity: String,
    pool: Option<&'a str>,
    stack: StackId,
    varying_frames: usize,
    unshared_frames: usize,
    shares_plumbing: bool,
    focus: Option<usize>,
    threads: ThreadKeys<'a>,
}

/// The tree is flat, since JSON parsers limit nesting to less than a stack's depth.
#[derive(Serialize)]
struct RankCall<'a> {
    depth: usize,
    ranks: String,
    frame: Frame<'a>,
}

#[derive(Serialize)]
struct Process<'a> {
    host: Option<&'a str>,
    pid: Option<u32>,
    parent_pid: Option<u32>,
    program: Option<&'a str>,
    script: Option<&'a str>,
    title: Option<&'a str>,
    rank: Option<u32>,
    world_size: Option<u32>,
    job: Option<&'a str>,
    helper: bool,
    followed: Option<Followed>,
    verdict: Verdict,
    samples: u64,
    exited: bool,
    gpu: Option<ranks::Gpu<'a>>,
    threads: Vec<Thread<'a>>,
}

#[derive(Serialize)]
struct Thread<'a> {
    tid: Option<u32>,
    name: Option<&'a str>,
    python_name: Option<&'a str>,
    main: bool,
    state: ThreadState,
    activity: Option<String>,
    needed: bool,
    pool: Option<&'a str>,
    exited: bool,
    scheduler: Option<SchedulerState>,
    call: Option<&'a SystemCall>,
    wait: Option<&'a Wait>,
    rank_call: Option<ranks::Call<'a>>,
    rendezvous: Option<&'a Rendezvous>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connections: Option<&'a [Connection]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock_file: Option<&'a LockFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_children: Option<&'a [DeadChild]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    losses: Option<&'a Losses>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exiting: Option<ExitStage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    variables: Option<variables::Variables<'a>>,
    gil: Option<Gil>,
    stack: Option<StackId>,
    stacks: Vec<StackShare>,
}

#[derive(Serialize)]
struct StackShare {
    stack: StackId,
    samples: u64,
    on_cpu: u64,
}

pub fn write_json(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    printer::print(&document(recording, report, options), out)
}

fn seconds(duration: Option<Duration>) -> Option<f64> {
    duration.as_ref().map(Duration::as_secs_f64)
}

fn document<'a>(
    recording: &'a Recording,
    report: &'a Diagnosis,
    options: &Options,
) -> Document<'a> {
    let words = Words::new(recording, report);
    let catalog = &recording.catalog;
    let key = |id| ThreadKey::new(recording, id);
    let keys = |ids| ThreadKeys(recording, ids);

    let findings = report
        .findings
        .iter()
        .zip(words.findings())
        .map(|(finding, text)| Finding {
            kind: finding.kind,
            basis: finding.basis,
            summary: text.summary,
            evidence: [text.evidence, text.measurements, text.waits].concat(),
            hint: text.hint,
            chain: keys(&finding.chain),
            observed_seconds: seconds(finding.observed),
            threads: keys(&finding.threads),
        });
    let notes = recording.notes.iter().map(|note| {
        let process = note.process.map(|id| &recording[id].info);
        let host = process.and_then(|process| process.host.as_deref());
        Note {
            host,
            pid: process.and_then(|process| process.pid),
            text: &note.text,
        }
    });
    let waits = words.wait_edges().into_iter().map(|edge| WaitEdge {
        waiter: key(edge.waiter),
        object: edge.object,
        owner: edge.owner.map(key),
        owner_label: edge.owner_label,
        in_cycle: edge.in_cycle,
    });
    let groups = report.groups.iter().map(|group| Group {
        state: group.state,
        activity: words.group_activity(group),
        pool: group.pool.as_deref(),
        stack: group.stack,
        varying_frames: group.varying_frames,
        unshared_frames: group.unshared_frames,
        shares_plumbing: group.shares_plumbing,
        focus: group.focus,
        threads: keys(&group.threads),
    });
    let rank_tree = RankNode::walk(&report.rank_tree).map(|(depth, node)| RankCall {
        depth,
        ranks: node.ranks.to_string(),
        frame: frame(catalog, node.frame),
    });
    Document {
        version: VERSION,
        verdict: report.verdict,
        headline: words.headline(),
        observed_seconds: seconds(report.observed),
        stuck_seconds: seconds(report.stuck_for),
        partial: report.partial,
        interval_seconds: seconds(recording.schedule.map(|schedule| schedule.interval)),
        missed_ticks: recording.schedule.map(|schedule| schedule.missed_ticks),
        findings: findings.collect(),
        explanation: options.explain.then(|| {
            words
                .explanation()
                .into_iter()
                .flat_map(|(sentence, steps)| [sentence].into_iter().chain(steps))
                .collect()
        }),
        suspect_ranks: report.suspect_ranks.iter().collect(),
        failures: failures::failures(recording, report),
        notes: notes.collect(),
        unreached: &recording.unreached,
        waits: waits.collect(),
        rank_waits: ranks::waits(report),
        variables: variables::findings(recording, report, key),
        groups: groups.collect(),
        event_loops: (words.event_loops().into_iter())
            .map(|words| tasks::event_loop(words, key(words.thread)))
            .collect(),
        rank_tree: rank_tree.collect(),
        processes: Processes { recording, report },
        stacks: stacks(catalog),
    }
}

/// They are most of a large job's report, so each is made only as it is written.
struct Processes<'a> {
    recording: &'a Recording,
    report: &'a Diagnosis,
}

impl<'a> Serialize for Processes<'a> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { recording, report } = *self;
        let words = Words::new(recording, report);
        let mut groups = vec![None; recording.threads.len()];
        for group in &report.groups {
            (group.threads.iter()).for_each(|id| groups[id.index()] = Some(group));
        }
        let thread = |&id: &ThreadId| {
            let (record, group) = (&recording[id], groups[id.index()]);
            let latest = record.latest();
            let shares = record.stacks.iter();
            Thread {
                tid: record.info.tid,
                name: record.info.name.as_deref(),
                python_name: record.info.python_name.as_deref(),
                main: record.info.is_main,
                state: report.threads[id.index()].state,
                activity: group.map(|_| words.thread_activity(id)),
                needed: report[id].role.is_needed(),
                pool: group.and_then(|group| group.pool.as_deref()),
                exited: record.exited,
                scheduler: latest.map(|sample| sample.scheduler),
                call: latest.and_then(|sample| sample.call.as_deref()),
                wait: latest.and_then(|sample| wait(sample, report[id].summary.as_ref())),
                rank_call: latest.and_then(|sample| sample.rank_call.as_deref().map(ranks::call)),
                rendezvous: latest.and_then(|sample| sample.rendezvous.as_deref()),
                connections: latest.and_then(|sample| sample.connections.as_deref()),
                lock_file: latest.and_then(|sample| sample.lock_file.as_deref()),
                dead_children: latest.and_then(|sample| sample.dead_children.as_deref()),
                losses: latest.and_then(|sample| sample.losses.as_deref()),
                exiting: (report[id].summary.as_ref())
                    .and_then(|summary| Some(summary.details.exit?.stage)),
                variables: variables::of_thread(recording, report, id),
                gil: latest.and_then(|sample| sample.gil),
                stack: record.most_frequent_stack(&recording.catalog),
                stacks: shares
                    .map(|(&stack, n)| StackShare {
                        stack,
                        samples: n.samples,
                        on_cpu: n.on_cpu,
                    })
                    .collect(),
            }
        };
        let process = |index: usize| {
            let record = &recording.processes[index];
            let (info, rank) = (&record.info, record.info.rank.as_ref());
            Process {
                host: info.host.as_deref(),
                pid: info.pid,
                parent_pid: info.parent_pid,
                program: info.program.as_deref(),
                script: info.script.as_deref(),
                title: info.title.as_deref(),
                rank: rank.map(|rank| rank.number),
                world_size: rank.and_then(|rank| rank.size),
                job: rank.and_then(|rank| rank.job.as_deref()),
                helper: rank.is_some_and(|rank| rank.helper),
                followed: info.followed,
                verdict: report.process_verdicts[index],
                samples: record.samples,
                exited: record.exited,
                gpu: record.gpu.as_deref().map(ranks::gpu),
                threads: record.threads.iter().map(thread).collect(),
            }
        };
        let weights = recording.processes.iter().map(|it| 1 + it.threads.len());
        printer::long_list(serializer, weights, process)
    }
}

/// Some owners are found only by analysis, among the other processes.
fn wait<'a>(latest: &'a Observation, summary: Option<&'a ThreadSummary>) -> Option<&'a Wait> {
    let read = latest.wait.as_deref();
    let found = (summary.filter(|summary| summary.stack == latest.stack))
        .and_then(|summary| summary.owned.as_deref());
    found
        .filter(|wait| wait.kind.is_owner_found_by_analysis())
        .or(read)
}
