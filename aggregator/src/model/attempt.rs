//! A live job as the history records it.

use spulse_history::{Attempt, Ending, Source};

use super::{Job, Node, gpu, gpus};

impl Job {
    /// Shows `look` the current attempt as it stands at `time`. For a pending array it is the first task's attempt, and
    /// those of the rest of [`Job::task_set`] differ only in their index.
    ///
    /// `node` looks up a node, which tells what part of a GPU a shard or an MPS share is.
    pub fn with_attempt<'a, T>(
        &self,
        cluster: &str,
        (time, state, ending): (i64, &str, Ending),
        node: impl Fn(&str) -> Option<&'a Node>,
        look: impl FnOnce(&Attempt) -> T,
    ) -> T {
        let (row, owner, request) = (&self.row, &self.owner, &self.request);
        let held = row.allocation.as_deref().filter(|_| self.has_started());
        let resized_at = Some(self.progress.resized_at).filter(|time| *time > 0);
        let start_time = held.map(|_| resized_at.unwrap_or(row.start_time));
        let gres = held.map_or(&request.gres, |held| &held.gres);
        let shared = held.map_or(0, |_| self.shared_milli_gpus(&node));
        let mut types: Vec<&str> = gres
            .iter()
            .filter(|gres| gres.name == "gpu" || gpu::is_share(&gres.name))
            .filter(|gres| gres.count > 0 && !gres.r#type.is_empty())
            .map(|gres| &*gres.r#type)
            .collect();
        if types.is_empty()
            && let Some(host) = held.and(self.node_with_shared_gpus(&node))
        {
            let installed = host.row.gres.iter().find(|gres| gres.name == "gpu");
            types.extend(installed.map(|gres| &*gres.r#type));
        }
        types.sort_unstable();
        types.dedup();
        let (exit_code, signal) = if ending == Ending::Recorded {
            self.exit()
        } else {
            (0, 0)
        };
        let (name, comment) = (
            String::from_utf8_lossy(&row.name),
            String::from_utf8_lossy(&request.comment),
        );
        let attempt = Attempt {
            cluster,
            job_id: if row.array_job_id != 0 {
                row.array_job_id
            } else {
                row.job_id
            }
            .into(),
            array_index: row.array_task_id.or_else(|| self.first_task()),
            het_offset: (row.het_job_id != 0).then_some(row.het_job_offset),
            raw_id: row.array_task_id.map(|_| row.job_id),
            submit_time: Some(resized_at.unwrap_or(row.submit_time)),
            eligible_time: resized_at
                .or(Some(row.eligible_time))
                .filter(|eligible| (1..=time).contains(eligible)),
            start_time,
            end_time: time,
            ending,
            suspended_seconds: start_time.map_or(0, |start| {
                (time - start - self.attempt_seconds(time) as i64).clamp(0, u32::MAX.into()) as u32
            }),
            time_limit_seconds: request
                .time_limit_minutes
                .map(|minutes| minutes.saturating_mul(60)),
            state,
            exit_code: exit_code.into(),
            signal,
            continues: row.restart_count > 0 || resized_at.is_some(),
            backfilled: held.map(|_| row.backfilled),
            cpus: held.map_or(request.cpus, |held| held.cpus),
            nodes: held.map_or(request.nodes, |held| held.nodes),
            milli_gpus: Some(gpus(gres).saturating_mul(1000).saturating_add(shared)),
            memory_mib: Some(self.memory_mib).filter(|mib| *mib > 0),
            billing: held.map(|held| held.billing.try_into().unwrap_or(u32::MAX)),
            partition: &owner.partition,
            qos: &owner.qos,
            account: &owner.account,
            group: &owner.group,
            user: &owner.user,
            uid: Some(owner.uid),
            wckey: &owner.wckey,
            reservation: &owner.reservation,
            gpu_type: &types.join(","),
            name: &name,
            comment: &comment,
            node_list: held.map_or("", |held| &held.node_list),
            failed_node: held.map_or("", |held| &held.failed_node),
            waited: self.waited(time),
            source: Source::Controller,
            ..Attempt::default()
        };
        look(&attempt)
    }
}
