//! `attach` on every node of a job, merged into one report.

mod watch;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, CommandFactory};
use hangprobe_analyze::{DEFAULT_WINDOW, Rules, analyze, needs_longer_look};
use hangprobe_cluster::{
    Launcher, Limits, NodeResults, Nodes, Program, SlurmId, SlurmJob, Template, parse_hosts,
};
use hangprobe_formats::plain;
use hangprobe_model::Event;
use hangprobe_watch::Policy;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use regex::Regex;

use super::node::{self, Target};
use crate::message::say;
use crate::output::OutputFlags;
use crate::progress::{ProgressEvents, ProgressFlag};
use crate::rules::RuleFiles;
use crate::sampling::{FIRST_LOOK, Interrupt, Probing, Timing, parse_duration};
use crate::save::{Checkpoints, SaveFlags};
use crate::watchdog::{Hook, JobLocation, Reporter, Setup};
use watch::ClusterJob;

const EXAMPLES: &str = "\
Examples:
  hangprobe job --slurm 4711                        Which rank holds up this Slurm job?
  hangprobe job --hosts 'n[01-64]' --name solver    The same over ssh
  hangprobe job --hosts 'worker-[0-7]' --name train.py --launcher 'kubectl exec -i {host} --'
  hangprobe job --slurm 4711 --stall 10m --kill     Cancel it once it has hung for ten minutes";

const RECONSIDER: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);
/// A node that answers may overrun the window by this many timeouts, since reading symbols can take long.
const SLOW_START: u32 = 3;
/// Once time is up, a node gets only this long to finish.
const HURRY: Duration = Duration::from_secs(3);

/// Sample a job on all of its nodes, and name the ranks that the others wait for
#[derive(Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Nodes")]
#[command(group = ArgGroup::new("nodes").args(["slurm", "hosts"]).required(true))]
#[command(mut_arg("on_hang", |hook| hook.requires("stall").help_heading("Watchdog")))]
pub struct Job {
    /// A Slurm job or step, reached with srun --overlap
    #[arg(long, value_name = "JOBID[.STEP]")]
    slurm: Option<SlurmId>,
    #[arg(skip)]
    slurm_job: Option<SlurmJob>,
    /// Hosts such as 'n[01-64],login2', reached with ssh or --launcher
    #[arg(long, value_name = "LIST", requires = "name", value_parser = parse_hosts)]
    hosts: Option<::std::vec::Vec<Arc<str>>>,
    /// Sample the processes whose command line matches
    #[arg(long, value_name = "REGEX")]
    name: Option<Regex>,
    /// Also sample the descendants of those that match, as --stall always does
    #[arg(long, requires = "name")]
    tree: bool,
    /// A command that runs another on {host} and passes on standard input, such as 'kubectl exec -i {host} --'
    #[arg(long, value_name = "TEMPLATE", conflicts_with = "slurm")]
    launcher: Option<Template>,
    /// Where the nodes have hangprobe [default: the same path or PATH; else a copy is sent]
    #[arg(long, value_name = "PATH")]
    node_binary: Option<String>,
    /// How many connections to set up at once
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
    /// Report without a node that is silent for this long
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    timeout: Duration,
    /// Keep watching, and report once the job has been stalled, hung, deadlocked or crashed for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Watchdog")]
    #[arg(conflicts_with_all = ["samples", "duration"])]
    stall: Option<Duration>,
    /// End the job after the report: with scancel, or by SIGTERM to its ranks and SIGKILL 10s later
    #[arg(long, requires = "stall", help_heading = "Watchdog")]
    kill: bool,
    #[command(flatten)]
    hook: Hook,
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

impl Job {
    pub fn run(mut self) -> Result<ExitCode> {
        let output = self.output.open()?;
        self.probing.no_follow |= output.is_profile();
        let ((rules, rule_texts), save) = (
            self.rules.load_with_texts(&output)?,
            self.save.open(&output)?,
        );
        if let Some(id) = &self.slurm {
            let job = SlurmJob::locate(id, self.timeout)?;
            if job.id() != id {
                say(format_args!("Slurm job {id} is {}", job.id()));
            }
            if self.kill {
                job.require_separable(self.timeout)?;
            }
            (self.hosts, self.slurm_job) = (Some(job.nodes()), Some(job));
        }
        let progress = self.progress.start()?;
        if let Some(stall) = self.stall {
            let policy = Policy {
                stall,
                interval: self
                    .timing
                    .interval
                    .unwrap_or(Policy::usual_interval(stall)),
                act_on: output.act_on,
                kill: self.kill,
            };
            let reporter = Reporter {
                output: output.into(),
                save: save.into(),
                hook: self.hook.clone(),
                location: JobLocation::OnNodes,
            };
            let setup = Setup {
                policy,
                rules,
                reporter,
                progress,
            };
            return setup.watch(&mut ClusterJob::new(&self, policy, rule_texts));
        }

        let mut nodes = self.nodes(&self.timing, rule_texts);
        let bar = progress_bar(self.hosts.as_ref().map_or(0, Vec::len));
        nodes.connect(&|nodes| bar.inc(nodes as u64));
        bar.set_style(style("sampling, {elapsed} (Ctrl-C reports now)"));
        bar.reset_elapsed();
        let mut progress = progress.map(ProgressEvents::new);
        let (interrupt, mut checkpoints) = (Interrupt::catch()?, save.checkpoints());
        self.observe(
            &mut nodes,
            &rules,
            &interrupt,
            &mut progress,
            &mut checkpoints,
        );
        drop(bar);

        let mut results = self.results(&nodes);
        self.require_samples(&results)?;
        let recording = &mut results.recording;
        for event in progress.into_iter().flat_map(ProgressEvents::finish) {
            recording.apply(&event)?;
        }
        let status = output.write(recording, &analyze(recording, &rules));
        save.save_parts(&results.parts, recording)?;
        checkpoints.discard();
        status
    }

    fn nodes(&self, timing: &Timing, rule_texts: Vec<String>) -> Nodes {
        let launcher = match (&self.slurm_job, &self.launcher) {
            (Some(job), _) => Launcher::Slurm(job.clone()),
            (None, Some(template)) => Launcher::Template(template.clone()),
            (None, None) => Launcher::Ssh,
        };
        // A watchdog must see the child that a rank waits for.
        let tree = self.tree || self.stall.is_some();
        let target = Target {
            slurm: self.slurm_job.iter().flat_map(SlurmJob::node_ids).collect(),
            name: self.name.clone(),
            tree,
        };
        let version = super::Cli::command().render_version();
        let arguments = node::arguments(&target, timing, &self.probing);
        let program = Program::this(
            version.trim(),
            self.node_binary.clone(),
            arguments,
            rule_texts,
        );
        let limits = Limits {
            parallel: self.parallel.into(),
            timeout: self.timeout,
        };
        Nodes::new(
            launcher,
            self.hosts.clone().unwrap_or_default(),
            program,
            limits,
        )
    }

    /// Nodes keep to the timing flags themselves. With none, they go on until told that there is no doubt.
    fn observe(
        &self,
        nodes: &mut Nodes,
        rules: &Rules,
        interrupt: &Interrupt,
        progress: &mut Option<ProgressEvents>,
        checkpoints: &mut Checkpoints,
    ) {
        nodes.sample();
        let mut latest_progress = None;
        let mut next_look = self
            .timing
            .is_automatic()
            .then(|| Instant::now() + FIRST_LOOK);
        let deadline = self
            .window()
            .map(|window| Instant::now() + window + SLOW_START * self.timeout);
        while nodes.busy() > 0 {
            nodes.receive(Instant::now() + REDRAW);
            if nodes.busy() > 0 {
                checkpoints.save_if_due(nodes);
            }
            latest_progress = progress
                .as_mut()
                .and_then(ProgressEvents::poll)
                .or(latest_progress);
            if interrupt.has_come() || deadline.is_some_and(|deadline| deadline < Instant::now()) {
                return nodes.stop(self.timeout.min(HURRY));
            }
            if next_look.is_some_and(|due| due <= Instant::now()) {
                let (began, mut results) = (Instant::now(), nodes.results());
                if let Some(Event::Progress(file)) = &latest_progress {
                    results.recording.progress = Some(file.clone());
                }
                if results.shortest >= Some(FIRST_LOOK)
                    && !needs_longer_look(&analyze(&results.recording, rules))
                {
                    return nodes.stop(self.timeout);
                }
                next_look = Some(Instant::now() + RECONSIDER.max(began.elapsed()));
            }
        }
    }

    /// The longest that the timing flags let a node sample.
    fn window(&self) -> Option<Duration> {
        let Timing {
            samples, duration, ..
        } = self.timing;
        let counted = samples.and_then(|samples| self.timing.interval().checked_mul(samples));
        counted
            .or(duration)
            .or(self.timing.is_automatic().then_some(DEFAULT_WINDOW))
    }

    fn results<'a>(&self, nodes: &'a Nodes) -> NodeResults<'a> {
        let mut results = nodes.results();
        // A list of hosts may leave some out, and a pattern may miss some processes.
        results.recording.whole_job = results.is_whole
            && self.slurm_job.as_ref().is_some_and(SlurmJob::is_whole)
            && self.name.is_none();
        results
    }

    fn require_samples(&self, NodeResults { recording, .. }: &NodeResults) -> Result<()> {
        if recording
            .processes
            .iter()
            .any(|process| process.samples > 0)
        {
            return Ok(());
        }
        let unreached = recording
            .unreached
            .iter()
            .take(8)
            .map(|node| format!("\n  {}: {}", node.host, plain(&node.reason)));
        let unreached: String = unreached.collect();
        match &self.name {
            _ if Some(recording.unreached.len()) == self.hosts.as_ref().map(Vec::len) => {
                bail!("no node could be sampled{unreached}")
            }
            Some(name) => bail!(
                "no process has a command line that matches `{}`{unreached}",
                plain(name.as_str())
            ),
            None => bail!("the job has no process that could be sampled{unreached}"),
        }
    }
}

fn progress_bar(nodes: usize) -> ProgressBar {
    let bar = ProgressBar::new(nodes as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(style("connecting {bar:20} {pos} of {len} nodes, {elapsed}"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW);
    }
    bar
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is ours")
}
