//! A job's nodes: connects to them, has them sample at the same time, and collects what they send.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use hangprobe_formats::{MAX_RECORDING_BYTES, RecordingError, read_recordings};
use hangprobe_model::{Recording, UnreachedHost};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::link::{Link, Messages, Program, silence};
use crate::wire::Message;
use crate::{Launcher, Order};

/// How long nodes have to leave by themselves.
const FAREWELL: Duration = Duration::from_millis(500);
/// The nodes of a command that failed get at least this part of the timeout to answer by themselves.
const SECOND_TRY_PARTS: u32 = 4;
const SILENCE_CHECK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many launchers may be starting at once. Those that have started stay, so that all nodes sample together.
    pub parallel: usize,
    /// How long a node may be silent.
    pub timeout: Duration,
}

type LinkId = u64;

/// A link that is ready, or why there is none.
type Opened = Result<(Link, Messages), String>;

/// A message and its sender, or the end of a link's output.
type Delivery = (LinkId, Option<(Arc<str>, Message)>);

pub struct Nodes {
    launcher: Launcher,
    program: Program,
    limits: Limits,
    nodes: Vec<Node>,
    by_host: BTreeMap<Arc<str>, usize>,
    links: BTreeMap<LinkId, Link>,
    next_link: LinkId,
    inbox: (Sender<Delivery>, Receiver<Delivery>),
}

struct Node {
    host: Arc<str>,
    /// Or why there is none.
    link: Result<LinkId, String>,
    /// When it was last heard from, while it has an order to answer.
    busy: Option<Instant>,
    recording: Vec<u8>,
    chunks: u64,
    is_whole: bool,
    was_suspended: bool,
}

/// What the nodes have sent so far.
pub struct NodeResults<'a> {
    pub recording: Recording,
    /// What each node sent, where that could be read.
    pub parts: Vec<&'a [u8]>,
    /// The least time for which any node that still samples has done so.
    pub shortest: Option<Duration>,
    /// Every node has sent all of its processes.
    pub is_whole: bool,
}

impl Nodes {
    pub fn new(launcher: Launcher, hosts: Vec<Arc<str>>, program: Program, limits: Limits) -> Self {
        // Each node takes three descriptors.
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
            .ok();
        let by_host = hosts.iter().cloned().zip(0..).collect();
        let node = |host| {
            let link = Err("there was no time to connect".to_owned());
            Node {
                host,
                link,
                busy: None,
                recording: Vec::new(),
                chunks: 0,
                is_whole: false,
                was_suspended: false,
            }
        };
        let (nodes, inbox) = (
            hosts.into_iter().map(node).collect(),
            crossbeam_channel::unbounded(),
        );
        Self {
            launcher,
            program,
            limits,
            nodes,
            by_host,
            links: BTreeMap::new(),
            next_link: 0,
            inbox,
        }
    }

    /// Starts hangprobe on the nodes that do not run it. `settled` is told of each node that is ready or given up.
    pub fn connect(&mut self, settled: &(dyn Fn(usize) + Sync)) {
        self.receive(Instant::now());
        // One bad node fails a command for many, so then each of them gets a command of its own.
        let start = Instant::now();
        for together in [true, false] {
            let lost: Vec<_> = self
                .nodes
                .iter()
                .filter(|node| node.link.is_err())
                .map(|it| it.host.clone())
                .collect();
            let batches = self.launcher.batches(&lost);
            let groups: Vec<_> = match together {
                true => batches.iter().map(Vec::as_slice).collect(),
                false => lost.chunks(1).collect(),
            };
            // A dead node has used up the time of its command, and is not waited for as long again.
            let timeout = self.limits.timeout;
            let first_answer =
                (timeout.saturating_sub(start.elapsed())).max(timeout / SECOND_TRY_PARTS);
            for (hosts, outcome) in self.open_all(&groups, first_answer, settled) {
                let link = outcome.and_then(|(link, messages)| self.adopt(link, messages));
                hosts
                    .iter()
                    .for_each(|host| self.nodes[self.by_host[host]].link = link.clone());
            }
        }
    }

    fn open_all<'a>(
        &self,
        groups: &[&'a [Arc<str>]],
        first_answer: Duration,
        settled: &(dyn Fn(usize) + Sync),
    ) -> Vec<(&'a [Arc<str>], Opened)> {
        let ((queue, pending), (results, outcomes)) = (
            crossbeam_channel::unbounded(),
            crossbeam_channel::unbounded(),
        );
        groups.iter().try_for_each(|&group| queue.send(group)).ok();
        let work = || {
            for hosts in pending.try_iter() {
                let outcome = Link::open(
                    &self.launcher,
                    hosts,
                    &self.program,
                    first_answer,
                    self.limits.timeout,
                );
                settled(if outcome.is_ok() || hosts.len() == 1 {
                    hosts.len()
                } else {
                    0
                });
                results.send((hosts, outcome)).ok();
            }
        };
        thread::scope(|scope| {
            // With fewer threads than were asked for, it only takes longer.
            (1..self.limits.parallel.min(groups.len()))
                .for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        outcomes.try_iter().collect()
    }

    fn adopt(&mut self, link: Link, mut messages: Messages) -> Result<LinkId, String> {
        let (id, inbox) = (self.next_link, self.inbox.0.clone());
        let relay = move || {
            while messages
                .next()
                .is_ok_and(|message| inbox.send((id, Some(message))).is_ok())
            {}
            inbox.send((id, None)).ok();
        };
        thread::Builder::new()
            .spawn(relay)
            .map_err(|error| format!("could not start a thread for it: {error}"))?;
        self.links.insert(id, link);
        self.next_link += 1;
        Ok(id)
    }

    /// Has every node begin a new recording.
    pub fn sample(&mut self) {
        self.clear_recordings();
        self.ask_all(&Order::Sample);
    }

    /// Has every node begin a recording that [`Self::look`] adds to.
    pub fn begin_segment(&mut self, stall: Duration) {
        self.clear_recordings();
        self.broadcast(&Order::BeginSegment(stall));
    }

    /// Has every node take one sample. Returns whether any was suspended since its last.
    pub fn look(&mut self, identify: bool, timeout: Duration) -> bool {
        self.ask_all(&Order::Look { identify });
        self.await_answers(timeout);
        // What a lost node sent earlier says nothing of the job now.
        for node in self.nodes.iter_mut().filter(|node| node.link.is_err()) {
            node.recording = Vec::new();
        }
        self.nodes.iter().any(|node| node.was_suspended)
    }

    fn clear_recordings(&mut self) {
        for node in &mut self.nodes {
            node.recording = Vec::new();
        }
    }

    fn ask_all(&mut self, order: &Order) {
        for node in &mut self.nodes {
            (node.chunks, node.is_whole, node.was_suspended) = (0, false, false);
            node.busy = node.link.is_ok().then(Instant::now);
        }
        self.broadcast(order);
    }

    /// Ends the recordings, and gives up on the nodes whose last part has not come after `timeout`.
    pub fn stop(&mut self, timeout: Duration) {
        self.broadcast(&Order::Stop);
        self.await_answers(timeout);
    }

    /// Has nodes that were started one by one end these processes.
    pub fn kill(
        &mut self,
        pids: &BTreeMap<Arc<str>, Vec<u32>>,
        timeout: Duration,
    ) -> Vec<UnreachedHost> {
        for node in &mut self.nodes {
            if let (Some(pids), Some(link)) = (
                pids.get(&node.host),
                node.link
                    .as_ref()
                    .ok()
                    .and_then(|id| self.links.get_mut(id)),
            ) {
                link.send(&Order::Kill(pids.clone()).to_string()).ok();
                node.busy = Some(Instant::now());
            }
        }
        self.await_answers(timeout);
        self.unreached()
            .filter(|node| pids.contains_key(&node.host))
            .collect()
    }

    /// A link that cannot be written to has ended, or will be found silent.
    fn broadcast(&mut self, order: &Order) {
        self.links
            .values_mut()
            .for_each(|link| drop(link.send(&order.to_string())));
    }

    fn await_answers(&mut self, timeout: Duration) {
        self.receive(Instant::now() + timeout);
        for node in self.nodes.iter_mut().filter(|node| node.busy.is_some()) {
            node.lose(format!(
                "it had not finished {} s after it was told to",
                timeout.as_secs_f32()
            ));
        }
    }

    /// How many nodes have yet to answer their order.
    pub fn busy(&self) -> usize {
        self.nodes.iter().filter(|node| node.busy.is_some()).count()
    }

    /// Takes in messages until `deadline`, or until no node is busy.
    pub fn receive(&mut self, deadline: Instant) {
        let mut busy = self.busy();
        // What came while nobody listened counts, however late it is now.
        let mut backlog = self.inbox.1.len();
        while backlog > 0 || busy > 0 && Instant::now() < deadline {
            backlog = backlog.saturating_sub(1);
            match self
                .inbox
                .1
                .recv_deadline(deadline.min(Instant::now() + SILENCE_CHECK))
            {
                Ok(delivery) => busy -= self.deliver(delivery),
                Err(_) => busy = self.drop_silent(),
            }
        }
        self.drop_silent();
    }

    /// Returns how many nodes are still busy.
    fn drop_silent(&mut self) -> usize {
        let allowed = self.limits.timeout;
        for node in self
            .nodes
            .iter_mut()
            .filter(|node| node.busy.is_some_and(|heard| heard.elapsed() > allowed))
        {
            node.lose(silence(allowed));
        }
        let used: BTreeSet<_> = self.nodes.iter().flat_map(|node| &node.link).collect();
        self.links.retain(|id, _| used.contains(id));
        self.busy()
    }

    /// Returns how many nodes are no longer busy because of it.
    fn deliver(&mut self, (id, message): Delivery) -> usize {
        let Some((host, message)) = message else {
            let Some(cause) = self.links.get_mut(&id).map(Link::cause_of_end) else {
                return 0;
            };
            let were_busy = self
                .nodes
                .iter()
                .filter(|node| node.link == Ok(id) && node.busy.is_some())
                .count();
            self.nodes
                .iter_mut()
                .filter(|node| node.link == Ok(id))
                .for_each(|node| node.lose(cause.clone()));
            return were_busy;
        };
        let node = &mut self.nodes[self.by_host[&host]];
        if node.link != Ok(id) || node.busy.is_none() {
            return 0;
        }
        node.take(message);
        usize::from(node.busy.is_none())
    }

    fn unreached(&self) -> impl Iterator<Item = UnreachedHost> {
        self.nodes.iter().filter_map(|node| {
            Some(UnreachedHost {
                host: node.host.clone(),
                reason: node.link.clone().err()?,
            })
        })
    }

    pub fn results(&self) -> NodeResults<'_> {
        let mut results = NodeResults {
            recording: Recording::default(),
            parts: Vec::new(),
            shortest: None,
            is_whole: true,
        };
        let sent: Vec<_> = self.nodes.iter().map(|node| &node.recording).collect();
        let mut nodes = self.nodes.iter();
        read_recordings(&sent, |outcome| {
            let Some(node) = nodes.next() else { return };
            // A node that was lost after its last sample has still sent all that was asked.
            let mut trouble = node.link.clone().err().filter(|_| !node.is_whole);
            let mut observed = Duration::ZERO;
            match outcome {
                Ok(part) => {
                    observed = part.observed().unwrap_or_default();
                    results.recording.merge(part);
                    results.parts.push(&node.recording);
                }
                Err(RecordingError::CutOffEarly | RecordingError::NotARecording)
                    if node.busy.is_some() => {}
                Err(error) => trouble = trouble.or(Some(error.to_string())),
            }
            if node.busy.is_some() {
                results.shortest = Some(
                    results
                        .shortest
                        .map_or(observed, |shortest| shortest.min(observed)),
                );
            }
            results.is_whole &= node.is_whole && trouble.is_none();
            results
                .recording
                .unreached
                .extend(trouble.map(|reason| UnreachedHost {
                    host: node.host.clone(),
                    reason,
                }));
        });
        results
    }
}

impl Node {
    fn take(&mut self, message: Message) {
        self.busy = Some(Instant::now());
        match message {
            Message::Data(number, _) if number != self.chunks => {
                self.lose("some of its output was lost".to_owned())
            }
            Message::Data(_, bytes)
                if (self.recording.len() + bytes.len()) as u64 > MAX_RECORDING_BYTES =>
            {
                self.lose(RecordingError::TooLarge.to_string());
            }
            Message::Data(_, bytes) => {
                self.recording.extend(bytes);
                self.chunks += 1;
            }
            Message::Alive => {}
            Message::Suspended => self.was_suspended = true,
            Message::Done(is_whole) => (self.busy, self.is_whole) = (None, is_whole),
            Message::Failed(reason) => self.lose(reason),
            Message::Has | Message::Lacks | Message::Waits | Message::Ready => {
                self.lose("it started again".to_owned())
            }
        }
    }

    fn lose(&mut self, reason: String) {
        (self.link, self.busy) = (Err(reason), None);
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        self.links.values().for_each(Link::hang_up);
        let deadline = Instant::now() + FAREWELL;
        for link in self.links.values_mut() {
            link.launched.wait_until(deadline);
        }
    }
}
