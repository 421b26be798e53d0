use super::*;

/// A record with some fields, numbered from 1, changed.
fn record(changes: &[(usize, &str)]) -> String {
    let mut fields = vec!["0"; 45];
    let usual = [
        (1, "all.q"),
        (2, "n1"),
        (3, "lab"),
        (4, "ann"),
        (5, "job"),
        (6, "7"),
        (7, "sge"),
        (9, "@0"),
        (10, "@10"),
        (11, "@70"),
        (32, "NONE"),
        (33, "physics"),
        (34, "smp"),
        (35, "4"),
        (37, "100.5"),
        (40, "NONE"),
        (41, "0.000000"),
        (42, "NONE"),
        (43, "1048576.000000"),
    ];
    for &(number, value) in usual.iter().chain(changes) {
        fields[number - 1] = value;
    }
    epochs(&fields.join(":")) + "\n"
}

#[test]
fn colons_in_the_name_and_the_category_shift_nothing() {
    let category = "-u ann -l h_rt=1:00:00,h_vmem=2G,gpu=1 -binding linear:1";
    let imported = clean(format!(
        "# Version: 8.1.9\n{}",
        record(&[(5, "a:b:0001:c"), (40, category), (36, "3")])
    ));
    let attempt = imported.attempts()[0];
    assert_eq!(
        (
            attempt.name,
            attempt.id(),
            attempt.project,
            attempt.department
        ),
        ("a:b:0001:c", "7_3".into(), "", "physics")
    );
    assert_eq!(
        (
            attempt.time_limit_seconds,
            attempt.memory_mib,
            attempt.milli_gpus
        ),
        (Some(3600), Some(8192), Some(1000))
    );
    assert_eq!(
        (
            attempt.used.cpu_ms,
            attempt.used.peak_memory_mib,
            imported.cpu_seconds()
        ),
        (Some(100_500), Some(1), 240)
    );
}

#[test]
fn times_are_told_by_size() {
    let univa = record(&[
        (9, "1772323200123"),
        (10, "1772323210999"),
        (11, "1772323270000"),
    ]);
    let json = r#"{"job_number":7,"task_number":0,"submission_time":1772323200000001,"start_time":1772323210000000,"end_time":1772323270500000,"slots":4,"job_name":"a\"b","usage":{"eusage":{"cpu":100.5}}}"#;
    for text in [&univa, json] {
        let got = clean(text).each(|a| (a.submit_time, a.start_time, a.end_time, a.used.cpu_ms));
        assert_eq!(got, [(Some(T0), Some(T0 + 10), T0 + 70, Some(100_500))]);
    }
}

#[test]
fn failed_starts_are_not_attempts_and_success_needs_two_zeros() {
    let failed_start = record(&[(10, "0"), (11, "0"), (12, "26")]);
    let others = [
        record(&[]),
        record(&[(6, "8"), (13, "1")]),
        record(&[(6, "9"), (12, "100")]),
        record(&[(6, "10"), (12, "37"), (13, "137"), (40, "-l h_rt=60")]),
        record(&[(6, "11"), (12, "25"), (13, "99")]),
    ];
    let imported = clean(failed_start.repeat(3) + &others.concat());
    assert_eq!(
        imported.each(|a| a.state),
        ["COMPLETED", "FAILED", "FAILED", "TIMEOUT", "REQUEUED"]
    );
    assert_eq!(
        (imported.noted(Note::FailedStart), imported.cpu_seconds()),
        (3, 1200)
    );
}

#[test]
fn parallel_tasks_add_cpu_time_and_no_slots() {
    let imported = clean(record(&[(9, "0"), (2, "n2"), (42, "1.n2")]) + &record(&[]));
    assert_eq!(
        imported.each(|a| (a.used.cpu_ms, a.used.peak_memory_mib)),
        [(Some(201_000), Some(2))]
    );
    assert_eq!(imported.cpu_seconds(), 240);
}

#[test]
fn a_cut_line_and_the_reporting_file_are_not_read_as_jobs() {
    assert_eq!(
        import(record(&[]) + &record(&[(6, "8")])[..90]).rejected_lines(),
        [2]
    );
    assert_refused(format!("{T0}:acct:{}", record(&[])), "not recognised");
}
