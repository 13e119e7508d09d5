//! Tells the interpreter's machinery from the native frames that are worth showing.

use hangprobe_model::Frame;

/// How the functions start that only pass a call along. Leading underscores are left out.
const CALL_MACHINERY: &[&str] = &[
    "PyCFunction_",
    "PyCallMethodDescriptor",
    "PyEval_Call",
    "PyEval_Eval",
    "PyEval_Vector",
    "PyFunction_Vectorcall",
    "PyObject_Call",
    "PyObject_FastCall",
    "PyObject_MakeTpCall",
    "PyObject_Vectorcall",
    "PyVectorcall_",
    "Py_BuiltinCall",
    "Py_CallBuiltinClass",
    "Py_VectorCall",
    "TAIL_CALL_",
    "call_function",
    "cfunction_",
    "do_call_core",
    "function_code_fastcall",
    "method_vectorcall",
    "object_vacall",
    "slot_tp_call",
    "trace_call_function",
];

/// Where a frame of the interpreter's module stands in its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Innermost,
    /// Called by the innermost Python frame: `time_sleep` or `take_gil` says what that line is doing.
    UnderPython,
    /// On the way to a Python frame, which says it better.
    AbovePython,
}

pub fn is_plumbing(frame: &Frame, position: Position, only_python: bool) -> bool {
    let name = frame
        .function
        .as_deref()
        .map(|name| name.trim_start_matches('_'));
    match (name, position) {
        (Some(name), _) if CALL_MACHINERY.iter().any(|start| name.starts_with(start)) => true,
        (_, Position::AbovePython) | (None, Position::UnderPython) => only_python,
        _ => false,
    }
}
