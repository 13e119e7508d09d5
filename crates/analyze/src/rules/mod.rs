//! The table of helpers, launchers and waits. Every name of a call or a frame that analysis knows is in its files.

mod call_site;
mod kind;
mod pattern;
mod reading;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use hangprobe_model::{
    Callee, Catalog, Frame, FrameId, FrameKind, KnownFrames, KnownWaits, NamedWait, Scope,
};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use toml::Spanned;

pub(crate) use kind::Kind;
pub(crate) use pattern::plain_name;
use pattern::{Endings, Pattern, Subject};
#[cfg(test)]
pub(crate) use reading::example_stack;
pub(crate) use reading::{Reader, Reading};

const BUILTIN: [(&str, &str); 8] = [
    ("helpers.toml", include_str!("../../rules/helpers.toml")),
    ("processes.toml", include_str!("../../rules/processes.toml")),
    (
        "frameworks.toml",
        include_str!("../../rules/frameworks.toml"),
    ),
    ("tasks.toml", include_str!("../../rules/tasks.toml")),
    ("idle.toml", include_str!("../../rules/idle.toml")),
    ("runtimes.toml", include_str!("../../rules/runtimes.toml")),
    (
        "primitives.toml",
        include_str!("../../rules/primitives.toml"),
    ),
    ("frames.toml", include_str!("../../rules/frames.toml")),
];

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
    /// Where the thread started, with none of the user's code on its stack.
    Entry,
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
    /// One of these must be inside the call.
    #[serde(default)]
    over: Vec<Pattern>,
    #[serde(default)]
    position: Position,
    /// The thread must be in a call that sleeps.
    #[serde(default)]
    asleep: bool,
    /// The call returns whether or not the wait is over.
    #[serde(default)]
    polls: bool,
    /// Which other ranks a wait is for.
    #[serde(default)]
    scope: Scope,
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
    over: Vec<usize>,
    /// Those of the rules in `calls`.
    kinds: Vec<Kind>,
}

impl Marks {
    fn is(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind)
    }
}

#[derive(Debug)]
pub struct Rules {
    rules: LazyLock<Vec<Rule>>,
    /// A watchdog analyses the same functions again and again.
    marks: Mutex<FxHashMap<Subject<Arc<str>>, Arc<Marks>>>,
}

impl Rules {
    pub fn builtin() -> Self {
        let parse_all = || {
            let parsed = BUILTIN
                .iter()
                .flat_map(|(file, text)| parse(file, text).expect("the built-in rules are tested"));
            parsed.map(Spanned::into_inner).collect()
        };
        Self {
            rules: LazyLock::new(parse_all),
            marks: Mutex::default(),
        }
    }

    /// Parses the built-in rules now, which would else hold up their first use.
    pub fn prepare(&self) {
        LazyLock::force(&self.rules);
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
                marks.kinds.push(rule.kind);
            }
            if matches(&rule.under) {
                marks.under.push(index);
            }
            if matches(&rule.over) {
                marks.over.push(index);
            }
        }
        marks
    }
}

impl Rules {
    /// The rules that match a function of which only the name is known.
    fn rules_of(&self, function: &str) -> impl Iterator<Item = &Rule> + Clone {
        let marks = self.mark(&Subject {
            function: Some(function),
            place: None,
            is_python: false,
        });
        marks.calls.into_iter().map(|index| &self.rules[index])
    }

    /// The wait that a loop around this function is.
    pub(crate) fn test_named(&self, function: &str) -> Option<NamedWait> {
        let rule = self
            .rules_of(function)
            .filter(|rule| rule.polls)
            .max_by_key(|rule| rule.priority)?;
        Some(reading::named_wait(rule, Some(function), None))
    }
}

impl KnownWaits for Rules {
    fn known_frames(&self, catalog: &Catalog, frames: &[FrameId]) -> KnownFrames {
        let frames = frames.iter().map(|&id| &catalog[id]);
        let marks = Vec::from_iter(frames.clone().map(|frame| self.marks_of(catalog, frame)));
        let marked = frames.zip(marks.iter().map(Arc::as_ref));
        self.read(catalog, marked.collect()).known
    }

    fn own_frames(&self, catalog: &Catalog, frames: &[FrameId]) -> Vec<usize> {
        let frames = frames.iter().map(|&id| &catalog[id]).enumerate();
        frames
            .filter(|&(_, frame)| reading::is_own(&(frame, &self.marks_of(catalog, frame))))
            .map(|(index, _)| index)
            .collect()
    }

    fn callee(&self, function: &str) -> Callee {
        let callee = |rule: &Rule| match rule.kind {
            _ if rule.polls => Some(Callee::Test),
            Kind::Sleep | Kind::Harmless => Some(Callee::Harmless),
            Kind::Reports => Some(Callee::Reports),
            Kind::Ranks | Kind::Gpu => Some(Callee::Wait),
            _ => None,
        };
        self.rules_of(function)
            .filter_map(callee)
            .min()
            .unwrap_or(Callee::Other)
    }
}

fn parse(file: &str, text: &str) -> Result<Vec<Spanned<Rule>>, RuleError> {
    let mut parsed: RuleFile = toml::from_str(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        // Web pages and word processors put these in, and they cannot be seen.
        let before = text.get(..start).unwrap_or_default();
        let line_start = before.rfind('\n').map_or(0, |end| end + 1);
        let cause = match text[line_start..].lines().next() {
            Some(line) if line.contains(['\u{a0}', '\u{202f}']) => {
                "; the line has a no-break space, which TOML does not take for a space"
            }
            _ => "",
        };
        error_at(file, text, start, format!("{}{cause}", error.message()))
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
        let fault = if name.trim().is_empty() {
            "has an empty `name`"
        } else if calls.is_empty() {
            "has no `calls`"
        } else if *polls && !kind.is_wait() {
            "has `polls`, which only a wait can have"
        } else {
            continue;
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
