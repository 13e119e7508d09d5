//! The JSON report, as a user's script sees it.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use super::Output;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub verdict: String,
    pub observed_seconds: Option<f64>,
    pub findings: Vec<Finding>,
    pub suspect_ranks: Vec<u32>,
    pub processes: Vec<Process>,
    pub stacks: Vec<Stack>,
    /// The whole report, for the fields that have no name here.
    #[serde(skip)]
    pub json: Value,
    #[serde(skip)]
    pub stderr: String,
}

#[derive(Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub basis: String,
    pub summary: String,
    pub evidence: Vec<String>,
    pub hint: Option<String>,
    pub threads: Vec<ThreadKey>,
}

#[derive(Debug, Deserialize)]
pub struct ThreadKey {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
}

#[derive(Debug, Deserialize)]
pub struct Process {
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub verdict: String,
    pub threads: Vec<Thread>,
}

#[derive(Debug, Deserialize)]
pub struct Thread {
    pub tid: Option<u32>,
    pub name: Option<String>,
    pub state: String,
    pub stack: Option<usize>,
    /// The fields that have no name here.
    #[serde(flatten)]
    pub json: Value,
}

#[derive(Debug, Deserialize)]
pub struct Stack {
    pub end: String,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub module: Option<String>,
    pub offset: Option<u64>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub kind: String,
    pub found_by: String,
    /// The fields that have no name here.
    #[serde(flatten)]
    pub json: Value,
}

impl Report {
    #[track_caller]
    pub fn of(output: Output) -> Self {
        Self {
            stderr: output.stderr,
            ..Self::parse(&output.stdout)
        }
    }

    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let json: Value =
            serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in:\n{text}"));
        let report = Self::deserialize(&json).unwrap_or_else(|error| panic!("{error} in:\n{text}"));
        Self { json, ..report }
    }

    #[track_caller]
    pub fn process(&self, pid: u32) -> &Process {
        let found = self
            .processes
            .iter()
            .find(|process| process.pid == Some(pid));
        found.unwrap_or_else(|| panic!("no process {pid} in:\n{self}"))
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.processes.iter().flat_map(|process| &process.threads)
    }

    /// A process's main thread has its pid for an id.
    #[track_caller]
    pub fn thread(&self, tid: u32) -> &Thread {
        self.threads()
            .find(|thread| thread.tid == Some(tid))
            .unwrap_or_else(|| panic!("no thread {tid} in:\n{self}"))
    }

    #[track_caller]
    pub fn thread_named(&self, name: &str) -> &Thread {
        let found = self
            .threads()
            .find(|thread| thread.name.as_deref() == Some(name));
        found.unwrap_or_else(|| panic!("no thread named {name} in:\n{self}"))
    }

    /// The first thread that has the function on its stack.
    #[track_caller]
    pub fn thread_in(&self, function: &str) -> &Thread {
        let found = self.threads().find(|thread| {
            thread
                .stack
                .is_some_and(|stack| self.stacks[stack].has(function))
        });
        found.unwrap_or_else(|| panic!("no thread in {function} in:\n{self}"))
    }

    #[track_caller]
    pub fn stack(&self, tid: u32) -> &Stack {
        self.stack_of(self.thread(tid))
    }

    #[track_caller]
    pub fn stack_of(&self, thread: &Thread) -> &Stack {
        &self.stacks[thread
            .stack
            .unwrap_or_else(|| panic!("thread {:?} has no stack in:\n{self}", thread.tid))]
    }

    #[track_caller]
    pub fn assert_verdict(&self, expected: &str) -> &Self {
        assert!(
            self.verdict == expected,
            "the verdict should be {expected}:\n{self}"
        );
        self
    }

    /// The verdict, the kind of the first finding, and what its summary or evidence must hold.
    #[track_caller]
    pub fn assert_first(&self, verdict: &str, kind: &str, words: &[&str]) -> &Self {
        let first = self.assert_verdict(verdict).findings.first();
        let first = first.filter(|first| first.kind == kind);
        let text = first
            .unwrap_or_else(|| panic!("the first finding should be a {kind}:\n{self}"))
            .text();
        for words in words {
            assert!(
                text.contains(words),
                "the first finding lacks {words:?}:\n{self}"
            );
        }
        self
    }

    #[track_caller]
    pub fn assert_state(&self, tid: u32, expected: &str) -> &Self {
        assert!(
            self.thread(tid).state == expected,
            "thread {tid} should be {expected}:\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn finding_of(&self, kind: &str) -> &Finding {
        let found = self.findings.iter().find(|finding| finding.kind == kind);
        found.unwrap_or_else(|| panic!("no finding is a {kind}:\n{self}"))
    }

    /// The first finding whose summary or evidence holds the text.
    #[track_caller]
    pub fn finding(&self, text: &str) -> &Finding {
        let says = |finding: &&Finding| {
            finding
                .evidence
                .iter()
                .chain([&finding.summary])
                .any(|line| line.contains(text))
        };
        self.findings
            .iter()
            .find(says)
            .unwrap_or_else(|| panic!("no finding says {text:?}:\n{self}"))
    }
}

impl Finding {
    pub fn text(&self) -> String {
        format!("{} {}", self.summary, self.evidence.join(" "))
    }

    pub fn tids(&self) -> Vec<u32> {
        self.threads
            .iter()
            .filter_map(|thread| thread.tid)
            .collect()
    }
}

impl Stack {
    /// The names of the frames that have one, innermost first.
    pub fn functions(&self) -> Vec<&str> {
        self.frames
            .iter()
            .filter_map(|frame| frame.function.as_deref())
            .collect()
    }

    pub fn has(&self, function: &str) -> bool {
        self.frames.iter().any(|frame| frame.is(function))
    }

    #[track_caller]
    pub fn position(&self, function: &str) -> usize {
        self.frames
            .iter()
            .position(|frame| frame.is(function))
            .unwrap_or_else(|| panic!("no {function} in:\n{self}"))
    }

    #[track_caller]
    pub fn frame(&self, function: &str) -> &Frame {
        &self.frames[self.position(function)]
    }

    /// These functions follow each other, innermost first, with no frame between them.
    #[track_caller]
    pub fn assert_chain(&self, chain: &[&str]) -> &Self {
        let matches = |frames: &[Frame]| {
            frames
                .iter()
                .zip(chain)
                .all(|(frame, function)| frame.is(function))
        };
        assert!(
            self.frames.windows(chain.len()).any(matches),
            "no chain {chain:?} in:\n{self}"
        );
        self
    }

    /// These functions are there, innermost first, perhaps with other frames between them.
    #[track_caller]
    pub fn assert_order(&self, functions: &[&str]) -> &Self {
        let mut frames = self.frames.iter();
        let in_order = functions
            .iter()
            .all(|function| frames.any(|frame| frame.is(function)));
        assert!(in_order, "no {functions:?}, in that order, in:\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_complete(&self) -> &Self {
        assert!(
            self.end == "complete",
            "the stack should be complete:\n{self}"
        );
        self
    }

    /// No frame rests on a guess: each comes from registers, an unwind table or a call instruction.
    #[track_caller]
    pub fn assert_certain(&self) -> &Self {
        let is_guess = |frame: &Frame| {
            ["frame_record", "leaf", "frame_pointer", "scan"].contains(&&*frame.found_by)
        };
        assert!(
            !self.frames.iter().any(is_guess),
            "no frame should be a guess:\n{self}"
        );
        self
    }

    /// The function's frame is at the line of the source file that ends in `marker`.
    #[track_caller]
    pub fn assert_at(&self, function: &str, file: &str, marker: &str) -> &Self {
        let (frame, line) = (self.frame(function), super::marker_line(file, marker));
        let is_there = frame
            .file
            .as_ref()
            .is_some_and(|found| found.ends_with(file))
            && frame.line == Some(line);
        assert!(is_there, "{function} should be at {file}:{line}:\n{self}");
        self
    }
}

impl Frame {
    /// A C++ function's parameters may be left out.
    pub fn is(&self, function: &str) -> bool {
        let rest = self
            .function
            .as_deref()
            .and_then(|name| name.strip_prefix(function));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
    }

    /// The module's file name, or nothing.
    pub fn module_name(&self) -> &str {
        self.module
            .as_deref()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            formatter,
            "{}, suspect ranks {:?}",
            self.verdict, self.suspect_ranks
        )?;
        for finding in &self.findings {
            writeln!(
                formatter,
                "- {} ({}): {} {:?}",
                finding.kind, finding.basis, finding.summary, finding.evidence
            )?;
        }
        for Process {
            pid,
            rank,
            verdict,
            threads,
            ..
        } in &self.processes
        {
            writeln!(formatter, "process {pid:?}, rank {rank:?}: {verdict}")?;
            for Thread {
                tid,
                name,
                state,
                stack,
                ..
            } in threads.iter().take(40)
            {
                writeln!(
                    formatter,
                    "  thread {tid:?} {name:?}: {state}, stack {stack:?}"
                )?;
            }
        }
        for (index, stack) in self.stacks.iter().enumerate().take(20) {
            write!(formatter, "stack {index}\n{stack}")?;
        }
        write!(formatter, "{}", self.stderr)
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for frame in self.frames.iter().take(100) {
            let Frame {
                function,
                offset,
                file,
                line,
                kind,
                found_by,
                ..
            } = frame;
            write!(
                formatter,
                "    {}  {}",
                function.as_deref().unwrap_or("?"),
                frame.module_name()
            )?;
            if let Some(offset) = offset {
                write!(formatter, "+{offset:#x}")?;
            }
            if let Some(file) = file {
                write!(formatter, "  {file}:{}", line.unwrap_or(0))?;
            }
            writeln!(formatter, "  ({kind}, {found_by})")?;
        }
        writeln!(formatter, "    {} frames, {}", self.frames.len(), self.end)
    }
}
