//! What frames, threads and processes are called, in every format. The results still hold the target's own text.

mod frames;

use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::Duration;

use hangprobe_model::{
    Diagnosis, Note, ProcessId, ProcessInfo, ProcessRecord, RankSet, Recording, Role, ThreadId,
    ThreadRecord,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub use frames::{
    doubt, function, name, python_name, python_path, qualified_function, short_source, source,
    with_line,
};
pub use hangprobe_model::file_name;

/// `1 thread`, `2 threads`, `2 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `300 ms`, `2.5 s`, `47 min`.
pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 0.95 => format!("{:.0} ms", seconds * 1e3),
        seconds if seconds < 9.95 => format!("{} s", (seconds * 10.0).round() / 10.0),
        seconds if seconds < 119.5 => format!("{seconds:.0} s"),
        seconds if seconds < 7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds if seconds < 172_800.0 => format!("{:.0} h", seconds / 3600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// The first few items, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item: AsRef<str>>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(limit)
        .map(|item| item.as_ref().to_owned())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `python train.py`, `ray::Trainer.step`.
pub fn command(process: &ProcessInfo) -> Option<String> {
    if let Some(title) = title(process) {
        return Some(title.to_owned());
    }
    let words: Vec<_> = [&process.program, &process.script]
        .into_iter()
        .flatten()
        .map(|word| &**word)
        .collect();
    (!words.is_empty()).then(|| words.join(" "))
}

fn title(process: &ProcessInfo) -> Option<&str> {
    let lasting = process.script.as_deref().filter(|it| it.contains("::"));
    process.title.as_deref().or(lasting)
}

/// The one word that says most of a process: `train.py`, `gzip`, `ray::Trainer.step`, `pt_data_worker`.
pub fn program(recording: &Recording, id: ProcessId) -> Option<&str> {
    let ProcessRecord { info, threads, .. } = &recording[id];
    let (script, program) = (info.script.as_deref(), info.program.as_deref());
    // A forked copy has its parent's command line, and only a new name says what it is for.
    let main = threads.first().map(|&main| &recording[main].info);
    let main_name = main.filter(|it| it.is_main && info.fork.is_some());
    let is_new = |name: &&str| {
        let mut inherited = script.iter().chain(&program);
        !inherited.any(|old| old.starts_with(name) || name.starts_with(old))
    };
    let new_name = main_name.and_then(|it| it.name.as_deref()).filter(is_new);
    title(info).or(new_name).or(script).or(program)
}

/// The number of a process that is a rank itself, and not one's helper.
pub fn rank_number(process: &ProcessInfo) -> Option<u32> {
    process
        .rank
        .as_ref()
        .filter(|rank| !rank.helper)
        .map(|rank| rank.number)
}

/// `rank 3`, `ranks 0-2,5`; and where there are more than `limit` ranges, `512 ranks (1,3,5,…)`.
pub fn ranks(set: &RankSet, limit: usize) -> String {
    let list = set.to_string();
    match list.match_indices(',').nth(limit.saturating_sub(1)) {
        Some((end, _)) => format!("{} ranks ({},…)", set.len(), &list[..end]),
        None => format!("{} {list}", if set.len() == 1 { "rank" } else { "ranks" }),
    }
}

pub struct Labels<'a> {
    recording: &'a Recording,
    hosts: usize,
    any_lives: bool,
}

impl<'a> Labels<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let hosts: BTreeSet<_> = recording
            .processes
            .iter()
            .filter_map(|process| process.info.host.as_ref())
            .collect();
        Self {
            recording,
            hosts: hosts.len(),
            any_lives: recording.processes.iter().any(|process| !process.exited),
        }
    }

    /// `python train.py (pid 24438, rank 3 of 16)`, `solver (64 ranks on 4 hosts)`.
    pub fn job(&self, report: &Diagnosis) -> String {
        let recording = self.recording;
        // The job is what the user selected, and the ranks below that.
        let is_named =
            |process: &ProcessInfo| process.followed.is_none() || rank_number(process).is_some();
        // The ranks of an earlier step, and those that were started again, are no part of a job that lives.
        let jobs = report.comparisons.iter().map(|it| &it.job);
        let lost: FxHashSet<_> = jobs
            .flat_map(|job| &job.exited)
            .map(|it| it.1.index())
            .collect();
        let is_current = |index: usize, process: &ProcessRecord| {
            !process.exited || report.comparisons.is_empty() || lost.contains(&index)
        };
        let named: Vec<_> = (recording.processes.iter().enumerate())
            .filter(|&(index, process)| is_current(index, process))
            .map(|(_, process)| process)
            .filter(|process| self.counts(process) && is_named(&process.info))
            .collect();
        let members: Vec<_> = named.iter().map(|process| &process.info).collect();
        let ranked: Vec<_> = members
            .iter()
            .copied()
            .filter(|process| rank_number(process).is_some())
            .collect();
        let blamed = report
            .findings
            .iter()
            .flat_map(|finding| &finding.threads)
            .map(|&id| &recording.process_of(id).info)
            .filter(|process| is_named(process));
        let runs_program = |process: &&&ProcessRecord| {
            (process.threads.iter()).any(|&thread| report[thread].role == Role::Main)
        };
        let programs = named.iter().filter(runs_program).map(|it| &it.info);
        // Where the user's program started all the others, its name is the job's.
        let pids: FxHashSet<_> = members.iter().map(|it| (&it.host, it.pid)).collect();
        let mut roots = named
            .iter()
            .filter(|it| !pids.contains(&(&it.info.host, it.info.parent_pid)));
        let root = roots
            .next()
            .filter(|root| roots.next().is_none() && runs_program(root));
        let candidates = [
            Vec::from_iter(root.map(|it| &it.info)),
            ranked.clone(),
            programs.collect(),
            blamed.collect(),
            members.clone(),
        ];
        let leading = candidates.into_iter().find(|it| !it.is_empty());
        let mut seen = BTreeSet::new();
        let commands = leading
            .into_iter()
            .flatten()
            .filter_map(command)
            .filter(|command| seen.insert(command.clone()));

        let details = match members[..] {
            [] if !recording.log.ends.is_empty() => "the job".to_owned(),
            [only] => Self::identity(only),
            _ => self.census(&ranked, members.len()),
        };
        match (some_of(commands, 2), details) {
            (commands, details) if commands.is_empty() && details.is_empty() => {
                "unnamed process".to_owned()
            }
            (commands, details) if commands.is_empty() || details.is_empty() => commands + &details,
            (commands, details) => format!("{commands} ({details})"),
        }
    }

    /// The helpers that a job starts and ends as it goes are not worth a word.
    fn counts(&self, process: &ProcessRecord) -> bool {
        !process.exited || rank_number(&process.info).is_some() || !self.any_lives
    }

    fn identity(process: &ProcessInfo) -> String {
        let pid = process.pid.map(|pid| format!("pid {pid}"));
        let rank = process.rank.as_ref().map(|rank| match rank.size {
            _ if rank.helper => format!("helper of rank {}", rank.number),
            Some(size) => format!("rank {} of {size}", rank.number),
            None => format!("rank {}", rank.number),
        });
        pid.into_iter().chain(rank).collect::<Vec<_>>().join(", ")
    }

    /// A job of ranks is its ranks: its launchers and helpers go without saying.
    fn census(&self, ranked: &[&ProcessInfo], processes: usize) -> String {
        let ranks = match ranked
            .iter()
            .filter_map(|process| process.rank.as_ref()?.size)
            .max()
        {
            Some(size) if size as usize > ranked.len() => {
                format!("{} of {size} ranks", ranked.len())
            }
            _ => count(ranked.len(), "rank"),
        };
        let members = match ranked {
            [] => count(processes, "process"),
            _ => ranks,
        };
        if self.hosts > 1 {
            format!("{members} on {} hosts", self.hosts)
        } else {
            members
        }
    }

    /// `rank 3 (pid 24438 on n1)`, `gzip (pid 4242)`.
    pub fn process(&self, id: ProcessId) -> String {
        let process = &self.recording[id].info;
        let program = program(self.recording, id);
        let name = match (&process.rank, program) {
            (Some(rank), _) if !rank.helper => format!("rank {}", rank.number),
            (Some(rank), _) => format!("{} of rank {}", program.unwrap_or("helper"), rank.number),
            (None, Some(program)) if process.pid.is_some() => program.to_owned(),
            (None, None) if process.pid.is_some() => "unnamed process".to_owned(),
            (None, Some(program)) => format!("{program} process #{}", id.0 + 1),
            (None, None) => format!("process #{}", id.0 + 1),
        };
        match (
            process.pid,
            process.host.as_ref().filter(|_| self.hosts > 1),
        ) {
            (Some(pid), Some(host)) => format!("{name} (pid {pid} on {host})"),
            (Some(pid), None) => format!("{name} (pid {pid})"),
            (None, Some(host)) => format!("{name} (on {host})"),
            (None, None) => name,
        }
    }

    /// A name that says something: a thread that was given none inherits the program's.
    pub fn thread_name(&self, thread: &'a ThreadRecord) -> Option<&'a str> {
        let info = &thread.info;
        let program = self.recording[info.process]
            .info
            .program
            .as_deref()
            .unwrap_or_default();
        // The kernel keeps 15 bytes of a name.
        let inherited =
            |name: &str| name == program || (name.len() == 15 && program.starts_with(name));
        let own = info
            .name
            .as_deref()
            .filter(|name| !name.is_empty() && !inherited(name));
        // A traceback has no thread id, and is named by its exception.
        let exception = info
            .python_name
            .as_deref()
            .filter(|&name| info.tid.is_none() && name != "MainThread");
        if info.is_main {
            exception.or(Some("main"))
        } else {
            info.python_name.as_deref().or(own)
        }
    }

    /// `thread 24438 (main)`.
    pub fn thread(&self, id: ThreadId) -> String {
        let thread = &self.recording[id];
        let number = thread
            .info
            .tid
            .map_or_else(|| format!("#{}", id.0 + 1), |tid| tid.to_string());
        self.thread_name(thread).map_or_else(
            || format!("thread {number}"),
            |name| format!("thread {number} ({name})"),
        )
    }

    /// As [`Self::thread`], with its process where there are several.
    pub fn thread_in_job(&self, id: ThreadId) -> String {
        let info = &self.recording[id].info;
        match self.owner(info.process) {
            // A process goes by what its main thread does.
            Some(owner) if info.is_main && info.tid.is_some() => owner,
            Some(owner) => format!("{owner}, {}", self.thread(id)),
            None => self.thread(id),
        }
    }

    /// The process of some threads whose ids follow, where there are several. A rank then needs no pid.
    fn owner(&self, id: ProcessId) -> Option<String> {
        let process = &self.recording[id].info;
        match (
            rank_number(process),
            process.host.as_ref().filter(|_| self.hosts > 1),
        ) {
            _ if self.recording.processes.len() == 1 => None,
            (Some(rank), Some(host)) => Some(format!("rank {rank} on {host}")),
            (Some(rank), None) => Some(format!("rank {rank}")),
            (None, _) => Some(self.process(id)),
        }
    }

    /// Threads that do the same thing: `ranks 0-2,5`, `3 threads (71, 72, 73)`.
    pub fn threads(&self, ids: &[ThreadId], limit: usize) -> String {
        if let [only] = ids {
            return self.thread_in_job(*only);
        }
        let threads = || ids.iter().map(|&id| &self.recording[id]);
        let processes: BTreeSet<_> = threads().map(|thread| thread.info.process).collect();
        let names: BTreeSet<_> = threads().map(|thread| self.thread_name(thread)).collect();
        let shared_name = names
            .first()
            .copied()
            .flatten()
            .filter(|_| names.len() == 1);
        let amount = count(ids.len(), "thread")
            + &shared_name.map_or_else(String::new, |name| format!(" named {name}"));

        if processes.len() == 1 {
            let tids = some_of(
                threads().filter_map(|thread| Some(thread.info.tid?.to_string())),
                limit,
            );
            let list = if tids.is_empty() {
                amount
            } else {
                format!("{amount} ({tids})")
            };
            let owner = processes.first().and_then(|&process| self.owner(process));
            return owner.map_or_else(|| list.clone(), |owner| format!("{owner}, {list}"));
        }
        let infos = || processes.iter().map(|&id| &self.recording[id].info);
        let pids = || match some_of(
            infos().filter_map(|info| Some(info.pid?.to_string())),
            limit,
        ) {
            pids if pids.is_empty() => pids,
            pids => format!(" (pids {pids})"),
        };
        let owners = if let Some(set) = infos().map(rank_number).collect::<Option<RankSet>>() {
            ranks(&set, limit.saturating_mul(2))
        } else if let Some(set) = infos()
            .map(|info| Some(info.rank.as_ref()?.number))
            .collect::<Option<RankSet>>()
        {
            format!(
                "{} of {}{}",
                count(processes.len(), "process"),
                ranks(&set, limit.saturating_mul(2)),
                pids()
            )
        } else {
            count(processes.len(), "process") + &pids()
        };
        if threads().all(|thread| thread.info.is_main) {
            owners
        } else {
            format!("{owners}, {amount}")
        }
    }

    /// What could not be seen, a line each. A note that many processes share comes once.
    pub fn caveats(&self) -> Vec<String> {
        let recording = self.recording;
        let reasons = recording
            .unreached
            .iter()
            .map(|host| (&host.reason, &host.host));
        let unreached = gather(reasons)
            .map(|(reason, hosts)| format!("not reached: {}: {reason}", some_of(hosts, 8)));
        let notes = gather(
            recording
                .notes
                .iter()
                .map(|Note { text, process }| (text, *process)),
        );
        let notes = notes.map(|(text, processes)| match processes[..] {
            [Some(process)] if recording.processes.len() > 1 => {
                format!("{}: {text}", self.process(process))
            }
            [_] => text.clone(),
            _ => format!("{}: {text}", count(processes.len(), "process")),
        });
        let exited = (0..)
            .zip(&recording.processes)
            .filter(|(_, process)| process.exited && self.counts(process));
        let exited = some_of(exited.map(|(index, _)| self.process(ProcessId(index))), 3);
        let exited = (!exited.is_empty()).then(|| format!("{exited} exited during sampling"));
        unreached
            .chain(exited)
            .chain(notes)
            .chain(self.missed_ticks())
            .collect()
    }

    /// A few are normal, as while the first sample loads symbols.
    fn missed_ticks(&self) -> Option<String> {
        let schedule = self.recording.schedule?;
        let taken: u64 = self
            .recording
            .processes
            .iter()
            .map(|process| process.samples)
            .sum();
        let (missed, due) = (
            schedule.missed_ticks,
            taken.saturating_add(schedule.missed_ticks),
        );
        (missed > due / 10).then(|| {
            format!(
                "{missed} of {due} samples were skipped: one every {:?} was too many",
                schedule.interval
            )
        })
    }
}

/// The values of each key, with the keys in the order in which they first come.
pub fn gather<K: Copy + Eq + Hash, V>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> impl Iterator<Item = (K, Vec<V>)> {
    let mut positions = FxHashMap::default();
    let mut gathered: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        let position = *positions.entry(key).or_insert(gathered.len());
        match gathered.get_mut(position) {
            Some((_, values)) => values.push(value),
            None => gathered.push((key, vec![value])),
        }
    }
    gathered.into_iter()
}
