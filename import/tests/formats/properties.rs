use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const COLUMNS: [&str; 9] = [
    "JobID", "JobName", "User", "Submit", "Start", "End", "State", "NCPUS", "ExitCode",
];

const LOGS: [&str; 6] = [
    "JobID|JobName|Submit|Start|End|Elapsed|State|NCPUS|ReqMem|AllocTRES|MaxRSS|Comment\n1_[2-9:2]|j|@0|@1|@9|00:08|FAILED|4|2Gc|cpu=4|1K|c\n",
    "NodeName|TimeStart|TimeEnd|State|TRES\nn|@0|@9|DOWN|cpu=4\n",
    "JobId=7 UserId=a(1) GroupId=b(2) Name=j JobState=FAILED TimeLimit=6 StartTime=@1 EndTime=@9 NodeList=n NodeCnt=1 ProcCnt=4 WorkDir=/\n",
    "q:n:g:u:j:7:a:0:@0:@1:@9:0:0:0:0:0:0:0:0:0:0:0:0:0:0:0:0:0:0:0:0:p:d:pe:4:0:1.5:0:0:-l h_rt=9,h_vmem=1G:0:NONE:9:0:0\n",
    "03/01/2026 00:00:09;E;7[1].s;user=u ctime=@0 start=@1 end=@9 exec_host=a/0-3+b/0*2 Resource_List.nodes=2:ppn=2 Exit_status=0\n",
    "1 @0 10 60 4 30 10 4 600 20 1 3 2 9 1 -1 -1 -1\n",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, cases: 150, ..Default::default() })]

    #[test]
    fn any_name_in_any_order_of_columns_comes_back(
        order in Just((0..COLUMNS.len()).collect::<Vec<_>>()).prop_shuffle(),
        jobs in prop::collection::vec(("[a-z][a-z0-9|\" =é]{0,12}|[a-z ]{0,4}[a-z](\n[a-z]{1,4}){1,2}", 0..9999_i64, 1..999_u32), 1..8),
    ) {
        let line = |fields: &[String]| order.iter().map(|&at| fields[at].as_str()).collect::<Vec<_>>().join("|") + "\n";
        let mut text = line(&COLUMNS.map(String::from));
        for (id, (name, seconds, cpus)) in jobs.iter().enumerate() {
            text += &line(&[id.to_string(), name.clone(), "ann".into(), iso("@0"), iso("@0"), iso(&format!("@{seconds}")), "FAILED".into(), cpus.to_string(), "1:0".into()]);
        }
        let imported = import(&text);
        prop_assert_eq!(&imported.tally.rejects, &[], "{}", text);
        let jobs: Vec<_> = jobs.into_iter().map(|(name, seconds, cpus)| (name.trim().to_owned(), seconds, cpus)).collect();
        prop_assert_eq!(imported.each(|a| (a.name.to_owned(), a.run_seconds().unwrap(), a.cpus)), jobs, "{}", text);
    }

    #[test]
    fn a_damaged_record_never_costs_the_good_one_before_it(
        log in prop::sample::select(&LOGS[..]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[-|:;=,.\" \n\\[é]|99999|9{19}|e300"), 1..4),
    ) {
        let good = epochs(log);
        let mut damaged: Vec<char> = good.lines().last().unwrap().chars().collect();
        for (at, removed, inserted) in damage {
            let at = at.index(damaged.len());
            damaged.splice(at..damaged.len().min(at + removed), inserted.chars());
        }
        let (before, after) = (clean(&good), import(good.clone() + &String::from_iter(damaged)));
        prop_assert!(before.merged.keys().all(|key| after.merged.contains_key(key)));
        prop_assert!(after.intervals.len() >= before.intervals.len());
    }
}
