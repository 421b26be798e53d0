use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const YEAR: i64 = 365 * 86_400;

/// An attempt that the controller reported, and that was over a minute after its submission.
fn seen(id: &str, user: &'static str, submit_time: i64) -> Sighting<'static> {
    let id: JobId = id.parse().unwrap();
    Sighting {
        id,
        is_array: id.array_index.is_some(),
        user,
        uid: None,
        submit_time,
        last_time: submit_time + 60,
        continues: false,
        expects_more: false,
        from_controller: true,
    }
}

fn requeued(id: &str, user: &'static str, submit_time: i64) -> Sighting<'static> {
    Sighting {
        continues: true,
        ..seen(id, user, submit_time)
    }
}

fn groups(sightings: &[Sighting]) -> Vec<Vec<usize>> {
    split(sightings)
        .into_iter()
        .map(|job| job.members)
        .collect()
}

#[test]
fn a_requeue_continues_a_job_and_a_reused_id_does_not() {
    let sightings = [
        seen("7", "ann", 0),
        requeued("7", "ann", 60),
        seen("7", "ann", 130),
        // The first attempts of these two were not seen.
        requeued("7", "bob", 200),
        requeued("7", "bob", YEAR),
    ];
    assert_eq!(groups(&sightings), [vec![0, 1], vec![2], vec![3], vec![4]]);
}

#[test]
fn tasks_and_components_stay_with_their_own_submission() {
    let sightings = [
        seen("7_1", "ann", 0),
        seen("7_2", "ann", 0),
        requeued("7_1", "ann", 60),
        seen("7_3", "ann", 200),
        seen("7+0", "ann", 300),
        seen("7+1", "ann", 301),
        seen("7", "ann", 400),
    ];
    assert_eq!(
        groups(&sightings),
        [vec![0, 1, 2], vec![3], vec![4, 5], vec![6]]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each job is an owner and, for each of its tasks, how often that was requeued. They follow each other at once.
    #[test]
    fn jobs_are_told_apart_in_any_order(
        jobs in prop::collection::vec((any::<bool>(), prop::collection::vec(0..3i64, 1..4)), 1..5),
        rotation: usize,
    ) {
        let mut truth = Vec::new();
        for (number, (is_ann, tasks)) in (0..).zip(&jobs) {
            let user = if *is_ann { "ann" } else { "bob" };
            for (task, &requeues) in tasks.iter().enumerate() {
                let id = if tasks.len() > 1 { format!("7_{task}") } else { "7".into() };
                truth.push((number, seen(&id, user, number * 181)));
                truth.extend((1..=requeues).map(|run| (number, requeued(&id, user, number * 181 + run * 60))));
            }
        }
        let rotation = rotation % truth.len();
        truth.rotate_left(rotation);
        let (numbers, sightings): (Vec<_>, Vec<_>) = truth.into_iter().unzip();

        let found = groups(&sightings);
        prop_assert_eq!(found.len(), jobs.len());
        for (number, members) in (0..).zip(found) {
            prop_assert!(members.iter().all(|&index| numbers[index] == number));
        }
    }
}
