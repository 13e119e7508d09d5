use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hangprobe_model::{CodeAddress, FoundBy};

use crate::module::Module;
use crate::perf_map::JitFunction;

/// All that naming a frame needs, free of the process that it came from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Site {
    pub(crate) origin: Origin,
    /// An ELF address in a module, and else the address in the process.
    pub(crate) address: CodeAddress,
    pub(crate) role: Role,
    pub(crate) found_by: FoundBy,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Module(Shared),
    Jit(Arc<JitFunction>),
    Anonymous,
    /// Not even the address is known.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Ordinary,
    Signal(Option<i32>),
    /// The address tells the function, and not the line.
    Somewhere,
    /// The function was entered and left by a jump: to this address, if that is in the same module.
    Jumped(Option<u64>),
}

impl Site {
    /// A frame that must be there, and of which nothing is known.
    pub fn unknown(found_by: FoundBy) -> Self {
        Self {
            origin: Origin::Unknown,
            address: CodeAddress::Exact(0),
            role: Role::Ordinary,
            found_by,
        }
    }

    /// For a signal frame, with the signal's number if that is known.
    pub fn signal(&self) -> Option<Option<i32>> {
        match self.role {
            Role::Signal(number) => Some(number),
            _ => None,
        }
    }

    pub fn found_by(&self) -> FoundBy {
        self.found_by
    }

    pub fn with_found_by(&self, found_by: FoundBy) -> Self {
        Self {
            found_by,
            ..self.clone()
        }
    }

    /// The kernel's frame under a signal handler.
    pub fn into_signal_frame(self, signal: Option<i32>) -> Self {
        Self {
            address: CodeAddress::Exact(self.address.value()),
            role: Role::Signal(signal),
            ..self
        }
    }

    /// For an address that is only known to be in the right function.
    pub fn without_line(self) -> Self {
        Self {
            role: Role::Somewhere,
            ..self
        }
    }

    /// The function that starts here, which left no frame because it jumped to `callee`'s.
    pub fn jumped_to(&self, callee: &Site) -> Self {
        let target = (self.origin == callee.origin).then(|| callee.address.lookup());
        Self {
            role: Role::Jumped(target),
            found_by: FoundBy::TailCall,
            ..self.clone()
        }
    }
}

/// A module, equal only to itself.
#[derive(Clone)]
pub(crate) struct Shared(pub Arc<Module>);

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Shared {}

impl Hash for Shared {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}
