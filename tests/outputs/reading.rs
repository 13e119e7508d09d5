//! What the text report says of real programs, and in which order.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::samples::{attach_command, kept, report};
use crate::support::{
    Build, Mpi, Report, Scratch, Target, Transport, hangprobe, interpreter, marker_line,
    python_script, run, source, wait_asleep, wait_running,
};

const TRAIN: &str = "tests/outputs/programs/loader/train.py";
const SHARDS: &str = "tests/outputs/programs/loader/data/shards.py";

fn loader_command(python: &str) -> Command {
    python_script(&interpreter(python), &source(TRAIN))
}

fn start_asleep(command: &mut Command) -> Target {
    let target = Target::start(command);
    wait_asleep(target.pid());
    target
}

pub fn loader(python: &str) -> Target {
    start_asleep(&mut loader_command(python))
}

/// The words of each line, with single spaces.
fn lines(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn the_cause_comes_first_then_the_chain_then_the_users_code() {
    let text = report(kept(), &[]).stdout;
    let lines = lines(&text);
    let starts = [
        "Rank 2 (node1, pid 16) is deadlocked, and holds up 7 other ranks.",
        "ranks 0-1,3-7 wait in MPI_Allreduce heat.c:44",
        "└ rank 2 waits for mutex",
        "└ thread 62 (checkpoint) waits for mutex",
        "> log_progress heat.c:28",
        "Not shown: 24 OpenMP workers, 16 MPI helpers (--all).",
    ];
    let places = starts.map(|start| lines.iter().position(|line| line.starts_with(start)));
    assert!(
        places[0].is_some() && places.is_sorted(),
        "{places:?}\n{text}"
    );
    assert_eq!(text.matches("mutex 0x55b9b054dce0").count(), 1, "{text}");
    assert_eq!(text.matches("in MPI_Allreduce").count(), 1, "{text}");
    assert!(!text.contains("libgomp") && !text.contains("GPU"), "{text}");
}

fn python_comes_first(python: &str, method: &str) {
    let text = run(&mut attach_command(&loader(python), &["--samples", "1"]))
        .success()
        .stdout;
    let lines = lines(&text);
    let stack: Vec<_> = lines
        .iter()
        .skip_while(|line| !line.contains("(main)"))
        .collect();
    for wanted in [
        format!(
            "> {method} data/shards.py:{}",
            marker_line(SHARDS, "# waits")
        ),
        format!("main train.py:{}", marker_line(TRAIN, "# logs")),
        "warning logging/__init__.py:".to_owned(),
    ] {
        assert!(
            stack.iter().any(|line| line.contains(&wanted)),
            "{wanted}:\n{text}"
        );
    }
    let is_folded = |line: &&String| line.starts_with("… ") && line.ends_with(" frames in logging");
    assert!(stack.iter().any(is_folded), "{text}");
    assert!(
        !text.contains("Py") && !text.contains("(python") && !text.contains("libpython"),
        "{text}"
    );
}

#[test]
#[ignore = "needs python3.13"]
fn a_python_thread_is_its_python_frames_with_classes_and_packages() {
    python_comes_first("python3.13", "ShardSet.__getitem__");
}

#[test]
#[ignore = "needs python3.9"]
fn before_python_3_11_a_method_has_no_class() {
    python_comes_first("python3.9", "__getitem__");
}

#[test]
#[ignore = "needs python3"]
fn a_process_goes_by_its_title_unless_that_may_hold_arguments() {
    let first_line = |title: &str| {
        let target = start_asleep(loader_command("python3").arg0(title));
        let text = run(&mut attach_command(&target, &["--samples", "1"]))
            .success()
            .stdout;
        text.lines().next().unwrap().to_owned()
    };
    let titled = first_line("ray::Trainer.step(secret)");
    assert!(titled.contains("  ray::Trainer.step (pid "), "{titled}");
    let other = first_line("db::secret --token");
    assert!(
        other.contains(" train.py (pid ") && !other.contains("secret"),
        "{other}"
    );
}

/// The JSON and the text of two ranks that work in different functions.
fn team(program: &Build, arguments: &[&str]) -> (Report, String) {
    let ranks = [0, 1].map(|rank| {
        let variables = [("RANK", rank.to_string()), ("WORLD_SIZE", "2".to_owned())];
        Target::start(
            program
                .command()
                .args(arguments)
                .envs(variables)
                .env("OMP_WAIT_POLICY", "passive"),
        )
    });
    for rank in &ranks {
        if arguments.is_empty() {
            wait_running(rank.pid())
        } else {
            wait_asleep(rank.pid())
        }
    }
    let scratch = Scratch::default();
    let (saved, pids) = (
        scratch.join("saved"),
        ranks.each_ref().map(|rank| rank.pid().to_string()),
    );
    let json = run(hangprobe()
        .arg("attach")
        .args(pids)
        .args(["--duration", "1", "--format", "json", "--save"])
        .arg(&saved));
    (
        Report::of(json.success()),
        report(&saved, &["--all"]).stdout,
    )
}

fn team_program() -> Build {
    Build::new("tests/outputs/programs/team.c").flag("-fopenmp")
}

#[test]
fn the_rank_tree_is_of_the_main_threads_while_openmp_workers_do_the_work() {
    let (report, text) = team(&team_program(), &["team"]);
    let tree = report.json["rank_tree"].as_array().unwrap();
    let calls: Vec<_> = tree
        .iter()
        .map(|node| (node["frame"]["function"].as_str(), node["ranks"].as_str()))
        .collect();
    assert_eq!(
        calls[..2],
        [(Some("main"), Some("0-1")), (Some("step"), Some("0-1"))],
        "{text}"
    );
}

#[test]
fn a_function_without_a_name_has_one_address_in_the_findings_and_the_tree() {
    let (report, text) = team(&team_program().flag("-s"), &[]);
    let (_, address) = report.findings[0].summary.split_once("+0x").expect(&text);
    let address: String = address
        .chars()
        .take_while(char::is_ascii_hexdigit)
        .collect();
    let is_in_tree =
        |line: &str| line.starts_with(['├', '└']) && line.contains(&format!("+0x{address}"));
    assert!(text.lines().any(is_in_tree), "{address}:\n{text}");
}

#[test]
#[ignore = "needs python3"]
fn a_script_in_bin_is_the_call_site_unless_it_only_starts_a_package() {
    let scratch = Scratch::default();
    std::fs::create_dir(scratch.join("bin")).unwrap();
    let source = "import queue\nprint('ready', flush=True)\nqueue.Queue().get()\n";
    let script = scratch.write("bin/backup", source);
    let package = scratch.join("site-packages/tool");
    std::fs::create_dir_all(&package).unwrap();
    std::fs::write(package.join("cli.py"), source).unwrap();
    let entry = scratch.write("bin/tool", "import tool.cli\n");
    for (script, site) in [(script, "backup:3"), (entry, "tool/cli.py:3")] {
        let mut python = python_script(&interpreter("python3"), &script);
        let target = start_asleep(python.env("PYTHONPATH", package.parent().unwrap()));
        let text = run(&mut attach_command(&target, &["--samples", "1"]))
            .success()
            .stdout;
        assert!(
            lines(&text).contains(&format!("> <module> {site}")),
            "{text}"
        );
    }
}

/// The text, and the first column of its chains, for ranks that each receive from one of `sources`.
fn receives(sources: [&str; 4]) -> (String, Vec<String>) {
    let program = Build::new("tests/outputs/programs/receives.c").mpi(Mpi::OpenMpi4);
    let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, 4, program.command().args(sources));
    job.wait_ranks().into_iter().for_each(wait_running);
    let flags = ["--tree", "--duration", "2"];
    let text = run(&mut attach_command(&job.launcher, &flags))
        .success()
        .stdout;
    let rows = text.lines().filter(|line| line.contains(" in MPI_Recv "));
    let rows = rows
        .map(|line| line.split(" wait").next().unwrap().trim_end().to_owned())
        .collect();
    (text, rows)
}

#[test]
#[ignore = "needs openmpi, netns"]
fn each_rank_stands_under_one_that_waits_for_it_and_cycles_are_told_apart() {
    let (text, rows) = receives(["1", "0", "2", "1"]);
    assert_eq!(
        rows,
        ["  rank 3", "  └ rank 1", "    └ rank 0", "  rank 2"],
        "{text}"
    );
    let summary = "Ranks 0-1 wait for each other. Apart from that, rank 2 waits for itself.";
    assert!(text.contains(summary), "{text}");
}

#[test]
#[ignore = "needs openmpi, netns"]
fn ranks_that_wait_for_the_same_message_share_a_row() {
    let (text, rows) = receives(["0"; 4]);
    assert_eq!(rows, ["  ranks 1-3", "  └ rank 0"], "{text}");
}
