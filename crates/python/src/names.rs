//! The names that the `threading` module gives to threads.

use crate::objects::Heap;
use crate::read_cache::Torn;

/// The address of `threading._active`, which maps each `pthread_t` to its `Thread`.
pub fn registry(heap: &mut Heap, interpreter: u64) -> Result<u64, Torn> {
    let modules = heap
        .memory
        .word(interpreter + heap.layout.interpreter.modules)?;
    let threading = heap.item(modules, "threading")?;
    let globals = heap.memory.word(threading + heap.layout.object.header)?;
    heap.item(globals, "_active")
}

/// Each `pthread_t` with its name.
pub fn read(heap: &mut Heap, registry: u64) -> Result<Vec<(u64, String)>, Torn> {
    let threads = heap.items(registry)?;
    let named = |(key, thread)| {
        let name = heap.attribute(thread, "_name").ok()?;
        Some((heap.address(key).ok()?, heap.string(name).ok()?))
    };
    Ok(threads.into_iter().filter_map(named).collect())
}
