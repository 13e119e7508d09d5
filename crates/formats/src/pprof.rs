//! The profile format of pprof: a protocol buffer, in gzip.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use hangprobe_model::{Diagnosis, Recording};
use prost::Message;

use crate::profile::{Numbering, Profile, ProfileNode};
use crate::{Options, ProfileOptions, plain};

/// The parts of pprof's `profile.proto` that are written. Text is an index into `string_table`, and ids count from 1.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = 1)]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = 2)]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = 3)]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = 4)]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = 5)]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = 6)]
        pub string_table: Vec<String>,
        #[prost(int64, tag = 10)]
        pub duration_nanos: i64,
        #[prost(int64, repeated, tag = 13)]
        pub comment: Vec<i64>,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(int64, tag = 1)]
        pub r#type: i64,
        #[prost(int64, tag = 2)]
        pub unit: i64,
    }

    #[derive(Message)]
    pub struct Sample {
        /// Innermost first.
        #[prost(uint64, repeated, tag = 1)]
        pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = 2)]
        pub value: Vec<i64>,
        #[prost(message, repeated, tag = 3)]
        pub label: Vec<Label>,
    }

    #[derive(Clone, Message)]
    pub struct Label {
        #[prost(int64, tag = 1)]
        pub key: i64,
        #[prost(int64, tag = 2)]
        pub str: i64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(int64, tag = 5)]
        pub filename: i64,
        #[prost(int64, tag = 6)]
        pub build_id: i64,
        /// Keeps pprof from looking for the binary.
        #[prost(bool, tag = 7)]
        pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(uint64, tag = 2)]
        pub mapping_id: u64,
        #[prost(message, repeated, tag = 4)]
        pub line: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = 1)]
        pub function_id: u64,
        #[prost(int64, tag = 2)]
        pub line: i64,
    }

    /// Without a `system_name`, pprof leaves the name alone. With one, it would cut `<module>` down to nothing.
    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = 1)]
        pub id: u64,
        #[prost(int64, tag = 2)]
        pub name: i64,
        #[prost(int64, tag = 4)]
        pub filename: i64,
    }
}

pub fn write_pprof(
    recording: &Recording,
    report: &Diagnosis,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    // pprof merges the lines of a function by itself, unless it is asked for them.
    let options = Options {
        profile: ProfileOptions {
            lines: true,
            ..options.profile
        },
        ..*options
    };
    let mut out = GzEncoder::new(out, Compression::default());
    out.write_all(&message(recording, &Profile::new(recording, report, &options)).encode_to_vec())?;
    out.try_finish()
}

fn message(recording: &Recording, profile: &Profile) -> proto::Profile {
    let mut strings = Numbering::default();
    let mut text = |text: &str| strings.number(text.to_owned()) as i64;
    text("");
    let id = |index: usize| index as u64 + 1;
    let number = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);

    let units =
        &[("samples", "count"), ("wall", "nanoseconds")][..if profile.is_timed() { 2 } else { 1 }];
    let sample_type = units.iter().map(|(name, unit)| proto::ValueType {
        r#type: text(name),
        unit: text(unit),
    });
    let sample_type = sample_type.collect();

    let (mut sample, mut roots) = (Vec::new(), Numbering::default());
    for lane in &profile.lanes {
        let tags = [("process", &lane.process), ("thread", &lane.thread)].into_iter();
        let label: Vec<_> = tags
            .filter_map(|(key, value)| {
                value.as_ref().map(|value| proto::Label {
                    key: text(key),
                    str: text(value),
                })
            })
            .collect();
        let below: Vec<_> = lane
            .roots()
            .map(|root| profile.sites.len() + roots.number(root))
            .collect();
        sample.extend(lane.tallies.iter().map(|(&path, weight)| {
            proto::Sample {
                location_id: below
                    .iter()
                    .chain(&profile.paths[path])
                    .rev()
                    .copied()
                    .map(id)
                    .collect(),
                value: [weight.samples, weight.nanos].map(number)[..units.len()].to_vec(),
                label: label.clone(),
            }
        }));
    }

    let roots: Vec<_> = roots
        .into_items()
        .into_iter()
        .map(ProfileNode::remark)
        .collect();
    let mut functions = Numbering::default();
    let location = profile
        .sites
        .iter()
        .chain(&roots)
        .enumerate()
        .map(|(index, site)| {
            let function = functions.number((
                text(&site.name),
                text(site.file.as_deref().unwrap_or_default()),
            ));
            proto::Location {
                id: id(index),
                mapping_id: site.module.map_or(0, |module| id(module.index())),
                line: vec![proto::Line {
                    function_id: id(function),
                    line: site.line.unwrap_or(0).into(),
                }],
            }
        });
    let location = location.collect();
    let function = (1..)
        .zip(functions.into_items())
        .map(|(id, (name, filename))| proto::Function { id, name, filename });
    let mapping = (1..)
        .zip(recording.catalog.modules())
        .map(|(id, module)| proto::Mapping {
            id,
            filename: text(&plain(&module.path)),
            build_id: text(&plain(module.build_id.as_deref().unwrap_or_default())),
            has_functions: true,
        });
    proto::Profile {
        sample_type,
        sample,
        location,
        function: function.collect(),
        mapping: mapping.collect(),
        duration_nanos: recording
            .observed()
            .and_then(|time| time.as_nanos().try_into().ok())
            .unwrap_or(0),
        comment: vec![text(&profile.title)],
        string_table: strings.into_items(),
    }
}
