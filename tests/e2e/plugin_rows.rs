//! What the plugin reports, beside what Slurm's own commands say.

use spulse_proto::ingest::{Limit, event::Kind};
use spulse_tests::{Cluster, SLEEP, wait_eq, wait_until};

use crate::plugin_peer::{Manner, Peer};

fn limits(limits: &[Limit]) -> String {
    limits
        .iter()
        .map(|limit| format!("{}:{}={} ", limit.name, limit.tres, limit.value))
        .collect()
}

#[test]
fn associations_limits_and_priority_factors() {
    let weights = "PriorityWeightFairshare=1000\nPriorityWeightJobSize=400\nPriorityWeightQOS=50";
    let c = Cluster::builder()
        .accounting()
        .conf(weights)
        .conf("AccountingStorageEnforce=limits")
        .stopped("spulse")
        .start();
    c.run("sacctmgr -i add qos small Priority=1 MaxJobsPerUser=3 MaxTRESPerUser=cpu=6 GrpTRESMins=cpu=900");
    c.run("sacctmgr -i add account lab GrpTRES=gres/gpu=2 QOS=small");
    c.run(
        "sacctmgr -i add user alice account=lab MaxWall=60; sacctmgr -i add user bob account=lab AdminLevel=operator",
    );
    c.run("sacctmgr -i add coordinator account=lab names=alice");
    let peer = Peer::start(&c, Manner::Honest);

    let qos = peer.wait("the QOS", |event| {
        if let Kind::Qos(row) = event {
            (row.name == "small").then_some(row)
        } else {
            None
        }
    });
    assert_eq!(
        limits(&qos.limits),
        "MaxJobsPerUser:=3 GrpTRESMins:cpu=900 MaxTRESPerUser:cpu=6 "
    );
    assert_eq!(qos.limits[1].used, Some(0));
    let association = |user: &str| {
        peer.wait("the association", |event| match event {
            Kind::Association(row) if (&*row.account, &*row.user) == ("lab", user) => Some(row),
            _ => None,
        })
    };
    wait_eq(
        "the coordinator",
        || association("alice").coordinates,
        ["lab"],
    );
    wait_eq("the operator", || association("bob").operator, true);
    let (lab, alice) = (association(""), association("alice"));
    assert_eq!(
        (limits(&lab.limits), limits(&alice.limits)),
        ("GrpTRES:gres/gpu=2 ".into(), "MaxWall:=60 ".into())
    );
    assert_eq!(
        (alice.parent_id, alice.uid, alice.operator),
        (lab.id, Some(c.uid("alice")), false)
    );

    c.running("bob", "--qos=small --time=30 --exclusive");
    let job = c
        .user("alice")
        .sbatch(&format!("--qos=small --time=5 --nice=7 -c2 {SLEEP}"));
    let factors = || {
        peer.wait("the priority", |event| {
            let Kind::Priorities(p) = event else {
                return None;
            };
            let at = p.job_ids.iter().position(|&id| id == job)?;
            let [fair_share, size, qos] =
                [&p.fair_share, &p.job_size, &p.qos].map(|list| list.get(at).copied().unwrap_or(0));
            Some(format!(
                "{} {fair_share} {size} {qos} {}",
                p.priorities[at], p.nice[at]
            ))
        })
    };
    wait_until("sprio to agree", || {
        factors() == c.run(&format!("sprio -h -j {job} -o '%Y %F %J %Q %N' | xargs"))
    });
    let estimate = peer.wait("the estimate", |event| match event {
        Kind::Estimates(e) if e.job_ids == [job] && e.node_lists == ["n1"] => {
            Some(e.start_times[0])
        }
        _ => None,
    });
    wait_eq(
        "squeue's",
        || c.run(&format!("SLURM_TIME_FORMAT=%s squeue -h -j {job} -o %S")),
        estimate.to_string(),
    );

    // Outside Fair Tree, Slurm keeps no factor: sshare works it out.
    c.run("echo PriorityFlags=NO_FAIR_TREE >>$SLURM_CONF");
    c.restart("slurmctld");
    wait_until("sshare to agree", || {
        let ours = association("alice")
            .fair_share
            .map(|factor| format!("{factor:.6}"));
        association("").fair_share.is_some()
            && ours == Some(c.run("sshare -nP -U -u alice -o FairShare"))
    });
}

#[test]
fn a_waiting_jobs_reason_and_priority_travel_without_its_row() {
    let c = Cluster::builder().stopped("spulse").start();
    let peer = Peer::start(&c, Manner::Honest);
    c.running("bob", "--exclusive");
    let job = c.sbatch(SLEEP);
    let rows = || {
        peer.events()
            .into_iter()
            .filter(|event| matches!(event, Kind::Job(row) if row.job_id == job))
            .count()
    };
    peer.wait("its reason", |event| match event {
        Kind::Job(row) if row.job_id == job && row.reason == "Resources" => Some(()),
        Kind::Reasons(reasons) if reasons.job_ids == [job] && reasons.reason == "Resources" => {
            Some(())
        }
        _ => None,
    });
    let before = rows();
    c.run(&format!("scontrol update job {job} priority=77"));
    peer.wait("its priority", |event| {
        matches!(event, Kind::Priorities(p) if p.priorities == [77]).then_some(())
    });
    c.run("scontrol update partition=main state=down");
    peer.wait("its new reason", |event| {
        matches!(event, Kind::Reasons(r) if r.reason == "PartitionDown").then_some(())
    });
    assert_eq!(rows(), before);
}
