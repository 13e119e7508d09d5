//! Where the members of a job meet before they can talk to each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rendezvous {
    /// Such as `10.0.0.1:29500`, or a file's path.
    pub address: Arc<str>,
    /// How many must come.
    pub size: Option<u32>,
    /// Those are the launchers of nodes, and not ranks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_nodes: bool,
    /// The nodes of an elastic job that have come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<Vec<Arc<str>>>,
    /// How many clients are connected to the address, if this process serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
}
