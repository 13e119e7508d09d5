//! Reads the state of the sockets and pipes on which a thread sleeps: the peer, the traffic and the timeout.

use std::sync::Arc;
use std::time::Duration;

use hangprobe_model::{CallClass, Connection, FileKind, OpenFile, SystemCall, ThreadSample};

use super::pacing::Pacing;
use super::probe::{Look, Probe};
use super::tools::Tools;

/// A large write drains without waking the thread, so the traffic is read again whether or not it has run.
const PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct ConnectionProbe {
    pacing: Pacing,
    /// What was read, and the files and the class of the call that it was read for.
    last: Option<(Vec<OpenFile>, CallClass, Arc<[Connection]>)>,
}

impl Probe for ConnectionProbe {
    fn record(&mut self, look: &Look, sample: &mut ThreadSample, tools: &mut Tools) {
        let Some((sleeper, call)) = look.unwound.sleeper.as_ref().zip(sample.call.as_deref())
        else {
            return;
        };
        let files: Vec<_> = files(call)
            .filter(|file| is_connection(call, file))
            .cloned()
            .collect();
        if files.is_empty() || look.known().is_background {
            return;
        }
        let class = call.class();
        if self.pacing.is_due(look) {
            let earlier = self.last.as_ref().map_or(&[][..], |(.., read)| read);
            let read = |file: &OpenFile| {
                let earlier = earlier.iter().find(|earlier| earlier.file == *file);
                let now = tools.shared.start.elapsed();
                (tools.live.as_ref()?.inspector).connection(sleeper, file, earlier, now)
            };
            let read = (self.pacing).read(look.time, PERIOD, || {
                files.iter().filter_map(read).collect()
            });
            self.last = Some((files.clone(), class, read));
        }
        if let Some((known, known_class, read)) = &self.last
            && (known, *known_class) == (&files, class)
            && !read.is_empty()
        {
            sample.connections = Some(read.clone());
        }
    }
}

fn files(call: &SystemCall) -> impl Iterator<Item = &OpenFile> {
    call.watched
        .as_deref()
        .unwrap_or(call.file.as_slice())
        .iter()
}

fn is_connection(call: &SystemCall, file: &OpenFile) -> bool {
    match file.kind {
        FileKind::Socket => file.socket.is_some() && !file.admits_clients(),
        // A read or a write of a pipe has its owners, and only a FIFO has more to tell.
        FileKind::Pipe => call.watched.is_some() || file.name.starts_with('/'),
        _ => false,
    }
}
