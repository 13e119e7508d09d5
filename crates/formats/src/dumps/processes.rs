//! Tells which snapshots are of one process, and which rank each process is.

use hangprobe_model::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::DumpError;
use super::line::Tool;
use super::pattern::Pattern;
use super::prefix::LineOrigin;
use super::snapshot::Snapshot;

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
    /// It is no launcher, and no helper of another process.
    may_be_rank: bool,
    /// Oldest first, and at least one.
    pub samples: Vec<Snapshot>,
}

impl Process {
    fn new(file: &str, snapshot: Snapshot) -> Self {
        let is_launcher = snapshot
            .facts
            .program
            .as_deref()
            .is_some_and(|program| LAUNCHERS.contains(&program));
        let may_be_rank = !is_launcher && !snapshot.traces.iter().any(|trace| trace.is_bystander);
        Self {
            file: file.to_owned(),
            rank: None,
            may_be_rank,
            samples: vec![snapshot],
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.samples.iter().find_map(|snapshot| snapshot.facts.pid)
    }

    pub fn first(&self) -> &Snapshot {
        &self.samples[0]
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
        let leaders = found.iter().filter(|process| process.may_be_rank).count();
        if let Some((numbers, is_explicit)) = &named
            && (*is_explicit || leaders == 1)
        {
            found
                .iter_mut()
                .for_each(|process| process.set_rank(numbers[index]));
        }
        processes.extend(found);
    }
    if processes
        .iter()
        .any(|process| process.first().source.rank.is_some())
    {
        rank_by_prefix(&mut processes);
    } else if processes.iter().any(|process| process.rank.is_none()) {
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
    for File { name, snapshots } in files {
        for snapshot in snapshots {
            let source = LineOrigin {
                pid: snapshot.facts.pid.filter(|_| by_pid),
                ..snapshot.source.clone()
            };
            let place = *places.entry(source).or_insert(processes.len());
            let Some(process) = processes.get_mut(place) else {
                processes.push(Process::new(&name, snapshot));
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
                    first.name(),
                    name,
                    tool.name(),
                ));
            }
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
            .map(|it| (snapshot.source.clone(), it))
            .collect();
        // Forked processes share their main thread's handle, so a pid overrules it.
        let known = keys.first().and_then(|key| places.get(key).copied());
        let place = match known.or(last_place.filter(|_| snapshot.continues)) {
            Some(place) if processes[place].first().tool() == snapshot.tool() => {
                processes[place].samples.push(snapshot);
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
    let is_native =
        |snapshot: &Snapshot| matches!(snapshot.tool(), Some(Tool::Gdb | Tool::EuStack));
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
        if let Some(place) = place(&process.first().source) {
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
