//! What one task awaits. Its future seldom says, but the library's frames that made the future do.

use hangprobe_model::TaskWaitKind::{self, *};
use rustc_hash::FxHashMap;

use super::{MAX_TASKS, Task, fields};
use crate::{Frame, Holdings, Object};

/// Of futures that stand for other futures, as those of `gather` and `shield` do.
const MAX_NESTING: u32 = 8;

/// A file, the functions in it, and what they wait for.
const WAITS: [(&str, &[&str], TaskWaitKind); 9] = [
    ("asyncio/tasks.py", &["sleep"], Timer),
    ("asyncio/queues.py", &["get", "put"], Queue),
    (
        "asyncio/streams.py",
        &["_wait_for_data", "_drain_helper"],
        Socket,
    ),
    ("asyncio/selector_events.py", &["sock_accept"], Clients),
    (
        "asyncio/selector_events.py",
        &[
            "sock_recv",
            "sock_recv_into",
            "sock_recvfrom",
            "sock_recvfrom_into",
            "sock_sendall",
            "sock_sendto",
            "sock_connect",
        ],
        Socket,
    ),
    ("asyncio/base_events.py", &["serve_forever"], Clients),
    ("asyncio/base_subprocess.py", &["_wait"], Child),
    ("aiohttp/streams.py", &["_wait", "read"], Socket),
    ("anyio/streams/memory.py", &["receive", "send"], Queue),
];

impl<'a> Task<'a> {
    /// `places` has each task's index.
    pub(super) fn read_wait<'h>(
        &mut self,
        places: &FxHashMap<Object, usize>,
        holdings: &dyn Fn() -> &'h Holdings,
    ) {
        let pending = self.future.filter(|&it| !fields::callbacks(it).is_empty());
        let Some(future) = pending.filter(|_| !self.is_running) else {
            self.kind = if self.is_running { Running } else { Ready };
            return;
        };
        let innermost = self.frames.first().cloned();
        if innermost
            .as_ref()
            .is_some_and(|frame| self.read_primitive(frame))
        {
            return;
        }
        let futures = innermost.as_ref().and_then(futures_awaited_by);
        self.is_sure = true;
        for future in futures.unwrap_or(vec![future]) {
            self.follow(future, MAX_NESTING, places, holdings);
        }
        self.awaited.sort_unstable();
        self.threads.sort_unstable();
        self.threads.dedup();
        if !self.awaited.is_empty() {
            self.kind = Tasks;
        }
        self.is_sure &= self.kind == Tasks && self.threads.is_empty();
    }

    /// False if the frame is in no wait that is known.
    fn read_primitive(&mut self, frame: &Frame<'a>) -> bool {
        let is_here = |(file, functions, _): &&(&str, &[&str], _)| {
            functions.contains(&frame.function()) && frame.is_in(file)
        };
        if let Some(&(.., kind)) = WAITS.iter().find(is_here) {
            self.kind = kind;
            match kind {
                Queue => self.primitive = frame.local("self"),
                Socket => self.read_stream(frame),
                Child => self.peer = pid(frame.local("self")),
                _ => {}
            }
            return true;
        }
        let Some(primitive) = frame
            .is_in("asyncio/locks.py")
            .then(|| frame.local("self"))
            .flatten()
        else {
            return false;
        };
        let kinds = [
            ("Lock", Lock),
            ("Semaphore", Semaphore),
            ("Condition", Condition),
        ];
        let kind = kinds.iter().find(|(name, _)| primitive.is_instance(name));
        (self.kind, self.primitive) = (kind.map_or(Event, |&(_, kind)| kind), Some(primitive));
        if let Some(join) = self
            .frames
            .get(1)
            .filter(|it| it.is("asyncio/queues.py", "join"))
        {
            (self.kind, self.primitive) = (Queue, join.local("self"));
        }
        true
    }

    fn read_stream(&mut self, frame: &Frame) {
        let transport = frame
            .local("self")
            .and_then(|it| it.attribute("_transport"));
        if transport
            .and_then(Object::type_name)
            .is_some_and(|name| name.contains("Pipe") || name.contains("ReadUnix"))
        {
            self.kind = Pipe;
        }
        self.peer = transport.and_then(peer);
    }

    fn follow<'h>(
        &mut self,
        future: Object,
        nesting: u32,
        places: &FxHashMap<Object, usize>,
        holdings: &dyn Fn() -> &'h Holdings,
    ) {
        if let Some(&task) = places.get(&future) {
            return self.awaited.push(task);
        }
        let callbacks = fields::callbacks(future);
        if callbacks.is_empty() {
            return;
        }
        let captured = |function: &str, name| {
            let mut callbacks = callbacks.iter();
            let callback = callbacks.find(|it| it.function_name().is_some_and(|it| it == function));
            callback?.captured(name)
        };
        let inner = match future.of_type("_GatheringFuture") {
            Some(gather) => gather
                .attribute("_children")
                .and_then(|it| it.elements(MAX_TASKS)),
            None => captured("_outer_done_callback", "inner").map(|inner| vec![inner]),
        };
        match inner.filter(|_| nesting > 0 && self.awaited.len() < MAX_TASKS) {
            Some(inner) => (inner.into_iter())
                .for_each(|inner| self.follow(inner, nesting - 1, places, holdings)),
            None => {
                self.is_sure = false;
                let source = captured("_call_check_cancel", "source");
                if let Some(source) = source.filter(|it| it.attribute("_condition").is_some()) {
                    self.kind = Executor;
                    self.threads
                        .extend(holdings().runners(source).into_iter().flatten());
                }
            }
        }
    }
}

/// For the functions that await a future of their own, which callbacks of these will finish.
fn futures_awaited_by<'a>(frame: &Frame<'a>) -> Option<Vec<Object<'a>>> {
    match frame.function() {
        "_wait" if frame.is_in("asyncio/tasks.py") => frame.local("fs")?.elements(MAX_TASKS),
        "wait_for" | "_cancel_and_wait" if frame.is_in("asyncio/tasks.py") => {
            frame.local("waiter")?;
            Some(vec![frame.local("fut")?])
        }
        "__aexit__" | "_aexit" => {
            let group = frame.local("self")?.of_type("TaskGroup")?;
            group.attribute("_tasks")?.elements(MAX_TASKS)
        }
        _ => None,
    }
}

fn pid(transport: Option<Object>) -> Option<String> {
    Some(transport?.attribute("_pid")?.int()?.to_string())
}

fn peer(transport: Object) -> Option<String> {
    let peer = transport.attribute("_extra")?.item("peername")?;
    Some(match peer.elements(2).as_deref() {
        Some([host, port]) => format!("{}:{}", host.string()?, port.int()?),
        _ => peer.string().filter(|path| !path.is_empty())?,
    })
}
