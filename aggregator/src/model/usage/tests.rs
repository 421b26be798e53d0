use proptest::{prelude::*, test_runner::RngSeed};
use spulse_proto::ingest::GpuUsage;

use super::*;

const BATCH: u32 = StepUsage::BATCH;
const EXTERN: u32 = StepUsage::EXTERN;

fn step(
    step_id: u32,
    node: &str,
    (start, end): (i64, i64),
    cpu_seconds: u64,
    peak_mib: u64,
) -> StepUsage {
    StepUsage {
        job_id: 7,
        step_id,
        node: node.into(),
        start_ms: start * 1000,
        time_ms: end * 1000,
        state: State::Ended.into(),
        job_cpus: 4,
        tasks: 1,
        consumed: Some(Consumed {
            user_us: cpu_seconds * 1_000_000,
            ..Consumed::default()
        }),
        peak_memory_bytes: peak_mib << 20,
        ..StepUsage::default()
    }
}

fn span(start: i64, end: i64) -> Span<'static> {
    Span {
        start,
        end,
        uid: Some(0),
        ..Span::default()
    }
}

fn whole(steps: &[StepUsage]) -> Vec<Part<'_>> {
    steps.iter().map(|step| (step, 1.0)).collect()
}

#[test]
fn steps_in_turn_share_a_peak_and_nodes_add_up() {
    let together = StepUsage {
        job_peak_memory_bytes: 310 << 20,
        ..step(BATCH, "a", (0, 30), 1, 10)
    };
    let steps = [
        together,
        step(0, "a", (0, 9), 5, 300),
        step(1, "a", (10, 30), 5, 200),
        step(1, "b", (10, 30), 5, 100),
    ];
    let total = Total::of(&whole(&steps));
    assert_eq!(
        total.used(),
        Used {
            cpu_ms: Some(16_000),
            peak_memory_mib: Some(410),
            gpu_ms: None
        }
    );
    assert_eq!(
        (total.nodes, total.tasks, total.node_peak_bytes),
        (2, 2, 310 << 20)
    );
}

#[test]
fn gpu_time_is_unknown_if_any_step_cannot_tell() {
    let with = |busy_ms| StepUsage {
        gpu: Some(GpuUsage {
            busy_ms,
            ..GpuUsage::default()
        }),
        ..step(0, "a", (0, 1), 0, 0)
    };
    assert_eq!(
        Total::of(&whole(&[with(Some(0)), with(Some(5))])).gpu_ms,
        Some(5)
    );
    assert_eq!(Total::of(&whole(&[with(Some(0)), with(None)])).gpu_ms, None);
}

#[test]
fn a_step_goes_to_its_own_attempt_despite_clocks_requeues_and_old_ids() {
    let steps = [
        step(BATCH, "a", (990, 995), 1, 0),
        step(BATCH, "b", (2000, 2100), 2, 0),
        step(BATCH, "a", (9000, 9001), 4, 0),
    ];
    let (parts, strays) = assign(&steps, &[span(1000, 1005), span(2000, 2100)]);
    assert_eq!(
        (parts, strays),
        (
            vec![whole(&steps[..1]), whole(&steps[1..2])],
            vec![&steps[2]]
        )
    );
}

#[test]
fn steps_alone_tell_a_requeue_onto_another_node() {
    let steps = [
        step(EXTERN, "a", (0, 50), 0, 0),
        step(BATCH, "a", (1, 50), 9, 0),
        step(EXTERN, "b", (200, 300), 0, 0),
        StepUsage {
            exit_status: 3 << 8,
            ..step(BATCH, "b", (201, 300), 7, 0)
        },
    ];
    let runs = runs(&Vec::from_iter(&steps));
    assert_eq!(runs, [whole(&steps[..2]), whole(&steps[2..])]);
    let last = attempt("c", &runs[1], "b", 0).unwrap();
    assert_eq!(
        (
            last.start_time,
            last.end_time,
            last.state,
            last.exit_code,
            last.cpus
        ),
        (Some(200), 300, "FAILED", 3, 4)
    );
}

#[test]
fn a_step_never_goes_to_another_owner_or_to_an_attempt_that_has_it() {
    let of_bob = StepUsage {
        uid: 5,
        user: "bob".into(),
        ..step(0, "a", (1001, 1004), 1, 0)
    };
    let steps = [
        step(BATCH, "b", (980, 990), 1, 0),
        step(BATCH, "a", (1000, 1005), 1, 0),
        of_bob,
    ];
    let (parts, strays) = assign(&steps, &[span(1000, 1005)]);
    assert_eq!(
        (parts, strays),
        (vec![whole(&steps[1..2])], vec![&steps[0], &steps[2]])
    );

    for user in ["bob", "5"] {
        let imported = Span {
            user,
            uid: None,
            ..span(1000, 1005)
        };
        assert_eq!(assign(&steps, &[imported]).0, [whole(&steps[2..])]);
    }
}

#[test]
fn only_a_resize_shares_a_step_with_the_next_attempt() {
    let steps = [step(BATCH, "a", (1000, 1200), 1, 0)];
    let sharers = |was_resized| {
        let first = Span {
            was_resized,
            ..span(1000, 1100)
        };
        let (parts, _) = assign(&steps, &[first, span(1100, 1200)]);
        parts.iter().map(Vec::len).collect::<Vec<_>>()
    };
    assert_eq!((sharers(true), sharers(false)), (vec![1, 1], vec![1, 0]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_second_of_cpu_goes_to_exactly_one_place(
        steps in prop::collection::vec((0..3u32, 0..3000i64, 0..500i64, 0..100u64), 0..12),
        attempts in prop::collection::vec((0..3000i64, 0..500i64, any::<bool>()), 0..4),
    ) {
        let mut steps: Vec<_> = steps.into_iter().map(|(id, start, run, cpu)| step(BATCH + id, "a", (start, start + run), cpu, 0)).collect();
        steps.sort_by_key(|step| step.start_ms);
        let (parts, strays) = assign(&steps, &Vec::from_iter(attempts.iter().map(|&(start, run, was_resized)| Span { was_resized, ..span(start, start + run) })));
        let cpu_us = |parts: &Vec<Part>| Total::of(parts).consumed.cpu_us();
        let sum: u64 = parts.iter().chain(&runs(&strays)).map(cpu_us).sum();
        prop_assert!(sum.abs_diff(cpu_us(&whole(&steps))) < 50);
    }
}
