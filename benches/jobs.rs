//! Many ranks: real ones on this machine, and simulated ones on thousands of nodes.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use hangprobe_formats::RecordingWriter;
use hangprobe_model::*;

use crate::Row;
use crate::measure::{Cost, measure, median};
use crate::sheet::{Goal, Sheet};
use crate::support::{self, Build, Mpi, Scratch, Transport, hangprobe};

pub const ROWS: &[Row] = &[
    Row {
        name: "ranks-64",
        needs: &["openmpi", "netns"],
        run: local_ranks,
    },
    Row {
        name: "ranks-100000",
        needs: &[],
        run: |sheet| simulated_ranks(sheet, false),
    },
    Row {
        name: "ranks-million",
        needs: &[],
        run: million_ranks,
    },
    Row {
        name: "rank-graph",
        needs: &[],
        run: |sheet| simulated_ranks(sheet, true),
    },
];

const RANKS_PER_NODE: u32 = 8;
const GUILTY: u32 = 37;

fn local_ranks(sheet: &Sheet) {
    const WINDOW: Duration = Duration::from_secs(2);
    let files = Scratch::default();
    nix::unistd::mkfifo(&files.join("in.h5"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut solver = Build::new("tests/jobs/programs/solver.c")
        .mpi(Mpi::OpenMpi4)
        .command();
    solver
        .args(["late", &GUILTY.to_string()])
        .arg(files.join("in.h5"));
    let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, 64, &solver);
    job.wait_ranks();

    let mut attach = hangprobe();
    attach.args([
        "attach",
        "--tree",
        &job.launcher.pid().to_string(),
        "--format=json",
    ]);
    attach.arg(format!("--duration={}", WINDOW.as_secs()));
    let runs: Vec<_> = (0..5).map(|_| measure(&attach)).collect();
    let beyond = median(
        runs.iter()
            .map(|cost| cost.wall.saturating_sub(WINDOW).as_secs_f64()),
    );
    sheet.goal(
        "time before and after a window of 2 s",
        beyond,
        "s",
        Goal::AtMost(1.0),
    );
    sheet.goal(
        "runs of 5 that name the guilty rank",
        runs.iter().filter(|cost| is_right(cost, 65)).count() as f64,
        "runs",
        Goal::AtLeast(5.0),
    );
    sheet.cost("hangprobe attach --tree, beside 63 spinners", &runs[0]);
}

/// With `has_peers`, the first half of the ranks wait for a neighbour's halo, and the rest in a collective of all.
fn simulated_ranks(sheet: &Sheet, has_peers: bool) {
    let files = Scratch::default();
    let [few, many] = [10_000, 100_000].map(|ranks| {
        let path = files.join(ranks.to_string());
        simulate(&path, 0..ranks / RANKS_PER_NODE, ranks, has_peers);
        let cost = measure(hangprobe().args(["report", "--format=json"]).arg(path));
        assert!(is_right(&cost, ranks as usize));
        cost
    });
    sheet.cost("10,000 ranks of 3 threads by 4 samples", &few);
    sheet.goal(
        "100,000 such ranks: time",
        many.wall.as_secs_f64(),
        "s",
        Goal::AtMost(5.0),
    );
    sheet.goal(
        "100,000 such ranks: peak memory",
        many.peak_megabytes,
        "MB",
        Goal::AtMost(1000.0),
    );
    sheet.goal(
        "CPU time for ten times the ranks",
        many.cpu.div_duration_f64(few.cpu),
        "times",
        Goal::AtMost(13.0),
    );
}

/// One file may not hold so many.
fn million_ranks(sheet: &Sheet) {
    const RANKS: u32 = 1_000_000;
    const NODES_PER_FILE: u32 = 2500;
    let files = Scratch::default();
    let paths: Vec<_> = std::thread::scope(|scope| {
        let write = |first: u32| {
            let path = files.join(first.to_string());
            let (own, nodes) = (path.clone(), first..first + NODES_PER_FILE);
            scope.spawn(move || simulate(&own, nodes, RANKS, false));
            path
        };
        let firsts = (0..RANKS / RANKS_PER_NODE).step_by(NODES_PER_FILE as usize);
        firsts.map(write).collect()
    });
    let json = files.join("report.json");
    let cost = measure(hangprobe().args(["report", "-o"]).arg(&json).args(paths));
    let mut start = String::new();
    (File::open(json)
        .unwrap()
        .take(1000)
        .read_to_string(&mut start))
    .unwrap();
    assert!(
        start.contains("stalled") && start.to_lowercase().contains(&format!("rank {GUILTY}")),
        "{start}"
    );
    let (seconds, megabytes) = (cost.wall.as_secs_f64(), cost.peak_megabytes);
    sheet.goal(
        "time, with the JSON report",
        seconds,
        "s",
        Goal::AtMost(20.0),
    );
    sheet.goal("peak memory", megabytes, "MB", Goal::AtMost(2000.0));
}

fn is_right(cost: &Cost, processes: usize) -> bool {
    let report = support::Report::parse(&cost.stdout);
    (
        &*report.verdict,
        &*report.suspect_ranks,
        report.processes.len(),
    ) == ("stalled", &[GUILTY][..], processes)
}

/// Writes a part for each node, with its own frames and stacks, as the node would send it.
fn simulate(path: &Path, nodes: Range<u32>, size: u32, has_peers: bool) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    for node in nodes {
        let mut part = RecordingWriter::new(Vec::new()).unwrap();
        node_events(node, size, has_peers)
            .iter()
            .for_each(|event| part.write(event).unwrap());
        file.write_all(&part.finish().unwrap()).unwrap();
    }
    file.flush().unwrap();
}

fn node_events(node: u32, size: u32, has_peers: bool) -> Vec<Event> {
    let mut catalog = Catalog::default();
    let [exchanging, reducing, reading, helping] = [
        "libopen-pal.so.40!opal_progress libmpi.so.40!ompi_request_default_wait_all libmpi.so.40!PMPI_Waitall \
         solver!exchange solver!iterate solver!main libc.so.6!__libc_start_main solver!_start",
        "libopen-pal.so.40!opal_progress libmpi.so.40!ompi_request_default_wait libmpi.so.40!PMPI_Allreduce \
         solver!residual solver!iterate solver!main libc.so.6!__libc_start_main solver!_start",
        "libc.so.6!read solver!read_input solver!iterate solver!main libc.so.6!__libc_start_main solver!_start",
        "libc.so.6!epoll_wait libevent_core.so!event_base_loop libpmix.so.2!progress_engine libc.so.6!start_thread",
    ]
    .map(|frames| stack(&mut catalog, frames));
    let mut events = Vec::new();
    catalog.definitions_since(&mut CatalogMark::default(), &mut events);

    for local in 0..RANKS_PER_NODE {
        let (process, number, pid) = (
            ProcessId(local),
            node * RANKS_PER_NODE + local,
            4000 + 10 * local,
        );
        let rank = Some(Rank {
            number,
            size: Some(size),
            ..Rank::default()
        });
        let (host, program) = (Some(format!("node{node}").into()), Some("solver".into()));
        events.push(Event::Process(
            process,
            ProcessInfo {
                host,
                pid: Some(pid),
                program,
                rank,
                ..ProcessInfo::default()
            },
        ));
        let threads = [0, 1, 2].map(|index| ThreadId(3 * local + index));
        for (tid, thread) in (pid..).zip(threads) {
            let info = ThreadInfo {
                process,
                tid: Some(tid),
                is_main: tid == pid,
                name: None,
                python_name: None,
            };
            events.push(Event::Thread(thread, info));
        }
        for second in [0, 4, 8, 12] {
            let main = if number == GUILTY {
                asleep(threads[0], reading, "read")
            } else {
                let is_in_halo = has_peers && number < size / 2;
                let stack = if is_in_halo { exchanging } else { reducing };
                ThreadSample {
                    rank_call: has_peers.then(|| call(number, size, is_in_halo).into()),
                    ..spinning(threads[0], stack, second)
                }
            };
            let threads = vec![
                main,
                asleep(threads[1], helping, "epoll_wait"),
                asleep(threads[2], helping, "epoll_wait"),
            ];
            events.push(Event::Sample(Sample {
                process,
                time: Some(Duration::from_secs(second)),
                threads,
            }));
        }
    }
    events
}

fn call(number: u32, size: u32, is_in_halo: bool) -> RankCall {
    let world = Communicator {
        name: Some("MPI_COMM_WORLD".into()),
        id: Some("0".into()),
        size: Some(size),
        members: Some(RankSet::below(size)),
    };
    let kind = match is_in_halo {
        true => OperationKind::Receive,
        false => OperationKind::Collective {
            name: "MPI_Allreduce".into(),
            synchronizes: true,
        },
    };
    let nearer = if number < GUILTY {
        number + 1
    } else {
        number - 1
    };
    let operation = Operation {
        communicator: Some(world.into()),
        peer: is_in_halo.then_some(Pattern::Is(nearer)),
        tag: is_in_halo.then_some(Pattern::Is(7)),
        count: Some(64),
        ..Operation::new(kind)
    };
    RankCall {
        operations: vec![operation],
        ..RankCall::default()
    }
}

fn stack(catalog: &mut Catalog, frames: &str) -> StackId {
    let frames = frames
        .split(' ')
        .filter_map(|frame| frame.split_once('!'))
        .map(|(path, function)| {
            let module = Some(catalog.add_module(Module {
                path: path.into(),
                build_id: None,
            }));
            catalog.add_frame(Frame {
                module,
                function: Some(function.into()),
                ..Frame::new(FrameKind::Native, FoundBy::Cfi)
            })
        });
    let stack = Stack::new(frames.collect(), StackEnd::Complete);
    catalog.add_stack(stack)
}

fn asleep(thread: ThreadId, stack: StackId, call: &str) -> ThreadSample {
    let call = Some(
        SystemCall {
            name: call.into(),
            file: Some(OpenFile::new(FileKind::Pipe, "/data/in.h5")),
            timed: Some(false),
            ..SystemCall::default()
        }
        .into(),
    );
    let (scheduler, counters) = (SchedulerState::Sleeping, Some(Counters::default()));
    ThreadSample {
        scheduler,
        counters,
        call,
        ..ThreadSample::new(thread, stack)
    }
}

fn spinning(thread: ThreadId, stack: StackId, second: u64) -> ThreadSample {
    let counters = Some(Counters {
        runs: second,
        cpu_nanos: second * 1_000_000_000,
        ..Counters::default()
    });
    let evidence = Some(Evidence {
        proof: Proof::NoReturn,
        since: Duration::ZERO,
        looks: second as u32,
    });
    ThreadSample {
        scheduler: SchedulerState::Running,
        counters,
        evidence,
        ..ThreadSample::new(thread, stack)
    }
}
