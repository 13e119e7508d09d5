//! Random jobs, printed as each tool prints them and pasted in random ways, read back as they were.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
struct Call {
    function: String,
    file: String,
    line: u32,
}

/// The calls of each thread, innermost first.
type Threads = Vec<Vec<Call>>;
type Printer = fn(u32, &Threads) -> Vec<String>;

const PRINTERS: [Printer; 6] = [gdb, eu_stack, valgrind, py_spy, faulthandler, pystack];
const RANK_PREFIXES: [&str; 5] = [
    "{}: ",
    "[{}] ",
    "[1,{}]<stdout>:",
    "[rank{}]: ",
    " 0: [rank{}]:",
];
/// `{}` is the line, and `{n}` its number.
const WRAPPERS: [&str; 12] = [
    "{}",
    "> {}",
    ">> {}\r",
    "`{}`",
    "| {} | |",
    "| {n} | {} |",
    "{n}. {}",
    "{n}\t{}",
    "2024-05-06T07:08:09.{n}Z {}",
    "[2024-05-06 07:08:09,{n}] {}",
    "\x1b[1;31m{}\x1b[m  ",
    "May  6 07:08:09 node1 job[77]: {}\n",
];

fn threads() -> impl Strategy<Value = Threads> {
    let call = ("f[a-z_]{1,12}", "[a-z]{1,6}/[a-z]{1,6}\\.py", 1..10_000_u32);
    let call = call.prop_map(|(function, file, line)| Call {
        function,
        file,
        line,
    });
    prop::collection::vec(prop::collection::vec(call, 1..6), 1..4)
}

/// A heading for each thread, then the lines of each frame.
fn print(
    threads: &Threads,
    heading: impl Fn(u32) -> String,
    frame: impl Fn(usize, &Call) -> String,
) -> Vec<String> {
    let thread = |(index, calls): (u32, &Vec<Call>)| {
        let frames: Vec<_> = calls
            .iter()
            .enumerate()
            .map(|(depth, call)| frame(depth, call))
            .collect();
        format!("{}\n{}", heading(index), frames.join("\n"))
            .lines()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    (0..).zip(threads).flat_map(thread).collect()
}

fn gdb(pid: u32, threads: &Threads) -> Vec<String> {
    let heading = |index| {
        format!(
            "Thread {} (Thread 0x7f{index} (LWP {}) \"a (b)\"):",
            index + 1,
            pid + index
        )
    };
    print(
        threads,
        heading,
        |depth,
         Call {
             function,
             file,
             line,
         }| {
            let gap = |bit: u32| if line & bit == 0 { " " } else { "\n    " };
            let locals = if line & 4 == 0 {
                ""
            } else {
                "\n        count = 3"
            };
            format!(
                "#{depth}  0x40{depth} in {function} (a=1,{}b=\")\"){}at {file}:{line}{locals}",
                gap(1),
                gap(2)
            )
        },
    )
}

fn eu_stack(pid: u32, threads: &Threads) -> Vec<String> {
    let frame = |depth, call: &Call| {
        format!(
            "#{depth}  0x40{depth} - 1 {}\n    {}:{}:5",
            call.function, call.file, call.line
        )
    };
    print(threads, |index| format!("TID {}:", pid + index), frame)
}

fn valgrind(pid: u32, threads: &Threads) -> Vec<String> {
    let frame = |depth,
                 Call {
                     function,
                     file,
                     line,
                 }: &Call| {
        format!(
            "=={pid}==    {} 0x40{depth}: {function} ({file}:{line})",
            if depth == 0 { "at" } else { "by" }
        )
    };
    print(
        threads,
        |_| format!("=={pid}== Invalid read of size 8"),
        frame,
    )
}

fn py_spy(pid: u32, threads: &Threads) -> Vec<String> {
    let frame = |_,
                 Call {
                     function,
                     file,
                     line,
                 }: &Call| format!("    {function} ({file}:{line})");
    print(
        threads,
        |index| format!("Thread {} (idle)", pid + index),
        frame,
    )
}

fn faulthandler(pid: u32, threads: &Threads) -> Vec<String> {
    let frame = |_,
                 Call {
                     function,
                     file,
                     line,
                 }: &Call| format!("  File \"{file}\", line {line} in {function}");
    print(
        threads,
        |index| format!("Thread {:#x} (most recent call first):", pid + index),
        frame,
    )
}

fn pystack(pid: u32, threads: &Threads) -> Vec<String> {
    let reversed = threads
        .iter()
        .map(|calls| calls.iter().rev().cloned().collect())
        .collect();
    let frame = |_,
                 Call {
                     function,
                     file,
                     line,
                 }: &Call| {
        format!("    (Python) File \"{file}\", line {line}, in {function}\n        call(1)")
    };
    print(
        &reversed,
        |index| {
            format!(
                "Traceback for thread {} (python) [] (most recent call last):",
                pid + index
            )
        },
        frame,
    )
}

fn expected(threads: &[Vec<Call>]) -> Vec<Vec<String>> {
    let show = |Call {
                    function,
                    file,
                    line,
                }: &Call| format!("{function} {file}:{line}");
    threads
        .iter()
        .map(|calls| calls.iter().map(show).collect())
        .collect()
}

fn wrapped(wrapper: &str, lines: &[String]) -> String {
    (1..)
        .zip(lines)
        .map(|(number, line)| {
            wrapper
                .replace("{n}", &format!("{number}"))
                .replace("{}", line)
                + "\n"
        })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_tool_reads_back_in_every_wrapper(
        threads in threads(), printer in select(&PRINTERS[..]), wrapper in select(&WRAPPERS[..]),
    ) {
        let text = wrapped(wrapper, &printer(100, &threads));
        prop_assert_eq!(stacks(&read(&text)), expected(&threads), "{}", text);
    }

    #[test]
    fn interleaved_ranks_come_apart(
        ranks in prop::collection::vec(threads(), 2..5),
        printer in select(&PRINTERS[..]),
        prefix in select(&RANK_PREFIXES[..]),
        wrapper in select(&WRAPPERS[..]),
        turns in prop::collection::vec(0..4_usize, 0..100),
    ) {
        let mut unsent: Vec<_> = (1..).zip(&ranks).map(|(rank, it)| printer(100 * rank, it).into_iter()).collect();
        let mut lines = Vec::new();
        for rank in turns.into_iter().chain((0..400).map(|turn| turn % 4)) {
            let line = unsent.get_mut(rank).and_then(Iterator::next);
            lines.extend(line.map(|line| prefix.replace("{}", &rank.to_string()) + &line));
        }
        let text = wrapped(wrapper, &lines);
        let recording = read(&text);
        prop_assert_eq!(stacks(&recording), expected(&ranks.concat()), "{}", text);
        let numbers = recording.processes.iter().map(|process| process.info.rank.as_ref().unwrap().number);
        prop_assert!(numbers.eq(0..ranks.len() as u32));
    }

    #[test]
    fn a_pager_may_interrupt_anywhere(threads in threads(), place in any::<prop::sample::Index>()) {
        let mut text = gdb(100, &threads).join("\n");
        let prompt = "--Type <RET> for more, q to quit, c to continue without paging--\n";
        text.insert_str(place.index(text.len()), prompt);
        prop_assert_eq!(stacks(&read(&text)), expected(&threads), "{}", text);
    }

    #[test]
    fn damage_never_panics(
        threads in threads(),
        printer in select(&PRINTERS[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..20_usize, "[ -~\n\r\t\x1bé│]{0,4}"), 1..8),
    ) {
        let mut bytes = printer(100, &threads).join("\n").into_bytes();
        for (place, length, new) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..(start + length).min(bytes.len()), new.bytes());
        }
        let mut dumps = Dumps::default();
        if dumps.add("dump", &bytes[..]).is_ok() {
            let lines = bytes.split(|byte| b"\r\n".contains(byte)).count();
            prop_assert!((1..=lines).contains(&dumps.into_job().threads.len()));
        }
    }
}
