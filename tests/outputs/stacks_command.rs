//! `hangprobe stacks`.

use super::reading::loader;
use crate::support::{Build, Target, hangprobe, run, threads, wait_all_asleep, wait_asleep};

fn pool(arguments: &[&str]) -> Target {
    let program = Build::new("tests/outputs/programs/pool.c").flags(["-O0", "-pthread"]);
    let target = Target::start(program.command().args(arguments));
    wait_all_asleep(target.pid());
    target
}

/// The lines of each group, after those of the job's name.
fn groups(target: &Target, flags: &[&str]) -> Vec<String> {
    let text = run(hangprobe()
        .args(["stacks", &target.pid().to_string()])
        .args(flags))
    .success()
    .stdout;
    let blocks = text
        .split("\n\n")
        .skip(1)
        .filter(|it| !it.starts_with("note:"));
    blocks.map(str::to_owned).collect()
}

#[test]
fn every_thread_is_listed_with_the_main_one_first_and_equal_ones_together() {
    let target = pool(&[]);
    let listed = groups(&target, &[]);
    let [main, workers, flusher] = &listed[..] else {
        panic!("{listed:#?}")
    };
    assert!(
        main.starts_with(&format!("thread {} (main)  asleep", target.pid()))
            && main.contains("pool.c:"),
        "{main}"
    );
    assert!(
        workers.starts_with("3 threads (") && workers.contains("> take_task"),
        "{workers}"
    );
    assert!(flusher.contains("> flush_log"), "{flusher}");
    let all = listed.concat();
    assert!(
        threads(target.pid())
            .iter()
            .all(|tid| all.contains(&tid.to_string())),
        "{all}"
    );
    assert!(
        !all.contains("worker = ") && !all.contains("start_thread"),
        "{all}"
    );
    assert!(
        groups(&target, &["--all"])
            .concat()
            .contains("libc.so.6+0x")
    );
}

#[test]
fn threads_whose_variables_differ_are_listed_apart() {
    let listed = groups(&pool(&[]), &["--locals"]);
    for worker in 70..73 {
        let has_it = |group: &&String| group.contains(&format!("worker = {worker}"));
        assert_eq!(listed.iter().filter(has_it).count(), 1, "{listed:#?}");
    }
    assert_eq!(listed.len(), 5, "{listed:#?}");
}

#[test]
fn children_are_listed_only_with_tree() {
    let target = pool(&["fork"]);
    let child = target.ready_number(0);
    wait_asleep(child);
    let heading = format!("pool (pid {child})");
    assert!(!groups(&target, &[]).concat().contains(&heading));
    let listed = groups(&target, &["--tree"]);
    assert!(listed[1].starts_with(&heading), "{listed:#?}");
}

#[test]
#[ignore = "needs python3"]
fn a_python_thread_has_all_its_python_frames_and_their_variables() {
    let listed = groups(&loader("python3"), &["--locals"]).concat();
    for part in [
        "logging/__init__.py:",
        "data/shards.py:",
        "index = 7",
        "epoch = 3",
    ] {
        assert!(listed.contains(part), "{part}:\n{listed}");
    }
    assert!(!listed.contains(" frames in "), "{listed}");
    assert!(
        !listed.contains("PyEval") && !listed.contains("(python"),
        "{listed}"
    );
}

#[test]
fn a_process_that_does_not_exist_is_an_error() {
    run(hangprobe().args(["stacks", "4194304"]))
        .code(1)
        .stderr_has("4194304");
}
