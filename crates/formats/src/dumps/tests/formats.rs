//! The forms that no installed program prints, and what people and other ranks do to a trace.

use super::*;

fn signals(recording: &Recording) -> Vec<Option<i32>> {
    let threads = recording.threads.iter();
    threads
        .map(|it| it.latest().unwrap().fatal_signal)
        .collect()
}

const FORMS: [(&str, &[&str], Option<i32>); 11] = [
    (
        "forrtl: severe (174): SIGSEGV, segmentation fault occurred\n\
         Image              PC                Routine            Line        Source\n\
         sea.x              00000000008181DA  for__signal_handl     Unknown  Unknown\n\
         libpthread-2.17.s  00007FB4D974B630  Unknown               Unknown  Unknown\n\
         sea.x              000000000045ABF2  ice_mp_melt                21  ice.f90\n\
         sea.x              00000000009948AF  MAIN__                      6  sea.f90",
        &["ice_mp_melt ice.f90:21 [sea.x]", "MAIN__ sea.f90:6 [sea.x]"],
        Some(11),
    ),
    (
        "[n7:88   :0:90] Caught signal 7 (Bus error: nonexistent physical address)\n==== backtrace (tid:     90) ====\n \
         0 0x0000000000012cf0 __funlockfile()  :0\n 1 0x0000000000001100 copy()  /a/io.c:4\n \
         2 0x0000000000001200 work()  ???:0\n=================================",
        &["copy /a/io.c:4", "work"],
        Some(7),
    ),
    (
        "*** Error in `./a.out': double free or corruption (top): 0x01 ***\n======= Backtrace: =========\n\
         /lib64/libc.so.6(+0x81329)[0x7f01]\n./a.out(_ZN4Mesh5clearEv+0x1a)[0x4011]\n./a.out[0x4012]\n\
         ======= Memory map: ========",
        &[
            "? [/lib64/libc.so.6]",
            "Mesh::clear() [./a.out]",
            "? [./a.out]",
        ],
        Some(6),
    ),
    (
        "Program received signal SIGFPE: Floating-point exception\nBacktrace for this error:\n\
         #0  0x7F01\n#1  0x7F02\n#2  0x7F03\n#3  0x4005F4 in divide_ at a.f90:3",
        &["divide_ a.f90:3"],
        Some(8),
    ),
    (
        "signal (15): Terminated\nin expression starting at none:1\nwait at ./task.jl:9\n\
         macro expansion at /a.jl:2 [inlined]\nunknown function (ip: (nil))\nAllocations: 1\nlook at this.jl:1",
        &["wait ./task.jl:9", "+macro-expansion /a.jl:2", "?"],
        None,
    ),
    (
        "[12] signal (11.1): Segmentation fault\nmemcpy at /lib/libc.so.6 (unknown line)",
        &["memcpy [/lib/libc.so.6]"],
        Some(11),
    ),
    (
        "[ 9.000001] INFO: task kworker/u8:1:77 blocked for more than 120 seconds.\n[ 9.000002] Call Trace:\n\
         [ 9.000003]  [<ffffffff8100>] schedule+0x29/0x70\n[ 9.000004]  [<ffffffff8200>] ? wake+0x1/0x2\n\
         [ 9.000005]  [<ffffffff8300>] nfs_wait.isra.0+0x10/0x90 [nfs]",
        &["schedule", "nfs_wait [nfs]"],
        None,
    ),
    (
        "* thread #1, name = 'a', stop reason = signal SIGSTOP\n  * frame #0: 0x01 a`outer [inlined] inner(n=1) at a.c:1:2 [opt]\n    \
         frame #1: 0x01 a`outer at a.c:5\n    frame #2: 0x02 libx.so`___lldb_unnamed_symbol12 + 40\n    frame #3: 0x7f0003",
        &["+inner a.c:1 [a]", "outer a.c:5 [a]", "? [libx.so]", "?"],
        None,
    ),
    (
        "Exception raised from wait at a.cpp:1 (most recent call first):\n\
         frame #0: c10d::Work::wait(long) + 0x96 (0x7f01 in /libtorch.so)\nframe #1: /bin/python() [0x4011]",
        &["c10d::Work::wait(long) [/libtorch.so]", "? [/bin/python]"],
        None,
    ),
    (
        "Thread 1 \"a\" received signal SIGINT, Interrupt.\n\
         [Switching focus to CUDA kernel 1, grid 2, block (1,0,0), thread (3,0,0), device 0, sm 0, warp 0, lane 3]\n\
         spin (p=0x1) at a.cu:4\n4\t  while (*p) {}\n(cuda-gdb) up\n#1  0x02 in scan<<<(1,1,1),(4,1,1)>>> (p=0x1) at a.cu:9",
        &["spin a.cu:4", "scan<<<(1,1,1),(4,1,1)>>> a.cu:9"],
        None,
    ),
    (
        "  Kernel Parent Dev Grid Status   SMs Mask GridDim BlockDim Invocation\n\
         *      3      -   1   17 Active 0x0000000f (4,1,1) (32,1,1) scan(p=0x1)",
        &["scan"],
        None,
    ),
];

#[test]
fn each_form_gives_its_frames_under_any_prefix() {
    for (text, expected, signal) in FORMS {
        for prefix in [
            "",
            "12: ",
            "[3] ",
            "[1,3]<stderr>:",
            "> ",
            "May  6 07:08:09 n1 kernel: ",
        ] {
            let text: String = text
                .lines()
                .map(|line| format!("{prefix}{line}\n"))
                .collect();
            let recording = read(&text);
            assert_eq!(stacks(&recording), [expected], "{text}");
            assert_eq!(signals(&recording), [signal], "{text}");
            assert!(
                notes(&recording).iter().all(|it| it.contains("`bt`")),
                "{text}"
            );
        }
    }
}

#[test]
fn a_form_that_is_cut_or_damaged_never_panics() {
    for (text, ..) in FORMS {
        for place in (0..text.len()).step_by(3) {
            for damaged in [
                &text[..place],
                &text[place..],
                &[&text[..place], "\n", &text[place..]].concat(),
            ] {
                let mut dumps = Dumps::default();
                if dumps.add("dump", damaged.as_bytes()).is_ok() {
                    assert!(dumps.into_job().threads.len() <= damaged.lines().count());
                }
            }
        }
    }
}

#[test]
fn a_remark_leaves_its_frame_as_it_is() {
    let dumps = [
        "Thread 5 (idle)\n  wait (a.py:2){}\n  <module> (a.py:9)",
        "Thread 0x5 (most recent call first):\n  File \"a.py\", line 2 in wait{}\n  File \"a.py\", line 9 in <module>",
        "#0  0x1 in wait (n=1) at a.c:2{}\n#1  0x2 in main () at a.c:9",
        "Stacktrace:\n [1] wait()\n   @ Main a.jl:2{}\n [2] main()\n   @ Main a.jl:9",
        "./a(wait+0x1) [0x1]{}\n./a(main+0x1) [0x2]",
        "./a(wait+0x1) [0x1]\n./a(main+0x1) [0x2]{}",
        "* thread #1\n  frame #0: 0x1 a`wait at a.c:2:1{}\n  frame #1: 0x2 a`main at a.c:9:1",
    ];
    for (index, dump) in dumps.into_iter().enumerate() {
        let clean = stacks(&read(&dump.replace("{}", "")));
        let marked = [
            "   <-- stuck here",
            " <== it's this one",
            "  # never returns",
            " ← here",
        ];
        // The first line of a trace with no heading is known only by its whole form.
        let unmarked = (index != 4).then_some("  (stuck here since 9 pm)");
        for remark in marked.into_iter().chain(unmarked) {
            let text = dump.replace("{}", remark);
            assert_eq!(stacks(&read(&text)), clean, "{text}");
        }
    }
}

#[test]
fn a_line_inside_a_stack_that_is_not_understood_is_named() {
    let recording = read(
        "Thread 5 (idle)\n  wait (a.py:2)\n  step [a.py 5]\n  Arguments:\n  n: 3\n  <module> (a.py:9)\nAny idea?",
    );
    assert_eq!(
        notes(&recording),
        ["dump: text inside a stack was not understood, and may hide a frame: line 3"]
    );
}

#[test]
fn lines_are_numbered_alike_whatever_ends_them() {
    for end in ["\n", "\r\n", "\r"] {
        let recording = read(&["#0  0x1 in main ()", "", "@ 0x1 main"].join(end));
        assert!(notes(&recording)[0].contains("line 3 "), "{end:?}");
    }
}

#[test]
fn a_table_of_threads_adds_those_that_have_no_backtrace() {
    let recording = read(
        "(gdb) info threads\n  1    Thread 0xa (LWP 10) \"a\" 0x1 in poll () from /libc.so.6\n\
         * 2    Thread 0xb (LWP 11) \"b c\" put (n=3) at a.c:4\n(gdb) bt\n#0  put (n=3) at a.c:4\n#1  0x2 in run () at a.c:8",
    );
    let tids: Vec<_> = recording.threads.iter().map(|it| it.info.tid).collect();
    assert_eq!(tids, [Some(11), Some(10)]);
    assert_eq!(
        stacks(&recording),
        [vec!["put a.c:4", "run a.c:8"], vec!["poll [/libc.so.6]"]]
    );
}

#[test]
fn a_heading_names_only_the_stacks_right_under_it() {
    let stack = "#0  0x1 in wait ()\n#1  0x2 in main ()\n";
    let recording = read(&format!(
        "host: n1 pid: 7:\n{stack}=== Rank 4 on node n2 ===\n[New LWP 9]\n{stack}== rank 5 ==\nstarted\n{stack}"
    ));
    let who = recording.processes.iter().map(|it| {
        (
            it.info.host.as_deref(),
            it.info.pid,
            it.info.rank.as_ref().map(|rank| rank.number),
        )
    });
    assert_eq!(
        who.collect::<Vec<_>>(),
        [
            (Some("n1"), Some(7), None),
            (Some("n2"), None, Some(4)),
            (None, None, None)
        ]
    );
}

#[test]
fn ranks_that_crash_together_each_keep_their_signal() {
    let heading = |pid| format!("[n1:{pid}:0:{pid}] Caught signal {pid} (Fault)\n");
    let trace = |pid| format!("==== backtrace (tid: {pid}) ====\n 0  ./a(f{pid}+0x1) [0x1]\n");
    let recording = read(&[heading(11), heading(7), trace(11), trace(7)].concat());
    assert_eq!(stacks(&recording), [["f11 [./a]"], ["f7 [./a]"]]);
    assert_eq!(signals(&recording), [Some(11), Some(7)]);

    let heading =
        "Program received signal SIGSEGV: Segmentation fault\nBacktrace for this error:\n";
    let recording = read(&(heading.repeat(3) + &"#0  0x1 in ???\n#1  0x2 in step\n".repeat(3)));
    assert_eq!(
        (signals(&recording), recording.processes.len()),
        (vec![Some(11); 3], 3)
    );
}

#[test]
fn open_mpis_broken_lines_are_mended_or_named() {
    let start = |tag: &str, pid| format!("{tag}[n:{pid}] *** Process received signal ***\n");
    let (one, two) = ("[1,1]<stderr>:", "[1,2]<stderr>:");
    let tagged = start(one, 5)
        + &start(two, 6)
        + &format!(
            "{one}[n:5] [ 0] {two}[n:6] {two}[ 0] {two}./a(g+0x1)[0x2]\n{one}./a(f+0x1)[0x1]\n"
        );
    assert_eq!(stacks(&read(&tagged)), [["f [./a]"], ["g [./a]"]]);

    let bare = read(
        &(start("", 5)
            + "[n:5] [ 0] [n:6] [ 0] ./a(g+0x1)[0x2]\n./a(f+0x1)[0x1]\n[n:5] [ 1] ./a(main+0x1)[0x3]"),
    );
    assert_eq!(stacks(&bare), [["?", "main [./a]"]]);
    assert!(
        notes(&bare)[0].contains("line 3") && notes(&bare)[1].contains("write at once at line 2")
    );
}

#[test]
fn a_log_of_several_blocks_keeps_its_line_numbers() {
    let filler = format!("{}\n", "é".repeat(4000)).repeat(1100);
    let text = format!(
        "{filler}Thread 5 (idle)\n  wait (a.py:2)\n{filler}  <module> (a.py:9)\n@ 0x1 main"
    );
    let utf16: Vec<_> = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [text.as_bytes(), &utf16] {
        let mut dumps = Dumps::default();
        dumps.add("log", bytes).unwrap();
        let recording = dumps.into_job();
        assert_eq!(stacks(&recording), [["wait a.py:2", "<module> a.py:9"]]);
        assert!(notes(&recording)[0].contains("line 2204 looks like a frame"));
    }
}
