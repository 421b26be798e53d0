use std::collections::BTreeMap;

use proptest::prelude::*;
use prost::Message;

use super::{
    Fed,
    simulator::{Simulation, config, steps},
};
use crate::{
    live::{Chunk, Restorer},
    model::Stage,
};

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn counters_reach_the_truth_and_never_fall(steps in steps()) {
        let (truth, mut fed, mut highest) = (Simulation::run(&steps), Fed::default(), 0);
        for event in truth.events {
            fed.feed(event);
            prop_assert!(fed.cpu_seconds() >= highest);
            highest = fed.cpu_seconds();
        }
        if truth.submitted > 0 {
            prop_assert_eq!(fed.counts(), (truth.submitted, truth.started, truth.ended));
            prop_assert_eq!(fed.counters().ended.get("LOST"), None);
            // A reading waits for the truth rather than fall, so it is the meter's base that must be exact.
            let settled: i64 = fed.counters().accounts.values().map(|account| account.cpu_seconds.base).sum();
            prop_assert_eq!(settled as u64, truth.cpu_seconds);
        }
        prop_assert_eq!(fed.cluster.nodes.get("n1").unwrap().held, Default::default());
    }

    #[test]
    fn the_totals_that_are_kept_follow_every_change(steps in steps(), read_every in 1..20usize) {
        let mut fed = Fed::default();
        for events in Simulation::run(&steps).events.chunks(read_every) {
            let _published = fed.cluster.clone();
            events.iter().for_each(|event| drop(fed.feed(event.clone())));
            let (jobs, mut sums) = (&fed.cluster.jobs, BTreeMap::<_, [u64; 2]>::new());
            for job in jobs.iter() {
                sums.entry((job.owner.uid, job.row.state, &job.reason)).or_default()[0] += u64::from(job.tasks);
                let uids = jobs.uids_named(std::slice::from_ref(&job.owner.user));
                prop_assert!(jobs.of_users(&uids, job.row.job_id).next() == Some(job));
            }
            prop_assert!(jobs.started().eq(jobs.iter().filter(|job| job.progress.stage() == Stage::Started)));
            for cell in jobs.cells() {
                sums.entry((cell.owner.uid, cell.state, &cell.reason)).or_default()[1] += cell.totals.jobs;
            }
            prop_assert!(sums.values().all(|[counted, kept]| counted == kept), "{sums:?}");
        }
    }

    #[test]
    fn a_checkpoint_and_the_log_after_it_give_the_same_state(steps in steps(), cut in any::<prop::sample::Index>()) {
        let (events, mut fed) = (Simulation::run(&steps).events, Fed::default());
        let (before, after) = events.split_at(cut.index(events.len()));
        before.iter().for_each(|event| drop(fed.feed(event.clone())));
        let mut restorer = Restorer::default();
        fed.cluster.checkpoint().for_each(|chunk| restorer.add(Chunk::decode(&*chunk).unwrap()).unwrap());
        let mut restored = restorer.cluster;
        prop_assert_eq!(&restored, &fed.cluster);
        fed.log.clear();
        after.iter().for_each(|event| drop(fed.feed(event.clone())));
        fed.log.into_iter().for_each(|event| restored.apply(event, &mut Vec::new()));
        prop_assert_eq!(restored, fed.cluster);
    }
}
