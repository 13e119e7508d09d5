//! Where tasks and futures keep their parts, whether they are `_asyncio`'s or written in Python.

use crate::Object;

const TASK: &str = "_asyncio.Task";
const FUTURE: &str = "_asyncio.Future";
const MAX_CALLBACKS: usize = 16;

/// The fields of `TaskObj` move even between patch releases. These four have always been neighbours: `task_fut_waiter`,
/// `task_coro`, `task_name` and `task_context`. The last is told by its type.
#[derive(Clone, Copy)]
pub(super) struct TaskFields {
    waiter: u64,
}

impl TaskFields {
    pub fn find(tasks: &[Object]) -> Option<Self> {
        let mut native = tasks.iter().filter(|task| task.is_instance(TASK)).take(4);
        native.find_map(|task| {
            let base = task.class()?.mro.iter().rfind(|(_, name)| name == TASK)?.0;
            let end = task.objects.class(base)?.size;
            let header = task.objects.layout.object.header;
            let is_context =
                |it: &Object| it.is_instance("_contextvars.Context") || it.is_instance("Context");
            let mut fields = task.fields().filter(|(offset, _)| header + offset < end);
            let (context, _) = fields.rfind(|(_, field)| is_context(field))?;
            Some(Self {
                waiter: context.checked_sub(24)?,
            })
        })
    }
}

pub(super) struct Parts<'a> {
    pub event_loop: Object<'a>,
    pub coroutine: Object<'a>,
    pub name: Option<Object<'a>>,
    pub future: Option<Object<'a>>,
}

pub(super) fn is_task(object: Object) -> bool {
    object.is_instance(TASK) || object.is_instance("Task")
}

pub(super) fn parts(task: Object<'_>, fields: Option<TaskFields>) -> Option<Parts<'_>> {
    if task.is_instance(TASK) {
        let waiter = fields?.waiter;
        return Some(Parts {
            event_loop: task.field(0)?,
            future: task.field(waiter),
            coroutine: task.field(waiter + 8)?,
            name: task.field(waiter + 16),
        });
    }
    Some(Parts {
        event_loop: task.attribute("_loop")?,
        future: task.attribute("_fut_waiter").filter(|it| !it.is_none()),
        coroutine: task.attribute("_coro")?,
        name: task.attribute("_name"),
    })
}

/// A future hands its callbacks to the loop when it is done. So one that is awaited has some exactly while it is pending.
pub(super) fn callbacks(future: Object<'_>) -> Vec<Object<'_>> {
    // `fut_callback0` and `fut_callbacks`
    let (first, rest) = match future.of_type(FUTURE) {
        Some(native) => (native.field(8), native.field(24)),
        None => (None, future.attribute("_callbacks")),
    };
    let pairs = rest.and_then(|list| list.elements(MAX_CALLBACKS));
    let rest = (pairs.into_iter().flatten()).filter_map(|pair| pair.elements(1)?.pop());
    first.into_iter().chain(rest).collect()
}
