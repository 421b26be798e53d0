use super::*;

const LINE: &str = "JobId=7 UserId=ann(1001) GroupId=lab(50) Name=job JobState=COMPLETED Partition=cpu TimeLimit=60 StartTime=@10 \
    EndTime=@70 NodeList=n1 NodeCnt=1 ProcCnt=4 WorkDir=/home ReservationName= Tres=cpu=1,mem=2G,node=1,gres/gpu=1 Account=phys \
    QOS=normal WcKey= Cluster=c SubmitTime=@0 EligibleTime=@5 DerivedExitCode=0:0 ExitCode=0:0 \n";

fn with(changes: &[(&str, &str)]) -> String {
    iso(&changes
        .iter()
        .fold(LINE.to_owned(), |line, (from, to)| line.replace(from, to)))
}

#[test]
fn cpus_are_those_held_and_raw_text_moves_nothing() {
    let name = "a b=c JobState=FAILED ProcCnt=9\nmore";
    let imported = clean(with(&[
        ("=job", &format!("={name}")),
        ("/home", "/my dir Account=x"),
    ]));
    assert_eq!(
        imported.each(|a| (a.name, a.state, a.account, a.uid, a.milli_gpus)),
        [(name, "COMPLETED", "phys", Some(1001), Some(1000))]
    );
    assert_eq!(imported.cpu_seconds(), 240);
}

#[test]
fn never_started_requeued_and_array_tasks() {
    let never = clean(with(&[
        ("NodeList=n1 NodeCnt=1", "NodeList=(null) NodeCnt=0"),
        ("Cluster=c", "Cluster=unknown"),
    ]));
    assert_eq!(never.each(|a| (a.start_time, a.cluster)), [(None, "slurm")]);
    let requeued = clean(
        with(&[("COMPLETED", "PENDING")]) + &with(&[("@70", "@99"), ("@10", "@80"), ("@0", "@70")]),
    );
    assert_eq!(
        requeued.each(|a| (a.state, a.continues, a.followed)),
        [("REQUEUED", false, true), ("COMPLETED", true, false)]
    );
    let task = clean(with(&[(" Derived", " ArrayJobId=5 ArrayTaskId=2 Derived")]));
    assert_eq!(task.each(|a| (a.id(), a.raw_id)), [("5_2".into(), Some(7))]);
}

#[test]
fn the_part_after_a_resize_is_keyed_as_in_slurmdbd() {
    let imported = clean(with(&[("COMPLETED", "RESIZING"), ("@70", "@10")]) + &with(&[]));
    assert_eq!(imported.each(|a| a.submit_time), [Some(T0 + 10)]);
    assert_eq!(imported.noted(Note::BeforeResize), 1);
}

#[test]
fn a_half_written_record_is_rejected_wherever_it_stops() {
    let (first, next) = (with(&[]), with(&[("JobId=7", "JobId=8")]));
    for length in 1..next.trim_end().len() {
        let imported = import(first.clone() + &next[..length]);
        assert_eq!(
            (imported.attempts().len(), imported.rejected_lines()),
            (1, vec![2]),
            "{}",
            &next[..length]
        );
    }
}

#[test]
fn old_lines() {
    let oldest = iso(LINE.split(" ReservationName").next().unwrap());
    assert_eq!(clean(oldest).each(|a| (a.submit_time, a.cpus)), [(None, 4)]);
    let gres = clean(with(&[(
        "Tres=cpu=1,mem=2G,node=1,gres/gpu=1",
        "Gres=gpu:k80:2",
    )]));
    assert_eq!(
        gres.each(|a| (a.milli_gpus, a.gpu_type)),
        [(Some(2000), "k80")]
    );
}

#[test]
fn a_record_that_slurm_cut_does_not_take_the_next_with_it() {
    let long = with(&[("/home", &"/d".repeat(500))]);
    let imported = import(
        long[..1023].to_owned()
            + &with(&[("JobId=7", "JobId=8")])
            + "noise\nJobId=9 UserId=a(1) Name=x\n",
    );
    assert_eq!(imported.each(|a| a.job_id), [7, 8]);
    assert_eq!(
        (imported.noted(Note::CutRecord), imported.tally.rejected),
        (1, 2)
    );
}
