use hangprobe_model::{FrameKind, Gil, Owner, StackEnd};

use super::super::DumpError;
use super::*;

fn only_stack(text: &str) -> Vec<String> {
    let [stack] = stacks(&read(text)).try_into().unwrap();
    stack
}

fn end(recording: &Recording) -> StackEnd {
    recording.catalog[recording.threads[0].latest().unwrap().stack].end
}

#[test]
fn gdb_names_end_where_the_arguments_begin() {
    let cases = [
        (
            "0x1 in std::function<void ()>::operator()() const (this=0x2) at f.h:3",
            "std::function<void ()>::operator()() const f.h:3",
        ),
        (
            "0x1 in call<void (*)(int)>(void (*)(int)) () from /l.so",
            "call<void (*)(int)>(void (*)(int)) [/l.so]",
        ),
        (
            "0x1 in (anonymous namespace)::f (s=\"a) at b.c:1 (\", c=41 ')') at a.cc:9",
            "(anonymous namespace)::f a.cc:9",
        ),
        ("0x1 in f (s=0x5 \"g () from /x.so\")", "f"),
        (
            "0x1 in operator< (a=..., b=...) at /My Files (old)/a.cc:2",
            "operator< /My Files (old)/a.cc:2",
        ),
        ("0x1 in pack<int> (args#0=1) at a.cc:2", "pack<int> a.cc:2"),
        ("0x1 in step (...) at a.f90:2", "step a.f90:2"),
        (
            "0x1 in pthread_cond_wait@@GLIBC_2.3.2 () from /libc.so.6",
            "pthread_cond_wait [/libc.so.6]",
        ),
        ("0x1 in sleep@plt ()", "sleep@plt"),
        ("0x1 in ?? () from /libcuda.so.1", "? [/libcuda.so.1]"),
        (
            "0x1 in kernel<<<(2,1,1),(32,1,1)>>> (p=0x7) at k.cu:5",
            "kernel<<<(2,1,1),(32,1,1)>>> k.cu:5",
        ),
        (
            "0x1 in run (text='cut short...(truncated)) at ceval.c:7",
            "run ceval.c:7",
        ),
        ("0x1 in f () at a.c:12[New LWP 7]", "f a.c:12"),
        (
            "0x1 in f () from /my libs/libc.so.6 step 7 of 9",
            "f [/my libs/libc.so.6]",
        ),
        ("0x1 in f () step 7 of 9", "f"),
        ("0x1 in cut_off (first=1, sec", "cut_off"),
    ];
    for (frame, expected) in cases {
        assert_eq!(only_stack(&format!("#0  {frame}")), [expected], "{frame}");
    }
}

#[test]
fn a_gdb_frame_goes_on_over_wrapped_lines_but_not_over_variables() {
    let text = "#0  0x1 in wait (\nlock=0x2, how=1)\nat wait.c:3\nat = 4\n\
                #1  0x2 in run\n(job=0x3)\nstep 7 of 9\nfrom /lib/run.so\nNo symbol table info available.\n\
                #2  0x3 in main ()\nfrom = 0x0\ntext = \"#3  0x4 in other () at other.c:1\"\nfrom what I can see";
    assert_eq!(
        only_stack(text),
        ["wait wait.c:3", "run [/lib/run.so]", "main"]
    );
}

#[test]
fn quitting_the_pager_keeps_what_came_before() {
    let text = "#0  0x1 in wait () from /l.so---Type <return> to continue, or q <return> to quit---q\nQuit\n(gdb) ";
    assert_eq!(only_stack(text), ["wait [/l.so]"]);
}

#[test]
fn inlined_frames_are_told_from_recursion() {
    let gdb = "#0  0x1 in inner () at a.c:1\n#1  outer () at a.c:2\n#2  <signal handler called>\n#3  main () at a.c:3";
    assert_eq!(
        only_stack(gdb),
        ["+inner a.c:1", "outer a.c:2", "<signal>", "main a.c:3"]
    );
    let eu_stack = "TID 5:\n#0  0x1 leaf\n#1  0x2 inner\n#2  0x2 down\n#3  0x2 inner\n#4  0x2 down\n#5  0x3 main";
    assert_eq!(
        only_stack(eu_stack),
        ["leaf", "+inner", "down", "+inner", "down", "main"]
    );
}

#[test]
fn missing_and_unread_frames_leave_a_gap_and_a_note() {
    let recording = read(
        "Thread 1 (LWP 5):\n#0  0x1 in wait ()\n#1  0x2 in \n#2  0x3 in step ()\n...\n#6  0x4 in main ()\n\
         @ 0x7f01 google::LogMessage::Fail()",
    );
    assert_eq!(stacks(&recording), [["wait", "?", "step", "?", "main"]]);
    assert_eq!(
        notes(&recording),
        [
            "dump: 2 lines look like frames, but could not be read: lines 3, 7",
            "dump: frames missing from the middle or the inner end of a stack: 3"
        ]
    );
}

#[test]
fn junk_addresses_are_left_off_and_counted() {
    let valgrind = read(
        "==7== Invalid read\n==7== at 0x4A0000: ??? (in /libcuda.so)\n==7== by 0x7FEFFDAFF: ???\n==7== by 0x5: ???",
    );
    assert_eq!(stacks(&valgrind), [["? [/libcuda.so]"]]);
    assert_eq!(end(&valgrind), StackEnd::BadReturnAddress);
    assert!(notes(&valgrind)[0].ends_with("outer end of a stack: 2"));
    // A stripped program's own frames look the same in gdb.
    assert_eq!(
        only_stack(
            "#0  0x7f0001 in read ()\n#1  0x401136 in ?? ()\n#2  0x0000000000000000 in ?? ()"
        ),
        ["read", "?"]
    );
}

#[test]
fn a_stack_says_why_it_ends() {
    let ending = |rest: &str| end(&read(&format!("#0  0x1 in wait ()\n{rest}")));
    assert_eq!(ending(""), StackEnd::EndOfDump);
    assert_eq!(
        ending("#1  0x2 in __libc_start_main ()\n#2  0x401000 in ?? ()"),
        StackEnd::Complete
    );
    assert_eq!(
        ending("(More stack frames follow...)"),
        StackEnd::DepthLimit
    );
    assert_eq!(
        ending("Backtrace stopped: Cannot access memory at address 0x8"),
        StackEnd::UnreadableStack
    );
}

#[test]
fn arguments_tell_the_ioctl_the_signal_and_the_joined_thread() {
    let recording = read(
        "Thread 3 (Thread 0x300 (LWP 7)):\n#0  0x1 in on_fault (signum=11) at a.c:1\n#1  <signal handler called>\n\
         Thread 2 (Thread 0x200 (LWP 6)):\n#0  __GI___ioctl (fd=fd@entry=4, request=request@entry=3222817548) at i.c:36\n\
         Thread 1 (Thread 0x100 (LWP 5)):\n#0  0x1 in __pthread_clockjoin_ex (threadid=512, block=true) at j.c:1",
    );
    let sample = |index: usize| recording.threads[index].latest().unwrap();
    assert_eq!(
        recording
            .catalog
            .frames_of(sample(0).stack)
            .last()
            .unwrap()
            .signal,
        Some(11)
    );
    assert_eq!(
        sample(1).call.as_ref().unwrap().request.as_deref(),
        Some("AMDKFD_IOC_WAIT_EVENTS")
    );
    assert_eq!(
        sample(2).wait.as_ref().unwrap().owners,
        [Owner::Thread { pid: 5, tid: 6 }]
    );
}

#[test]
fn systemd_coredump_reads_as_eu_stack() {
    let text = "Stack trace of thread 9:\n#0  0x7f01 raise (libc.so.6 + 0x3ad22)\n#1  0x7f02 n/a (libcuda.so.1 + 0x10)";
    assert_eq!(only_stack(text), ["raise [libc.so.6]", "? [libcuda.so.1]"]);
}

#[test]
fn python_stacks_come_out_innermost_first() {
    let (wait, module) = (
        "File \"a.py\", line 2, in wait\n",
        "File \"a.py\", line 9, in <module>\n",
    );
    let forms = [
        format!(
            "Traceback (most recent call last):\n{module}wait()\n{wait}lock.acquire()\nKeyboardInterrupt"
        ),
        format!("{module}{wait}"),
        format!("Thread 1 (LWP 5):\nTraceback (most recent call first):\n{wait}{module}"),
        format!("{wait}{module}").replace(", in", " in"),
        format!("{module}{wait}")
            .replacen('"', "\u{201c}", 1)
            .replacen('"', "\u{201d}", 1),
        "wait (a.py:2)\n<module> (a.py:9)".to_owned(),
    ];
    for text in forms {
        assert_eq!(
            only_stack(&text),
            ["wait a.py:2", "<module> a.py:9"],
            "{text}"
        );
    }
}

#[test]
fn a_repeated_line_is_repeated_within_bounds() {
    let repeated = |times| {
        read(&format!(
            "File \"a.py\", line 2, in down\n[Previous line repeated {times} more times]"
        ))
    };
    assert_eq!(stacks(&repeated(2_u64)), [["down a.py:2"; 3]]);
    let endless = repeated(u64::MAX);
    assert_eq!(
        (stacks(&endless)[0].len(), end(&endless)),
        (100_000, StackEnd::DepthLimit)
    );
}

#[test]
fn py_spy_tells_languages_apart_and_its_variables_are_no_frames() {
    let recording = read(
        "Process 5: /bin/python3 -u /work/train.py --token=secret\nThread 5 (active+gil): \"MainThread\"\n\
         0x7f01 (libcuda.so.1)\nc10d::Work::wait (libtorch.so)\nstd::condition_variable::wait (condition_variable:99)\n\
         step (train.py:7)\nArguments:\nlabel: \"a (b.py:3)\"\ndone (3s)\n<module> (torchrun:8)",
    );
    let sample = recording.threads[0].latest().unwrap();
    let is_python = recording
        .catalog
        .frames_of(sample.stack)
        .map(|frame| frame.kind == FrameKind::Python);
    assert_eq!(
        is_python.collect::<Vec<_>>(),
        [false, false, false, true, true]
    );
    assert_eq!(sample.gil, Some(Gil::Holds));
    let info = &recording.processes[0].info;
    assert_eq!(
        (info.program.as_deref(), info.script.as_deref()),
        (Some("python3"), Some("train.py"))
    );
}

#[test]
fn text_without_a_stack_is_refused() {
    let refusal = |text: &str| Dumps::default().add("dump", text.as_bytes()).unwrap_err();
    assert_eq!(refusal("\u{feff} \n"), DumpError::Empty);
    for text in [
        "#1 priority (today)\n#2 then this",
        "Thread 1 (LWP 5):\n",
        "Process 7: finished (0)",
    ] {
        assert_eq!(refusal(text), DumpError::NoStack { unread: None }, "{text}");
    }
    assert_eq!(
        refusal("crash\n@ 0x401136 main"),
        DumpError::NoStack { unread: Some(2) }
    );
}

#[test]
fn entities_are_decoded_once_and_only_in_an_escaped_dump() {
    let clean = "Q&amp;A\nThread 1 (Thread 0x7f (LWP 7) \"&lt;a\"):\n#0  0x1 in put<int&> (text=0x2 \"\\\"&quot;\") at a.cc:3\n";
    let escaped = clean
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&#62;");
    for text in [clean, &escaped, &escaped.replace('"', "&#x22;")] {
        let recording = read(text);
        assert_eq!(stacks(&recording), [["put<int&> a.cc:3"]], "{text}");
        assert_eq!(
            recording.threads[0].info.name.as_deref(),
            Some("&lt;a"),
            "{text}"
        );
    }
}
