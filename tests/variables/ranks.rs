//! The comparison between ranks.

use std::process::Command;

use crate::python::{DEBIAN, asleep, script};
use crate::support::{Report, Scratch, Target, hangprobe, run, source};

/// The stand-in for a collective is Python code, so that a rule must say what it is.
const RULE: &str =
    "[[rule]]\nname = \"stand-in\"\nkind = \"ranks\"\ncalls = [\"collectives.py!all_reduce\"]\n";

struct Job {
    ranks: Vec<Target>,
    files: Scratch,
}

impl Job {
    fn start(size: usize) -> Self {
        let files = Scratch::default();
        let start = |rank: usize| {
            let variables = [
                ("PMI_RANK", rank.to_string()),
                ("PMI_SIZE", size.to_string()),
            ];
            asleep(script(DEBIAN, "rank").arg(files.path()).envs(variables))
        };
        Self {
            ranks: (0..size).map(start).collect(),
            files,
        }
    }

    fn attach(&self) -> Command {
        let mut command = hangprobe();
        command.args(["attach", "--samples=3", "--rules"]);
        command.arg(self.files.write("rules.toml", RULE));
        command.args(self.ranks.iter().map(|rank| rank.pid().to_string()));
        command
    }
}

fn summaries(command: &mut Command) -> Vec<String> {
    let report = Report::of(run(command.args(["--locals", "--format=json"])).success());
    let findings = report.json["variables"].as_array().unwrap().iter();
    findings
        .map(|it| it["summary"].as_str().unwrap().to_owned())
        .collect()
}

const FINDINGS: [&str; 2] = ["loss: NaN on rank 1", "step: 5 on ranks 0-1,3, 6 on rank 2"];

#[test]
#[ignore = "needs python3"]
fn only_what_singles_out_a_rank_is_on_the_first_screen() {
    let job = Job::start(4);
    assert_eq!(summaries(&mut job.attach()), FINDINGS);
    let text = run(job.attach().arg("--locals")).success().stdout;
    let screen: Vec<_> = text.lines().take(16).collect();
    assert!(
        FINDINGS.iter().all(|it| screen.join("\n").contains(it)),
        "{text}"
    );
    assert!(!text.contains("--locals"), "{text}");
    run(&mut job.attach()).success().stdout_has("--locals");
}

#[test]
#[ignore = "needs python3"]
fn of_two_ranks_the_own_numbers_and_data_are_left_out() {
    assert_eq!(summaries(&mut Job::start(2).attach()), FINDINGS[..1]);
}

#[test]
#[ignore = "needs python3"]
fn values_travel_from_the_nodes() {
    let job = Job::start(4);
    let launcher = source("tests/jobs/programs/launcher.sh");
    let mut command = hangprobe();
    command.args(["job", "--hosts=good", "--samples=2"]);
    command.arg(format!(
        "--name=frames.py rank {}",
        job.files.path().display()
    ));
    command.arg(format!("--launcher=sh '{}' {{host}}", launcher.display()));
    assert_eq!(summaries(&mut command), FINDINGS);
}
