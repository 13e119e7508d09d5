//! Whatever the interpreter's memory holds, reading its objects ends, and gives at worst nothing.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;

use hangprobe_model::Memory;
use hangprobe_python::{Holdings, Interpreter, ThreadStack};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, TestRunner};

use super::objects::show;
use super::{direct, on_pythons, script};
use crate::support::{Target, is_long, threads, wait_all_asleep, wait_for};

on_pythons!(altered_memory_costs_only_facts:
    v3_8 "python3.8" #[ignore = "needs python3.8"]
    v3_10 "python3.10" #[ignore = "needs python3.10"]
    debian "python3" #[ignore = "needs python3"]
    v3_13 "python3.13" #[ignore = "needs python3.13"]
    v3_14_free_threaded "python3.14t" #[ignore = "needs python3.14t"]
    v3_15 "python3.15" #[ignore = "needs python3.15"]
);

/// Runs every reader, and counts the facts that they gave. Each thread comes with its futex.
fn read_all(
    interpreter: &Interpreter,
    stacks: &[ThreadStack],
    futexes: &[u64],
    memory: &dyn Memory,
) -> usize {
    let holdings = OnceCell::new();
    let holdings = || holdings.get_or_init(|| Holdings::read(&interpreter.objects(memory), stacks));
    let (objects, mut facts) = (interpreter.objects(memory), 0);
    objects.uncaught_exception();
    objects.has_shut_down_threads();
    for (stack, &futex) in stacks.iter().zip(futexes) {
        facts += usize::from(objects.thread_wait(stack, futex, None, &holdings).is_some());
        objects.signal_handler(stack);
        for frame in objects
            .frames(stack)
            .filter(|it| it.is("values.py", "inner"))
        {
            let locals = frame.locals().into_iter();
            facts += locals
                .filter(|&(_, value)| !show(value, 3).is_empty())
                .count();
        }
        let list = objects
            .running_loop(stack, None)
            .and_then(|it| it.tasks(&holdings));
        let tasks = list.map(|list| list.tasks).unwrap_or_default();
        for task in &tasks {
            assert!(task.awaited.iter().all(|&other| other < tasks.len()));
            let hashes = (
                task.identity(),
                task.fingerprint(),
                task.hash_variables(|it| it.contains("programs")),
            );
            std::hint::black_box((hashes, task.name_of_awaited()));
            task.frames.iter().for_each(|frame| drop(frame.place()));
        }
        facts += tasks.len();
    }
    facts
}

#[derive(Clone, Debug)]
enum Change {
    Set(u64),
    Add(i64),
    /// Another word's value, which is often an object of another type.
    Copy(Index),
    /// Makes cycles.
    PointNear(u64),
}

fn change() -> impl Strategy<Value = Change> {
    let edges = prop::sample::select(vec![
        0,
        1,
        1 << 20,
        1 << 31,
        (1 << 57) - 8,
        1 << 63,
        u64::MAX,
    ]);
    prop_oneof![
        any::<u64>().prop_map(Change::Set),
        edges.prop_map(Change::Set),
        (-16..16_i64).prop_map(Change::Add),
        any::<Index>().prop_map(Change::Copy),
        (0..16_u64).prop_map(Change::PointNear),
    ]
}

fn altered_memory_costs_only_facts(python: &Path) {
    let locks = [
        "cycles",
        "wrapped",
        "joins",
        "results",
        "signals",
        "abandoned",
    ];
    for (file, arguments, least) in [
        ("values.py", &[][..], 10),
        ("tasks.py", &["kinds"], 20),
        ("locks.py", &locks, 20),
    ] {
        let target = Target::start(script(python, file).args(arguments));
        let (interpreter, memory, stacks, futexes) = wait_for("the scenes to be set up", || {
            wait_all_asleep(target.pid());
            let (mut interpreter, memory) = direct::open(&target);
            let thread = |tid| {
                let call = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
                let futex = u64::from_str_radix(call.split(' ').nth(1)?.strip_prefix("0x")?, 16);
                Some((interpreter.read_thread(tid, &memory).ok()??, futex.ok()?))
            };
            let (stacks, futexes): (Vec<_>, Vec<_>) =
                threads(target.pid()).into_iter().filter_map(thread).unzip();
            memory.reads.take();
            (read_all(&interpreter, &stacks, &futexes, &memory) >= least).then_some((
                interpreter,
                memory,
                stacks,
                futexes,
            ))
        });
        let reads = memory.reads.take().into_iter();
        let words: Vec<_> = reads
            .flat_map(|(start, length)| (start..start + length as u64).step_by(8))
            .collect();

        // Few of the words in the blocks that were read matter, so many are changed at once.
        let changes =
            prop::collection::vec((any::<Index>(), change()), 1..(words.len() / 50).max(2));
        let mut runner = TestRunner::new(Config {
            cases: if is_long() { 1000 } else { 16 },
            max_shrink_iters: 64,
            failure_persistence: None,
            ..Config::default()
        });
        let result = runner.run(&changes, |changes| {
            memory.altered.take();
            let word = |address| memory.read_u64(address).unwrap();
            let altered = changes.iter().map(|(place, change)| {
                let address = *place.get(&words);
                let value = match change {
                    Change::Set(value) => *value,
                    Change::Add(more) => word(address).wrapping_add_signed(*more),
                    Change::Copy(other) => word(*other.get(&words)),
                    Change::PointNear(distance) => address - distance * 8,
                };
                (address, value)
            });
            memory.altered.replace(altered.collect());
            read_all(&interpreter, &stacks, &futexes, &memory);
            Ok(())
        });
        result.unwrap();
    }
}
