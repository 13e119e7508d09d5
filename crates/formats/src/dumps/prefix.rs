//! Takes off what launchers, loggers and web pages put before a line, and keeps what it says of the line's source.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::pattern::Pattern;
use super::tool::Tool;
use super::{formats, paste};

/// Who wrote a line. Lines of different sources may be interleaved.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineOrigin {
    pub host: Option<Arc<str>>,
    /// The outer of two rank prefixes: under `srun torchrun`, it numbers the agents.
    pub task: Option<u32>,
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    /// The rank is from PyTorch's own `[rank3]:`, and so is that in the whole job.
    pub is_global: bool,
}

pub struct Peeled<'a> {
    pub source: LineOrigin,
    /// With its own leading spaces.
    pub body: &'a str,
    pub after_prompt: bool,
    pub by_valgrind: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layer {
    Plain,
    /// A bullet or a line number, which a tool's own line may start with too.
    Ambiguous,
    TableBar,
    Prompt,
    /// A rank, unless the file's lines are numbered this way.
    NumberAndColon,
    /// These end in their number.
    Rank,
    Pid,
    Valgrind,
    Host,
    HostAndPid,
}

const MAX_LAYERS: usize = 12;

const DIGITS: &str = "0123456789";

/// The characters that each can start with, and its pattern. The first that matches is taken.
#[rustfmt::skip]
const LAYERS: &[(Layer, &str, &str)] = &[
    (Layer::TableBar, "|│", r"[|│]"),
    (Layer::Valgrind, "=", r"==(?:[\d:.]+ )?\d+=="),
    // Quotes, code marks, bullets and comments.
    (Layer::Plain, ">`</-+#=", r">|`+|<(?:pre|code)>|//\s|[-+#]\s|(?:-+|=+)>"),
    (Layer::Ambiguous, "*", r"\*\s"),
    // 2024-05-06T07:08:09.123Z, [07:08:09], [ 1234.567], and Open MPI's `Mon May  6 07:08:09 2024`.
    (Layer::Plain, "[0123456789ADFJMNOSTW", concat!(
        r"\[?(?:\d{2,4}[-/]\d\d[-/]\d{2,4}[T _]|(?:[A-Z][a-z]{2} +){1,2}\d\d? )?\d\d:\d\d:\d\d(?:[.,]\d+)?",
        r"(?:Z| ?[-+]\d\d:?\d\d| UTC)?(?: \d{4}(?-u:\b))?\]?(?:<std(?:out|err)>)?:?|\[ *\d+\.\d+\](?:\[ *[TC]\d+\])?|\d{10}\.\d+:?",
    )),
    // Open MPI's and Horovod's [1,3]<stdout>:, MPICH's [3], PyTorch's [rank3]: and torchrun's [default3]:.
    (Layer::Rank, "[", r"\[(?:[\w.@-]+,)?\d+\](?: ?<std(?:out|err)>:|:)?|\[(?:[Rr]ank|RANK|default) ?\d+\]:?"),
    (Layer::NumberAndColon, DIGITS, r"\d+:"),
    // A line number.
    (Layer::Ambiguous, DIGITS, r"\d+[.)]?(?:\s|$)"),
    (Layer::Prompt, "(", r"\((?:(?:cuda-|roc)?gdb|lldb)\)"),
    (Layer::Plain, "[sSiIwWeEdD", r"\[?(?i-u:stdout|stderr|info|warn|warning|error|debug)(?:\]:?|:)"),
    // Ray.
    (Layer::Pid, "(", r"\([\w.]+ pid=\d+\)|\(pid=\d+\)"),
    // Open MPI's [node1:4711], and the system log's `node1 program[4711]:`.
    (Layer::HostAndPid, "[abcdefghijklmnopqrstuvwxyz", r"\[[\w.-]+:\d+\]|[\w.-]+ [\w.-]+\[\d+\]:"),
    // pdsh and clush, Docker Compose, kubectl, and the system log for the kernel.
    (Layer::Host, "[abcdefghijklmnopqrstuvwxyz", r"[\w.-]+(?:(?: kernel)?:(?:\s|$)| +\|)|\[pod/[\w./-]+\]"),
];

type Candidates = Vec<(Layer, Arc<Regex>)>;

/// By the first byte of the text.
static PATTERNS: LazyLock<Vec<Candidates>> = LazyLock::new(|| {
    let mut table = vec![Vec::new(); 256];
    for &(layer, starts, text) in LAYERS {
        let ascii = text
            .replace(r"\d", "[0-9]")
            .replace(r"\w", "[0-9A-Za-z_]")
            .replace(r"\s", "[ \t]");
        let pattern = Arc::new(Regex::new(&format!("^(?:{ascii})")).expect("the pattern is valid"));
        starts
            .bytes()
            .for_each(|start| table[usize::from(start)].push((layer, pattern.clone())));
    }
    table
});

/// A rank's mark behind a logger's own words.
static LATE_RANK: Pattern =
    Pattern::new(r#"^[^"]+?(?:\[rank[0-9]+\]:|\[[0-9]+,[0-9]+\]<std(?:out|err)>:)"#);

/// The start of a message from PyTorch's C++ code, which writes the end of its line apart from it.
static MESSAGE: Pattern = Pattern::new(r"\[rank[0-9]+\]:\[[EWIF][0-9]{3,4} ");

/// The line, or else each of the messages that several ranks have run together in it.
pub fn messages(line: &str) -> impl Iterator<Item = &str> {
    let ends = MESSAGE.find_iter(line).skip(1).map(|next| next.start());
    (ends.chain([line.len()])).scan(0, |start, end| {
        Some(&line[std::mem::replace(start, end)..end])
    })
}

/// Whether `3:` numbers the lines of `text`, as `grep -n` does, and not its ranks: no rank writes only one line.
pub fn numbers_lines(text: &str) -> bool {
    let number = |(_, row): (usize, &str)| {
        let row = row.trim_start();
        let digits = row.bytes().take_while(u8::is_ascii_digit).count();
        row[digits..]
            .starts_with(':')
            .then(|| row[..digits].parse::<u64>().ok())?
    };
    let mut numbers = paste::rows(text).filter_map(number).peekable();
    numbers.peek().is_some() && numbers.is_sorted_by(|earlier, later| earlier < later)
}

pub fn peel(line: &str, numbered_lines: bool) -> Peeled<'_> {
    peel_in(line, numbered_lines, |_| None)
}

/// `context` gives the tool whose stack a source is in the middle of.
pub fn peel_in(
    line: &str,
    numbered_lines: bool,
    context: impl Fn(&LineOrigin) -> Option<Tool>,
) -> Peeled<'_> {
    let mut peeled = Peeled {
        source: LineOrigin::default(),
        body: line,
        after_prompt: false,
        by_valgrind: false,
    };
    for depth in 0..MAX_LAYERS {
        let Some((layer, text)) = next_layer(peeled.body) else {
            break;
        };
        let may_be_tools = matches!(layer, Layer::Ambiguous | Layer::Host)
            || layer == Layer::Rank && text.ends_with(']');
        if may_be_tools && formats::claims(peeled.body.trim(), context(&peeled.source)) {
            break;
        }
        let rest = &peeled.body[text.len()..];
        peeled.body = if text.ends_with([' ', '\t']) {
            rest
        } else {
            rest.strip_prefix(' ').unwrap_or(rest)
        };
        let source = &mut peeled.source;
        match layer {
            Layer::Plain | Layer::Ambiguous => {}
            Layer::NumberAndColon if numbered_lines && depth == 0 => {}
            Layer::TableBar => peeled.body = without_closing_bars(peeled.body),
            Layer::Prompt => peeled.after_prompt = true,
            Layer::Rank | Layer::NumberAndColon => {
                source.task = source.task.or(source.rank);
                source.rank = last_number(text);
                source.is_global = text.contains("[rank");
            }
            Layer::Pid => source.pid = last_number(text),
            Layer::Host => source.host = Some(host(text)),
            Layer::HostAndPid => (source.host, source.pid) = (Some(host(text)), last_number(text)),
            Layer::Valgrind => {
                (source.pid, peeled.by_valgrind) = (last_number(text), true);
                break;
            }
        }
    }
    let body = peeled.body;
    let closers = ["`", "</pre>", "</code>", "<br>"];
    if let Some(closer) = closers
        .into_iter()
        .find(|closer| body.trim_end().ends_with(closer))
    {
        peeled.body = body.trim_end().trim_end_matches(closer);
    }
    peeled
}

/// With the spaces before it.
fn next_layer(text: &str) -> Option<(Layer, &str)> {
    let bare = text.trim_ascii_start();
    // Nearly every line of a large dump is a numbered frame.
    if matches!(bare.as_bytes(), [] | [b'#', b'0'..=b'9', ..]) {
        return None;
    }
    let mut patterns = PATTERNS[usize::from(bare.as_bytes()[0])].iter();
    let known = patterns.find_map(|(layer, pattern)| Some((*layer, pattern.find(bare)?.end())));
    let late = || {
        let found = bare.contains(']').then(|| LATE_RANK.find(bare))??;
        (!found.as_str().contains(" = ")).then_some((Layer::Rank, found.end()))
    };
    known
        .or_else(late)
        .map(|(layer, end)| (layer, &text[..text.len() - bare.len() + end]))
}

fn without_closing_bars(text: &str) -> &str {
    let bare = text.trim_end_matches([' ', '\t', '|', '│']);
    if text[bare.len()..].trim().is_empty() {
        text
    } else {
        bare
    }
}

fn last_number(text: &str) -> Option<u32> {
    text.rsplit(|letter: char| !letter.is_ascii_digit())
        .find(|digits| !digits.is_empty())?
        .parse()
        .ok()
}

fn host(text: &str) -> Arc<str> {
    let name = text
        .trim_start_matches([' ', '\t', '['])
        .trim_start_matches("pod/");
    name.split([':', ' ', '/', ']'])
        .next()
        .unwrap_or(name)
        .into()
}

/// `line` without a prefix that differs from `model` only in its numbers.
pub fn strip_like<'a>(model: &str, line: &'a str) -> Option<&'a str> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let (mut model, mut line) = (model.trim(), line.trim_start());
    while let Some(letter) = model.chars().next() {
        if is_digit(letter) && line.starts_with(is_digit) {
            (model, line) = (
                model.trim_start_matches(is_digit),
                line.trim_start_matches(is_digit),
            );
        } else {
            (model, line) = (&model[letter.len_utf8()..], line.strip_prefix(letter)?);
        }
    }
    Some(line)
}
