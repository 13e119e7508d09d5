//! Variables that differ between ranks, and over time.

use super::*;

const WAITS: &str = "libmpi.so.40!PMPI_Allreduce < job.py!train";

/// `value` gives the variable of a rank in each of its samples, which are a second apart.
fn findings(size: u32, value: impl Fn(u32, i128) -> Value) -> Vec<VariableFindingKind> {
    let mut recording = Simulation::new(size).ranks(0..size, WAITS).recording;
    for (rank, second) in (0..size).flat_map(|rank| (13..30).map(move |second| (rank, second))) {
        let frame = FrameVariables {
            frame: 1,
            variables: vec![Variable::new("x", value(rank, second.into()))],
            omitted: 0,
        };
        let threads = vec![ThreadSample {
            variables: Some([frame].into()),
            ..recording[ThreadId(rank)]
                .latest()
                .unwrap()
                .to_sample(ThreadId(rank))
        }];
        let (process, time) = (ProcessId(rank), Some(Duration::from_secs(second)));
        let sample = Sample {
            process,
            time,
            threads,
        };
        recording.add_sample(&sample).unwrap();
    }
    let findings = analyze(&recording, &Rules::builtin()).variables.findings;
    findings.into_iter().map(|it| it.kind).collect()
}

#[test]
fn a_few_ranks_stand_out_only_against_a_majority() {
    let of_ranks = |value: fn(u32) -> u32| findings(64, |rank, _| Value::Int(value(rank).into()));
    let expected = vec![
        (Value::Int(0), (0..64).filter(|&rank| rank != 17).collect()),
        (Value::Int(1), [17].into_iter().collect()),
    ];
    assert_eq!(
        of_ranks(|rank| (rank == 17).into()),
        [VariableFindingKind::Differs(expected)]
    );
    assert_eq!(of_ranks(|rank| rank), []);
    assert_eq!(of_ranks(|rank| rank / 32), []);
    assert_eq!(
        findings(3, |rank, _| Value::Address((rank == 2).into())),
        []
    );
    let is_masked = |rank, _| match rank {
        2 => Value::Absent(Absence::Masked),
        _ => Value::Int(1),
    };
    assert_eq!(findings(3, is_masked), []);
}

#[test]
fn a_counter_has_a_rate_on_each_rank_and_is_no_difference() {
    let found = findings(3, |rank, second| {
        Value::Int(second * if rank == 1 { 2 } else { 400 })
    });
    let [VariableFindingKind::Moves(movements)] = &found[..] else {
        panic!("{found:?}");
    };
    let rates: Vec<_> = movements
        .iter()
        .map(|it| (it.thread.0, it.latest, it.per_second))
        .collect();
    assert_eq!(rates, [(1, 58, 2.0), (0, 11600, 400.0), (2, 11600, 400.0)]);
}

#[test]
fn a_number_that_starts_over_or_has_come_to_rest_is_no_counter() {
    assert_eq!(findings(1, |_, second| Value::Int(second % 6)), []);
    assert_eq!(findings(1, |_, second| Value::Int(second.min(23))), []);
}
