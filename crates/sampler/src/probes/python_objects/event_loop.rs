//! Follows the tasks of the asyncio loop that a thread runs, to tell those that stay from those that move.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_attach::CpuTimer;
use hangprobe_model::{Catalog, EventLoop, FoundBy, Frame, FrameKind, TaskWaitKind};
use hangprobe_python::Task;
use rustc_hash::FxHashMap;

use super::Scene;
use super::task_groups::{History, group};

const PERIOD: Duration = Duration::from_millis(900);
/// A loop that works is read only for the sake of a cycle among some of its tasks.
const BUSY_PERIOD: Duration = Duration::from_secs(10);
/// A thread that uses more than one part in this many of a CPU works.
const BUSY_PARTS: u32 = 4;
/// A reading is put off until this many times its cost has passed. The first few come sooner, as a window may be short.
const PERIOD_PER_COST: [u32; 4] = [4, 4, 16, 50];
/// A look at a running thread may lack frames. After more than this many, the loop has ended.
const MAX_MISSED_LOOKS: u32 = 2;
/// Only so many tasks have their variables compared by value, and each at only so many places.
const MAX_COMPARED: usize = 64;
const MAX_PLACES: usize = 16;

#[derive(Default)]
pub(super) struct LoopReader(Option<Stay>);

struct Stay {
    since: Duration,
    in_callback_since: Option<Duration>,
    /// How many looks in a row have not shown the loop.
    missed_looks: u32,
    last: Option<Reading>,
    /// The time, and the thread's CPU time, from which its use of the CPU is judged.
    usage: (Duration, u64),
    /// By the task's identity.
    seen: FxHashMap<u64, Seen>,
    is_own_file: FxHashMap<String, bool>,
}

struct Reading {
    time: Duration,
    cost: Duration,
    /// How many readings came before.
    earlier: usize,
    /// The thread's capture, if it slept in the loop throughout.
    still_at: Option<u64>,
    found: Option<Arc<EventLoop>>,
}

struct Seen {
    fingerprint: u64,
    history: History,
    /// The hash of its variables at each place where it was seen.
    variables: Vec<(u64, u64)>,
}

impl LoopReader {
    pub fn follow(&mut self, scene: &Scene) -> Option<Arc<EventLoop>> {
        let look = scene.look;
        let cpu_nanos = look.unwound.counters.map_or(0, |used| used.cpu_nanos);
        match is_in_callback(scene) {
            Some(is_in_callback) => {
                let stay = (self.0).get_or_insert_with(|| Stay::new(look.time, cpu_nanos));
                stay.missed_looks = 0;
                let since = stay.in_callback_since.unwrap_or(look.time);
                stay.in_callback_since = is_in_callback.then_some(since);
                if stay.is_due(scene, cpu_nanos) {
                    stay.read(scene);
                }
            }
            None => {
                let may_lack_frames = look.unwound.python.is_none() || look.is_running();
                self.0.take_if(|stay| {
                    stay.missed_looks += 1;
                    !may_lack_frames || stay.missed_looks > MAX_MISSED_LOOKS
                });
            }
        }
        let stay = self.0.as_mut()?;
        let found = stay.last.as_mut()?.found.as_mut()?;
        if found.in_callback_since != stay.in_callback_since {
            Arc::make_mut(found).in_callback_since = stay.in_callback_since;
        }
        Some(found.clone())
    }
}

/// `None` for a thread that is in no loop. It goes by the frames alone.
fn is_in_callback(scene: &Scene) -> Option<bool> {
    scene.look.unwound.python.as_ref()?;
    if let Some(inside) = scene.uvloop {
        return Some(inside > 0);
    }
    let frames = scene.look.stack.frames.iter();
    let functions = (frames.filter(|frame| frame.kind == FrameKind::Python))
        .filter_map(|frame| frame.function.as_deref());
    let mut callee = None;
    for function in functions {
        if function == "_run_once" {
            return Some(callee == Some("_run"));
        }
        callee = Some(function);
    }
    None
}

impl Stay {
    fn new(since: Duration, cpu_nanos: u64) -> Self {
        Self {
            since,
            in_callback_since: None,
            missed_looks: 0,
            last: None,
            usage: (since, cpu_nanos),
            seen: FxHashMap::default(),
            is_own_file: FxHashMap::default(),
        }
    }

    fn is_due(&mut self, scene: &Scene, cpu_nanos: u64) -> bool {
        let look = scene.look;
        let elapsed = look.time.saturating_sub(self.usage.0);
        let Some(last) = &self.last else {
            // A loop that is started for one short call is never read.
            let may_wait = scene.is_process_first || elapsed >= PERIOD / 4;
            return may_wait && !look.is_running() || look.time >= self.since + BUSY_PERIOD;
        };
        if elapsed < PERIOD || last.still_at == Some(look.thread.capture_count()) {
            return false;
        }
        let used = Duration::from_nanos(cpu_nanos.saturating_sub(self.usage.1));
        let is_busy = used * BUSY_PARTS > elapsed;
        // A verdict may rest on a wait for a lock, so that must not go stale.
        let mut groups = last.found.iter().flat_map(|found| found.groups.iter());
        let awaits_lock = groups.any(|group| group.is_sure && group.kind == TaskWaitKind::Lock);
        let period = if is_busy && !awaits_lock {
            BUSY_PERIOD
        } else {
            PERIOD
        };
        self.usage = (look.time, cpu_nanos);
        let factor = PERIOD_PER_COST[last.earlier.min(PERIOD_PER_COST.len() - 1)];
        look.time >= last.time + period.max(last.cost * factor)
    }

    fn read(&mut self, scene: &Scene) {
        let timer = CpuTimer::start();
        let (found, is_still) = self.read_tasks(scene).unzip();
        self.last = Some(Reading {
            time: scene.look.time,
            cost: timer.used(),
            earlier: (self.last.as_ref()).map_or(0, |last| last.earlier.saturating_add(1)),
            still_at: (is_still == Some(true)).then(|| scene.look.thread.capture_count()),
            found,
        });
    }

    /// Also says whether nothing can change until the thread wakes.
    fn read_tasks(&mut self, scene: &Scene) -> Option<(Arc<EventLoop>, bool)> {
        let (look, python) = (scene.look, &scene.tools.decoder.python);
        let (stack, objects) = (look.unwound.python.as_ref()?, python.objects()?);
        let event_loop = objects.running_loop(stack, scene.uvloop)?;
        let list = event_loop.tasks(&|| python.holdings())?;
        let slept = !look.is_running() && !look.thread.has_woken();
        let histories = self.compare(scene, &list.tasks);
        let (groups, are_all) = group(scene, &list.tasks, &histories, slept);
        let earlier = self.last.as_ref().and_then(|last| last.found.as_ref());
        let found = EventLoop {
            is_uvloop: event_loop.is_uvloop(),
            first_read: earlier.map_or(look.time, |earlier| earlier.first_read),
            in_callback_since: self.in_callback_since,
            // A history holds many samples, which share these while nothing changes.
            groups: match earlier.filter(|earlier| *earlier.groups == groups) {
                Some(earlier) => earlier.groups.clone(),
                None => groups.into(),
            },
            is_whole: list.is_whole && are_all,
        };
        let awaits_threads = (list.tasks.iter()).any(|task| !task.threads.is_empty());
        Some((Arc::new(found), slept && !awaits_threads))
    }

    /// One for each task.
    fn compare(&mut self, scene: &Scene, tasks: &[Task]) -> Vec<History> {
        let (time, mut earlier) = (scene.look.time, std::mem::take(&mut self.seen));
        let mut compared = 0;
        let mut follow = |task: &Task| {
            let fingerprint = task.fingerprint();
            let identity = task.identity();
            let mut seen = earlier.remove(&identity).unwrap_or(Seen {
                fingerprint,
                history: History {
                    first_seen: time,
                    since: time,
                    advanced_at: None,
                    awaited: task.awaited.len(),
                },
                variables: Vec::new(),
            });
            let history = &mut seen.history;
            let has_moved = std::mem::replace(&mut seen.fingerprint, fingerprint) != fingerprint;
            let mut has_advanced = !has_moved && task.awaited.len() < history.awaited;
            if (has_moved || seen.variables.is_empty()) && (compared < MAX_COMPARED || task.is_main)
            {
                compared += 1;
                let hash = task.hash_variables(|file| is_own(&mut self.is_own_file, scene, file));
                let (place, room) = (task.place(), seen.variables.len() < MAX_PLACES);
                match seen.variables.iter_mut().find(|(known, _)| *known == place) {
                    Some((_, known)) => has_advanced |= std::mem::replace(known, hash) != hash,
                    None => seen.variables.extend(room.then_some((place, hash))),
                }
            }
            *history = History {
                since: if has_moved { time } else { history.since },
                advanced_at: has_advanced.then_some(time).or(history.advanced_at),
                awaited: task.awaited.len(),
                ..*history
            };
            let history = *history;
            self.seen.insert(identity, seen);
            history
        };
        tasks.iter().map(&mut follow).collect()
    }
}

/// Whether the rules take the file for the user's.
fn is_own(known: &mut FxHashMap<String, bool>, scene: &Scene, file: &str) -> bool {
    const MAX_FILES: usize = 4096;
    if let Some(&is_own) = known.get(file) {
        return is_own;
    }
    let mut catalog = Catalog::default();
    let frame = catalog.add_frame(Frame {
        function: Some("task".into()),
        file: Some(file.into()),
        ..Frame::new(FrameKind::Python, FoundBy::Interpreter)
    });
    let is_own = !(scene.tools.shared.waits.own_frames(&catalog, &[frame])).is_empty();
    if known.len() < MAX_FILES {
        known.insert(file.to_owned(), is_own);
    }
    is_own
}
