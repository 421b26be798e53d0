use super::*;

const JOBS: &str = "1 100 10 60.0 4 30.5 1024 4 600 2048 1 3 2 9 1 -1 -1 -1\n\
                    2 200 -1 50 -1 -1 -1 2 -1 -1 -1 3 2 -1 -1 -1 -1 -1 7\n\
                    3 300 20 -1 -1 -1 -1 8 -1 -1 5 4 2 -1 2 -1 -1 -1\n\
                    1 100 10 30 4 -1 -1 4 -1 -1 2 3 2 9 1 -1 -1 -1\n";

#[test]
fn minus_one_is_unknown_and_the_header_gives_time_names_and_capacity() {
    let imported = clean(format!(
        "; Computer: Big One\n; UnixStartTime: {T0}\n; MaxProcs: 64\n; Queue: 1 batch\n;\n{JOBS}"
    ));
    assert_eq!(
        imported.each(|a| (
            a.state,
            a.submit_time.map(|time| time - T0),
            a.run_seconds(),
            a.cpus,
            a.partition
        )),
        [
            ("COMPLETED", Some(100), Some(60), 4, "batch"),
            ("", None, Some(50), 2, ""),
            ("CANCELLED", Some(300), None, 8, "2")
        ]
    );
    let first = imported.attempts()[0];
    assert_eq!(
        (
            first.cluster,
            first.used.cpu_ms,
            first.used.peak_memory_mib,
            first.memory_mib
        ),
        ("Big One", Some(122_000), Some(4), Some(8))
    );
    let capacity: Vec<_> = imported
        .intervals
        .iter()
        .map(|i| (i.start_time - T0, i.end_time - T0, i.cpus))
        .collect();
    assert_eq!(capacity, [(100, 320, 64.0)]);
}

#[test]
fn submit_times_are_epochs_or_need_a_start() {
    let job = epochs("1 @0 10 60 4 -1 -1 4 -1 -1 1 3 2 9 1 -1 -1 -1\n");
    assert_eq!(clean(job).each(|a| a.start_time), [Some(T0 + 10)]);
    assert_refused(JOBS, "UnixStartTime");
}
