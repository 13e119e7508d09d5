//! Where the report goes, and in which format.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use hangprobe_formats::{self as formats, Options, ProfileOptions, Screen, Split, Writer};
use hangprobe_model::{Diagnosis, Recording};
use hangprobe_watch::ActOn;

use crate::destination::{Destination, is_same_file, is_stream};

/// The exit status of `--check` for a job that is stuck.
pub const STUCK: u8 = 3;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// The report's format [default: by the extension of -o, else text]
    #[arg(long)]
    format: Option<Format>,
    /// Write the report to a file; its extension picks the format
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show every thread and frame, with whole names
    #[arg(long)]
    all: bool,
    /// Show how the verdict was reached: which threads the job needs, and what each waits for
    #[arg(long)]
    explain: bool,
    /// Exit with status 3 if the verdict is hung, deadlock or crashed
    #[arg(long)]
    check: bool,
    /// The mildest verdict that --check, --on-hang and --kill act on
    #[arg(long, value_name = "VERDICT", default_value = "hung")]
    act_on: Threshold,
    /// In a profile, count only samples of running threads
    #[arg(long)]
    on_cpu: bool,
    /// In a profile, leave out idle threads
    #[arg(long)]
    no_idle: bool,
    /// In a profile, keep threads or ranks apart
    #[arg(long, value_name = "BY")]
    split: Option<SplitBy>,
    /// In a profile, add line numbers
    #[arg(long)]
    lines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Folded,
    #[value(alias = "svg")]
    Flamegraph,
    Speedscope,
    Pprof,
    Html,
    #[value(skip)]
    Stacks,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Threshold {
    /// Hung, deadlock or crashed: nothing in sight can end the wait
    Hung,
    /// Also stalled: nothing moves, though it still could. Recommended for batch jobs
    Stalled,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum SplitBy {
    Thread,
    Rank,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        const ENDINGS: &[(&str, Format)] = &[
            (".speedscope.json", Format::Speedscope),
            (".speedscope", Format::Speedscope),
            (".json", Format::Json),
            (".html", Format::Html),
            (".htm", Format::Html),
            (".pprof", Format::Pprof),
            (".pb.gz", Format::Pprof),
            (".pb", Format::Pprof),
            (".folded", Format::Folded),
            (".collapsed", Format::Folded),
            (".svg", Format::Flamegraph),
        ];
        let name = path.to_string_lossy().to_lowercase();
        ENDINGS
            .iter()
            .find(|(ending, _)| name.ends_with(ending))
            .map(|&(_, format)| format)
    }

    fn writer(self) -> Writer {
        match self {
            Self::Text => formats::write_text,
            Self::Json => formats::write_json,
            Self::Folded => formats::write_folded,
            Self::Flamegraph => formats::write_flame_graph,
            Self::Speedscope => formats::write_speedscope,
            Self::Pprof => formats::write_pprof,
            Self::Html => formats::write_html,
            Self::Stacks => formats::write_stacks,
        }
    }
}

pub struct Output {
    format: Format,
    options: Options,
    check: bool,
    pub act_on: ActOn,
    path: Option<PathBuf>,
    /// A pipe stays open, since closing it would end its reader. A file is not touched until there is a report.
    stream: Option<File>,
}

impl OutputFlags {
    /// Fails now, rather than after sampling, if the report could not be written.
    pub fn open(&self) -> Result<Output> {
        let path = self.output.clone().filter(|path| path != Path::new("-"));
        let format = self
            .format
            .or_else(|| Format::of(path.as_ref()?))
            .unwrap_or(Format::Text);
        let split = self.split.map(|by| match by {
            SplitBy::Thread => Split::Thread,
            SplitBy::Rank => Split::Rank,
        });
        let profile = ProfileOptions {
            on_cpu: self.on_cpu,
            without_idle: self.no_idle,
            split,
            lines: self.lines,
        };
        if profile != ProfileOptions::default() && matches!(format, Format::Text | Format::Json) {
            usage_error(
                "--on-cpu, --no-idle, --split and --lines need a profile: add --format, or -o flame.svg",
            );
        }
        if format == Format::Pprof && path.is_none() && io::stdout().is_terminal() {
            usage_error("a pprof profile is binary: add -o profile.pb.gz");
        }
        let mut stream = None;
        if let Some(path) = &path {
            let trial = Destination::create(path).with_context(|| cannot_write(path))?;
            if is_stream(path) {
                stream = Some(trial.file);
            }
        }
        let options = Options {
            all: self.all,
            explain: self.explain,
            acts_on_stalled: matches!(self.act_on, Threshold::Stalled),
            profile,
            screen: Screen::default(),
        };
        Ok(Output {
            format,
            options,
            check: self.check,
            act_on: match self.act_on {
                Threshold::Hung => ActOn::Hung,
                Threshold::Stalled => ActOn::Stalled,
            },
            path,
            stream,
        })
    }
}

impl Output {
    /// For `hangprobe stacks`, which writes to standard output.
    pub fn of_stacks(all: bool) -> Self {
        Self {
            format: Format::Stacks,
            options: Options {
                all,
                ..Options::default()
            },
            check: false,
            act_on: ActOn::Hung,
            path: None,
            stream: None,
        }
    }

    /// A profile is of the processes that were asked for, and has no place to say that it holds others.
    pub fn is_profile(&self) -> bool {
        !matches!(
            self.format,
            Format::Text | Format::Json | Format::Html | Format::Stacks
        )
    }

    /// The file named by `-o`.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Refuses to write the report over a file that the command also reads or writes.
    pub fn spare(&self, other: &Path) -> Result<()> {
        let clashes = self.path().is_some_and(|path| is_same_file(path, other));
        ensure!(
            !clashes,
            "the report would overwrite {}: give -o another name",
            other.display()
        );
        Ok(())
    }

    pub fn write(&self, recording: &Recording, report: &Diagnosis) -> Result<ExitCode> {
        let write = |options: &Options, out: &mut dyn Write| {
            let mut out = BufWriter::new(out);
            match self.format.writer()(recording, report, options, &mut out)
                .and_then(|()| out.flush())
            {
                // The reader, such as `head`, has all that it wants.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome,
            }
        };
        match (&self.path, self.stream.as_ref()) {
            (None, _) => write(
                &Options {
                    screen: screen(),
                    ..self.options
                },
                &mut io::stdout().lock(),
            )
            .context("cannot write the report")?,
            (Some(path), Some(mut stream)) => {
                write(&self.options, &mut stream).with_context(|| cannot_write(path))?
            }
            (Some(path), None) => Destination::create(path)
                .and_then(|mut destination| {
                    write(&self.options, &mut destination.file).and_then(|()| destination.commit())
                })
                // The job may be gone before anyone can look again.
                .inspect_err(|_| {
                    drop(formats::write_text(
                        recording,
                        report,
                        &self.options,
                        &mut io::stderr(),
                    ))
                })
                .with_context(|| cannot_write(path))?,
        }
        if self.is_profile() {
            for caveat in formats::caveats(recording) {
                writeln!(io::stderr(), "hangprobe: note: {}", formats::plain(&caveat)).ok();
            }
        }
        Ok(self.status(self.act_on.includes(report.verdict)))
    }

    pub fn status(&self, is_stuck: bool) -> ExitCode {
        if self.check && is_stuck {
            ExitCode::from(STUCK)
        } else {
            ExitCode::SUCCESS
        }
    }
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn usage_error(message: &str) -> ! {
    clap::Error::raw(
        clap::error::ErrorKind::ArgumentConflict,
        format!("{message}\n"),
    )
    .exit()
}

/// What standard output can show. `COLUMNS` and `LINES` overrule the terminal.
fn screen() -> Screen {
    let stdout = io::stdout();
    let size = stdout
        .is_terminal()
        .then(|| terminal_size::terminal_size_of(&stdout))
        .flatten();
    let setting = |name| {
        std::env::var(name)
            .ok()?
            .parse()
            .ok()
            .filter(|&number: &usize| number > 0)
    };
    Screen {
        columns: setting("COLUMNS")
            .or(size.map(|(width, _)| width.0.into()))
            .unwrap_or(Screen::default().columns),
        rows: setting("LINES")
            .or(size.map(|(_, height)| height.0.into()))
            .unwrap_or(Screen::default().rows),
        colour: AutoStream::choice(&stdout) != ColorChoice::Never,
    }
}
