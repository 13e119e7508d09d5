//! The objects that a frame's code can get at, and what it would call them.

use super::{Frame, Object};
use crate::objects::Family;

/// As in `self.cache.lock`.
const DEPTH: u32 = 2;
const MAX_OBJECTS: usize = 1024;
/// Of a larger container, only so many count.
const MAX_ITEMS: usize = 64;

impl<'a> Frame<'a> {
    /// Its variables, the globals and attributes that its code mentions, and the items of small containers, each with
    /// an expression for it. Shorter expressions come first.
    pub(crate) fn reachable(&self) -> Vec<(String, Object<'a>)> {
        let Some(names) = self.names() else {
            return Vec::new();
        };
        let mut found = self.locals();
        let globals = self.globals().and_then(Object::items).unwrap_or_default();
        let globals =
            (globals.into_iter()).filter_map(|(name, value)| Some((name.string()?, value)));
        found.extend(globals.filter(|(name, _)| names.mentioned.contains(name)));

        let mut start = 0;
        for _ in 0..DEPTH {
            for index in std::mem::replace(&mut start, found.len())..start {
                let (path, object) = found[index].clone();
                if found.len() >= MAX_OBJECTS {
                    return found;
                } else if let Some(items) = object.elements(MAX_ITEMS) {
                    let items = items.into_iter().enumerate();
                    found.extend(items.map(|(index, item)| (format!("{path}[{index}]"), item)));
                } else if object.is_in(Family::Dict) {
                    // A key is one of the program's values, and so is not kept.
                    let is_small = object.length() <= Some(MAX_ITEMS as u64);
                    let items = is_small.then(|| object.items()).flatten();
                    let values = items.into_iter().flatten();
                    found.extend(values.map(|(_, value)| (format!("{path}[…]"), value)));
                } else {
                    let attributes = object.attributes().into_iter();
                    let mentioned = attributes.filter(|(name, _)| names.mentioned.contains(name));
                    found.extend(mentioned.map(|(name, value)| (format!("{path}.{name}"), value)));
                }
            }
        }
        found
    }
}
