use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use hangprobe_analyze::{analyze, needs_longer_look};
use hangprobe_model::Recording;

use crate::output::OutputFlags;
use crate::progress::{ProgressEvents, ProgressFlag};
use crate::rules::RuleFiles;
use crate::sampling::{Asked, Interrupt, Probing, Session, Timing, observe};
use crate::save::SaveFlags;
use crate::select::Selection;

const EXAMPLES: &str = "\
Examples:
  hangprobe attach 24438                     Is this process hung, and where?
  hangprobe attach --tree $(pgrep mpirun)    Which rank on this node holds up the others?
  hangprobe attach 24438 --locals            Which variables stand out?
  hangprobe attach 24438 --interval 10ms --duration 30s -o flame.svg";

/// Sample running processes, and say whether they are hung and where
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Attach {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    progress: ProgressFlag,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    save: SaveFlags,
    #[command(flatten)]
    rules: RuleFiles,
}

impl Attach {
    pub fn run(mut self) -> Result<ExitCode> {
        let output = self.output.open()?;
        let rules = self.rules.load(&output)?;
        let mut saver = self.save.open(&output)?.begin()?;
        let interrupt = Interrupt::catch()?;

        self.probing.no_follow |= output.is_profile();
        let mut session = Session::start(&self.probing, &rules, self.timing.interval(), |event| {
            saver.write(event)
        });
        add_or_refuse(&mut session, &self.selection)?;
        session.progress = self.progress.start()?.map(ProgressEvents::new);
        let is_in_doubt = |recording: &Recording| needs_longer_look(&analyze(recording, &rules));
        observe(&mut session, &self.timing, &interrupt, is_in_doubt);
        session.read_gpus_if_stuck(Asked::EveryJob);
        let recording = session.finish();

        let saved = saver.finish();
        ensure_sampled(&recording, &interrupt)?;
        let status = output.write(&recording, &analyze(&recording, &rules))?;
        saved.map(|()| status)
    }
}

/// Fails if none of the processes can be sampled. Otherwise each refusal becomes a note.
pub fn add_or_refuse(session: &mut Session, selection: &Selection) -> Result<()> {
    if let Some(&pid) = selection.pids.first() {
        session.load_ahead(pid);
    }
    let refusals = session.add_selected(selection, None)?;
    if !session.has_live_process() {
        bail!(
            "{}",
            refusals
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("\nhangprobe: ")
        );
    }
    for refusal in refusals
        .iter()
        .filter(|refusal| selection.cares_about(refusal))
    {
        session.note(refusal.to_string());
    }
    Ok(())
}

pub fn ensure_sampled(recording: &Recording, interrupt: &Interrupt) -> Result<()> {
    let is_sampled = recording
        .processes
        .iter()
        .any(|process| process.samples > 0);
    ensure!(
        is_sampled || interrupt.has_come(),
        "the process exited before it could be sampled"
    );
    ensure!(
        is_sampled,
        "interrupted before the first sample was complete"
    );
    Ok(())
}
