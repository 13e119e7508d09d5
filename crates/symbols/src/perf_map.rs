//! The names that a JIT compiler writes to `/tmp/perf-PID.map`, one `START SIZE NAME` line for each function.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hangprobe_model::ProcessFiles;

const SIZE_LIMIT: u64 = 256 << 20;
const LINE_LIMIT: u64 = 1 << 16;
/// How soon to look again for a map that was not there.
const RETRY: Duration = Duration::from_millis(250);

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct JitFunction {
    pub code: Range<u64>,
    pub name: Arc<str>,
}

#[derive(Default)]
pub(crate) struct PerfMap {
    file: Option<File>,
    last_try: Option<Instant>,
    consumed: u64,
    /// By start. None overlap.
    functions: BTreeMap<u64, Arc<JitFunction>>,
}

impl PerfMap {
    /// Takes in the lines that were added since the last time.
    pub fn refresh(&mut self, files: &dyn ProcessFiles) {
        if self.file.is_none() && self.last_try.is_none_or(|time| time.elapsed() > RETRY) {
            // Nothing removes a map, so it may be that of an earlier process with this pid.
            let file = files
                .open_in_root(Path::new(&format!("/tmp/perf-{}.map", files.inner_pid())))
                .ok();
            self.file = file.filter(|file| {
                file.metadata()
                    .is_ok_and(|file| files.may_have_written(&file))
            });
            self.last_try = Some(Instant::now());
        }
        let Some(mut file) = self.file.take() else {
            return;
        };
        let size = file
            .metadata()
            .map_or(0, |metadata| metadata.len())
            .min(SIZE_LIMIT);
        if size < self.consumed {
            *self = Self::default();
        }
        if size > self.consumed && file.seek(SeekFrom::Start(self.consumed)).is_ok() {
            self.consume(BufReader::new((&file).take(size - self.consumed)));
        }
        self.file = Some(file);
    }

    fn consume(&mut self, mut text: impl BufRead) {
        let mut line = Vec::new();
        while let Ok(length) = (&mut text).take(LINE_LIMIT).read_until(b'\n', &mut line) {
            // The last line may still be half written.
            if !line.ends_with(b"\n") && (length as u64) < LINE_LIMIT {
                return;
            }
            self.consumed += length as u64;
            if let Some(function) = parse(&String::from_utf8_lossy(&line)) {
                self.insert(function);
            }
            line.clear();
        }
    }

    /// A later line means that the memory was used again.
    fn insert(&mut self, function: JitFunction) {
        while let Some((&start, old)) = self.functions.range(..function.code.end).next_back()
            && old.code.end > function.code.start
        {
            self.functions.remove(&start);
        }
        self.functions
            .insert(function.code.start, Arc::new(function));
    }

    pub fn find(&self, address: u64) -> Option<&Arc<JitFunction>> {
        let (_, function) = self.functions.range(..=address).next_back()?;
        function.code.contains(&address).then_some(function)
    }
}

fn parse(line: &str) -> Option<JitFunction> {
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(char::is_whitespace)?;
    let (size, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let (start, size) = (number(start)?, number(size).filter(|&size| size > 0)?);
    Some(JitFunction {
        code: start..start.checked_add(size)?,
        name: name.trim_start().into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_win_and_half_a_line_waits() {
        let mut map = PerfMap::default();
        let whole =
            "1000 40 old\nnonsense\n0x1020 0x10 py::step:/a b.py\r\nffffffffffffffff 2 wraps\n";
        map.consume(format!("{whole}2000 10 ha").as_bytes());
        let name = |address| map.find(address).map(|function| &*function.name);
        assert_eq!(
            [0x1000, 0x102f, 0x1030, 0x2000].map(name),
            [None, Some("py::step:/a b.py"), None, None]
        );
        assert_eq!(map.consumed, whole.len() as u64);
    }
}
