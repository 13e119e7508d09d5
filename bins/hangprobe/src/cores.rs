//! Reads core files as the processes of one job.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use hangprobe_analyze::Rules;
use hangprobe_attach::program_and_script;
use hangprobe_cluster::{LocalProcess, Variables, assign_ranks};
use hangprobe_core_file::{CoreError, CoreFile, FileSearch};
use hangprobe_model::{Event, Fork, ProcessId, ProcessInfo, Recording};
use hangprobe_sampler::CoreSampler;
use hangprobe_symbols::AddressSpace;

use crate::sampling::{Probing, parse_directory};
use crate::select::environment_in_core;

#[derive(Args)]
#[command(next_help_heading = "Core files")]
pub struct CoreFlags {
    /// Look for the program and its libraries under this directory first, as if it were /
    #[arg(long, value_name = "DIR", value_parser = parse_directory)]
    sysroot: Option<PathBuf>,
    /// The program that ran, if it is no longer at its path
    #[arg(long, value_name = "FILE", value_parser = parse_file)]
    executable: Option<PathBuf>,
    /// Also look here for libraries and separate debug files; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = parse_directory)]
    debug_dirs: Vec<PathBuf>,
    /// Download missing debug files from the servers in DEBUGINFOD_URLS
    #[arg(long)]
    debuginfod: bool,
    /// Read the frames' variables, and compare them between ranks. Their values go into reports and recordings
    #[arg(long)]
    locals: bool,
}

fn parse_file(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    (path.is_file().then_some(path)).ok_or("it is not a file".into())
}

pub struct Cores<'a> {
    sampler: CoreSampler,
    search: FileSearch,
    recording: Recording,
    sink: Box<dyn FnMut(&Event) + 'a>,
    hosts: Vec<Host>,
}

/// Processes that may have run on one host.
struct Host {
    name: Option<Arc<str>>,
    /// By pid.
    members: BTreeMap<u32, Member>,
}

struct Member {
    id: ProcessId,
    process: LocalProcess,
    /// Those with which its program was started.
    first_variables: Variables,
}

impl<'a> Cores<'a> {
    /// `sink` sees every event, in order.
    pub fn new(flags: &CoreFlags, rules: &Arc<Rules>, sink: impl FnMut(&Event) + 'a) -> Self {
        let probing = Probing {
            debug_dirs: flags.debug_dirs.clone(),
            debuginfod: flags.debuginfod,
            locals: flags.locals,
            ..Probing::default()
        };
        Self {
            sampler: CoreSampler::new(probing.settings(rules.clone(), Duration::ZERO)),
            search: FileSearch {
                sysroot: flags.sysroot.clone(),
                executable: flags.executable.clone(),
                directories: flags.debug_dirs.clone(),
            },
            recording: Recording::default(),
            sink: Box::new(sink),
            hosts: Vec::new(),
        }
    }

    /// `head` is what has been read of `file` already.
    pub fn add(&mut self, head: &[u8], file: File) -> Result<(), CoreError> {
        let core = CoreFile::open(head, file, &self.search)?;
        let pid = core.process.pid;
        let first_variables = Variables::from_entries(&core.command_line.environment);
        let mut process = LocalProcess::default();
        let (id, events) = self.sampler.sample(core, |core, space| {
            process = describe(core, space);
            identify(core, &process)
        });
        events.iter().for_each(|event| self.record(event));

        // Where the host has no name, an equal pid shows that it is another.
        let name = self.recording[id].info.host.clone();
        let has_room = |host: &Host| host.name == name && !host.members.contains_key(&pid);
        let index = self.hosts.iter().position(has_room).unwrap_or_else(|| {
            let members = BTreeMap::new();
            self.hosts.push(Host { name, members });
            self.hosts.len() - 1
        });
        let member = Member {
            id,
            process,
            first_variables,
        };
        self.hosts[index].members.insert(pid, member);
        Ok(())
    }

    fn record(&mut self, event: &Event) {
        (self.recording.apply(event)).expect("the sampler defines each id before it uses it");
        (self.sink)(event);
    }

    /// A process's rank depends on its relatives, and so is known only now.
    pub fn finish(mut self) -> Recording {
        for host in std::mem::take(&mut self.hosts) {
            for (pid, mut rank) in assign_ranks(&host.family_tree()) {
                let Some(&Member { id, .. }) = host.members.get(&pid) else {
                    continue;
                };
                // A rank that left no core need not have been lost, and the launcher is gone.
                (rank.lost_neighbours, rank.handle) = (0, None);
                let info = ProcessInfo {
                    rank: Some(rank),
                    ..self.recording[id].info.clone()
                };
                self.record(&Event::Process(id, info));
            }
        }
        self.recording
    }
}

impl Host {
    /// A forked process shows what its parent was, where that left no core.
    fn family_tree(&self) -> BTreeMap<u32, LocalProcess> {
        let copies = self.members.values().filter(|it| it.process.is_copy);
        let originals = copies.map(|copy| {
            let original = LocalProcess {
                parent: u32::MAX,
                is_copy: false,
                variables: Some(copy.first_variables.clone()),
                ..copy.process.clone()
            };
            (copy.process.parent, original)
        });
        let mut tree = BTreeMap::from_iter(originals);
        tree.extend((self.members.iter()).map(|(&pid, member)| (pid, member.process.clone())));
        tree
    }
}

fn describe(core: &CoreFile, space: &mut AddressSpace) -> LocalProcess {
    let environment = environment_in_core(core, space);
    LocalProcess {
        parent: core.process.parent_pid.unwrap_or(0),
        name: core.process.name.clone(),
        program: environment.program,
        started: 0,
        is_copy: core.process.is_copy,
        communicates: environment.communicates,
        variables: environment.variables,
    }
}

fn identify(core: &CoreFile, process: &LocalProcess) -> ProcessInfo {
    let arguments = Vec::from_iter(core.command_line.arguments.iter().map(String::as_str));
    let executable = match process.program.as_str() {
        "" => &process.name,
        program => program,
    };
    let (program, script) = program_and_script(executable, &arguments);
    // Unlike HOSTNAME, this one is not handed down from the host on which the job was submitted.
    let host = (process.variables.as_ref()).and_then(|it| it.get("SLURMD_NODENAME"));
    ProcessInfo {
        host: host.map(Arc::from),
        pid: Some(core.process.pid),
        parent_pid: core.process.parent_pid,
        program: Some(program),
        script,
        fork: process.is_copy.then_some(Fork {
            parent_threads: None,
        }),
        title: None,
        is_from_core: true,
        ..ProcessInfo::default()
    }
}
