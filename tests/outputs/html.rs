//! The HTML report, in a real browser.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hangprobe_formats::read_recording;
use hangprobe_model::{Observation, Recording, StackId, ThreadRecord};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::samples::{
    attach_command, browse, browse_with, folded, kept, large_job, odd_names, report, samples_in,
    shares,
};
use crate::support::{
    Build, Mpi, Report, Scratch, Target, Transport, children, hangprobe, interpreter, is_long,
    marker_line, run, settle, source, wait_all_asleep, wait_until,
};

fn strings(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item.as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(list: &Value, text: &str) {
    let has = strings(list).iter().any(|item| item.contains(text));
    assert!(has, "no {text:?} in {list:#}");
}

fn page_of(scratch: &Scratch, recording: impl AsRef<Path>) -> PathBuf {
    let page = report(recording.as_ref(), &["--format", "html"]).bytes;
    scratch.write("report.html", page)
}

/// Runs a script that also checks the page's looks, at 1,024 pixels and in both themes.
#[track_caller]
fn read(script: &str, page: &Path, arguments: &[&str]) -> Value {
    let seen = browse_with(script, page, arguments);
    let audits = seen["audits"].as_array().unwrap();
    assert!(!audits.is_empty());
    for audit in audits {
        assert_eq!([&audit["faint"], &audit["broken"]], [&json!([]); 2]);
        assert!(audit["checked"].as_u64().unwrap() > 100);
    }
    seen
}

/// One run of the browser serves all of these, since it takes seconds to start.
#[test]
#[ignore = "needs chromium, playwright"]
fn the_report_of_a_deadlocked_rank_can_be_read_followed_searched_and_zoomed() {
    let scratch = Scratch::default();
    let seen = read("use_report.js", &page_of(&scratch, kept()), &[]);
    assert_cause_comes_first(&seen);
    assert_links_lead_to_stacks(&seen);
    assert_search_finds_anything(&seen["found"]);
    assert_rank_narrows_every_view(&seen["found"]["rank 4"]);
    assert_flame_graph_zooms(&seen);

    assert_eq!(seen["searchTop"].as_f64().map(|top| top < 20.0), Some(true));
    assert_has(&seen["planted"]["faint"], "solver.c:1234: 3.5");
    assert_eq!(strings(&seen["planted"]["broken"]), ["solver.c:1234"]);
}

fn assert_cause_comes_first(seen: &Value) {
    assert_eq!(seen["verdict"], "DEADLOCK");
    let order = strings(&seen["order"]);
    assert_eq!(order[..2], ["What was found", "Who waits for whom"]);
    assert_has(&seen["start"]["findings"], "ank 2");
    let waits = strings(&seen["start"]["waits"]);
    assert!(waits[0].starts_with("ranks 0-1,3-7") && waits[0].ends_with("total_heat heat.c:44"));
    assert_eq!(strings(&seen["cycle"]), waits[1..]);
    assert_has(&seen["cycle"], "log_progress heat.c:28");
    assert_has(&seen["cycle"], "copy_grid heat.c:15");
    assert_eq!(seen["cycleArrows"], 2);
    assert_eq!(strings(&seen["suspects"]), ["rank 2"]);
    assert_eq!(seen["start"]["cards"][0], "rank 2");
    assert_has(&seen["marks"], "> look here first");
    assert_has(&seen["states"], "spinning uses a CPU");
}

fn assert_links_lead_to_stacks(seen: &Value) {
    for (link, card) in [
        (
            "byFinding",
            "rank 2, thread 62 (checkpoint): copy_grid heat.c:15",
        ),
        ("byRank", "ranks 0-1,3-7: total_heat heat.c:44"),
        ("byWait", "rank 2: log_progress heat.c:28"),
        ("byLane", "ranks 0-7, "),
    ] {
        let followed = seen[link].as_str().unwrap();
        assert!(followed.starts_with(card), "{link}: {followed}");
    }
}

fn assert_search_finds_anything(found: &Value) {
    let pasted = "rank 2 (pid 16), thread 62 (checkpoint)";
    for query in [
        "COPY_grid",
        "thread 62",
        "62",
        "heat.c:15",
        "checkpoint",
        pasted,
    ] {
        let cards = strings(&found[query]["cards"]);
        assert_eq!(cards, ["rank 2, thread 62 (checkpoint)"], "{query}");
    }
    assert_eq!(found["COPY_grid"]["marked"], json!(["copy_grid"]));
    assert_eq!(found["COPY_grid"]["markedFlames"], json!(["copy_grid"]));
    assert_has(&found["pid 16"]["status"], "rank 2 (pid 16), 7 threads");
    assert_has(&found["libgomp"]["cards"], "24 threads");
    // The short form of a stack leaves this one out.
    assert_has(&found["futex_wait"]["marked"], "futex_wait");
    assert_eq!(strings(&found["rank 4 pmpi_allreduce"]["cards"]).len(), 1);
    for query in ["rank 8", "(no such"] {
        assert_eq!(found[query]["cards"], json!([]));
        assert_has(&found[query]["status"], "No thread or frame");
        assert_eq!(strings(&found[query]["findings"]).len(), 2);
    }
}

fn assert_rank_narrows_every_view(found: &Value) {
    for view in ["branches", "cards", "lanes"] {
        let items = strings(&found[view]);
        let is_narrow = items.iter().all(|item| item.starts_with("rank 4 "));
        assert!(items.len() >= 2 && is_narrow, "{view}: {items:?}");
    }
    // What it waits for stays.
    let waits = strings(&found["waits"]);
    assert!(
        waits.len() == 3 && waits[0].starts_with("rank 4 "),
        "{waits:?}"
    );
    assert_eq!(strings(&found["findings"]).len(), 1);
    let flames = strings(&found["flames"]);
    assert!(flames.contains(&"total_heat") && !flames.contains(&"refine_grid"));
    assert_has(&found["pointed"], "the 101 samples of rank 4 ");
}

fn assert_flame_graph_zooms(seen: &Value) {
    // Nine threads are not idle: eight main threads, and the one that writes the checkpoint.
    let width = |name: &str| seen[name].as_f64().unwrap();
    assert!((width("widthBefore") - 7.0 / 9.0).abs() < 0.01);
    assert_eq!(width("widthZoomed"), 1.0);
    assert_eq!(width("widthAfter"), width("widthBefore"));
    assert_eq!(seen["widthByKeys"], json!([1, width("widthBefore")]));
    assert!(width("widthWithIdle") < 0.2);
    let keys = strings(&seen["keys"]);
    let visited: Vec<_> = keys.iter().filter_map(|it| it.split(':').next()).collect();
    let heat = "total_heat";
    assert_eq!(visited, [heat, "refine_grid", heat, "step", heat, heat]);
    assert_eq!(
        keys[0],
        "total_heat: 707 samples, 77.8% of the 909 samples of 9 threads, leaving out idle threads."
    );
}

#[test]
#[ignore = "needs chromium, playwright"]
fn the_page_for_a_large_job_draws_a_screenful_and_finds_any_rank() {
    let scratch = Scratch::default();
    let ranks = if is_long() { 10_000 } else { 1000 };
    let page = page_of(&scratch, scratch.write("job", large_job(ranks)));
    let bytes = fs::metadata(&page).unwrap().len();
    assert!(bytes < 100_000 + 100 * u64::from(ranks), "{bytes} bytes");
    let seen = browse("large_job.js", &page);
    for count in ["elements", "elementsAfter"] {
        assert!(seen[count].as_u64().unwrap() < 2000, "{seen:#}");
    }
    let crowd = format!("ranks 0-1,3-{}", ranks - 1);
    assert_has(&seen["start"]["branches"], &crowd);
    assert_has(&seen["byFunction"]["cards"], &crowd);
    assert_has(
        &seen["byRank"]["cards"],
        "rank 777 (pid 2014 on node98), thread 2014 (main)",
    );
    assert_has(&seen["byHost"]["status"], "48 threads in ranks 776-783");
}

#[test]
#[ignore = "needs chromium, playwright"]
fn a_cycle_of_thirty_is_a_cycle_and_a_recursion_is_one_line() {
    const PROGRAM: &str = "tests/outputs/programs/lock_ring.c";
    let (scratch, target) = (
        Scratch::default(),
        Target::start(&mut Build::new(PROGRAM).command()),
    );
    wait_all_asleep(target.pid());
    let page = scratch.join("ring.html");
    run(attach_command(&target, &["--samples", "3", "-o"]).arg(&page)).success();
    let seen = read("lock_ring.js", &page, &[]);

    let seat = |name: &str| -> u32 {
        let (_, rest) = name.split_once("(seat-").unwrap();
        rest.split(')').next().unwrap().parse().unwrap()
    };
    let seats = |view: &str| {
        strings(&seen[view])
            .into_iter()
            .map(seat)
            .collect::<Vec<_>>()
    };
    assert_eq!(seen["ringTitle"], "A cycle of 30 threads");
    assert_eq!(seats("ring"), Vec::from_iter(0..30));
    assert_eq!(seats("unfolded"), seats("ring"));
    assert_eq!(seats("closes"), [29, 0]);
    assert!(seen["height"].as_f64().unwrap() < 600.0);
    let site = format!(
        "take_next_fork lock_ring.c:{}",
        marker_line(PROGRAM, "next fork")
    );
    assert!(
        strings(&seen["unfolded"])
            .iter()
            .all(|it| it.ends_with(&site))
    );
    assert_has(&seen["seat"]["waits"], "(seat-17)");
    assert_has(&seen["seat"]["cards"], "(seat-17)");
    assert_eq!(seats("chosen"), [9]);

    let recursion = format!(
        "descend lock_ring.c:{} ×300",
        marker_line(PROGRAM, "recursion")
    );
    let lines = strings(&seen["lines"]);
    assert!(lines.len() == 4 && lines[2] == recursion, "{lines:?}");
    let copied = seen["copied"].as_str().unwrap().lines();
    let copied: Vec<_> = copied
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect();
    assert!(copied[0].starts_with(&format!("thread {} (main) ", target.pid())));
    assert_eq!(
        copied[1..5],
        [lines[0], &format!("> {}", lines[1]), lines[2], lines[3]]
    );
}

fn has(recording: &Recording, stack: StackId, function: &str) -> bool {
    let mut frames = recording.catalog.frames_of(stack);
    frames.any(|frame| frame.function.as_deref() == Some(function))
}

/// Samples the target until it is stopped.
struct Sampling {
    sampler: Target,
    saved: PathBuf,
}

impl Sampling {
    fn start(target: &Target, interval: &str, scratch: &Scratch) -> Self {
        let saved = scratch.join("saved");
        let flags = [
            "--tree",
            "--interval",
            interval,
            "--duration",
            "1h",
            "--save",
        ];
        let sampler = Target::spawn(attach_command(target, &flags).arg(&saved));
        Self { sampler, saved }
    }

    fn so_far(&self) -> Option<Recording> {
        read_recording(&fs::read(&self.saved).ok()?).ok()
    }

    /// Waits until so many threads have each been seen in the function so many times.
    fn wait_seen(&self, threads: usize, function: &str, samples: u64) {
        let is_enough = |recording: Recording| {
            let has_enough = |thread: &&ThreadRecord| {
                let stacks = thread.stacks.iter();
                let seen = stacks.filter(|&(&stack, _)| has(&recording, stack, function));
                seen.map(|(_, count)| count.samples).sum::<u64>() >= samples
            };
            recording.threads.iter().filter(has_enough).count() >= threads
        };
        wait_until(&format!("{samples} samples in {function}"), || {
            self.so_far().is_some_and(is_enough)
        });
    }

    fn stop(&mut self) -> Recording {
        self.sampler.signal(Signal::SIGINT);
        self.sampler.wait_exit();
        self.so_far().unwrap()
    }
}

#[test]
#[ignore = "needs chromium, playwright"]
fn a_thread_that_works_and_then_deadlocks_is_shown_as_each_in_its_time() {
    let scratch = Scratch::default();
    let mut target =
        Target::start(&mut Build::new("tests/outputs/programs/late_deadlock.c").command());
    // On an idle machine these are 4 s and 5 s.
    let mut sampling = Sampling::start(&target, "100ms", &scratch);
    sampling.wait_seen(2, "early_work", 40);
    target.send_line("");
    sampling.wait_seen(2, "take_both", 50);
    sampling.wait_seen(1, "sleep_for_ever", 5);
    let (recording, child) = (sampling.stop(), children(target.pid())[0]);
    let queries = ["left", "right", &format!("pid {child}")];
    let seen = read(
        "late_deadlock.js",
        &page_of(&scratch, &sampling.saved),
        &queries,
    );

    Report::of(report(&sampling.saved, &["--format", "json"])).assert_first(
        "deadlock",
        "lock_cycle",
        &["take_both"],
    );

    // The times are the recording's own, so the machine's speed does not matter.
    let first = recording.processes[0].first_time.unwrap();
    let last = recording
        .processes
        .iter()
        .filter_map(|it| it.last_time)
        .max();
    let share =
        |time: Option<Duration>| (time.unwrap() - first).div_duration_f64(last.unwrap() - first);
    let spans: Vec<Vec<(String, f64, f64)>> =
        serde_json::from_value(seen["spans"].clone()).unwrap();
    for (name, spans) in ["left", "right"].into_iter().zip(&spans) {
        let worker = (recording.threads.iter()).find(|it| it.info.name.as_deref() == Some(name));
        let history = &worker.unwrap().history;
        let worked = history
            .iter()
            .rfind(|it| has(&recording, it.stack, "early_work"));
        let (worked, stopped) = (share(worked.unwrap().until()), history.last().unwrap());
        let is_as_at_end = |it: &&Observation| it.counters() == stopped.counters();
        let asleep = share(history.iter().find(is_as_at_end).unwrap().since());

        let (state, from, to) = spans.last().unwrap();
        assert_eq!(state, "blocked", "{spans:?}");
        assert!((worked - 0.02..asleep + 0.02).contains(from), "{spans:?}");
        assert!(*to > share(stopped.until()) - 0.02, "{spans:?}");
        let early = spans.iter().filter(|span| span.1 < worked - 0.02);
        let mut early: Vec<_> = early
            .map(|span| &span.0)
            .filter(|it| *it != "unknown")
            .collect();
        early.dedup();
        assert_eq!(early, ["progressing"], "{spans:?}");
    }
    let born = share(recording.processes[1].first_time);
    assert!((spans[2][0].1 - born).abs() < 0.02, "{born}: {spans:?}");
}

#[test]
#[ignore = "needs chromium, playwright"]
fn a_function_that_no_shown_stack_has_is_found_with_its_share() {
    let (scratch, mut target) = (Scratch::default(), shares(50, 100_000));
    target.send_line("");
    target.wait_line("started");
    let mut sampling = Sampling::start(&target, "20ms", &scratch);
    sampling.wait_seen(1, "thirty", 15);
    sampling.wait_seen(1, "seventy", 15);
    sampling.stop();
    drop(target);
    let seen = read("shares.js", &page_of(&scratch, &sampling.saved), &[]);

    // One sample stands for the main thread, and the page and the copy both say so.
    let (shown, hidden) = (
        seen["shown"].as_str().unwrap(),
        seen["hidden"].as_str().unwrap(),
    );
    let copied: Vec<_> = seen["copied"].as_str().unwrap().lines().collect();
    for lines in [&strings(&seen["lines"]), &copied] {
        let is_marked = |line: &&str| line.contains(shown) && line.ends_with("varies");
        assert!(lines.iter().any(is_marked), "{lines:?}");
    }
    assert!(
        copied
            .iter()
            .any(|it| it.starts_with("(varies: not always there"))
    );
    assert_has(&seen["marks"], "from one sample of one thread");

    let profile = report(&sampling.saved, &["--format", "folded"]).stdout;
    let total: u64 = folded(&profile).iter().map(|(_, count)| count).sum();
    let text = seen["found"]["share"][0].as_str().unwrap();
    let (percent, rest) = text
        .split_once(" matches ")
        .unwrap()
        .1
        .split_once('%')
        .unwrap();
    let expected = 100.0 * samples_in(&profile, hidden) as f64 / total as f64;
    assert!(
        (percent.parse::<f64>().unwrap() - expected).abs() < 0.06,
        "{text}"
    );
    assert!(
        rest.starts_with(&format!(" of the {total} samples of 2 threads")),
        "{text}"
    );
    assert_has(&seen["found"]["marked"], hidden);
    assert_has(&seen["found"]["notes"], "the commonest stack that has it");
}

#[test]
#[ignore = "needs chromium, playwright"]
fn frames_that_only_some_of_a_group_have_are_not_shown_as_those_of_all() {
    let thread = |tid: u32, inner: &str| {
        format!(
            "Thread {tid} (Thread 0x7f{tid} (LWP {tid})):\n\
             #0  0x00007f0000000{tid} in {inner} () from /usr/lib/libmpi.so.40\n\
             #1  0x00007f0000001000 in PMPI_Barrier () from /usr/lib/libmpi.so.40\n\
             #2  0x0000000000401000 in step () at solver.c:12\n"
        )
    };
    let scratch = Scratch::default();
    let paste = thread(502, "mca_pml_ob1_send") + &thread(503, "mca_pml_ob1_recv");
    let seen = browse(
        "parting.js",
        &page_of(&scratch, scratch.write("paste", paste)),
    );
    let first_line = |view: &str| {
        let copied = seen[view]["copied"].as_str().unwrap().lines().nth(1);
        let copied = Vec::from_iter(copied.unwrap().split_whitespace()).join(" ");
        assert_eq!(seen[view]["lines"][0], copied);
        copied
    };
    assert_eq!(
        first_line("brief"),
        "… inner frames, which are not the same in all"
    );
    assert_eq!(first_line("alone"), "mca_pml_ob1_recv (libmpi)");
    assert_eq!(
        first_line("whole"),
        "mca_pml_ob1_send libmpi.so.40 not in all"
    );
}

#[test]
#[ignore = "needs chromium, playwright, python3"]
fn tasks_are_in_the_wait_graph_and_variables_can_be_searched() {
    const PROGRAM: &str = "tests/outputs/programs/task_locks.py";
    let target = Target::start(Command::new(interpreter("python3")).arg(source(PROGRAM)));
    settle(&[target.pid()]);
    let scratch = Scratch::default();
    let page = scratch.join("tasks.html");
    run(attach_command(&target, &["--samples", "8", "--locals", "-o"]).arg(&page)).success();
    let seen = read("waits.js", &page, &["pay-rent", "household", "transfer"]);

    assert_eq!(
        strings(&seen["order"])[1..4],
        ["Who waits for whom", "Tasks", "Stacks"]
    );
    let site = format!(
        "transfer task_locks.py:{}",
        marker_line(PROGRAM, "second lock")
    );
    let cycle = strings(&seen["cycle"]);
    assert!(
        cycle.len() == 2 && cycle.iter().all(|it| it.ends_with(&site)),
        "{cycle:?}"
    );
    assert_eq!(seen["cycleArrows"], 2);
    assert!(strings(&seen["parties"])[0].starts_with("the main task"));
    assert!(seen["followed"].as_str().unwrap().ends_with(&site));
    assert_has(&seen["found"][0]["cards"], "task pay-rent");
    assert_has(
        &seen["found"][1]["marked"],
        "ledger_name = \"household-2031\"",
    );
    assert_eq!(strings(&seen["found"][2]["marked"]), ["transfer"; 2]);
}

#[test]
#[ignore = "needs chromium, playwright, openmpi, netns"]
fn ranks_are_in_the_wait_graph_with_their_peers() {
    const PROGRAM: &str = "tests/outputs/programs/receive_first.c";
    let program = Build::new(PROGRAM).mpi(Mpi::OpenMpi4).command();
    let job = Mpi::OpenMpi4.launch(Transport::SharedMemory, 4, &program);
    settle(&job.wait_ranks());
    let scratch = Scratch::default();
    let (page, launcher) = (scratch.join("ranks.html"), job.launcher.pid().to_string());
    run(hangprobe()
        .args(["attach", "--tree", &launcher, "--samples", "24", "-o"])
        .arg(&page))
    .success();
    drop(job);
    let seen = read("waits.js", &page, &["rank 1"]);

    let site = format!(
        "pass_token receive_first.c:{}",
        marker_line(PROGRAM, "receive")
    );
    for (rank, peer) in [(0, 1), (1, 2), (2, 0)] {
        let party = strings(&seen["cycle"])[rank];
        let wait = format!("MPI_Recv for tag 9 from rank {peer} {site}");
        assert!(
            party.starts_with(&format!("rank {rank}")) && party.ends_with(&wait),
            "{party}"
        );
    }
    assert_eq!(seen["cycleArrows"], 3);
    assert_has(&seen["parties"], "MPI_Barrier for ranks 0-2");
    assert!(seen["followed"].as_str().unwrap().ends_with(&site));
    assert!(
        strings(&seen["found"][0]["cards"])
            .iter()
            .all(|it| it.starts_with("rank 1 "))
    );
}

#[test]
#[ignore = "needs chromium, playwright"]
fn markup_in_names_stays_text_in_html_and_svg() {
    let (scratch, target) = (Scratch::default(), odd_names());
    for name in ["odd.html", "odd.svg"] {
        let file = scratch.join(name);
        run(attach_command(&target, &["--samples", "2", "--split", "thread", "-o"]).arg(&file))
            .success();
        let seen = browse("show_all.js", &file);
        let text = seen["text"].as_str().unwrap();
        assert!(
            text.contains("<img src=x onerror=alert(1)>") && text.contains("</script><b>&\""),
            "{text}"
        );
        assert!(
            !strings(&seen["tags"])
                .iter()
                .any(|tag| ["img", "parsererror"].contains(tag)),
            "{seen:#}"
        );
    }
}
