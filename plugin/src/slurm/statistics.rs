//! What sdiag shows. The RPC tables are private to one file of slurmctld, so it is asked for them; that takes no scheduler lock.

use spulse_proto::ingest::{Cycles, Exit, Rpc, Statistics};

use super::{
    Controller, Halt,
    api::Answer,
    memory::{array, text},
    sys,
};
use crate::rows::Names;

/// In the order of Slurm's SCHEDULE_EXIT and BF_EXIT constants.
const MAIN_EXITS: [&str; 6] = [
    "end_of_queue",
    "default_queue_depth",
    "sched_max_job_start",
    "licenses",
    "max_rpc_cnt",
    "max_sched_time",
];
const BACKFILL_EXITS: [&str; 6] = [
    "end_of_queue",
    "bf_max_job_start",
    "bf_max_job_test",
    "state_changed",
    "bf_node_space_size",
    "bf_max_time",
];

impl Controller {
    /// Whether this very slurmctld answers. Any other call goes on to a backup if it does not, which logs an error.
    pub fn listening(&self) -> bool {
        // SAFETY: the index is set before any plugin is loaded.
        self.term().is_some() && unsafe { (self.symbols.slurm_ping)(*self.symbols.own_index) } == 0
    }

    pub fn statistics(&self) -> Result<RawStatistics<'_>, Halt> {
        let mut request = sys::stats_info_request_msg_t {
            command_id: sys::STAT_COMMAND_GET,
        };
        // SAFETY: the call and the function that frees its answer belong together.
        let answer = unsafe {
            self.ask(
                |answer| (self.symbols.slurm_get_statistics)(answer, &mut request),
                self.symbols.slurm_free_stats_response_msg,
            )
        }?;
        Ok(RawStatistics {
            controller: self,
            answer,
        })
    }
}

/// slurmctld's answer, in which users are still numbers.
pub struct RawStatistics<'a> {
    controller: &'a Controller,
    answer: Answer<sys::stats_info_response_msg_t>,
}

impl RawStatistics<'_> {
    /// `controller_start_time` tells the aggregator when the counts began again.
    pub fn row(&self, controller_start_time: i64, names: &mut impl Names) -> Statistics {
        let s = &self.answer;
        // SAFETY: each array has as many entries as the answer says, and a message type's name is static.
        let (rpcs_by_type, rpcs_by_user) = unsafe {
            let (types, users) = (s.rpc_type_size, s.rpc_user_size);
            let type_name = |id| text((self.controller.symbols.rpc_name)(id));
            (
                rpcs(
                    array(s.rpc_type_id, types),
                    array(s.rpc_type_cnt, types),
                    array(s.rpc_type_time, types),
                    type_name,
                ),
                rpcs(
                    array(s.rpc_user_id, users),
                    array(s.rpc_user_cnt, users),
                    array(s.rpc_user_time, users),
                    |uid| names.user(uid),
                ),
            )
        };
        #[cfg(slurm_23_11)]
        // SAFETY: as above.
        let (main_exits, backfill_exits) = unsafe {
            (
                array(s.schedule_exit, s.schedule_exit_cnt),
                array(s.bf_exit, s.bf_exit_cnt),
            )
        };
        #[cfg(not(slurm_23_11))]
        let (main_exits, backfill_exits) = (&[], &[]);
        Statistics {
            controller_start_time,
            time: s.req_time,
            since_time: s.req_time_start,
            server_threads: s.server_thread_count,
            agent_queue_size: s.agent_queue_size,
            agents: s.agent_count,
            agent_threads: s.agent_thread_count,
            dbd_queue_size: s.dbd_agent_queue_size,
            main: Some(Cycles {
                count: s.schedule_cycle_counter,
                total_us: s.schedule_cycle_sum as _,
                last_us: s.schedule_cycle_last,
                max_us: s.schedule_cycle_max,
                depth_sum: s.schedule_cycle_depth,
                queue_length: s.schedule_queue_len,
                exits: exits(MAIN_EXITS, main_exits),
                ..Cycles::default()
            }),
            backfill: Some(Cycles {
                count: s.bf_cycle_counter,
                total_us: s.bf_cycle_sum,
                last_us: s.bf_cycle_last,
                max_us: s.bf_cycle_max,
                depth_sum: s.bf_depth_sum,
                queue_length: s.bf_queue_len,
                exits: exits(BACKFILL_EXITS, backfill_exits),
                last_depth: s.bf_last_depth,
                last_tried: s.bf_last_depth_try,
                tried_sum: s.bf_depth_try_sum,
                queue_length_sum: s.bf_queue_len_sum,
                table_size: s.bf_table_size,
                table_size_sum: s.bf_table_size_sum,
                last_time: s.bf_when_last_cycle,
            }),
            backfilled_since_start: s.bf_backfilled_jobs,
            backfilled_since_cycle: s.bf_last_backfilled_jobs,
            backfilled_heterogeneous: s.bf_backfilled_het_jobs,
            rpcs_by_type,
            rpcs_by_user,
        }
    }
}

fn rpcs<Id: Copy>(
    ids: &[Id],
    counts: &[u32],
    times: &[u64],
    mut name: impl FnMut(Id) -> String,
) -> Vec<Rpc> {
    let used = ids
        .iter()
        .zip(counts)
        .zip(times)
        .filter(|&((_, &count), _)| count > 0);
    used.map(|((&id, &count), &total_us)| Rpc {
        name: name(id),
        count,
        total_us,
    })
    .collect()
}

fn exits(reasons: [&str; 6], counts: &[u32]) -> Vec<Exit> {
    reasons
        .into_iter()
        .zip(counts)
        .map(|(reason, &count)| Exit {
            reason: reason.into(),
            count,
        })
        .collect()
}
