use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A wait in `ray.get`, with no timeout, for the result of an actor's method. Ids are in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ActorCall {
    /// The first of the awaited objects.
    pub object: Arc<str>,
    /// The actor that makes them all.
    pub callee: Arc<str>,
    /// The actor that the process is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Arc<str>>,
}
