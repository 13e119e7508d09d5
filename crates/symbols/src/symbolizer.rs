use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use hangprobe_model::{Catalog, Frame, FrameId, FrameKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lines::SourceFrame;
use crate::namer::{Namer, Naming, Reply, Request};
use crate::site::{Origin, Role, Shared};
use crate::{ModuleCache, Site};

/// How long a module's files may take. After that the report goes on without them.
const TIMEOUT: Duration = Duration::from_secs(20);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// Past this many, the idle namers are dropped, along with the debug information that they hold.
const NAMER_LIMIT: usize = 128;

/// Turns sites into frames, naming each address once.
#[derive(Default)]
pub struct Symbolizer {
    frames: FxHashMap<Site, Box<[FrameId]>>,
    namings: FxHashMap<(Shared, u64), Naming>,
    namers: FxHashMap<Shared, Namer>,
    given_up: FxHashSet<Shared>,
    /// Those that a note is about.
    troubled: FxHashSet<Shared>,
    notes: Vec<String>,
    noted: FxHashSet<String>,
}

impl Symbolizer {
    /// Begins to load the debug information of modules whose frames are sure to come. It does not wait.
    pub fn load_ahead(&mut self, sites: &[Site]) {
        for site in sites {
            if let Origin::Module(module) = &site.origin
                && !self.namers.contains_key(module)
                && !self.given_up.contains(module)
            {
                self.ask(module, Request::Load(site.address.lookup()));
            }
        }
    }

    /// Names many sites at once, which is far quicker than one by one.
    pub fn prepare(&mut self, sites: &[Site]) {
        #[expect(clippy::mutable_key_type, reason = "a module is hashed by its address")]
        let mut requests: FxHashMap<&Shared, Vec<u64>> = FxHashMap::default();
        for site in sites.iter().filter(|site| !self.frames.contains_key(site)) {
            let Origin::Module(module) = &site.origin else {
                continue;
            };
            let callee = if let Role::Jumped(callee) = site.role {
                callee
            } else {
                None
            };
            for address in callee.into_iter().chain([site.address.lookup()]) {
                if !self.namings.contains_key(&(module.clone(), address))
                    && !self.given_up.contains(module)
                {
                    requests.entry(module).or_default().push(address);
                }
            }
        }
        if self.namers.len() > NAMER_LIMIT {
            self.namers
                .retain(|module, _| requests.contains_key(module));
        }

        let start = Instant::now();
        for (module, addresses) in &mut requests {
            addresses.sort_unstable();
            addresses.dedup();
            self.ask(module, Request::Name(addresses.clone()));
        }
        for (module, addresses) in requests {
            let namings = self.collect(module, start);
            self.namings.extend(
                addresses
                    .into_iter()
                    .map(|address| (module.clone(), address))
                    .zip(namings),
            );
        }
    }

    /// The frames at a site, inlined ones first. There are none for a tail call that would add no name.
    pub fn frames(&mut self, site: &Site, catalog: &mut Catalog) -> &[FrameId] {
        if !self.frames.contains_key(site) {
            self.prepare(std::slice::from_ref(site));
            let ids = self
                .build(site, catalog)
                .into_iter()
                .map(|frame| catalog.add_frame(frame))
                .collect();
            self.frames.insert(site.clone(), ids);
        }
        &self.frames[site]
    }

    /// For a new catalog. It keeps what was read of the modules that the last one used, and has `cache` drop the rest.
    ///
    /// A module that gave trouble is read again, so that the trouble is either over or noted again.
    #[expect(clippy::mutable_key_type, reason = "a module is hashed by its address")]
    pub fn carried_over(mut self, cache: &ModuleCache) -> Self {
        let module_of = |site: Site| match site.origin {
            Origin::Module(module) => Some(module),
            _ => None,
        };
        let mut used: FxHashSet<_> = self.frames.into_keys().filter_map(module_of).collect();
        used.retain(|module| !self.troubled.contains(module));
        self.namings.retain(|(module, _), _| used.contains(module));
        self.namers.retain(|module, _| used.contains(module));
        cache.retain_used(|module| !self.troubled.contains(&Shared(module.clone())));
        Self {
            namings: self.namings,
            namers: self.namers,
            ..Self::default()
        }
    }

    /// One line for each module whose names or lines were lost since the last call.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    fn note(&mut self, module: &Shared, text: String) {
        self.troubled.insert(module.clone());
        if self.noted.insert(text.clone()) {
            self.notes.push(text);
        }
    }

    fn give_up(&mut self, module: &Shared, why: &str) {
        self.note(
            module,
            format!(
                "{} {why}: names or lines are missing",
                module.0.path.display()
            ),
        );
        self.namers.remove(module);
        self.given_up.insert(module.clone());
    }

    fn ask(&mut self, module: &Shared, request: Request) {
        if !self.namers.contains_key(module) {
            match Namer::start(module.0.clone()) {
                Ok(namer) => self.namers.insert(module.clone(), namer),
                Err(error) => {
                    return self.give_up(module, &format!("got no thread to read it ({error})"));
                }
            };
        }
        self.namers[module].requests.send(request).ok();
    }

    fn collect(&mut self, module: &Shared, start: Instant) -> Vec<Naming> {
        let patience = if module.0.finder.may_download() {
            DOWNLOAD_TIMEOUT
        } else {
            TIMEOUT
        };
        let mut best = Vec::new();
        while let Some(namer) = self.namers.get(module) {
            match namer
                .replies
                .recv_timeout(patience.saturating_sub(start.elapsed()))
            {
                Ok(Reply::Early(namings)) => best = namings,
                Ok(Reply::Final(namings)) => return namings,
                Ok(Reply::Problem(text)) => self.note(module, text),
                Err(RecvTimeoutError::Disconnected) => {
                    self.give_up(module, "could not be understood")
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.give_up(
                        module,
                        &format!("took more than {} s to read", patience.as_secs()),
                    );
                }
            }
        }
        best
    }

    fn build(&self, site: &Site, catalog: &mut Catalog) -> Vec<Frame> {
        let mut frame = Frame::new(FrameKind::Native, site.found_by);
        frame.offset = (site.origin != Origin::Unknown).then(|| site.address.value());
        if let Role::Signal(signal) = site.role {
            (frame.kind, frame.signal) = (FrameKind::Signal, signal);
        }
        let module = match &site.origin {
            Origin::Module(module) => module,
            Origin::Jit(jit) => {
                return vec![Frame {
                    function: Some(jit.name.clone()),
                    function_offset: Some(jit.code.start),
                    ..frame
                }];
            }
            Origin::Anonymous | Origin::Unknown => return vec![frame],
        };

        let naming_at = |address| self.namings.get(&(module.clone(), address));
        let naming = naming_at(site.address.lookup())
            .cloned()
            .unwrap_or_default();
        if let Role::Jumped(callee) = site.role {
            // A jump to a cold or split-off part stays within the function.
            let callee = callee
                .and_then(naming_at)
                .map(|callee| &callee.outer.function);
            if naming.outer.function.is_none() || callee == Some(&naming.outer.function) {
                return Vec::new();
            }
        }
        frame.module = Some(catalog.add_module(module.0.describe()));
        frame.function_offset = naming.function_start;
        if site.role != Role::Ordinary {
            return vec![Frame {
                function: naming.outer.function,
                ..frame
            }];
        }
        let complete = |SourceFrame {
                            function,
                            file,
                            line,
                            ..
                        },
                        kind| Frame {
            kind,
            function,
            file,
            line,
            ..frame.clone()
        };
        let inlined = naming
            .inlined
            .into_iter()
            .map(|source| complete(source, FrameKind::Inline));
        inlined
            .chain([complete(naming.outer, FrameKind::Native)])
            .collect()
    }
}
