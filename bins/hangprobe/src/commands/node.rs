//! What `hangprobe job` runs on each node. It takes orders on standard input, and ends with it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use hangprobe_analyze::Rules;
use hangprobe_attach::Refusal;
use hangprobe_cluster::{Order, SlurmId, SlurmProcesses, Uplink};
use hangprobe_formats::RecordingWriter;
use hangprobe_model::{Event, ProcessRecord, Recording};
use hangprobe_watch::Suspensions;
use regex::Regex;

use crate::sampling::{Asked, Interrupt, Probing, Session, Stop, Timing, observe};
use crate::select::{self, Selection};
use crate::watchdog::{Members, Segment};

/// How often a node at work shows that it is alive.
const PULSE: Duration = Duration::from_millis(500);
const SLURM_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Node {
    /// What the user calls this node. Under Slurm, its name there
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    timing: Timing,
    #[arg(long)]
    stop: Stop,
    /// Unlike the user's flag, this allows a directory that only other nodes have
    #[arg(long)]
    debug_dir: Vec<PathBuf>,
    #[arg(long)]
    debuginfod: bool,
    #[arg(long)]
    no_follow: bool,
    #[arg(long)]
    locals: bool,
}

/// Which of a node's processes are the job's.
#[derive(Args)]
pub struct Target {
    #[arg(long)]
    pub slurm: Vec<SlurmId>,
    #[arg(long)]
    pub name: Option<Regex>,
    #[arg(long)]
    pub tree: bool,
}

/// The arguments that give a node these settings.
pub fn arguments(target: &Target, timing: &Timing, probing: &Probing) -> Vec<String> {
    let time = |time: Duration| format!("{}ns", time.as_nanos());
    let values = [
        ("name", target.name.as_ref().map(ToString::to_string)),
        ("interval", timing.interval.map(time)),
        ("samples", timing.samples.map(|samples| samples.to_string())),
        ("duration", timing.duration.map(time)),
        (
            "stop",
            probing
                .stop
                .to_possible_value()
                .map(|value| value.get_name().to_owned()),
        ),
    ];
    let directories = probing
        .debug_dirs
        .iter()
        .map(|path| ("debug-dir", Some(path.display().to_string())));
    let slurm_ids = target
        .slurm
        .iter()
        .map(|id| ("slurm", Some(id.to_string())));
    let switches = [
        ("--tree", target.tree),
        ("--debuginfod", probing.debuginfod),
        ("--no-follow", probing.no_follow),
        ("--locals", probing.locals),
    ];
    (values
        .into_iter()
        .chain(directories)
        .chain(slurm_ids)
        .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))))
    .chain(
        switches
            .into_iter()
            .filter(|&(_, is_set)| is_set)
            .map(|(flag, _)| flag.to_owned()),
    )
    .collect()
}

/// What a node keeps between the looks of a watchdog.
struct Watch {
    segment: Segment,
    suspensions: Suspensions,
    pids: Vec<u32>,
}

impl Node {
    pub fn run(self) -> Result<ExitCode> {
        // A copy that was sent here runs under the number of a file descriptor.
        nix::sys::prctl::set_name(c"hangprobe")?;
        let slurm_name = std::env::var("SLURMD_NODENAME").ok();
        let host = self.host.as_deref().or(slurm_name.as_deref());
        let connect = || Uplink::new(io::stdout(), slurm_name.as_deref());
        let mut uplink = connect();
        uplink.ready()?;
        let (mut rules, mut watch) = (Vec::new(), None);
        for (order, stop) in listen()? {
            let (_working, done) = crossbeam_channel::bounded::<()>(0);
            let mut thread = connect();
            let is_due = move || {
                done.recv_timeout(PULSE)
                    .is_err_and(|error| error.is_timeout())
            };
            thread::Builder::new().spawn(move || while is_due() && thread.alive().is_ok() {})?;
            let outcome = match order {
                Order::Sample => self.sample(host, &rules, &stop, &mut uplink),
                Order::BeginSegment(stall) => {
                    watch = Some(self.begin_segment(watch, &rules, stall)?);
                    continue;
                }
                Order::Look { identify } => (watch.as_mut().context("no segment was begun"))
                    .and_then(|watch| self.look(watch, host, identify, &mut uplink)),
                Order::Kill(pids) => self.kill(&pids),
                Order::Rules(text) => {
                    rules.push(text);
                    continue;
                }
                Order::Stop => continue,
            };
            match outcome {
                Ok(is_whole) => uplink.done(is_whole)?,
                Err(error) => uplink.failed(&format!("{error:#}"))?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns whether every process could be sampled.
    fn sample(
        &self,
        host: Option<&str>,
        rule_texts: &[String],
        stop: &Interrupt,
        uplink: &mut impl Write,
    ) -> Result<bool> {
        let mut writer = RecordingWriter::new(uplink)?;
        let mut failure = None;
        let send = |event: &Event| {
            if let Err(error) = writer.write(event) {
                failure.get_or_insert(error);
                stop.raise();
            }
        };
        let (probing, rules) = (self.probing(), parse_rules(rule_texts)?);
        let mut session = Session::start(&probing, &rules, self.timing.interval(), send);
        let refusals = session.add_found(self.target.pids(), host)?;
        if let Some(refusal) = refusals.first().filter(|_| !session.has_live_process()) {
            bail!("{refusal}");
        }
        // Only the whole job can tell whether there is any doubt left, so that is for `job` to say.
        observe(&mut session, &self.timing, stop, |_| true);
        session.read_gpus_if_stuck(Asked::FirstAndLastRank);
        let recording = session.finish();
        failure.map_or(Ok(()), Err)?;
        writer.finish()?;
        ensure!(
            recording.processes.is_empty() || recording.processes.iter().any(is_seen),
            "it was too slow to take a sample"
        );
        Ok(is_whole(&recording, &refusals))
    }

    fn probing(&self) -> Probing {
        Probing {
            stop: self.stop,
            debug_dirs: self.debug_dir.clone(),
            debuginfod: self.debuginfod,
            no_follow: self.no_follow,
            locals: self.locals,
        }
    }

    fn begin_segment(
        &self,
        earlier: Option<Watch>,
        rule_texts: &[String],
        stall: Duration,
    ) -> Result<Watch> {
        let segment = match earlier {
            Some(Watch { mut segment, .. }) => {
                segment.restart();
                segment
            }
            None => Segment::new(
                &self.probing(),
                &parse_rules(rule_texts)?,
                self.timing.interval(),
                true,
            ),
        };
        Ok(Watch {
            segment,
            suspensions: Suspensions::watch(stall)?,
            pids: Vec::new(),
        })
    }

    /// Returns whether every process could be sampled.
    fn look(
        &self,
        watch: &mut Watch,
        host: Option<&str>,
        identify: bool,
        uplink: &mut Uplink<impl Write>,
    ) -> Result<bool> {
        let Watch {
            segment,
            suspensions,
            pids,
        } = watch;
        let found = self.target.pids();
        if identify || found != *pids {
            pids.clone_from(&found);
            segment.identify(found, host)?;
        }
        segment.sample();
        if identify {
            segment.read_gpus_if_stuck(Asked::FirstAndLastRank);
        }
        if let Some(refusal) = segment.refusals.first()
            && segment.recording().processes.is_empty()
        {
            bail!("{refusal}");
        }
        if suspensions.take() {
            uplink.suspended()?;
        }
        uplink.write_all(&segment.take_saved()?)?;
        Ok(is_whole(segment.recording(), &segment.refusals))
    }

    fn kill(&self, pids: &[u32]) -> Result<bool> {
        let mut ours = self.target.pids();
        ours.retain(|pid| pids.contains(pid));
        let left = Members::of(&ours).end();
        if !left.is_empty() {
            bail!("SIGKILL did not end {left:?}, which are stuck in the kernel");
        }
        Ok(true)
    }
}

fn parse_rules(texts: &[String]) -> Result<Arc<Rules>> {
    let mut rules = Rules::builtin();
    texts
        .iter()
        .try_for_each(|text| rules.add("--rules", text))?;
    Ok(rules.into())
}

fn is_seen(process: &ProcessRecord) -> bool {
    process.samples > 0 || process.exited
}

fn is_whole(recording: &Recording, refusals: &[Refusal]) -> bool {
    refusals.is_empty() && recording.processes.iter().all(is_seen)
}

impl Target {
    fn pids(&self) -> Vec<u32> {
        let by_name = || {
            Selection {
                pids: Vec::new(),
                tree: self.tree,
                name: self.name.clone(),
            }
            .current_pids()
        };
        if self.slurm.is_empty() {
            return by_name();
        }
        let job = SlurmProcesses::list(&self.slurm, SLURM_TIMEOUT);
        let mut pids = select::with_variables(|pid, variables| job.contains(pid, variables));
        if self.name.is_some() {
            let named = by_name();
            pids.retain(|pid| named.contains(pid));
        }
        pids
    }
}

/// Each order comes with what the next one raises, and so does the end of the input.
fn listen() -> io::Result<crossbeam_channel::Receiver<(Order, Interrupt)>> {
    let (sender, orders) = crossbeam_channel::unbounded();
    thread::Builder::new().spawn(move || {
        let mut current = Interrupt::default();
        for order in io::stdin()
            .lines()
            .map_while(Result::ok)
            .filter_map(|line| Order::parse(&line))
        {
            std::mem::take(&mut current).raise();
            sender.send((order, current.clone())).ok();
        }
        current.raise();
    })?;
    Ok(orders)
}
