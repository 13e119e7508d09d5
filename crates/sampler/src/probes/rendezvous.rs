//! Reads where a thread waits for its job's other members to join, and how many have connected.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{Rendezvous, ThreadSample};

use super::pacing::Pacing;
use super::probe::{Look, Probe};
use super::tools::Tools;
use crate::frameworks::{is_rendezvous, read_rendezvous};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct RendezvousProbe {
    pacing: Pacing,
    last: Option<Arc<Rendezvous>>,
}

impl Probe for RendezvousProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let Some(stack) = &look.unwound.python else {
            return;
        };
        if !look.stack.frames.iter().any(is_rendezvous) {
            *self = Self::default();
            return;
        }
        let read = || {
            let (mut found, _) = read_rendezvous(&tools.decoder.python.objects()?, stack)?;
            let port = found
                .address
                .rsplit_once(':')
                .and_then(|(_, port)| port.parse().ok());
            let clients = port.and_then(|port| tools.live.as_ref()?.process.count_clients(port));
            found.connections = clients.map(|clients| clients as u32);
            Some(Arc::new(found))
        };
        if tools.live.is_none() || self.pacing.is_due(look) {
            self.last = self
                .pacing
                .read(look.time, PERIOD, read)
                .or(self.last.take());
        }
        sample.rendezvous = self.last.clone();
    }
}
