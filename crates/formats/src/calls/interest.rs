//! The order in which the frames of a stack get a line, while there is room.

use hangprobe_model::{Catalog, Frame, FrameKind};

use super::Call;
use crate::origin::{home, is_glue, is_in_system_library, is_own};

/// An index may come twice, or be out of range.
pub(super) fn by_interest(catalog: &Catalog, calls: &[Call], top: usize) -> Vec<usize> {
    let end = calls.len();
    let frame = |index: usize| calls[index].frame;
    let is_named = |&index: &usize| frame(index).function.is_some();
    let pivot = calls.iter().position(|call| call.is_focus).unwrap_or(top);
    let wait = calls.iter().position(|call| call.is_wait);
    let called = (0..pivot).rfind(|&index| !is_decorator(frame(index)));

    let focus_is_own = pivot < end && is_own(catalog, frame(pivot));
    let shares_module = |index: usize| frame(index).module == frame(pivot).module;
    let signals = (0..end)
        .filter(|&index| frame(index).kind == FrameKind::Signal)
        .flat_map(|index| [index + 1, index]);
    let own_callers = (pivot + 1..end).filter(|&index| is_own(catalog, frame(index)));
    let own_callees = (0..pivot)
        .filter(|&index| focus_is_own && is_own(catalog, frame(index)) && shares_module(index));
    let is_python = |index: usize| frame(index).kind == FrameKind::Python;

    let enters_library =
        |&index: &usize| home(catalog, frame(index)) != home(catalog, frame(index + 1));
    // The code that asked the system to wait says what the wait is, as `c10d::Work::wait` does.
    let is_telling =
        |&index: &usize| !is_in_system_library(catalog, frame(index)) && !is_glue(frame(index));
    let asker = (top..pivot).filter(is_named).find(is_telling);
    // Innermost first: these tell what a native wait polls.
    let polled = (top..wait.unwrap_or(pivot).min(pivot))
        .filter(enters_library)
        .filter(is_named)
        .filter(is_telling)
        .filter(|_| !is_python(pivot));
    // Of the libraries between the user's frames, only the calls that the user made say anything.
    let entries = own_callers.clone().map(|index| index - 1).filter(is_named);
    let other_callers = (pivot + 1..end)
        .filter(is_named)
        .filter(|&index| !focus_is_own && !is_glue(frame(index)));

    let essential = [pivot]
        .into_iter()
        .chain(called)
        .chain(wait.filter(|&wait| !called.is_some_and(|it| is_binding(frame(it), frame(wait)))))
        .chain(signals)
        .chain(own_callers.clone().take(1));
    let useful = [top]
        .into_iter()
        .chain(asker.filter(|&index| !is_python(index)))
        .chain(own_callees.take(3))
        .chain(own_callers.clone().take(4))
        .chain([0]);
    let details = polled.take(2);
    let callers = own_callers
        .chain(entries.filter(|&index| !is_glue(frame(index))))
        .chain(other_callers);
    essential
        .chain(useful)
        .chain(details)
        .chain(callers)
        .collect()
}

/// Whether `outer` is the same call as `inner` in another language, as `mpi_recv_f08_` is `PMPI_Recv`.
fn is_binding(outer: &Frame, inner: &Frame) -> bool {
    let name = |frame: &Frame| Some(frame.function.as_deref()?.to_lowercase());
    (name(outer).zip(name(inner)))
        .is_some_and(|(outer, inner)| outer.contains(inner.strip_prefix("pmpi").unwrap_or(&inner)))
}

/// A library's decorator only passes the user's call on to the function that it names.
fn is_decorator(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    frame.kind == FrameKind::Python && (name.ends_with("wrapper") || name == "decorate_context")
}
