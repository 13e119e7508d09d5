use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use hangprobe_analyze::{Rules, analyze};

use super::attach::{add_or_refuse, ensure_sampled};
use crate::output::Output;
use crate::sampling::{Interrupt, Probing, Session, Timing, observe};
use crate::select::Selection;

const EXAMPLES: &str = "\
Examples:
  hangprobe stacks 24438                      Where is each thread?
  hangprobe stacks --tree --name torchrun     The same for every rank and worker
  hangprobe stacks --locals 24438             With each frame's variables";

/// Print every thread's stack now, with no verdict
#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("no_follow", |flag| flag.hide(true)))]
#[command(mut_arg("locals", |flag| flag.help("Also print each frame's variables")))]
pub struct Stacks {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    probing: Probing,
    /// Show every frame, with whole names, paths and offsets
    #[arg(long, help_heading = "Output")]
    all: bool,
}

impl Stacks {
    pub fn run(mut self) -> Result<ExitCode> {
        let (rules, interrupt) = (Arc::new(Rules::builtin()), Interrupt::catch()?);
        let timing = Timing {
            samples: Some(1),
            ..Timing::default()
        };
        self.probing.no_follow = true;
        let mut session = Session::start(&self.probing, &rules, timing.interval(), |_| {});
        add_or_refuse(&mut session, &self.selection)?;
        observe(&mut session, &timing, &interrupt, |_| false);
        let recording = session.finish();
        ensure_sampled(&recording, &interrupt)?;
        Output::of_stacks(self.all).write(&recording, &analyze(&recording, &rules))
    }
}
