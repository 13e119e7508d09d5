//! NCCL's RAS thread and the kernel's log, against stand-ins. tests/gpu has the real ones.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{WINDOW, assert_blames, report};
use crate::support::*;

const QUESTION: &str = "CLIENT PROTOCOL 2\nTIMEOUT 2\nSET FORMAT json\nSTATUS\n";

struct Job {
    ranks: Vec<Target>,
    network: Network,
    files: Scratch,
}

fn rank_command(files: &Scratch, mode: &str, work: &str) -> Command {
    let library = Build::new("tests/jobs/programs/ras.c")
        .shared_library("libnccl.so.2")
        .flag("-pthread");
    let mut command = Build::new("tests/jobs/programs/gpu_rank.c")
        .flag(library.path())
        .command();
    command
        .arg(work)
        .env("RAS_MODE", mode)
        .env("RAS_STATUS", files.join("status"))
        .env("RAS_LOG", files.write("log", ""));
    command
}

impl Job {
    fn start(mode: &str, work: &str, change: impl Fn(Command) -> Command) -> Self {
        let (network, files) = (Network::default(), Scratch::default());
        let start = |rank: u32| {
            let mut command = rank_command(&files, mode, work);
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", "3");
            Target::start(&mut network.enter(&change(command)))
        };
        let ranks: Vec<_> = (0..3).map(start).collect();
        if work == "waits" {
            ranks.iter().for_each(|rank| wait_all_asleep(rank.pid()));
        }
        Self {
            ranks,
            network,
            files,
        }
    }

    fn waiting(mode: &str) -> Self {
        Self::start(mode, "waits", |command| command)
    }

    fn pids(&self) -> impl Iterator<Item = String> {
        self.ranks.iter().map(|rank| rank.pid().to_string())
    }

    fn attach(&self) -> Report {
        report(
            self.network
                .enter(&hangprobe())
                .arg("attach")
                .args(self.pids())
                .args(WINDOW),
        )
    }

    fn log(&self) -> String {
        fs::read_to_string(self.files.join("log")).unwrap()
    }

    /// Each rank has launched that many reductions, or does not answer.
    fn set_status(&self, counts: [Option<u64>; 3]) -> String {
        let (mut present, mut missing) = (Vec::new(), Vec::new());
        for (rank, (target, count)) in self.ranks.iter().zip(counts).enumerate() {
            let mut entry = json!({"rank": rank, "host": "10.0.0.1", "pid": target.pid(), "cuda_dev": rank, "nvml_dev": rank});
            if let Some(count) = count {
                entry["status"] = json!({
                    "init_state": 0, "async_error": 0, "finalize_called": false, "destroy_flag": false, "abort_flag": false,
                });
                entry["collective_counts"] =
                    json!({"Broadcast": 2, "Reduce": 0, "AllReduce": count});
                present.push(entry);
            } else {
                entry["status"] = json!({"unresponsive": true, "considered_dead": false});
                missing.push(entry);
            }
        }
        let status = json!({
            "nccl_version": "2.28.9",
            "communicators": [{"hash": "0x5eed", "size": 3, "ranks": present, "missing_ranks": missing}],
            "ras": {"timeouts_count": 0},
        });
        let text = format!("{status:#}\n");
        self.files.write("status", &text);
        text
    }
}

#[track_caller]
fn assert_notes(report: &Report, text: &str) {
    assert_blames(report, "hung", &[], &["none stands out"]);
    let notes = report.json["notes"].to_string();
    assert!(notes.contains(text), "{notes}");
}

#[test]
#[ignore = "needs netns"]
fn nccl_is_asked_once_and_names_the_rank_that_is_behind() {
    let job = Job::start("json", "waits", |mut command| {
        command.env("NCCL_RAS_ADDR", "localhost:28111");
        command
    });
    job.set_status([Some(6), Some(5), Some(6)]);
    let saved = job.files.join("job.rec");
    let mut attach = job.network.enter(&hangprobe());
    let found = report(
        attach
            .arg("attach")
            .args(job.pids())
            .args(WINDOW)
            .arg("--save")
            .arg(&saved),
    );
    let culprit = format!("pid {}) has not launched a collective", job.ranks[1].pid());
    assert_blames(&found, "hung", &[1], &["Rank 1", &culprit]);
    let finding =
        found.finding("ranks 0,2 have launched AllReduce number 6, and rank 1 has launched only 5");
    assert_eq!((&*finding.kind, &*finding.basis), ("behind_rank", "proven"));
    assert_eq!(job.log(), QUESTION);
    assert_eq!(
        report(hangprobe().arg("report").arg(&saved)).json["findings"],
        found.json["findings"]
    );
    run(hangprobe().args(["report", "--format=html"]).arg(&saved)).stdout_has("launched only 5");
}

#[test]
#[ignore = "needs netns"]
fn one_rank_tells_of_the_whole_job_and_no_byte_goes_to_the_others() {
    let job = Job::waiting("json");
    job.set_status([Some(6), Some(6), None]);
    let strangers = Scratch::default();
    let _stranger = Target::start(
        &mut job
            .network
            .enter(&rank_command(&strangers, "json", "waits")),
    );
    let found = attach_with(job.network.enter(&hangprobe()), job.ranks[0].pid(), &WINDOW);
    assert_blames(&found, "stalled", &[2], &["Rank 2 does not answer NCCL"]);
    found.finding(&format!("Rank 2 is pid {} on 10.0.0.1", job.ranks[2].pid()));
    assert_eq!(
        (
            &*job.log(),
            &*fs::read_to_string(strangers.join("log")).unwrap()
        ),
        (QUESTION, "")
    );
}

#[test]
#[ignore = "needs netns, root"]
fn a_stopped_listener_is_passed_over_even_from_another_network_namespace() {
    let job = Job::waiting("json");
    job.set_status([None, Some(6), None]);
    for rank in [0, 2].map(|rank| &job.ranks[rank]) {
        rank.signal(Signal::SIGSTOP);
        threads(rank.pid())
            .into_iter()
            .for_each(|tid| wait_state(tid, 'T'));
    }
    let found = report(hangprobe().arg("attach").args(job.pids()).args(WINDOW));
    assert_blames(&found, "hung", &[0, 2], &["stopped by a signal"]);
    found.finding("NCCL got no answer from ranks 0,2");
}

#[test]
#[ignore = "needs netns"]
fn an_older_nccl_is_read_from_its_text() {
    let job = Job::waiting("old");
    let text = format!(
        "NCCL version 2.27.5 compiled with CUDA 12.9\n\nErrors\n======\n\nWarnings\n========\n\n\
         #0-0 (000000000000beef) MISMATCH\n  Communicator ranks have different Broadcast operation counts\n  \
         2 ranks have launched up to operation 1\n  \
         Rank 2 has not launched any operations -- GPU 2 managed by process {} on node 10.0.0.1\n\n",
        job.ranks[2].pid()
    );
    job.files.write("status", &text);
    let found = job.attach();
    assert_blames(&found, "hung", &[2], &["has not launched"]);
    found.finding("communicator 0xbeef, others have launched Broadcast number 1");
    assert!(job.log().ends_with("\nVERBOSE STATUS\n"));

    job.files.write("status", &text[..text.len() - 4]);
    assert_notes(&job.attach(), "cut off");
}

#[test]
#[ignore = "needs netns"]
fn a_bad_answer_costs_only_the_counts() {
    let job = Job::waiting("json");
    let whole = job.set_status([Some(6), Some(5), Some(6)]);
    for (status, note) in [
        (&whole[..whole.len() / 2], "cut off"),
        ("[1, 2]", "could not be read"),
    ] {
        job.files.write("status", status);
        assert_notes(&job.attach(), note);
    }
    let foreign = Job::waiting("foreign");
    assert_notes(&foreign.attach(), "is not NCCL");
    assert_eq!(foreign.log(), "CLIENT PROTOCOL 2\n");
    assert_notes(&Job::waiting("slow").attach(), "did not answer in time");
}

#[test]
#[ignore = "needs netns"]
fn a_job_that_works_is_not_asked() {
    let job = Job::start("json", "works", |command| command);
    job.attach().assert_verdict("progressing");
    assert_eq!(job.log(), "");
}

#[test]
#[ignore = "needs netns"]
fn the_watchdog_asks_once_for_its_report() {
    let mut job = Job::waiting("json");
    job.set_status([Some(5), Some(6), Some(6)]);
    let mut watch = job.network.enter(&hangprobe());
    let output =
        run(watch
            .arg("watch")
            .args(job.pids())
            .args(["--stall=2s", "--kill", "--format=json"]));
    assert_blames(
        &Report::parse(&output.stdout),
        "hung",
        &[0],
        &["has not launched"],
    );
    assert_eq!(job.log(), QUESTION);
    assert!(job.ranks.iter_mut().all(|rank| !rank.wait_exit().success()));
}

#[test]
#[ignore = "needs netns, root"]
fn errors_in_the_kernels_log_are_given_to_the_rank_that_they_name() {
    let with_mounts = |script: &str, command: &Command| {
        let mut outer = Command::new("unshare");
        outer.args([
            "--mount",
            "sh",
            "-ec",
            &format!("mount -t tmpfs tmpfs /dev; {script} exec \"$@\""),
            "sh",
        ]);
        wrap(outer, command)
    };
    let job = Job::start("json", "waits", |mut command| {
        with_mounts("", command.env("DEVICE", "/dev/nvidia3"))
    });
    job.set_status([Some(6); 3]);
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC).unwrap();
    let (now, guilty) = (
        std::time::Duration::from(now).as_micros(),
        job.ranks[1].pid(),
    );
    let log = job.files.write(
        "kmsg",
        format!(
            "4,1,1,-;NVRM: Xid (PCI:0000:1b:00): 79, pid='<unknown>', from before the job began\n\
             4,2,{now},-;NVRM: Xid (PCI:0000:1b:00): 13, pid=1, name=other, another program's fault\n\
             4,3,{now},-;NVRM: Xid (PCI:0000:1b:00): 31, pid={guilty}, name=gpu_rank, MMU Fault\n SUBSYSTEM=pci\n"
        ),
    );
    let mut attach = with_mounts(
        &format!("cp {} /dev/kmsg;", log.display()),
        &job.network.enter(&hangprobe()),
    );
    let found = report(attach.arg("attach").args(job.pids()).args(WINDOW));
    assert_blames(
        &found,
        "hung",
        &[],
        &[
            "Xid 31 on GPU 0000:1b:00",
            &format!("for rank 1 (pid {guilty}"),
        ],
    );
    let gpus = found.json["processes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["gpu"]);
    let gpus: Vec<_> = gpus
        .map(|gpu| {
            json!([
                gpu["devices"][0]["path"],
                gpu["errors"].as_array().map(Vec::len)
            ])
        })
        .collect();
    assert_eq!(
        Value::from(gpus),
        json!([
            ["/dev/nvidia3", 0],
            ["/dev/nvidia3", 1],
            ["/dev/nvidia3", 0]
        ])
    );
}
