use spulse_history::Ending;

use super::*;

/// Stamps lines of `@time;type;id;message` as a server two hours east of UTC does.
fn log(text: &str) -> String {
    let stamp = |time| {
        jiff::Timestamp::from_second(time + 7200)
            .unwrap()
            .strftime("%m/%d/%Y %T")
            .to_string()
    };
    let line = |line: &str| {
        line.split_once(';')
            .map(|(time, rest)| format!("{};{}\n", with_times(time, stamp), epochs(rest)))
    };
    text.lines().filter_map(line).collect()
}

fn ended(id: &str, more: &str) -> Imported {
    clean(log(&format!(
        "@70;E;{id};user=ann queue=q ctime=@0 etime=@5 start=@10 end=@70 Exit_status=0 {more}"
    )))
}

#[test]
fn cpus_in_order_of_trust() {
    for (more, cpus, nodes) in [
        ("total_execution_slots=6 exec_host=a/0", 6, 1),
        (
            "exec_vnode=(a:ncpus=4:mem=8gb)+(b:ncpus=2+b2:ncpus=1) exec_host=a/0+b/0",
            7,
            2,
        ),
        ("exec_host=a/0+a/1+b/0 Resource_List.ncpus=1", 3, 2),
        ("exec_host=n1/0-3", 4, 1),
        ("exec_host=a/0-3,7", 5, 1),
        ("exec_host=a/0*8+b/1*8", 16, 2),
        ("exec_host=a/0*0 Resource_List.ncpus=12", 12, 1),
        (
            "Resource_List.nodes=2:ppn=4+big:ppn=8 Resource_List.nodect=3",
            16,
            3,
        ),
    ] {
        assert_eq!(
            ended("1.srv", more).each(|a| (a.cpus, a.nodes)),
            [(cpus, nodes)],
            "{more}"
        );
    }
}

#[test]
fn arrays_quotes_and_usage() {
    assert_eq!(ended("12[3].srv", "").each(Attempt::id), ["12_3"]);
    assert_eq!(ended("12-3.my-srv", "").each(Attempt::id), ["12_3"]);
    assert_eq!(ended("12[].srv", "").attempts(), []);
    let more = r#"account="a b user=x" jobname=k=v Resource_List.nodes=2:gpus=2 resources_used.cput=100:00:00 resources_used.mem=2048kb"#;
    let got = ended("1.srv", more).each(|a| {
        (
            a.account,
            a.user,
            a.name,
            a.milli_gpus,
            a.used.cpu_ms,
            a.used.peak_memory_mib,
        )
    });
    assert_eq!(
        got,
        [(
            "a b user=x",
            "ann",
            "k=v",
            Some(4000),
            Some(360_000_000),
            Some(2)
        )]
    );
}

#[test]
fn reruns_of_pbs_pro_and_of_torque() {
    let start = "@10;S;1.srv;user=ann ctime=@0 start=@10 exec_host=a/0-1\n";
    let rerun = "@40;R;1.srv;user=ann ctime=@0 start=@10 exec_host=a/0-1 end=@40 Exit_status=-11\n";
    let end = "@70;E;1.srv;user=ann ctime=@0 start=@50 exec_host=a/0-1 end=@70 Exit_status=0\n";
    for second_day in [
        [rerun, rerun, end].concat(),
        ["@40;R;1.srv;\n", end].concat(),
    ] {
        let imported =
            import_with(utc(), &[log(start).as_bytes(), log(&second_day).as_bytes()]).unwrap();
        assert_eq!(
            imported.each(|a| (a.state, a.run_seconds(), a.followed)),
            [("REQUEUED", Some(30), true), ("COMPLETED", Some(20), false)]
        );
    }
}

#[test]
fn deleted_and_still_running_jobs() {
    let imported = clean(log(
        "@0;Q;1.srv;queue=route\n@1;Q;1.srv;queue=q\n@2;S;2.srv;ctime=@0 start=@2\n@3;S;3.srv;ctime=@0 start=@3\n@8;D;1.srv;requestor=root@srv\n\
         @9;D;2.srv;requestor=ann@srv\n@9;E;2.srv;ctime=@0 start=@2 end=@9 Exit_status=271\n@9;L;license;floating license hour:0",
    ));
    assert_eq!(
        imported.each(|a| (
            a.state,
            a.submit_time,
            a.run_seconds(),
            a.end_time - T0,
            a.ending
        )),
        [
            ("CANCELLED", Some(T0), None, 8, Ending::Recorded),
            ("CANCELLED", Some(T0), Some(7), 9, Ending::Recorded),
            ("RUNNING", Some(T0), Some(6), 9, Ending::Open)
        ]
    );
}

#[test]
fn a_cut_record_is_rejected() {
    assert_eq!(
        import(log(
            "@9;E;2.srv;ctime=@0 start=@2 end=17723\n@9;E;3.srv;ctime=@0 start=@2 end=@9"
        ))
        .rejected_lines(),
        [1, 2]
    );
}
