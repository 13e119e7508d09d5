//! What is read of the GPUs once a job seems stuck: the open devices, the kernel's log and NCCL's status.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use hangprobe_attach::{Acceptor, GpuLog, Process};
use hangprobe_cluster::{RAS_ADDRESS, RAS_PORT, RasError, ask_ras};
use hangprobe_model::{
    Event, GpuState, NcclStatus, Note, ProcessFiles, ProcessId, ProcessRecord, Recording,
};

use crate::select::variables_of;

const RAS_TIMEOUT: Duration = Duration::from_secs(8);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A listener that has not accepted by then is stopped.
const ACCEPT_TIMEOUT: Duration = Duration::from_millis(200);
/// With eight ranks on a node and one of them sampled, this misses it once in 5,000 times.
const MAX_CONNECTIONS: usize = 64;
const ACCEPT_POLL: Duration = Duration::from_millis(10);

/// Which jobs' RAS threads are asked. Each question goes to every process of the job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asked {
    EveryJob,
    /// Where every node is sampled. Two nodes ask, since one may be the node that failed.
    FirstAndLastRank,
}

struct Member<'a> {
    id: ProcessId,
    record: &'a ProcessRecord,
    process: Process,
}

/// Each GPU runtime has threads of its own, so its library is in some stack.
pub fn may_be_in_use(recording: &Recording) -> bool {
    const RUNTIMES: [&str; 6] = [
        "libcuda",
        "libnccl",
        "librccl",
        "libhsa",
        "libamdhip",
        "libze_",
    ];
    let mut modules = recording.catalog.modules().iter();
    modules.any(|module| {
        RUNTIMES
            .iter()
            .any(|name| module.file_name().starts_with(name))
    })
}

pub fn read(recording: &Recording, asked: Asked) -> Vec<Event> {
    let records = recording
        .processes
        .iter()
        .enumerate()
        .filter(|(_, record)| !record.exited && !record.info.is_outside_job());
    let members: Vec<_> = records
        .filter_map(|(index, record)| {
            let process = Process::open(record.info.pid?).ok()?;
            Some(Member {
                id: ProcessId::from_index(index),
                record,
                process,
            })
        })
        .collect();
    let (log, mut notes) = (OnceCell::new(), Vec::new());
    let mut read_log = || {
        GpuLog::read().unwrap_or_else(|error| {
            notes.push(format!(
                "the kernel's log, which has the GPUs' errors, could not be read: {error}"
            ));
            GpuLog::default()
        })
    };
    let mut states = BTreeMap::new();
    for Member { id, process, .. } in &members {
        let state = process.gpu_state(|| log.get_or_init(&mut read_log));
        states.extend(state.map(|state| (*id, state)));
    }

    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for member in members
        .iter()
        .filter(|member| runs_nccl(recording, member.record))
    {
        let job = member
            .record
            .info
            .rank
            .as_ref()
            .map(|rank| (&rank.job, rank.size));
        jobs.entry(job).or_default().push(member);
        states.entry(member.id).or_default();
    }
    let deadline = Instant::now() + RAS_TIMEOUT;
    for job in jobs
        .values()
        .filter(|job| asked == Asked::EveryJob || job.iter().any(|it| is_first_or_last(it)))
    {
        match ask_job(job, deadline) {
            Ok(Some((id, status))) => states.entry(id).or_default().nccl = Some(status),
            Ok(None) => {}
            Err(reason) => notes.push(format!("NCCL's RAS thread gave no status: {reason}")),
        }
    }

    let events = members.iter().filter_map(
        |Member {
             id,
             record,
             process,
         }| {
            let state = GpuState {
                time: record.last_time,
                inner_pid: Some(process.files.inner_pid()).filter(|&inner| inner != process.pid()),
                ..states.remove(id)?
            };
            Some(Event::Gpu(*id, state.into()))
        },
    );
    events
        .chain(notes.into_iter().map(|text| {
            Event::Note(Note {
                process: None,
                text,
            })
        }))
        .collect()
}

fn is_first_or_last(member: &Member) -> bool {
    let rank = member.record.info.rank.as_ref();
    rank.is_some_and(|rank| {
        rank.number == 0 || rank.size.map(|size| size.saturating_sub(1)) == Some(rank.number)
    })
}

/// Whether one of its threads is in NCCL's code, as the RAS thread always is.
fn runs_nccl(recording: &Recording, record: &ProcessRecord) -> bool {
    let catalog = &recording.catalog;
    let stacks = record
        .live_threads
        .iter()
        .filter_map(|&thread| Some(recording[thread].latest()?.stack));
    stacks
        .flat_map(|stack| catalog.frames_of(stack))
        .any(|frame| {
            let module = catalog
                .module_of(frame)
                .map_or("", |module| module.file_name());
            ["libnccl", "librccl"]
                .iter()
                .any(|name| module.starts_with(name))
                || frame
                    .function
                    .as_deref()
                    .is_some_and(|name| name.starts_with("rasThreadMain"))
        })
}

/// `None` where no process of the job listens, as with an older NCCL.
fn ask_job(job: &[&Member], deadline: Instant) -> Result<Option<(ProcessId, NcclStatus)>, String> {
    let mut listeners = BTreeMap::<_, Vec<_>>::new();
    for member in job {
        let Some(address) = ras_address(&member.process) else {
            continue;
        };
        listeners.entry(address).or_default().push(&member.process);
    }
    // The kernel hands each connection to any one of the processes that share the port.
    for (&address, listeners) in listeners
        .iter()
        .cycle()
        .take(MAX_CONNECTIONS)
        .take_while(|_| Instant::now() < deadline)
    {
        let Some((stream, acceptor)) =
            connect(address, listeners).map_err(|error| error.to_string())?
        else {
            continue;
        };
        let status = ask_ras(&stream, deadline).map_err(|error| error.to_string())?;
        let member = job.iter().find(|member| member.process.pid() == acceptor);
        return Ok(member.map(|member| (member.id, status)));
    }
    if listeners.is_empty() {
        Ok(None)
    } else {
        Err(RasError::Slow.to_string())
    }
}

/// With the pid that has accepted it. No byte goes to any but a sampled process.
fn connect(
    address: SocketAddr,
    listeners: &[&Process],
) -> std::io::Result<Option<(TcpStream, u32)>> {
    let stream = listeners[0].connect(address, CONNECT_TIMEOUT)?;
    let (client, deadline) = (stream.local_addr()?, Instant::now() + ACCEPT_TIMEOUT);
    while Instant::now() < deadline {
        match Process::acceptor(listeners, address.port(), client) {
            Acceptor::Listener(pid) => return Ok(Some((stream, pid))),
            Acceptor::Other => break,
            Acceptor::NoneYet => {}
        }
        std::thread::sleep(ACCEPT_POLL);
    }
    Ok(None)
}

/// Where the process itself listens on NCCL's port.
fn ras_address(process: &Process) -> Option<SocketAddr> {
    let variables = variables_of(process.pid());
    let port = match variables
        .as_ref()
        .and_then(|variables| variables.get(RAS_ADDRESS))
    {
        Some(address) => address.rsplit(':').next()?.parse().ok()?,
        None => RAS_PORT,
    };
    let mut address = process
        .tcp_listeners()
        .into_iter()
        .find(|address| address.port() == port)?;
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    Some(address)
}
