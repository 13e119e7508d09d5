//! The verdict `stalled`, `--act-on` and `--progress`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::*;

const ACT: [&str; 5] = ["--stall", "1s", "--kill", "--act-on", "stalled"];

fn stalled_job() -> Command {
    Build::new("tests/watchdog/programs/sleeping_owner.c").command()
}

fn busy_job() -> Command {
    puppet("ready work 600000")
}

/// Appends to the file, for as long as `work` takes.
fn while_changing<T>(file: &Path, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (mut file, is_done) = (fs::File::create(file).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                file.write_all(b".").unwrap();
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let _stop = Stop(&is_done);
        work()
    })
}

#[test]
fn a_stall_is_reported_once_and_not_acted_on_by_default() {
    let flags = [
        "--stall=1s",
        "--interval=20ms",
        "--kill",
        "--on-hang=echo hook ran",
    ];
    let target = Target::start(&mut watched(&flags, &stalled_job()));
    wait_message(&target, "STALLED", 1);
    // Time for several segments, and for more reports, were there to be any.
    std::thread::sleep(Duration::from_secs(4));
    send(target.ready_number(0), Signal::SIGUSR2);
    let messages = target.finish().success().stderr;
    assert_eq!(messages.matches("STALLED").count(), 1, "{messages}");
    assert!(!messages.contains("hook ran"), "{messages}");
}

#[test]
fn act_on_stalled_runs_the_hook_and_ends_the_job() {
    let flags = [&ACT[..], &["--on-hang", "echo hook for $HANGPROBE_VERDICT"]].concat();
    run(&mut watched(&flags, &stalled_job()))
        .code(3)
        .stderr_has("hook for stalled");
}

#[test]
fn check_counts_a_stall_only_with_act_on_stalled() {
    let scratch = Scratch::default();
    let (job, saved) = (Target::start(&mut stalled_job()), scratch.join("saved"));
    wait_all_asleep(job.pid());
    let pid = job.pid().to_string();
    for (act_on, code) in [("hung", 0), ("stalled", 3)] {
        let check = ["--check", "--act-on", act_on];
        let mut attach = hangprobe();
        attach.args(["attach", &pid, "--duration=1", "--save"]);
        run(attach.arg(&saved).args(check))
            .code(code)
            .stdout_has("STALLED");
        run(hangprobe().arg("report").arg(&saved).args(check)).code(code);
    }
    let watchers = [("hung", 0), ("stalled", 3)].map(|(act_on, code)| {
        let flags = ["watch", &pid, "--stall=1s", "--check", "--act-on", act_on];
        let watch = Target::spawn(hangprobe().args(flags));
        watch.wait_line("STALLED");
        (watch, code)
    });
    drop(job);
    for (watch, code) in watchers {
        watch.finish().code(code);
    }
}

#[test]
fn a_job_is_not_hung_while_its_progress_file_changes() {
    let scratch = Scratch::default();
    let log = scratch.join("log");
    let progress = ["--progress", log.to_str().unwrap()];
    let target = while_changing(&log, || {
        let flags = [&["--stall=2s", "--kill"], &progress[..]].concat();
        let target = Target::start(&mut watched(&flags, &puppet("ready hang")));
        let job = target.ready_number(0);
        wait_asleep(job);
        attach(job, &[&["--duration=4"], &progress[..]].concat()).assert_verdict("progressing");
        assert_eq!(target.stderr(), "");
        target
    });
    target.finish().code(3).stderr_has("HUNG");
}

#[test]
fn a_busy_job_is_stalled_once_its_progress_file_stops() {
    let scratch = Scratch::default();
    scratch.write("log", "");
    // The stall outlasts several segments.
    let flags = [
        "--stall=4s",
        "--interval=10ms",
        "--kill",
        "--act-on=stalled",
        "--progress=log",
    ];
    let flags = [&flags[..], &["-o", "live.json", "--save", "saved"]].concat();
    run(watched(&flags, &busy_job()).current_dir(scratch.path())).code(3);

    let live = Report::parse(&fs::read_to_string(scratch.join("live.json")).unwrap());
    let stuck_seconds = live.assert_verdict("stalled").json["stuck_seconds"].as_f64();
    assert!(stuck_seconds >= Some(4.0), "{live}");
    let mut report = hangprobe();
    report
        .args(["report", "--format", "json"])
        .arg(scratch.join("saved"));
    assert_eq!(Report::of(run(&mut report).success()).json, live.json);
}

#[test]
fn a_hook_that_gets_the_file_changing_saves_the_job() {
    let scratch = Scratch::default();
    scratch.write("log", "");
    let flags = [&ACT[..], &["--progress=log", "--on-hang=echo on >>log"]].concat();
    let target = Target::start(watched(&flags, &busy_job()).current_dir(scratch.path()));
    wait_message(&target, "it has moved since the report", 2);
    assert!(is_alive(target.ready_number(0)));
}

#[test]
fn a_missing_progress_file_neither_ends_a_job_nor_hides_a_hang() {
    let flags = [&ACT[..], &["--progress", "/no/such/log"]].concat();
    let target = Target::start(&mut watched(&flags, &puppet("sleep 2500 ready hang")));
    let output = target.finish().code(3).stderr_has("HUNG");
    assert_eq!(
        output.stderr.matches("it does not exist").count(),
        1,
        "{}",
        output.stderr
    );
}

#[test]
#[ignore = "needs root, fuse"]
fn a_progress_file_on_a_dead_mount_blocks_nothing() {
    let directory = Scratch::default();
    let (server, ..) = crate::safety::stuck::dead_mount(&directory);
    let job = Target::start(&mut puppet("ready hang"));
    let mut beside_it = Command::new("nsenter");
    beside_it.args(["--mount", "--target", &server.pid().to_string()]);
    let mut watch = hangprobe();
    watch.args(["watch", &job.pid().to_string()]).args(ACT);
    let mut watch = Target::spawn(&mut wrap(
        beside_it,
        watch.arg("--progress").arg(directory.join("log")),
    ));
    watch.wait_line("HUNG");
    assert!(watch.wait_exit().success());
    assert!(
        watch.stderr().contains("its file system does not answer"),
        "{}",
        watch.stderr()
    );
}
