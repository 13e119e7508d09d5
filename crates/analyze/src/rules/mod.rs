//! The table of idle helpers and of waits that matter.

mod pattern;
mod reading;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError};

use hangprobe_model::{Callee, Catalog, Frame, FrameKind, KnownFrames, KnownWaits, StackId};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use toml::Spanned;

pub use pattern::plain_name;
use pattern::{Endings, Pattern, Subject};
pub use reading::NamedWait;
#[cfg(test)]
pub(crate) use reading::example_stack;
pub(crate) use reading::{Reader, Reading};

const BUILTIN: [(&str, &str); 4] = [
    ("idle.toml", include_str!("../../rules/idle.toml")),
    ("runtimes.toml", include_str!("../../rules/runtimes.toml")),
    (
        "primitives.toml",
        include_str!("../../rules/primitives.toml"),
    ),
    ("frames.toml", include_str!("../../rules/frames.toml")),
];

/// What a rule says of the stacks that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A pool worker or helper where it always parks.
    Idle,
    /// A wait that only other ranks can end.
    Ranks,
    Gpu,
    /// A wait for a file system or a driver.
    Kernel,
    Lock,
    /// A wait for the process's other threads, which never lasts in a healthy job that has stopped working.
    Threads,
    /// A wait for one thread or task to end.
    Join,
    /// A wait for related processes.
    Processes,
    /// A wait that is a hang in the main thread, and in any other may be a pool's.
    Condition,
    Input,
    Sleep,
    /// Real work, although it is done inside a wait call.
    Work,
    /// What a wait polls.
    Transport,
    /// The handler of a fatal signal.
    Crash,
    /// Code that stands between a wait and its caller.
    System,
    /// Code that is not the user's, and so is no call site.
    Library,
    /// A call that only tests or takes something, and so may be part of a wait loop.
    Harmless,
    /// A call that ends another thread's wait.
    Wakes,
}

impl Kind {
    fn is_wait(self) -> bool {
        self.is_runtime() || self.is_primitive()
    }

    /// The wait is best known by the name of its call.
    pub fn is_runtime(self) -> bool {
        matches!(
            self,
            Self::Ranks | Self::Gpu | Self::Kernel | Self::Threads | Self::Processes
        )
    }

    /// The rule is about single frames or calls, and decides nothing about a stack.
    fn only_marks(self) -> bool {
        matches!(
            self,
            Self::System | Self::Library | Self::Harmless | Self::Wakes
        )
    }

    fn is_primitive(self) -> bool {
        matches!(
            self,
            Self::Lock | Self::Join | Self::Condition | Self::Input | Self::Sleep
        )
    }
}

/// Where on the stack a rule's calls must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Position {
    #[default]
    Anywhere,
    /// With only system code inside them.
    Innermost,
    /// With only system code on the rest of the stack.
    Alone,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    name: Arc<str>,
    kind: Kind,
    calls: Vec<Pattern>,
    /// One of these must be at the call or outside it.
    #[serde(default)]
    under: Vec<Pattern>,
    #[serde(default)]
    position: Position,
    /// The thread must be in a call that sleeps.
    #[serde(default)]
    asleep: bool,
    /// The call returns whether or not the wait is over.
    #[serde(default)]
    polls: bool,
    hint: Option<Arc<str>>,
    /// A stack that the rule must match, innermost first: `a < module!b < c`.
    example: Option<String>,
    /// Rules of a later file come before those of an earlier one.
    #[serde(skip)]
    priority: usize,
    /// As its file says.
    #[serde(skip)]
    whole_names: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    /// `read` does not match `Reader::read`.
    #[serde(default)]
    whole_names: bool,
    #[serde(default)]
    rule: Vec<Spanned<Rule>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct RuleError {
    file: String,
    line: usize,
    message: String,
}

/// The rules that match one frame, by their index.
#[derive(Debug, Default)]
struct Marks {
    calls: Vec<usize>,
    under: Vec<usize>,
    is_system: bool,
    is_library: bool,
}

#[derive(Debug)]
pub struct Rules {
    rules: Vec<Rule>,
    /// A watchdog analyses the same functions again and again.
    marks: Mutex<FxHashMap<Subject<Arc<str>>, Arc<Marks>>>,
}

impl Rules {
    pub fn builtin() -> Self {
        let parsed = BUILTIN
            .iter()
            .flat_map(|(file, text)| parse(file, text).expect("the built-in rules are tested"));
        Self {
            rules: parsed.map(Spanned::into_inner).collect(),
            marks: Mutex::default(),
        }
    }

    /// Adds a site's rules, which come before all earlier ones. After an error the table is as it was.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), RuleError> {
        let known = self.rules.len();
        let parsed = parse(file, text)?;
        let starts: Vec<_> = parsed.iter().map(|rule| rule.span().start).collect();
        self.rules.extend(parsed.into_iter().map(|rule| Rule {
            priority: known,
            ..rule.into_inner()
        }));
        self.marks = Mutex::default();
        let Some(index) = (known..self.rules.len()).find(|&index| !self.matches_its_example(index))
        else {
            return Ok(());
        };
        let message = format!(
            "the rule {:?} does not decide its own example",
            self.rules[index].name
        );
        self.rules.truncate(known);
        self.marks = Mutex::default();
        Err(error_at(file, text, starts[index - known], message))
    }

    fn marks_of(&self, catalog: &Catalog, frame: &Frame) -> Arc<Marks> {
        let subject = Subject::of(catalog, frame);
        let place = match (frame.kind, catalog.module_of(frame)) {
            (FrameKind::Python, _) => frame.file.clone(),
            (FrameKind::Kernel, _) => subject.place.map(Arc::from),
            (_, module) => module.map(|module| module.path.clone()),
        };
        let key = Subject {
            function: frame.function.clone(),
            place,
            is_python: subject.is_python,
        };
        let mut cache = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
        cache
            .entry(key)
            .or_insert_with(|| Arc::new(self.mark(&subject)))
            .clone()
    }

    fn mark(&self, subject: &Subject<&str>) -> Marks {
        let function = subject.plain_function();
        let subject = Endings::new(function.as_deref(), subject);
        let mut marks = Marks::default();
        for (index, rule) in self.rules.iter().enumerate() {
            let matches = |patterns: &[Pattern]| {
                patterns
                    .iter()
                    .any(|pattern| pattern.matches(&subject, rule.whole_names))
            };
            if matches(&rule.calls) {
                marks.calls.push(index);
                marks.is_system |= rule.kind == Kind::System;
                marks.is_library |= rule.kind == Kind::Library;
            }
            if matches(&rule.under) {
                marks.under.push(index);
            }
        }
        marks
    }
}

impl KnownWaits for Rules {
    fn place(&self, catalog: &Catalog, stack: StackId) -> KnownFrames {
        let marks: Vec<_> = catalog
            .frames_of(stack)
            .map(|frame| self.marks_of(catalog, frame))
            .collect();
        self.read(
            catalog
                .frames_of(stack)
                .zip(marks.iter().map(Arc::as_ref))
                .collect(),
        )
        .place
    }

    fn own_frames(&self, catalog: &Catalog, stack: StackId) -> Vec<usize> {
        let is_own = |frame| {
            let marks = self.marks_of(catalog, frame);
            !marks.is_library && !reading::is_system(&(frame, &marks))
        };
        catalog
            .frames_of(stack)
            .enumerate()
            .filter(|&(_, frame)| is_own(frame))
            .map(|(index, _)| index)
            .collect()
    }

    fn callee(&self, function: &str) -> Callee {
        let marks = self.mark(&Subject {
            function: Some(function),
            place: None,
            is_python: false,
        });
        let any =
            |wanted: fn(&Rule) -> bool| marks.calls.iter().any(|&index| wanted(&self.rules[index]));
        match () {
            () if function == "__errno_location" => Callee::Errno,
            () if matches!(
                function,
                "exit" | "_exit" | "pthread_exit" | "thrd_exit" | "abort"
            ) =>
            {
                Callee::Exits
            }
            () if prints(function) => Callee::Prints,
            () if any(|rule| rule.polls || matches!(rule.kind, Kind::Sleep | Kind::Harmless)) => {
                Callee::Harmless
            }
            () if any(|rule| matches!(rule.kind, Kind::Ranks | Kind::Gpu)) => Callee::Wait,
            () if any(|rule| rule.kind == Kind::Wakes) => Callee::Wakes,
            () if marks.is_system => Callee::System,
            () => Callee::Other,
        }
    }
}

fn prints(function: &str) -> bool {
    let name = function.trim_start_matches("__").trim_end_matches("_chk");
    matches!(
        name,
        "printf"
            | "fprintf"
            | "puts"
            | "fputs"
            | "putchar"
            | "fputc"
            | "putc"
            | "fwrite"
            | "fflush"
    ) || function.contains("std::") && function.contains("ostream")
}

fn parse(file: &str, text: &str) -> Result<Vec<Spanned<Rule>>, RuleError> {
    let mut parsed: RuleFile = toml::from_str(text).map_err(|error| {
        error_at(
            file,
            text,
            error.span().map_or(0, |span| span.start),
            error.message().to_owned(),
        )
    })?;
    if parsed.rule.is_empty() {
        return Err(error_at(
            file,
            text,
            0,
            "the file has no [[rule]]".to_owned(),
        ));
    }
    for rule in &mut parsed.rule {
        rule.get_mut().whole_names = parsed.whole_names;
        let Rule {
            name,
            kind,
            calls,
            polls,
            ..
        } = rule.get_ref();
        let fault = match () {
            () if name.trim().is_empty() => "has an empty `name`",
            () if calls.is_empty() => "has no `calls`",
            () if *polls && !kind.is_wait() => "has `polls`, which only a wait can have",
            () => continue,
        };
        return Err(error_at(
            file,
            text,
            rule.span().start,
            format!("the rule {name:?} {fault}"),
        ));
    }
    Ok(parsed.rule)
}

fn error_at(file: &str, text: &str, offset: usize, message: String) -> RuleError {
    let line = 1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    RuleError {
        file: file.to_owned(),
        line,
        message,
    }
}
