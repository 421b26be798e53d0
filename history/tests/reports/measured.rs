//! What compute nodes measured of a whole attempt wins over a log's figures.

use fastrand::Rng;
use spulse_history::{Attempt, Ending, Source, Used, seal, undo};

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

#[test]
fn a_part_never_replaces_a_higher_figure_for_the_whole() {
    let on_nodes = |nodes, record| Attempt { nodes, ..record };
    let controller = on_nodes(2, record(Source::Controller, [None; 3]));
    let log = on_nodes(2, record(LOG, [Some(950), Some(80), None]));
    let of_part = record(Source::Node, [Some(400), Some(100), Some(5)]);
    let lost = Attempt {
        ending: Ending::Lost,
        ..on_nodes(2, of_part)
    };
    let of_whole = [Some(900), Some(200), Some(9)];
    for part in [on_nodes(1, of_part), lost] {
        for seed in 0..12 {
            let (rng, fixture) = (&mut Rng::with_seed(seed), Fixture::default());
            let mut records = [controller, log, part];
            rng.shuffle(&mut records);
            for record in records {
                if record.source == LOG {
                    fixture.import(&[record]);
                } else {
                    fixture.live(&[record]);
                }
                if rng.bool() {
                    seal(&fixture.store).unwrap();
                }
            }
            let highest = [Some(950), Some(100), Some(5)];
            assert_eq!(stored_figures(&fixture), highest, "seed {seed}");

            // The rest of the job is reported late.
            fixture.live(&[on_nodes(2, record(Source::Node, of_whole))]);
            assert_eq!(stored_figures(&fixture), of_whole, "seed {seed}");
        }
    }
}

/// Store format 1 merged the nodes' figures into the controller's record, without how many nodes had reported.
#[test]
fn an_old_record_of_several_nodes_does_not_replace_a_higher_figure() {
    let (measured, logged) = ([Some(400), Some(100), None], [Some(950), Some(800), None]);
    for (nodes, expected) in [(1, measured), (2, logged)] {
        let on_nodes = |record| Attempt { nodes, ..record };
        let fixture = Fixture::default();
        fixture.live(&[on_nodes(record(Source::Controller, measured))]);
        fixture.import(&[on_nodes(record(LOG, logged))]);
        assert_eq!(stored_figures(&fixture), expected);
    }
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
