//! Threads, locks and signals.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::{SCENES, Scene, assert_same, notes, relay, text};
use crate::support::cores::{abort, gcore, kernel_core, report, report_command};
use crate::support::{
    Build, Report, Scratch, Target, attach, children, run, run_with_input, snapshot,
    wait_all_asleep, wrap,
};

/// None, and one that raises the signal again: with `SA_SIGINFO`, with `SA_NODEFER`, with both or neither.
const HANDLERS: [&[&str]; 5] = [
    &["plain"],
    &["handler", "i"],
    &["handler", "in"],
    &["handler", ""],
    &["handler", "n"],
];

#[test]
#[ignore = "needs gdb, kernel-cores"]
fn both_kinds_of_core_give_what_a_snapshot_gave() {
    for (name, verdict) in [
        ("deadlock", "deadlock"),
        ("abandoned", "deadlock"),
        ("plain", "unknown"),
    ] {
        let scene = Scene::start(&[name]);
        let live = snapshot(scene.pid());
        live.assert_verdict(verdict);
        for core in [gcore(scene.pid(), &scene.scratch), {
            wait_all_asleep(scene.pid());
            abort(scene.pid())
        }] {
            let found = report(&[core], &[]);
            assert_same(&found, &live);
            if verdict == "deadlock" {
                assert_eq!(found.findings[0].summary, live.findings[0].summary);
            }
        }
    }
}

#[test]
#[ignore = "needs gdb, lld, mold"]
fn code_is_found_in_gdbs_core_however_it_was_linked() {
    for flag in [
        "-fuse-ld=lld",
        "-fuse-ld=mold",
        "-Wl,-z,noseparate-code",
        "-Wl,-z,max-page-size=0x10000",
    ] {
        let scene = Scene::built_with(&[flag], &["deadlock"]);
        let live = snapshot(scene.pid());
        assert_same(&report(&[gcore(scene.pid(), &scene.scratch)], &[]), &live);
    }
}

#[test]
#[ignore = "needs kernel-cores"]
fn a_crash_is_put_at_its_line_also_under_a_handler_that_raises_it_again() {
    for arguments in HANDLERS {
        let mut scene = Scene::start(arguments);
        let pid = scene.pid();
        let found = report(
            &[kernel_core(pid, None, || scene.target.send_line("store"))],
            &[],
        );
        found.assert_first("crashed", "crash", &["SIGSEGV in store"]);
        found
            .stack(pid)
            .assert_at("store", SCENES, "bad store")
            .assert_complete();
        assert_eq!(found.findings[0].tids(), [pid]);
        assert!(!found.findings[0].text().contains("kill"), "{found}");

        for order in ["abort", "raise", "kill"] {
            let mut scene = Scene::start(arguments);
            let core = kernel_core(scene.pid(), None, || scene.target.send_line(order));
            report(&[core], &[]).assert_first("crashed", "crash", &["SIGABRT in await_order"]);
        }
    }
}

#[test]
#[ignore = "needs kernel-cores"]
fn a_breakpoint_that_no_debugger_took_is_a_crash() {
    let mut scene = Scene::start(&["plain"]);
    let core = kernel_core(scene.pid(), None, || scene.target.send_line("trap"));
    report(&[core], &[]).assert_first("crashed", "crash", &["SIGTRAP in await_order"]);
}

#[test]
#[ignore = "needs kernel-cores"]
fn a_crash_that_is_in_the_log_too_is_of_one_process() {
    let mut scene = Scene::start(&["plain"]);
    let pid = scene.pid();
    let core = kernel_core(pid, None, || scene.target.send_line("store"));
    for (logged, processes) in [(pid, 1), (pid + 1, 2)] {
        let lines = [
            "*** Process received signal ***",
            "Signal: Segmentation fault (11)",
            "[ 0] ./scenes(+0x1189)[0x55d0c0001189]",
            "*** End of error message ***",
        ];
        let log = lines.map(|line| format!("[n1:{logged}] {line}\n")).concat();
        let found = report(&[&core, &scene.scratch.write("job.log", &log)], &[]);
        assert_eq!(found.processes.len(), processes, "{found}");
        found.assert_verdict("crashed").finding("SIGSEGV in store");
    }
}

#[test]
#[ignore = "needs kernel-cores"]
fn a_signal_from_another_process_is_no_crash() {
    for arguments in HANDLERS {
        let scene = Scene::start(arguments);
        let live = snapshot(scene.pid());
        let found = report(&[abort(scene.pid())], &[]);
        assert_same(&found, &live);
        assert!(notes(&found).contains("and not for a crash"), "{found}");
    }
}

#[test]
#[ignore = "needs gdb, root"]
fn owners_are_found_in_a_core_that_gdb_took_from_outside_a_container() {
    let (scratch, mut unshare) = (Scratch::default(), Command::new("unshare"));
    unshare.args(["--pid", "--fork"]);
    let mut program = Build::new(SCENES).source(super::RELAY).command();
    let outer = Target::start(&mut wrap(unshare, program.arg("deadlock")));
    let pid = children(outer.pid())[0];
    wait_all_asleep(pid);
    let live = snapshot(pid);
    let found = report(&[gcore(pid, &scratch)], &[]);
    assert_same(found.assert_verdict("deadlock"), &live);
}

#[test]
#[ignore = "needs kernel-cores, zstd, lz4, xz"]
fn a_core_may_be_compressed_or_piped() {
    let scene = Scene::start(&["deadlock"]);
    let core = abort(scene.pid());
    let plain = report(&[&core], &[]);
    let packed = scene.scratch.join("packed");
    let halves = "head -c 500000 $1 | zstd; tail -c +500001 $1 | zstd";
    for script in [
        "zstd <$1",
        "lz4 <$1",
        "lz4 -BD <$1",
        "xz -1 <$1",
        "gzip <$1",
        halves,
    ] {
        let script = format!("({script}) >$2");
        run(Command::new("sh").args(["-c", &script, "sh", text(&core), text(&packed)])).success();
        assert_eq!(report(&[&packed], &[]).json, plain.json, "{script}");
    }
    for file in [&core, &packed] {
        let mut command = report_command(&["-"]);
        let piped = run_with_input(command.args(["--format", "json"]), fs::read(file).unwrap());
        assert_eq!(Report::of(piped).json, plain.json);
    }
}

#[test]
#[ignore = "needs kernel-cores"]
fn a_saved_report_opens_without_the_cores_and_their_files() {
    let (mut crashed, stuck) = (Scene::start(&["plain"]), Scene::start(&["deadlock"]));
    let crash = kernel_core(crashed.pid(), None, || crashed.target.send_line("store"));
    let (scratch, library) = (Scratch::default(), relay().path());
    let saved = scratch.join("cores.rec");
    let first = report(
        &[crash, abort(stuck.pid()), library],
        &["--save", text(&saved)],
    );
    drop((crashed, stuck));
    assert_eq!(first.assert_verdict("crashed").processes.len(), 2);
    assert_eq!(report(&[&saved], &[]).json, first.json);
}

#[test]
#[ignore = "needs kernel-cores"]
fn only_what_is_needed_is_read_of_a_vast_core() {
    let scene = Scene::start(&["sparse", "4"]);
    let live = snapshot(scene.pid());
    let core = abort(scene.pid());
    assert!(core.metadata().unwrap().size() > 4 << 30);
    // The shell's totals include those of the child that it has waited for.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@" && grep rchar /proc/$$/io >&2"#, "sh"]);
    let found = Report::of(run(&mut wrap(
        shell,
        report_command(&[core]).args(["--format", "json"]),
    )));
    assert_same(&found, &live);
    let read: u64 = found
        .stderr
        .trim()
        .trim_start_matches("rchar: ")
        .parse()
        .unwrap();
    assert!(read < 4 << 20, "{read} bytes");
}

#[test]
#[ignore = "needs kernel-cores"]
fn variables_are_those_of_the_live_process_and_only_on_request() {
    let scene = Scene::built_with(&["-O0"], &["deadlock"]);
    let live = attach(scene.pid(), &["--samples=1", "--locals"]);
    let core = [abort(scene.pid())];
    let found = report(&core, &["--locals"]);
    for thread in live.threads() {
        let frames = &found.thread(thread.tid.unwrap()).json["variables"]["frames"];
        assert_eq!(*frames, thread.json["variables"]["frames"]);
    }
    let main = found.thread(scene.pid()).json["variables"].to_string();
    assert!(
        main.contains("scene") && main.contains("deadlock"),
        "{main}"
    );
    assert!(
        report(&core, &[])
            .threads()
            .all(|it| it.json["variables"].is_null())
    );
}
