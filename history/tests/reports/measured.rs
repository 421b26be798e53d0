//! What compute nodes measured wins over a log's figures.

use fastrand::Rng;
use spulse_history::{Attempt, Source, Used, seal, undo};

use crate::{Fixture, job, world::pick};

fn record(source: Source, [cpu_ms, peak_memory_mib, gpu_ms]: [Option<u64>; 3]) -> Attempt<'static> {
    Attempt {
        source,
        used: Used {
            cpu_ms,
            peak_memory_mib,
            gpu_ms,
        },
        ..job(7, 0, 10, 3600)
    }
}

fn figures(used: Used) -> [Option<u64>; 3] {
    [used.cpu_ms, used.peak_memory_mib, used.gpu_ms]
}

fn stored_figures(fixture: &Fixture) -> [Option<u64>; 3] {
    let all = fixture.attempts();
    assert_eq!(all.len(), 1);
    let attempt = all.attempts().next().unwrap();
    figures(attempt.used)
}

const LOG: Source = Source::Import(0);

#[test]
fn a_nightly_import_does_not_overwrite_the_true_peak() {
    let (fixture, measured) = (Fixture::default(), [Some(900), Some(200), Some(0)]);
    fixture.live(&[
        record(Source::Controller, [None; 3]),
        record(Source::Node, measured),
    ]);
    let outcome = fixture.import(&[record(LOG, [Some(950), Some(8000), Some(70)])]);
    assert_eq!(stored_figures(&fixture), measured);
    assert_eq!(outcome.known, 1);
}

#[test]
fn a_log_fills_in_what_nodes_did_not_measure() {
    let fixture = Fixture::with(&[record(LOG, [Some(950), Some(8000), Some(70)])]);
    fixture.live(&[record(Source::Node, [Some(900), Some(0), None])]);
    assert_eq!(stored_figures(&fixture), [Some(900), Some(8000), Some(70)]);
}

/// For each figure: the nodes' highest, or else the highest of all.
fn expected(records: &[Attempt]) -> [Option<u64>; 3] {
    std::array::from_fn(|figure| {
        let value = |record: &Attempt| figures(record.used)[figure];
        let of_nodes = records.iter().filter(|each| each.source == Source::Node);
        let of_nodes = of_nodes.filter_map(value).max();
        of_nodes.or(records.iter().filter_map(value).max())
    })
}

#[test]
fn nodes_win_in_any_order_and_through_any_undo() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut records = vec![record(Source::Controller, [None; 3])];
        for source in [LOG, LOG, Source::Node, pick(rng, &[LOG, Source::Node])] {
            let figures = [(); 3].map(|()| (rng.u8(..4) > 0).then(|| rng.u64(1..6)));
            records.push(record(source, figures));
        }
        rng.shuffle(&mut records);

        let (fixture, mut imports) = (Fixture::default(), 0);
        for index in 0..records.len() {
            if records[index].source == LOG {
                fixture.import(&records[index..=index]);
                imports += 1;
                records[index].source = Source::Import(imports);
            } else {
                fixture.live(&records[index..=index]);
            }
            if rng.bool() {
                seal(&fixture.store).unwrap();
            }
            let so_far = expected(&records[..=index]);
            assert_eq!(stored_figures(&fixture), so_far, "seed {seed}");
        }

        let mut numbers: Vec<_> = (1..=imports).collect();
        rng.shuffle(&mut numbers);
        for number in numbers {
            undo(&fixture.store, number).unwrap();
            records.retain(|record| record.source != Source::Import(number));
            assert_eq!(stored_figures(&fixture), expected(&records), "seed {seed}");
        }
    }
}
