//! Taking back an import that overlaps others.

use fastrand::Rng;
use spulse_history::{Attempt, Read, Undone, undo};

use crate::{Fixture, job, world::pick, writes::versions};

/// Some of a few records, so that imports have many in common.
fn export(rng: &mut Rng, all: &[Attempt<'static>]) -> Vec<Attempt<'static>> {
    let account = pick(rng, &["", "lab", "lab"]);
    all.iter()
        .filter(|_| rng.bool())
        .map(|attempt| Attempt {
            account,
            ..*attempt
        })
        .collect()
}

#[test]
fn any_undo_leaves_what_there_would_have_been_without_the_import() {
    for seed in 0..25 {
        let rng = &mut Rng::with_seed(seed);
        let requeued = [
            Attempt {
                state: "NODE_FAIL",
                ..job(9, 1000, 1000, 1500)
            },
            job(9, 1501, 1600, 1700),
        ];
        let all = [versions(rng), versions(rng)].concat();
        // A log's reader links the attempts that come together, so these come apart.
        let mut imports = [(); 5]
            .map(|()| [export(rng, &all), vec![pick(rng, &requeued)]].concat())
            .map(Some);
        let live: Vec<_> = versions(rng)
            .into_iter()
            .step_by(3)
            .map(|all| Attempt {
                account: "lab",
                ..all
            })
            .collect();
        let history = |imports: &[Option<Vec<Attempt>>]| {
            let fixture = Fixture::default();
            for (index, records) in imports.iter().enumerate() {
                fixture.import(records.as_deref().unwrap_or_default());
                fixture.live(live.get(index..=index).unwrap_or_default());
            }
            fixture
        };
        let (fixture, mut order) = (history(&imports), [0, 1, 2, 3, 4]);
        rng.shuffle(&mut order);
        for index in order {
            undo(&fixture.store, index as u32 + 1).unwrap();
            imports[index] = None;
            fixture.assert_same(
                &history(&imports),
                &format!("seed {seed}, {index} of {order:?}"),
            );
        }
    }
}

#[test]
fn a_log_imported_every_night_is_stored_once_and_stays_until_its_last_import_goes() {
    let log: Vec<_> = (0..2000)
        .map(|id| job(id, id as i64 * 10, 20_000, 20_000 + id as i64))
        .collect();
    let fixture = Fixture::with(&log);
    let bytes = || {
        let mut bytes = 0;
        let mut count = |_: &[u8], value: &[u8]| {
            bytes += value.len();
            Ok(())
        };
        fixture.store.scan(&[], &[255], &mut count).unwrap();
        bytes
    };
    let sizes = [0, 1, 2, 3].map(|_| (bytes(), assert_eq!(fixture.import(&log).known, 2000)).0);
    assert!(
        sizes[1] - sizes[0] < 6 * 2000 && sizes[3] - sizes[1] < 100,
        "{sizes:?}"
    );
    fixture.import(&log[..500]);
    let undone = [1, 3, 2, 5, 4, 6].map(|number| undo(&fixture.store, number).unwrap());
    let expected = [(0, 2000), (0, 0), (0, 2000), (0, 0), (1500, 500), (500, 0)];
    assert_eq!(
        undone,
        expected.map(|(removed, kept)| Undone { removed, kept })
    );
    assert_eq!(fixture.contents(), [""; 0]);
}
