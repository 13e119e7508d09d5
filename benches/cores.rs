//! Reading core files, beside the other tools that do.

use std::fs;
use std::process::Command;

use crate::Row;
use crate::measure::race;
use crate::sheet::{Goal, Sheet};
use crate::support::cores::{abort, gcore, report_command};
use crate::support::{Build, Network, Scratch, Target, pip, wait_all_asleep};
use crate::workload::pool;

pub const ROWS: &[Row] = &[
    Row {
        name: "core-111-threads",
        needs: &["g++", "gdb", "elfutils"],
        run: native,
    },
    Row {
        name: "core-pytorch",
        needs: &["pytorch", "pystack", "netns", "gdb"],
        run: pytorch,
    },
    Row {
        name: "core-50gb",
        needs: &["kernel-cores"],
        run: sparse,
    },
    Row {
        name: "core-256-ranks",
        needs: &["kernel-cores"],
        run: many,
    },
];

fn native(sheet: &Sheet) {
    let scratch = Scratch::default();
    let core = gcore(pool(111, 0).pid(), &scratch);
    let mut eu_stack = Command::new("eu-stack");
    eu_stack.arg("--core").arg(&core).args(["-s", "-i"]);
    let [ours, theirs] = race([
        report_command(&[&core]).arg("--all"),
        eu_stack.env_remove("DEBUGINFOD_URLS"),
    ]);
    for cost in [&ours, &theirs] {
        assert!(cost.stdout.contains("pool.cc"), "{}", cost.stdout);
    }
    sheet.cost("hangprobe", &ours);
    sheet.against("eu-stack --core -s -i", &theirs, &ours, 1.0);
}

fn pytorch(sheet: &Sheet) {
    let scratch = Scratch::default();
    let network = Network::default();
    let (ranks, pid) = crate::pytorch::start_ranks(&network, &scratch);
    let core = gcore(pid, &scratch);
    drop(ranks);
    let mut pystack = Command::new(pip("pystack"));
    pystack.args(["core", "--native-all"]).arg(&core);
    let [ours, theirs] = race([
        report_command(&[&core]).arg("--all"),
        pystack.env_remove("DEBUGINFOD_URLS"),
    ]);
    for cost in [&ours, &theirs] {
        let has = |frame| cost.stdout.contains(frame);
        assert!(
            has("train_step") && has("c10d::Work::wait"),
            "{}",
            cost.stdout
        );
    }
    sheet.cost("hangprobe", &ours);
    sheet.against("pystack core --native-all", &theirs, &ours, 5.0);
}

/// Of a small C program, which the kernel writes in `scratch`.
fn scene_core(arguments: &[&str], rank: Option<usize>, scratch: &Scratch) -> std::path::PathBuf {
    let program =
        Build::new("tests/cores/programs/scenes.c").source("tests/cores/programs/relay.c");
    let mut command = program.flag("-O2").command();
    command.envs(rank.map(|rank| ("PMI_RANK", rank.to_string())));
    let target = Target::start(command.args(arguments).current_dir(scratch.path()));
    wait_all_asleep(target.pid());
    abort(target.pid())
}

fn sparse(sheet: &Sheet) {
    let scratch = Scratch::default();
    let core = scene_core(&["sparse", "47"], None, &scratch);
    let [ours] = race([&report_command(&[&core])]);
    assert!(ours.stdout.contains("await_order"), "{}", ours.stdout);
    sheet.figure(
        "size",
        format!("{} GB", fs::metadata(core).unwrap().len() / 1_000_000_000),
    );
    sheet.goal("time", ours.wall.as_secs_f64(), "s", Goal::AtMost(1.0));
    sheet.goal(
        "peak memory",
        ours.peak_megabytes,
        "MB",
        Goal::AtMost(200.0),
    );
}

fn many(sheet: &Sheet) {
    let scratch = Scratch::default();
    let cores = Vec::from_iter((0..256).map(|rank| scene_core(&["plain"], Some(rank), &scratch)));
    let [one, some, all] = [1, 32, 256].map(|count| report_command(&cores[..count]));
    let [one, some, all] = race([&one, &some, &all]);
    assert!(all.stdout.contains("256 ranks"), "{}", all.stdout);
    sheet.cost("1 core", &one);
    sheet.cost("32 cores", &some);
    sheet.cost("256 cores", &all);
    sheet.goal(
        "time for eight times the cores",
        some.times_faster_than(&all),
        "times",
        Goal::AtMost(8.0),
    );
}
