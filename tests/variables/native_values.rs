//! What hangprobe and gdb read of one program at rest, as text that can be compared.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use hangprobe_formats::read_recording;
use hangprobe_model::{Observation, Recording, Value};

use crate::support::{Scratch, Target, attach, run, source, wait_all_asleep};

/// By the frame's line and the path to the value, such as `solver.step` or `grid[2]`.
pub type Leaves = BTreeMap<(u32, String), String>;

pub struct Values {
    pub target: Target,
    leaves: Leaves,
    /// By line, innermost first.
    functions: Vec<(u32, String)>,
    command: String,
}

impl Values {
    pub fn of(command: &mut Command) -> Self {
        let target = Target::start(command);
        wait_all_asleep(target.pid());
        let recording = record(target.pid(), &["--samples", "1"]);
        let sample = recording.threads[0].latest().unwrap();
        let frames: Vec<_> = recording.catalog.frames_of(sample.stack).collect();
        let (mut leaves, mut functions) = (Leaves::new(), Vec::new());
        for held in sample.variables.as_deref().unwrap() {
            let frame = frames[held.frame];
            if frame
                .file
                .as_deref()
                .is_some_and(|file| file.contains("programs/native") && !file.contains("_wait"))
            {
                let line = frame.line.unwrap();
                functions.push((line, frame.function.as_deref().unwrap().to_owned()));
                for variable in &held.variables {
                    flatten(
                        line,
                        variable.name.to_string(),
                        &variable.value,
                        &mut leaves,
                    );
                }
            }
        }
        Self {
            target,
            leaves,
            functions,
            command: format!("{command:?}"),
        }
    }

    /// In the innermost frame that has the path, of those whose names contain `function`.
    pub fn get(&self, function: &str, path: &str) -> Option<&str> {
        let mut lines = self
            .functions
            .iter()
            .filter(|(_, name)| name.contains(function));
        lines
            .find_map(|&(line, _)| self.leaves.get(&(line, path.to_owned())))
            .map(String::as_str)
    }

    /// `expected` has a `path = value` on each line. A value that is behind a `?` may also be absent.
    #[track_caller]
    pub fn assert(&self, function: &str, expected: &str) {
        for (path, value) in expected
            .lines()
            .filter_map(|line| line.trim().split_once(" = "))
        {
            let found = self.get(function, path);
            let is_right = match value.strip_prefix('?') {
                Some(value) => found.is_none_or(|found| found == value || is_absent(found)),
                None => found == Some(value),
            };
            assert!(
                is_right,
                "{path} in {function} is {found:?}, not {value}: {}\n{:#?}",
                self.command, self.leaves
            );
        }
    }

    /// How many of gdb's values hangprobe has too, and how many gdb has. It panics if any differs.
    #[track_caller]
    pub fn compare_with_gdb(&self) -> (usize, usize) {
        let mut gdb = Command::new("gdb");
        gdb.args([
            "-nx",
            "-batch",
            "-iex",
            "set auto-load off",
            "-iex",
            "set debug-file-directory /nonexistent",
        ])
        .args(["-p", &self.target.pid().to_string(), "-x"])
        .arg(source("tests/variables/programs/native_gdb.py"))
        .env_remove("DEBUGINFOD_URLS");
        let output = run(&mut gdb).success().stdout;
        let parse = |line| serde_json::from_str::<(u32, String, String)>(line).ok();
        let (mut both, mut all, mut missing) = (0, 0, Vec::new());
        for (line, path, theirs) in output.lines().filter_map(parse) {
            all += 1;
            match self.leaves.get(&(line, path.clone())) {
                Some(ours) if !is_absent(ours) => {
                    assert_eq!(*ours, theirs, "{path} at line {line}: {}", self.command);
                    both += 1;
                }
                ours => missing.push(format!(
                    "{path} ({})",
                    ours.map_or("not listed", String::as_str)
                )),
            }
        }
        println!("{both} of gdb's {all} values, without {missing:?}");
        (both, all)
    }
}

fn record(pid: u32, flags: &[&str]) -> Recording {
    let scratch = Scratch::default();
    let path = scratch.join("saved");
    attach(
        pid,
        &[flags, &["--locals", "--save", path.to_str().unwrap()]].concat(),
    );
    read_recording(&fs::read(path).unwrap()).unwrap()
}

/// Those of the first thread that a recording keeps.
pub fn samples(pid: u32, flags: &[&str]) -> impl Iterator<Item = Observation> {
    let history = record(pid, flags).threads.swap_remove(0).history;
    history.into_iter()
}

fn is_absent(text: &str) -> bool {
    text.starts_with('<')
}

fn flatten(line: u32, path: String, value: &Value, leaves: &mut Leaves) {
    let text = match value {
        Value::Bool(truth) => truth.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format!("{:.6}", number.get()),
        Value::Text { text, .. } => format!("{:?}", String::from_iter(text.chars().take(100))),
        Value::Symbol(name) => name.to_string(),
        Value::Address(address) => format!("<{address:#x}>"),
        Value::Items { items, length, .. } => {
            for (index, item) in items.iter().enumerate() {
                flatten(line, format!("{path}[{index}]"), item, leaves);
            }
            format!("{length} items")
        }
        Value::Fields {
            type_name, fields, ..
        } => {
            for field in fields {
                flatten(line, format!("{path}.{}", field.name), &field.value, leaves);
            }
            format!("<{type_name}>")
        }
        Value::Opaque(type_name) | Value::Tensor { type_name, .. } => format!("<{type_name}>"),
        Value::Absent(why) => format!("<{why:?}>"),
    };
    // Of recursive frames at one line, the innermost is kept.
    leaves.entry((line, path)).or_insert(text);
}
