use spulse_history::{Condition, Ending};

use super::*;

const HEADER: &str = "JobID|User|Submit|Start|End|State|NCPUS";

fn rows(more_columns: &str, rows: &str) -> String {
    iso(&format!("{HEADER}{more_columns}\n{rows}"))
}

#[test]
fn columns_are_found_by_name_in_any_order_case_and_alias() {
    for text in [
        "ncpus|END|start|Submit|jobid\n4|@70|@10|@0|7\n",
        "JobID|Submit|Start|ElapsedRaw|State|AllocCPUS|\n7|@0|@10|60|COMPLETED|4|\n",
        "JobID^|^Submit^|^Start^|^End^|^AllocTRES\n7^|^@0^|^@10^|^@70^|^cpu=4,node=1\n",
        "JobID,Submit,Start,End,ReqTRES,AllocTRES\n7,@0,@10,@70,billing=1,cpu=1,billing=4,cpu=4,node=1\n",
    ] {
        let imported = clean(iso(text));
        assert_eq!(
            imported.each(|a| (a.job_id, a.submit_time, a.start_time, a.ending)),
            [(7, Some(T0), Some(T0 + 10), Ending::Recorded)],
            "{text}"
        );
        assert_eq!(imported.cpu_seconds(), 240, "{text}");
    }
}

#[test]
fn output_with_no_header_takes_given_columns_or_xdmods() {
    for text in ["7|@0|@10|@70|4\n", "7|@0|@10|@70|4|\n"] {
        let options = Options {
            columns: Some("jobid%20,submit,start,end,ncpus".into()),
            ..utc()
        };
        assert_eq!(
            import_with(options, &[iso(text).as_bytes()])
                .unwrap()
                .cpu_seconds(),
            240
        );
        assert_refused(iso(text), "--columns");
    }
    let new = "7|7|c|p|q|acc|g|5|ann|9|@0|@0|@10|@70|00:01:00|0:0|COMPLETED|2|4|4|1Gn|cpu=4|cpu=4,gres/gpu=2|01:00:00|n[1-2]|a|b\n";
    let old = "7|7|c|p|acc|g|5|ann|9|@0|@0|@10|@70|00:01:00|0:0|COMPLETED|2|4|4|1Gn|gpu:1|cpu=4|01:00:00|n[1-2]|a|b\n";
    let east = |zone_is_chosen| {
        let options = Options {
            zone_is_chosen,
            zone: TimeZone::fixed(jiff::tz::offset(1)),
            ..utc()
        };
        import_with(options, &[iso(new).as_bytes()])
            .unwrap()
            .attempts()[0]
            .submit_time
    };
    assert_eq!((east(false), east(true)), (Some(T0), Some(T0 - 3600)));
    for text in [new, old] {
        let got = clean(iso(text)).each(|a| {
            (
                a.cluster,
                a.account,
                a.user,
                a.name,
                a.milli_gpus,
                a.memory_mib,
                a.time_limit_seconds,
            )
        });
        assert_eq!(
            got,
            [("c", "acc", "ann", "a|b", Some(2000), Some(2048), Some(3600))]
        );
    }
}

#[test]
fn a_file_without_ids_or_times_is_refused_with_the_right_command() {
    assert_refused(
        "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n",
        "no Submit or Start or End column",
    );
    assert_refused("User|Submit|Start|End|NCPUS\n", "sacct -a -L -D -P");
    assert_refused(
        "JobID    JobName  Partition    Account\n-------- ------- ---------- ----------\n",
        "-P",
    );
}

#[test]
fn pipes_stay_in_free_text() {
    let imported = clean(iso(
        "JobName|JobID|Submit|Start|End|NCPUS|Comment|State|WorkDir\nodd|name|7|@0|@10|@70|4|x||y|FAILED|/a|b\n",
    ));
    assert_eq!(
        imported.each(|a| (a.name, a.comment, a.state, a.cpus)),
        [("odd|name", "x||y", "FAILED", 4)]
    );
}

#[test]
fn a_pipe_beside_typed_gpus() {
    let imported = clean(rows(
        "|AllocTRES|JobName",
        "1|u|@0|@0|@9|FAILED|1|gres/gpu:a100=1,gres/gpu=1|a|b\n",
    ));
    assert_eq!(
        imported.each(|a| (a.name, a.milli_gpus)),
        [("a|b", Some(1000))]
    );
}

#[test]
fn a_name_between_two_free_columns_is_told_by_earlier_rows_or_the_row_is_rejected() {
    let imported = import(rows(
        "|JobName|Account|Constraints",
        "1|u|@0|@0|@9|FAILED|1|j|phys|\n2|u|@0|@0|@9|FAILED|1|j|phys|a|b\n3|u|@0|@0|@9|FAILED|1|j|k|phys|a\n4|u|@0|@0|@9|FAILED|1|j|k|l|m\n",
    ));
    assert_eq!(
        imported.each(|a| (a.name, a.account)),
        [("j", "phys"), ("j", "phys"), ("j|k", "phys")]
    );
    assert_eq!(imported.rejected_lines(), [5]);
}

#[test]
fn line_breaks_stay_in_free_text() {
    let last = clean(rows(
        "|JobName",
        "1|u|@0|@0|@9|FAILED|1|two\nlines\n2|u|@0|@0|@9|FAILED|1|one\n",
    ));
    assert_eq!(last.each(|a| a.name), ["two\nlines", "one"]);
    let middle = clean(rows(
        "|Comment|SubmitLine|Account",
        "1|u|@0|@0|@9|FAILED|1|a\nb|sbatch --wrap x\ny\nz|phys\n",
    ));
    assert_eq!(middle.each(|a| (a.comment, a.account)), [("a\nb", "phys")]);
    let first = clean(iso(
        "JobName|JobID|Submit|Start|End|NCPUS\ntwo\nlines|1|@0|@0|@9|1\n",
    ));
    assert_eq!(first.each(|a| a.name), ["two\nlines"]);
}

#[test]
fn a_spreadsheets_quotes_may_span_lines_and_spaces_around_a_name_are_no_part_of_it() {
    let row = |id, name| format!("{id},@0,@0,@9,\"cpu=4,mem=4G\",{name}\n");
    let rows = [
        row(1, "\"a,\nb\nc\""),
        row(2, " d "),
        "3,@0,@0,@9,cpu=4,\"open\n".into(),
        row(4, "e"),
    ];
    let imported = clean(iso(&format!(
        "JobID,Submit,Start,End,AllocTRES,JobName\n{}",
        rows.concat()
    )));
    assert_eq!(imported.each(|a| a.name), ["a,\nb\nc", "d", "\"open", "e"]);
}

#[test]
fn a_short_line_does_not_swallow_a_good_one() {
    let imported = import(iso(
        "JobID|JobName|Submit|Start|End|NCPUS\n1|cut\n2|ok|@0|@0|@9|1\n3|cut|@0\n4|cut\n5|ok|@0|@0|@9|1\n6",
    ));
    assert_eq!(
        imported.each(|a| (a.job_id, a.name)),
        [(2, "ok"), (5, "ok")]
    );
    assert_eq!(imported.rejected_lines(), [2, 4, 5, 7]);
}

#[test]
fn ids_of_steps_tasks_and_components() {
    let imported = import(rows(
        "|JobIDRaw",
        "12_3|u|@0|@0|@9|FAILED|1|15\n12_3.batch||@0|@0|@9|FAILED|1|15.batch\n12_[4-8:2,11%2]|u|@0|None|@5|CANCELLED by 3|1|12\n\
         20+1|u|@0|@0|@9|FAILED|1|22\n30_[1,3,5...]|u|@0|None|@5|CANCELLED|1|30\n",
    ));
    assert_eq!(
        imported.each(Attempt::id),
        ["12_3", "12_4", "12_6", "12_8", "12_11", "21+1"]
    );
    assert_eq!(imported.attempts()[0].raw_id, Some(15));
    assert!(
        imported.tally.rejects[0]
            .reason
            .contains("SLURM_BITSTR_LEN")
    );
}

#[test]
fn jobs_that_never_started_and_jobs_that_never_ended() {
    let imported = clean(rows(
        "|Elapsed|NodeList",
        "1|u|@0|None|@5|CANCELLED by 1|4|00:00:00|None assigned\n2|u|@0|@5|@5|CANCELLED|4|00:00:00|None assigned\n\
         3|u|@0|@5|@5|FAILED|4|00:00:00|n1\n4|u|@0|Unknown|Unknown|PENDING|4|00:00:00|None assigned\n\
         5|u|@0|@5|Unknown|RUNNING|4|00:00:20|n1\n6|u|@0|@5|Unknown|NEW_STATE|4|00:00:30|n1\n",
    ));
    use Ending::{Open, Recorded};
    assert_eq!(
        imported.each(|a| (a.state, a.run_seconds(), a.ending)),
        [
            ("CANCELLED", None, Recorded),
            ("CANCELLED", None, Recorded),
            ("FAILED", Some(0), Recorded),
            ("PENDING", None, Open),
            ("RUNNING", Some(20), Open),
            ("NEW_STATE", Some(30), Recorded),
        ]
    );
}

#[test]
fn a_job_with_several_attempts_is_submitted_once_and_ends_once() {
    let text = "1|u|@0|@0|@9|REQUEUED|1\n2|u|@1|@1|@9|NODE_FAIL|1\n3|u|@2|@2|@9|COMPLETED|1\n1|u|@9|@20|@30|RESIZING|2\n\
                2|u|@9|@20|@30|COMPLETED|1\n3|u|@15|None|@30|CANCELLED|1\n1|u|@30|@30|@40|COMPLETED|1\n1|u|@90000000|@90000000|@90000001|FAILED|1\n";
    let (first, middle, last, only) = ((false, true), (true, true), (true, false), (false, false));
    let imported = clean(rows("", text));
    assert_eq!(
        imported.each(|a| (a.continues, a.followed)),
        [first, middle, last, only, first, last, first, last]
    );
    assert_eq!(imported.tally.attempts, 8);
    let reversed = clean(rows("", &text.lines().rev().collect::<Vec<_>>().join("\n")));
    assert_eq!(reversed.attempts(), imported.attempts());
}

#[test]
fn the_time_before_a_resize_counts_once() {
    let both = clean(rows(
        "|ElapsedRaw",
        "1|u|@0|@10|@30|RESIZING|2|20\n1|u|@30|@10|@70|COMPLETED|1|60\n",
    ));
    assert_eq!(
        (both.cpu_seconds(), both.noted(Note::NegativeWait)),
        (80, 0)
    );
    let alone = clean(rows(
        "|ReqTRES|AllocTRES",
        "1|u|@30|@10|@70|COMPLETED|1|node=2|node=1\n",
    ));
    assert_eq!(
        alone.each(|a| (a.key(), a.continues)),
        [(both.attempts()[1].key(), true)]
    );
}

#[test]
fn the_repeated_autumn_hour_is_read_to_agree_with_elapsed() {
    let text = "JobID|Submit|Start|End|Elapsed|NCPUS\n\
                1|2026-10-25T01:00:00|2026-10-25T01:30:00|2026-10-25T02:30:00|01:00:00|1\n\
                2|2026-10-25T01:00:00|2026-10-25T01:30:00|2026-10-25T02:30:00|02:00:00|1\n\
                3|2026-10-25T02:40:00|2026-10-25T02:10:00|2026-10-25T02:20:00|00:10:00|1\n\
                4|1792886400|2026-10-25T02:10:00+0100|2026-10-25T01:20:00Z|00:10:00|1\n";
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let imported = import_with(Options { zone, ..utc() }, &[text.as_bytes()]).unwrap();
    let got = imported.each(|a| {
        (
            a.start_time.unwrap() - a.submit_time.unwrap(),
            a.end_time - a.start_time.unwrap(),
            a.suspended_seconds,
        )
    });
    assert_eq!(
        got,
        [
            (1800, 3600, 0),
            (1800, 7200, 0),
            (1800, 600, 0),
            (4200, 600, 0)
        ]
    );
}

#[test]
fn suspended_time_is_left_out_and_negative_times_are_counted() {
    let imported = clean(rows(
        "|Elapsed",
        "1|u|@0|@0|@100|COMPLETED|2|00:00:40\n2|u|@50|@40|@30|FAILED|2|00:00:00\n",
    ));
    assert_eq!(imported.cpu_seconds(), 80);
    assert_eq!(
        (
            imported.noted(Note::NegativeWait),
            imported.noted(Note::NegativeDuration)
        ),
        (1, 1)
    );
}

#[test]
fn counts_memory_limits_and_gpus() {
    let row = |rest: &str| {
        clean(rows(
            "|NNodes|ReqMem|Timelimit|AllocTRES",
            &format!("1|u|@0|@0|@9|FAILED|{rest}"),
        ))
        .attempts()[0]
    };
    assert_eq!(row("1.50K|2|||").cpus, 1536);
    assert_eq!(row("1.50K|2|||cpu=1540").cpus, 1540);
    for (request, mib) in [
        ("2800Mc", Some(11_200)),
        ("250Gn", Some(512_000)),
        ("8G", Some(8192)),
        ("2147486648Mn", Some(12_000)),
        ("0n", None),
    ] {
        assert_eq!(
            row(&format!("4|2|{request}||")).memory_mib,
            mib,
            "{request}"
        );
    }
    for (limit, seconds) in [
        ("1-00:00:00", Some(86_400)),
        ("30:00", Some(1800)),
        ("UNLIMITED", None),
        ("Partition_Limit", None),
    ] {
        assert_eq!(row(&format!("4|2||{limit}|")).time_limit_seconds, seconds);
    }
    for (tres, gpus, types) in [
        ("gres/gpu:a100=2,gres/gpu=2", 2000, "a100"),
        ("gres/gpu:a100=2,gres/gpu:1g.5gb=1", 3000, "a100,1g.5gb"),
        ("cpu=4,gres/gpumem=8G,gres/gpuutil=50", 0, ""),
    ] {
        let attempt = row(&format!("4|2|||{tres}"));
        assert_eq!((attempt.milli_gpus, attempt.gpu_type), (Some(gpus), types));
    }
}

#[test]
fn usage_comes_from_steps_and_only_overlapping_steps_add_memory() {
    let imported = clean(rows(
        "|TotalCPU|MaxRSS|TRESUsageInTot",
        "1|u|@0|@0|@90|COMPLETED|4|01:00.500||\n1.batch||@0|@0|@90|COMPLETED|4|00:00.500|10M|\n\
         1.0||@0|@0|@40|COMPLETED|4|00:30|100M|cpu=00:00:30,mem=400M\n1.1||@40|@40|@90|COMPLETED|4|00:30|300M|\n\
         2|u|@0|@0|@90|COMPLETED|4|00:00:00||\n2.batch||@0|@0|@90|COMPLETED|4|00:00:00||\n",
    ));
    assert_eq!(
        imported.each(|a| (a.used.cpu_ms, a.used.peak_memory_mib)),
        [(Some(60_500), Some(410)), (None, None)]
    );
}

#[test]
fn a_failed_node_is_read_if_sacct_gave_one() {
    for column in ["|FailedNode", "|failed_node%20"] {
        let imported = clean(rows(
            column,
            "1|u|@0|@0|@90|NODE_FAIL|4|c7\n1.batch||@0|@0|@90|CANCELLED|4|\n2|u|@0|@0|@90|FAILED|4|\n",
        ));
        assert_eq!(imported.each(|a| a.failed_node), ["c7", ""], "{column}");
    }
}

#[test]
fn a_log_with_no_cluster_belongs_to_the_only_one_known() {
    let text = rows("", "1|u|@0|@0|@9|FAILED|1\n");
    let with = |known: &[&str], cluster: Option<&str>| {
        let options = Options {
            known_clusters: known.iter().map(|&name| name.into()).collect(),
            cluster: cluster.map(Into::into),
            ..utc()
        };
        import_with(options, &[text.as_bytes()]).map(|imported| imported.attempts()[0].cluster)
    };
    assert_eq!(
        (
            with(&[], None),
            with(&["a"], None),
            with(&["a", "b"], Some("c"))
        ),
        (Ok("slurm"), Ok("a"), Ok("c"))
    );
    assert!(with(&["a", "b"], None).unwrap_err().contains("--cluster"));
}

#[test]
fn events_give_capacity_and_outages() {
    let imported = clean(iso(
        "Cluster|NodeName|TimeStart|TimeEnd|State|TRES|Reason\nc||@0|Unknown||cpu=128,gres/gpu=4|Cluster Registered TRES\n\
         c|n1|@10|@20|DOWN*|cpu=64|Not responding\nc|n1|@30|@40|MAINT|cpu=64|a|b\nc|n2|@30|@40|IDLE~|cpu=64|Powered down\n\
         c|n2|@50|@60|DOWN~|cpu=64|ResumeTimeout reached\n",
    ));
    let got: Vec<_> = imported
        .intervals
        .iter()
        .map(|i| {
            (
                i.node.as_str(),
                i.condition,
                i.start_time - T0,
                i.cpus,
                i.gpus,
            )
        })
        .collect();
    use Condition::*;
    assert_eq!(
        got,
        [
            ("", Installed, 0, 128.0, 4.0),
            ("n1", Down, 10, 64.0, 0.0),
            ("n1", Maintenance, 30, 64.0, 0.0),
            ("n2", PoweredDown, 30, 64.0, 0.0),
            ("n2", Down, 50, 64.0, 0.0)
        ]
    );
    assert_refused(
        "Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User\n",
        "format=Cluster",
    );
}

#[test]
fn a_header_in_a_name_costs_no_job() {
    let name = "x\nJobID|Submit|Start|End|NCPUS\nJobID|NCPUS|Submit|Start|End|JobName";
    let text = format!(
        "1|u|@0|@0|@9|FAILED|1|{name}\n2|v|@0|@0|@9|FAILED|2|{name}\n3|w|@0|@0|@9|FAILED|3|y\n"
    );
    assert_eq!(
        clean(rows("|JobName", &text)).each(|a| (a.user, a.cpus)),
        [("u", 1), ("v", 2), ("w", 3)]
    );
}

#[test]
fn a_cluster_is_not_guessed_beside_a_stored_one() {
    let import = |stored: &str, cluster: Option<&str>| {
        let options = Options {
            stored_clusters: vec![stored.into()],
            cluster: cluster.map(String::from),
            ..utc()
        };
        import_with(options, &[rows("", "1|u|@0|@0|@9|FAILED|1\n").as_bytes()])
            .map(|i| i.attempts()[0].cluster)
    };
    assert!(
        import("c", None)
            .unwrap_err()
            .contains("--cluster whether it is c")
    );
    assert_eq!(
        [import("c", Some("c")), import("slurm", None)],
        [Ok("c"), Ok("slurm")]
    );
}

#[test]
fn a_running_job_ends_where_the_file_stops_vouching_for_it() {
    let timed = rows(
        "|ElapsedRaw",
        "1|u|@0|@0|Unknown|RUNNING|1|20\n2|u|@0|@0|@90|FAILED|1|90\n",
    );
    let untimed = rows("", "1|u|@0|@0|Unknown|RUNNING|1\n2|u|@0|@0|@90|FAILED|1\n");
    let runaway = rows("|ElapsedRaw", "1|u|@0|@0|Unknown|RUNNING|1|9000000\n");
    assert_eq!(
        [&runaway, &timed].map(|text| clean(text).noted(Note::Runaway)),
        [1, 0]
    );
    assert_eq!(
        [timed, untimed].map(|text| clean(text).attempts()[0].run_seconds()),
        [Some(20), Some(90)]
    );
}
