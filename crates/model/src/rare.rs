use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use crate::{ProcessLog, WaitDetails};

/// A value that is empty for most threads or processes, and then takes up only a pointer.
#[derive(Clone, Debug, Default)]
pub struct Rare<T>(Option<Box<T>>);

pub trait Empty: Default + PartialEq + 'static {
    fn empty() -> &'static Self;
}

impl Empty for ProcessLog {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<ProcessLog> = LazyLock::new(ProcessLog::default);
        &EMPTY
    }
}

impl Empty for WaitDetails {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<WaitDetails> = LazyLock::new(WaitDetails::default);
        &EMPTY
    }
}

impl<T: Empty> From<T> for Rare<T> {
    fn from(value: T) -> Self {
        Self((value != *T::empty()).then(|| Box::new(value)))
    }
}

impl<T: Empty> Deref for Rare<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::empty())
    }
}

impl<T: Empty> DerefMut for Rare<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }
}

impl<T: Empty> PartialEq for Rare<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}
