//! Tells which snapshots are of one process, and which rank each process is.

use std::sync::Arc;

use hangprobe_model::{Failure, FailureKind, Rank, fatal_signal_name};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pattern::Pattern;
use super::prefix::LineOrigin;
use super::snapshot::{Snapshot, Teller};
use super::{DumpError, logs};

static RANK_IN_NAME: Pattern = Pattern::new(r"(?i)(?:^|\PL)rank[-_.= ]?([0-9]+)");
static NUMBER: Pattern = Pattern::new(r"([0-9]+)");

const LAUNCHERS: [&str; 9] = [
    "mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "srun", "sh", "bash",
];

/// How many files a note on the numbering names.
const NAMED_FILES: usize = 4;

pub struct File {
    pub name: String,
    pub snapshots: Vec<Snapshot>,
}

pub struct Process {
    pub file: String,
    pub rank: Option<Rank>,
    pub pid: Option<u32>,
    pub host: Option<Arc<str>>,
    /// It is no launcher, and no helper of another process.
    pub may_be_rank: bool,
    /// Oldest first.
    pub samples: Vec<Snapshot>,
    /// What it and its launcher wrote of it. It has at least one of these, or a sample.
    pub reports: Vec<Snapshot>,
}

impl Process {
    fn new(file: &str, snapshot: Snapshot) -> Self {
        let is_launcher = snapshot
            .facts
            .program
            .as_deref()
            .is_some_and(|program| LAUNCHERS.contains(&program));
        let may_be_rank = !is_launcher
            && !snapshot.is_stray()
            && !snapshot.traces.iter().any(|trace| trace.is_bystander);
        let mut process = Self {
            file: file.to_owned(),
            rank: None,
            pid: None,
            host: None,
            may_be_rank,
            samples: Vec::new(),
            reports: Vec::new(),
        };
        process.add(snapshot);
        process
    }

    fn add(&mut self, snapshot: Snapshot) {
        self.pid = self.pid.or(snapshot.facts.pid).or(snapshot.source.pid);
        let host = snapshot
            .facts
            .host
            .as_ref()
            .or(snapshot.source.host.as_ref());
        self.host = self.host.take().or_else(|| host.cloned());
        match snapshot.is_report() {
            true => self.reports.push(snapshot),
            false => self.samples.push(snapshot),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    pub fn rank_number(&self) -> Option<u32> {
        self.rank.as_ref().map(|rank| rank.number)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.samples.iter().chain(&self.reports)
    }

    pub fn first(&self) -> &Snapshot {
        self.snapshots()
            .next()
            .expect("a process is made of a snapshot")
    }

    /// Those of its reports.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.reports.iter().flat_map(|report| {
            let of_traces = report
                .traces
                .iter()
                .filter_map(|trace| trace.failure.as_deref());
            report.failure.iter().chain(of_traces)
        })
    }

    /// Only its launcher tells of it.
    pub fn is_hearsay(&self) -> bool {
        self.snapshots().all(|it| it.teller != Teller::Itself)
    }

    fn set_rank(&mut self, number: u32) {
        self.rank = Some(Rank {
            number,
            ..Rank::default()
        });
    }
}

/// The processes, and a note if their ranks had to be made up.
pub fn of_job(files: Vec<File>) -> (Vec<Process>, Option<String>) {
    let named = ranks_in_names(&files);
    let mut processes = Vec::new();
    for (index, file) in files.into_iter().enumerate() {
        let mut found = of_file(file);
        let parents: FxHashSet<_> = found
            .iter()
            .filter(|process| process.may_be_rank)
            .filter_map(Process::pid)
            .collect();
        for process in &mut found {
            process.may_be_rank &= !process
                .first()
                .facts
                .parent_pid
                .is_some_and(|parent| parents.contains(&parent));
        }
        let is_leader = |process: &&Process| process.may_be_rank && !process.is_hearsay();
        let leaders = found.iter().filter(is_leader).count();
        if let Some((numbers, is_explicit)) = &named
            && (*is_explicit || leaders == 1)
        {
            let own = found.iter_mut().filter(|process| !process.is_hearsay());
            own.for_each(|process| process.set_rank(numbers[index]));
        }
        processes.extend(found);
    }
    let tells_rank =
        |it: &Snapshot| it.teller == Teller::Itself && it.facts.rank.or(it.source.rank).is_some();
    let has_own_ranks = processes
        .iter()
        .flat_map(Process::snapshots)
        .any(tells_rank);
    rank_by_prefix(&mut processes);
    logs::unnumber_agents(&mut processes);
    let mut processes = logs::join(processes);

    // Made-up numbers let stacks be compared, but "rank 0 failed first" must be of the real rank 0.
    let is_from_outside = |failure: &Failure| match failure.kind {
        FailureKind::Signal(number) => fatal_signal_name(number).is_none(),
        FailureKind::Status(_) => true,
        _ => false,
    };
    let seen = || processes.iter().filter(|process| !process.is_hearsay());
    if !has_own_ranks
        && seen().any(|process| process.rank.is_none())
        && processes
            .iter()
            .flat_map(Process::failures)
            .all(is_from_outside)
        && (seen().count() > 1 || seen().count() == processes.len())
    {
        processes.retain(|process| !process.is_hearsay());
        let note = rank_by_order(&mut processes);
        return (processes, note);
    }
    mark_helpers(&mut processes);
    (processes, None)
}

pub fn of_series(files: Vec<File>) -> Result<Vec<Process>, DumpError> {
    // Where one file holds several processes, their pids tell them apart. Elsewhere another pid is a mistake.
    let has_several = |file: &File| {
        let pids: FxHashSet<_> = file
            .snapshots
            .iter()
            .filter_map(|snapshot| snapshot.facts.pid)
            .collect();
        pids.len() > 1
    };
    let by_pid = files.iter().any(has_several);
    let (mut processes, mut places) = (Vec::<Process>::new(), FxHashMap::<_, usize>::default());
    for File {
        name,
        mut snapshots,
    } in files
    {
        snapshots.retain(|snapshot| snapshot.tool().is_some());
        if snapshots.is_empty() {
            return Err(DumpError::SeriesWithoutStack(name));
        }
        for snapshot in snapshots {
            let source = LineOrigin {
                pid: snapshot.facts.pid.filter(|_| by_pid),
                ..snapshot.source.clone()
            };
            let place = *places.entry(source).or_insert(processes.len());
            let Some(process) = processes.get_mut(place) else {
                let mut process = Process::new(&name, snapshot);
                process.samples.append(&mut process.reports);
                processes.push(process);
                continue;
            };
            if let (Some(first), Some(pid)) = (process.first().facts.pid, snapshot.facts.pid)
                && first != pid
            {
                return Err(DumpError::SeriesOfSeveralProcesses(
                    process.file.clone(),
                    first,
                    name,
                    pid,
                ));
            }
            if let (Some(first), Some(tool)) = (process.first().tool(), snapshot.tool())
                && first != tool
            {
                return Err(DumpError::SeriesOfSeveralTools(
                    process.file.clone(),
                    first.name,
                    name,
                    tool.name,
                ));
            }
            process.pid = process.pid.or(snapshot.facts.pid);
            process.samples.push(snapshot);
        }
    }
    rank_by_prefix(&mut processes);
    mark_helpers(&mut processes);
    Ok(processes)
}

/// What shows two snapshots of one source to be of one process.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Pid(u32),
    MainThread(u64),
    Rank,
}

fn of_file(file: File) -> Vec<Process> {
    let (mut processes, mut places) = (Vec::<Process>::new(), FxHashMap::<_, usize>::default());
    let mut last_place = None;
    for snapshot in file.snapshots {
        // These are joined once the ranks are known.
        if snapshot.is_report() {
            // Nothing tells how many processes the traces of no known rank are from.
            let goes_with = |last: &&mut Process| {
                snapshot.continues
                    || snapshot.is_stray()
                        && last.first().is_stray()
                        && last.first().source == snapshot.source
            };
            match processes.last_mut().filter(goes_with) {
                Some(last) => last.add(snapshot),
                None => processes.push(Process::new(&file.name, snapshot)),
            }
            continue;
        }
        let main_handle = snapshot
            .traces
            .iter()
            .find(|trace| trace.is_main)
            .and_then(|trace| trace.header.handle);
        let identities = match (snapshot.facts.pid, main_handle) {
            (None, None) => [snapshot.source.rank.map(|_| Identity::Rank), None],
            (pid, handle) => [pid.map(Identity::Pid), handle.map(Identity::MainThread)],
        };
        let keys: Vec<_> = identities
            .into_iter()
            .flatten()
            .map(|it| {
                (
                    snapshot.source.clone(),
                    snapshot.facts.host.clone(),
                    snapshot.facts.rank,
                    it,
                )
            })
            .collect();
        // Forked processes share their main thread's handle, so a pid overrules it.
        let known = keys.first().and_then(|key| places.get(key).copied());
        let place = match known.or(last_place.filter(|_| snapshot.continues)) {
            Some(place) if processes[place].first().tool() == snapshot.tool() => {
                processes[place].add(snapshot);
                place
            }
            Some(place) if join_languages(&mut processes[place], &snapshot) => place,
            _ => {
                processes.push(Process::new(&file.name, snapshot));
                processes.len() - 1
            }
        };
        places.extend(keys.into_iter().map(|key| (key, place)));
        last_place = Some(place);
    }
    processes
}

/// People often paste gdb's view of a process beside py-spy's. Each thread then gets both stacks.
fn join_languages(process: &mut Process, other: &Snapshot) -> bool {
    let is_native = |snapshot: &Snapshot| snapshot.tool().is_some_and(|tool| tool.is_debugger);
    let Some(known) = process
        .samples
        .last_mut()
        .filter(|known| is_native(known) != is_native(other))
    else {
        return false;
    };
    let (native, python) = if is_native(known) {
        (&*known, other)
    } else {
        (other, &*known)
    };
    if native
        .traces
        .iter()
        .any(|trace| !trace.unplaced_python.is_empty())
    {
        return false;
    }
    let (mut by_tid, mut by_handle) = (FxHashMap::default(), FxHashMap::default());
    for (index, trace) in native.traces.iter().enumerate() {
        by_tid.extend(trace.header.tid.map(|tid| (tid, index)));
        by_handle.extend(trace.header.handle.map(|handle| (handle, index)));
    }
    let mut joined = native.clone();
    joined.facts = python.facts.clone();
    joined.facts.learn(native.facts.clone());
    for trace in &python.traces {
        let by_tid = trace.header.tid.and_then(|tid| by_tid.get(&tid));
        let Some(&index) = by_tid.or(trace
            .header
            .handle
            .and_then(|handle| by_handle.get(&handle)))
        else {
            return false;
        };
        let thread = &mut joined.traces[index];
        thread.unplaced_python.clone_from(&trace.frames);
        (thread.header.python_name, thread.header.gil) =
            (trace.header.python_name.clone(), trace.header.gil);
    }
    process.pid = process.pid.or(joined.facts.pid);
    *known = joined;
    true
}

/// Each file's rank, and whether the names say `rank`. Other numbers count only if they start near zero, as pids do not.
fn ranks_in_names(files: &[File]) -> Option<(Vec<u32>, bool)> {
    let distinct = |column: &[u32]| column.iter().collect::<FxHashSet<_>>().len();
    // A number that all files share, as in `lora_rank8/`, is about the whole job.
    if let Some(numbers) =
        columns(files, &RANK_IN_NAME).find(|column| files.len() == 1 || distinct(column) > 1)
    {
        return Some((numbers, true));
    }
    let counts_files = |column: &Vec<u32>| {
        distinct(column) == column.len()
            && column.len() > 1
            && column.iter().any(|&number| number <= 1)
    };
    columns(files, &NUMBER)
        .find(counts_files)
        .map(|numbers| (numbers, false))
}

/// The last number that `pattern` captures in each name, then the one before it, and so on.
fn columns(files: &[File], pattern: &Pattern) -> impl Iterator<Item = Vec<u32>> + use<> {
    let numbers_in = |file: &File| {
        pattern
            .captures_iter(&file.name)
            .map(|found| found[1].parse().ok())
            .collect()
    };
    let rows: Vec<Vec<Option<u32>>> = files.iter().map(numbers_in).collect();
    (0..rows.first().map_or(0, Vec::len)).filter_map(move |index| {
        rows.iter()
            .map(|row| *row.iter().nth_back(index)?)
            .collect()
    })
}

/// Prefixes that repeat under other tasks or hosts, as torchrun's local ranks do, are numbered through.
fn rank_by_prefix(processes: &mut [Process]) {
    let place = |source: &LineOrigin| Some((source.task, source.host.clone(), source.rank?));
    let mut places: Vec<_> = processes
        .iter()
        .filter(|process| !process.first().source.is_global)
        .filter_map(|process| place(&process.first().source))
        .collect();
    places.sort_unstable();
    places.dedup();
    let nested: Vec<_> = places
        .into_iter()
        .filter(|(task, host, _)| task.is_some() || host.is_some())
        .collect();
    let are_local = nested
        .iter()
        .map(|(.., rank)| rank)
        .collect::<FxHashSet<_>>()
        .len()
        < nested.len();
    for process in processes {
        let Snapshot { source, facts, .. } = process.first();
        if let Some(number) = source.rank.filter(|_| source.is_global).or(facts.rank) {
            process.set_rank(number);
        } else if let Some(place) = place(source) {
            let through = nested.binary_search(&place).ok().filter(|_| are_local);
            process.set_rank(through.map_or(place.2, |index| index as u32));
        }
    }
}

fn rank_by_order(processes: &mut [Process]) -> Option<String> {
    let leaders = processes
        .iter()
        .filter(|process| process.may_be_rank)
        .count();
    processes.iter_mut().for_each(|process| process.rank = None);
    if leaders < 2 {
        return None;
    }
    let mut named = Vec::new();
    for (number, process) in (0..).zip(processes.iter_mut().filter(|process| process.may_be_rank)) {
        process.set_rank(number);
        if named.len() < NAMED_FILES {
            let pid = process
                .pid()
                .map_or_else(String::new, |pid| format!("pid {pid} in "));
            named.push(format!("{number} is {pid}{}", process.file));
        }
    }
    let more = if leaders > named.len() {
        ", and so on"
    } else {
        ""
    };
    Some(format!(
        "the dumps do not tell their ranks, so they are numbered in order: {}{more}",
        named.join(", ")
    ))
}

/// Of the processes that claim one rank, the likeliest with the most threads is the rank itself.
fn mark_helpers(processes: &mut [Process]) {
    let mut order: Vec<_> = processes.iter_mut().collect();
    order.sort_by_key(|process| {
        (
            !process.may_be_rank,
            std::cmp::Reverse(process.first().traces.len()),
        )
    });
    let mut taken = FxHashSet::default();
    for rank in order
        .into_iter()
        .filter_map(|process| process.rank.as_mut())
    {
        rank.helper = !taken.insert(rank.number);
    }
}
