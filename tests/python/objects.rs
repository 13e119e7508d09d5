//! Variables, attributes and values.

use std::path::Path;

use hangprobe_python::Object;

use super::{direct, on_pythons, script};
use crate::support::{Target, wait_asleep};

on_pythons!(variables_are_read);

pub fn show(object: Object, depth: u32) -> String {
    let Some(depth) = depth.checked_sub(1) else {
        return "...".to_owned();
    };
    let parts: Vec<_> = if let Some(value) = object.value() {
        return format!("{value:?}");
    } else if let Some(items) = object.items() {
        let pair = |(key, value)| format!("{}: {}", show(key, depth), show(value, depth));
        items.into_iter().take(16).map(pair).collect()
    } else if let Some(items) = object.elements(16) {
        items.into_iter().map(|item| show(item, depth)).collect()
    } else {
        let pair = |(name, value)| format!("{name}={}", show(value, depth));
        object.attributes().into_iter().take(16).map(pair).collect()
    };
    let name = object.type_name().unwrap_or_default();
    format!("{name}[{}]", parts.join(", "))
}

fn variables_are_read(python: &Path) {
    let target = Target::start(&mut script(python, "values.py"));
    wait_asleep(target.pid());
    let (mut interpreter, memory) = direct::open(&target);
    let stack = interpreter.read_thread(target.pid(), &memory);
    let (stack, objects) = (stack.unwrap().unwrap(), interpreter.objects(&memory));
    let frame = objects
        .frames(&stack)
        .find(|frame| frame.is("programs/values.py", "inner"))
        .unwrap();
    let local = |name| frame.local(name).unwrap();
    assert_eq!(
        show(local("simple"), 4),
        "list[None, Bool(true), Bool(false), Int(0), Int(-5), Int(4611686018427387904), \
         Int(-1267650600228229401496703205376), Float(2.5), Str(\"\"), Str(\"é€😀\"), Bytes([0, 97]), Int(7)]"
    );
    assert_eq!(
        show(local("containers"), 4),
        "tuple[tuple[], tuple[Int(1), list[Int(2)]], collections.deque[Int(197), Int(198), Int(199)], \
         set[Int(1), Int(3)], frozenset[Int(4)], dict[Str(\"a\"): Int(1), Int(2): Str(\"b\")]]"
    );
    assert_eq!(
        show(local("instances"), 4),
        "list[Plain[first=Int(1), last=Str(\"z\")], Plain[first=Int(1), last=Str(\"z\"), more=Int(3)], \
         Plain[other=Int(4)], Slotted[kept=Int(5)], Mixed[kept=Int(6), free=Int(7)]]"
    );
    let lengths = local("containers").elements(9).unwrap().into_iter();
    let lengths: Vec<_> = lengths.filter_map(Object::length).collect();
    assert_eq!(lengths, [0, 2, 3, 2, 1, 2]);

    let text = |object: Option<Object>| object.unwrap().string().unwrap();
    assert_eq!(text(frame.local("argument")), "in a cell");
    assert_eq!(text(frame.local("captured")), "free");
    assert_eq!(text(frame.global("setting")), "global");
    assert_eq!(
        text(local("exposed").class_attribute("shared")),
        "of the class"
    );
    let main = objects.module("__main__").unwrap();
    assert_eq!(text(main.attribute("setting")), "global");
    assert_eq!(
        text(main.attribute("Plain").unwrap().attribute("shared")),
        "of the class"
    );
    assert_eq!(local("wide").attribute("a99").unwrap().int(), Some(99));
    assert_eq!(local("listed").attribute("tag").unwrap().int(), Some(9));
    assert!(local("listed").is_instance("list"));
    assert_eq!(
        show(local("call").attribute("args").unwrap(), 2),
        "tuple[Str(\"free\")]"
    );
    assert_eq!(local("weak").referent(), Some(local("exposed")));
    assert_eq!(local("dead").referent(), None);
    assert_eq!(frame.local("unbound"), None);
    assert_eq!(local("exposed").attribute("gone"), None);
    assert_eq!(objects.module("no such module"), None);
    let names = frame.locals().into_iter().map(|(name, _)| name);
    assert_eq!(names.filter(|name| name == "argument").count(), 1);
}
