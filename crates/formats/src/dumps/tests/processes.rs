use super::super::DumpError;
use super::*;

/// A gdb listing of a process whose threads have the ids from `pid` on.
fn listing(pid: u32, threads: u32, innermost: &str) -> String {
    let thread = |number: u32| {
        let (tid, root) = (pid + number - 1, if number == 1 { "main" } else { "clone" });
        format!(
            "Thread {number} (Thread {tid:#x} (LWP {tid})):\n#0  0x1 in {innermost} ()\n#1  0x2 in {root} ()\n"
        )
    };
    (1..=threads).rev().map(thread).collect()
}

const PLAIN: &str = "#0  0x1 in wait ()\n#1  0x2 in main ()\n";

/// The pid, the number of threads and the number of samples of each process.
fn shape(recording: &Recording) -> Vec<(Option<u32>, usize, u64)> {
    recording
        .processes
        .iter()
        .map(|process| (process.info.pid, process.threads.len(), process.samples))
        .collect()
}

fn ranks(recording: &Recording) -> Vec<Option<u32>> {
    recording
        .processes
        .iter()
        .map(|process| process.info.rank.as_ref().map(|rank| rank.number))
        .collect()
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("{prefix}{line}\n"))
        .collect()
}

#[test]
fn processes_that_follow_each_other_are_told_apart() {
    let text = [
        listing(10, 2, "wait"),
        listing(20, 3, "poll"),
        PLAIN.into(),
        PLAIN.into(),
        listing(30, 2, "read"),
    ];
    let recording = read(&text.concat());
    assert_eq!(
        shape(&recording),
        [
            (Some(10), 2, 1),
            (Some(20), 3, 1),
            (None, 1, 1),
            (None, 1, 1),
            (Some(30), 2, 1)
        ]
    );
    assert_eq!(ranks(&recording), [0, 1, 2, 3, 4].map(Some));
}

#[test]
fn a_second_main_thread_is_of_another_process() {
    let rank = |pid| {
        format!(
            "Thread {pid} (idle): \"MainThread\"\n  <module> (a.py:1)\nThread {pid}1 (idle)\n  run (b.py:1)\n"
        )
    };
    assert_eq!(
        shape(&read(&(rank(10) + &rank(20)))),
        [(Some(10), 2, 1), (Some(20), 2, 1)]
    );
}

#[test]
fn a_paste_that_starts_inside_a_stack_keeps_that_thread() {
    let recording = read(&format!("#1  0x2 in clone ()\n{}", listing(10, 2, "wait")));
    assert_eq!(
        stacks(&recording),
        [["?", "clone"], ["wait", "clone"], ["wait", "main"]]
    );
}

#[test]
fn gdb_inferiors_are_processes() {
    let text = format!(
        "Thread 2.1 (process 20):\n{PLAIN}Thread 1.4 (LWP 13):\n#0  0x1 in idle ()\nThread 1.1 (LWP 10):\n{PLAIN}"
    );
    assert_eq!(shape(&read(&text)), [(Some(20), 1, 1), (Some(10), 2, 1)]);
}

#[test]
fn translated_messages_still_mark_threads_and_processes() {
    let process = |pid| {
        let threads = listing(pid, 2, "wait")
            .replace("\nThread", "\nFil d'exécution")
            .replace("):", ") :");
        format!("[Nouveau LWP 99]\n{threads}[Inférieur 1 (process {pid}) détaché]\n")
    };
    assert_eq!(
        shape(&read(&(process(10) + &process(20)))),
        [(Some(10), 2, 1), (Some(20), 2, 1)]
    );
}

#[test]
fn a_session_at_the_prompt_shows_each_thread_once() {
    let text = format!(
        "(gdb) bt\n{PLAIN}(gdb) up\n#1  0x2 in main ()\n(gdb) thread 2\n[Switching to thread 2 (Thread 0xb (LWP 11))]\n\
         #0  0x1 in wait ()\n(gdb) bt\n#0  0x1 in wait ()\n#1  0x2 in clone ()\n(gdb) thread apply all bt\n{}(gdb) frame 1\n\
         #1  0x2 in clone ()\n",
        listing(10, 2, "wait")
    );
    let recording = read(&text);
    assert_eq!(shape(&recording), [(Some(10), 2, 1)]);
    assert_eq!(notes(&recording), [""; 0]);
}

#[test]
fn one_process_seen_twice_is_two_samples() {
    assert_eq!(
        shape(&read(&(listing(10, 2, "wait") + &listing(10, 3, "work")))),
        [(Some(10), 3, 2)]
    );
    let continued = format!(
        "(gdb) bt\n{PLAIN}(gdb) c\n^C\nProgram received signal SIGINT, Interrupt.\n(gdb) bt\n{PLAIN}"
    );
    assert_eq!(shape(&read(&continued)), [(None, 1, 2)]);
}

#[test]
fn a_plain_backtrace_asks_for_the_other_threads() {
    let recording = read(
        "50%^C\nThread 1 \"tuner\" received signal SIGINT, Interrupt.\n(gdb) bt\n#0  0x1 in nanosleep ()",
    );
    let thread = &recording.threads[0];
    assert!(thread.info.is_main && thread.latest().unwrap().fatal_signal.is_none());
    assert!(notes(&recording)[0].contains("thread apply all bt"));
}

#[test]
fn a_fatal_signal_belongs_to_the_thread_that_took_it() {
    let announcements = [
        "Thread 2 \"worker\" received signal SIGSEGV, Segmentation fault.",
        "Program received signal SIGSEGV, Segmentation fault.\n[Switching to Thread 0xb (LWP 11)]",
    ];
    for announcement in announcements {
        let recording = read(&format!("{announcement}\n{}", listing(10, 3, "work")));
        let signals: Vec<_> = recording
            .threads
            .iter()
            .map(|thread| thread.latest().unwrap().fatal_signal)
            .collect();
        assert_eq!(signals, [None, Some(11), None], "{announcement}");
    }
}

#[test]
fn native_and_python_dumps_of_one_process_are_joined() {
    let recording = read(
        &(listing(10, 2, "wait")
            + "Process 10: python a.py\nThread 11 (idle): \"loader\"\n  load (a.py:3)\n"),
    );
    assert_eq!(shape(&recording), [(Some(10), 2, 1)]);
    let stack = &recording.catalog[recording.threads[0].latest().unwrap().stack];
    assert_eq!(
        recording.catalog[stack.unplaced_python[0]]
            .function
            .as_deref(),
        Some("load")
    );
}

#[test]
fn valgrind_lists_threads_without_its_prefix() {
    let recording = read(
        "==7== Invalid read of size 8\n==7== at 0x1: get (a.c:1)\n==7== by 0x2: main (a.c:2)\n==7==\n\
         Thread 1: status = VgTs_Runnable (lwpid 7)\n==7== at 0x3: main (a.c:3)\n\
         Thread 2: status = VgTs_WaitSys syscall 7 (lwpid 8)\n==7== at 0x4: poll (in /libc.so.6)",
    );
    let threads = recording
        .threads
        .iter()
        .map(|thread| (thread.info.tid, thread.info.name.as_deref()));
    assert_eq!(
        threads.collect::<Vec<_>>(),
        [
            (None, Some("Invalid read of size 8")),
            (Some(7), None),
            (Some(8), None)
        ]
    );
}

#[test]
fn file_names_give_ranks_where_they_can() {
    let ranks_of = |names: &[&str]| {
        let recording =
            dumps(&names.iter().map(|&name| (name, PLAIN)).collect::<Vec<_>>()).into_job();
        (
            ranks(&recording).into_iter().flatten().collect::<Vec<_>>(),
            notes(&recording)[0].contains("numbered in order"),
        )
    };
    assert_eq!(
        ranks_of(&["job7/rank137.txt", "job7/Rank_5.txt"]),
        (vec![137, 5], false)
    );
    assert_eq!(
        ranks_of(&["bt.0.v2", "bt.1.v2", "bt.10.v2", "bt.2.v2"]),
        (vec![0, 1, 10, 2], false)
    );
    assert_eq!(ranks_of(&["gdb.24440", "gdb.24438"]), (vec![0, 1], true));
    assert_eq!(ranks_of(&["bt.3"]), (vec![], false));
    assert_eq!(ranks_of(&["rank3.txt"]), (vec![3], false));
    assert_eq!(
        ranks_of(&["lora_rank8/bt.1", "lora_rank8/bt.0"]),
        (vec![1, 0], false)
    );
    assert_eq!(
        ranks_of(&["rank5/lora_rank8.txt", "rank4/lora_rank8.txt"]),
        (vec![5, 4], false)
    );
    assert_eq!(
        ranks_of(&["/home/frank2/bt.0", "/home/frank3/bt.1"]),
        (vec![0, 1], false)
    );
    assert_eq!(ranks_of(&["/home/frank2/bt"]), (vec![], false));
}

#[test]
fn launchers_and_data_loaders_are_not_numbered_as_ranks() {
    let process = |pid: u32, parent: Option<u32>, calls: &str| {
        let parent = parent.map_or_else(String::new, |parent| {
            format!("Parent Process {parent}: python\n")
        });
        let frames: String = calls
            .split(' ')
            .map(|call| format!("  {call} (a.py:1)\n"))
            .collect();
        format!("Process {pid}: python a.py\n{parent}Thread {pid} (idle)\n{frames}")
    };
    let text = [
        process(1, None, "launch_agent <module>"),
        process(2, Some(1), "all_reduce <module>"),
        process(3, Some(2), "decode <module>"),
        process(
            4,
            None,
            "load BaseProcess._bootstrap start_processes <module>",
        ),
        process(5, None, "_worker_loop BaseProcess._bootstrap <module>"),
    ];
    assert_eq!(
        ranks(&read(&text.concat())),
        [None, Some(0), None, Some(1), None]
    );
}

#[test]
fn the_innermost_prefix_is_the_rank_unless_it_repeats() {
    let job = |prefixes: &[&str]| {
        ranks(&read(
            &prefixes
                .iter()
                .map(|it| prefixed(it, PLAIN))
                .collect::<String>(),
        ))
    };
    assert_eq!(job(&["0: [rank5]: ", "1: [rank9]: "]), [5, 9].map(Some));
    assert_eq!(
        job(&[
            "0: [default0]:",
            "0: [default1]:",
            "1: [default0]:",
            "1: [default1]:"
        ]),
        [0, 1, 2, 3].map(Some)
    );
    assert_eq!(job(&["", "INFO worker.py [rank4]: "]), [None, Some(4)]);
}

#[test]
fn a_series_is_of_one_process_and_one_tool() {
    let (first, second, other) = (
        listing(10, 2, "wait"),
        listing(10, 2, "work"),
        listing(20, 2, "wait"),
    );
    let series = |second: &str| dumps(&[("a", &first), ("b", second)]).into_series();
    assert_eq!(shape(&series(&second).unwrap()), [(Some(10), 2, 2)]);
    assert_eq!(
        series(&other).unwrap_err(),
        DumpError::SeriesOfSeveralProcesses("a".into(), 10, "b".into(), 20)
    );
    assert!(matches!(
        series("TID 10:\n#0  0x1 main"),
        Err(DumpError::SeriesOfSeveralTools(..))
    ));

    let ranked = prefixed("0: ", &first) + &prefixed("1: ", &other);
    let recording = dumps(&[("a", &ranked), ("b", &ranked)])
        .into_series()
        .unwrap();
    assert_eq!(shape(&recording), [(Some(10), 2, 2), (Some(20), 2, 2)]);
}

#[test]
fn an_exception_in_a_module_is_no_host() {
    let traceback = "Traceback (most recent call last):\n  File \"a.py\", line 3, in <module>\n    np.Array\n  \
                     File \"b.py\", line 5, in run\n";
    let lines = [
        "subprocess.CalledProcessError: Command 'false' returned 1",
        "torch.OutOfMemoryError: CUDA out of memory.",
        "urllib3.exceptions.ProtocolError:",
        "subprocess.TimeoutExpired: 3 s",
        "socket.timeout: timed out",
        "_queue.Empty",
    ];
    for line in lines {
        for prefix in ["", "[rank1]: ", "n1.example.org: "] {
            let recording = read(&prefixed(prefix, &format!("{traceback}{line}")));
            assert_eq!(stacks(&recording), [["run b.py:5", "<module> a.py:3"]]);
            assert_eq!(
                recording.threads[0].info.python_name.as_deref(),
                line.split(':').next(),
                "{prefix}"
            );
            assert_eq!(
                recording.processes[0].info.host.is_some(),
                prefix.starts_with('n')
            );
        }
    }
}
