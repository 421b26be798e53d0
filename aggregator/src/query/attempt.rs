//! An attempt from the history, as the API shows it.

use spulse_history::{Attempt, EXPORT_COLUMNS, Ending, Source};
use spulse_proto::v1;

pub fn attempt_message(a: Attempt) -> v1::Attempt {
    let seconds = |ms: u64| ms as f64 / 1000.0;
    let waited = a.waited.into_iter().flat_map(|w| {
        [
            ("held", w.held),
            ("dependency", w.dependency),
            ("limit", w.limit),
            ("priority", w.priority),
            ("resources", w.resources),
        ]
    });
    let details = EXPORT_COLUMNS
        .iter()
        .filter(|column| column.label.is_some());
    let details = details.map(|column| {
        let mut text = String::new();
        column.value(&a).spell(&mut text);
        (column.name.to_owned(), text)
    });
    v1::Attempt {
        details: details.collect(),
        cluster: a.cluster.into(),
        id: a.id(),
        raw_id: a
            .raw_id
            .map(u64::from)
            .or(a.array_index.is_none().then_some(a.job_id)),
        name: a.name.into(),
        user: a.user.into(),
        group: a.group.into(),
        account: a.account.into(),
        project: a.project.into(),
        department: a.department.into(),
        partition: a.partition.into(),
        qos: a.qos.into(),
        wckey: a.wckey.into(),
        reservation: a.reservation.into(),
        state: a.state.into(),
        exit_code: a.exit_code.into(),
        exit_signal: a.signal.into(),
        submit_time: a.submit_time.unwrap_or(0),
        eligible_time: a.eligible_time.unwrap_or(0),
        start_time: a.start_time.unwrap_or(0),
        end_time: if a.ending == Ending::Open {
            0
        } else {
            a.end_time
        },
        run_seconds: a.run_seconds().unwrap_or(0) as u64,
        time_limit_seconds: a.time_limit_seconds,
        cpus: a.cpus,
        nodes: a.nodes,
        gpus: a.milli_gpus.map(|milli| f64::from(milli) / 1000.0),
        gpu_type: a.gpu_type.into(),
        memory_mib: a.memory_mib,
        billing: a.billing,
        used_cpu_seconds: a.used.cpu_ms.map(seconds),
        peak_memory_mib: a.used.peak_memory_mib,
        used_gpu_seconds: a.used.gpu_ms.map(seconds),
        backfilled: a.backfilled,
        continues: a.continues,
        followed: a.followed,
        node_list: a.node_list.into(),
        comment: a.comment.into(),
        source: match a.source {
            Source::Controller => "controller".into(),
            Source::Node => "node".into(),
            Source::Import(number) => format!("import {number}"),
        },
        waited_seconds: waited
            .map(|(cause, seconds)| (cause.to_owned(), seconds))
            .collect(),
    }
}
