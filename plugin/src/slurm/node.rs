//! Reading node records.

use std::{ffi::c_int, ptr};

use super::{
    Controller, Halt, Lock, Trail,
    lock::Levels,
    memory::{array, bitmap, bytes},
    sys::{self, READ_LOCK},
};
use crate::rows::{NodeNumbers, NodeTexts, RawGres, RawNode, fingerprint, set_bits};

/// What a [`Lock`] on the nodes guards. It covers their configuration and partitions too.
pub struct Nodes;

/// The record, its name, features and partitions, and its first GRES.
pub type NodeTrail = Trail<9>;

impl Controller {
    pub fn lock_nodes(&self) -> Result<Lock<'_, Nodes>, Halt> {
        let levels = sys::slurmctld_lock_t {
            conf: READ_LOCK,
            node: READ_LOCK,
            part: READ_LOCK,
            ..Default::default()
        };
        self.lock(Levels::Scheduler(levels))
    }

    /// Slurm's hint of when a node last changed, in whole seconds.
    pub fn last_node_update(&self) -> i64 {
        // SAFETY: a plain read of a word.
        unsafe { self.symbols.last_node_update.read_volatile() }
    }

    /// The first node at or after `index`, and its index. Deleted nodes leave holes in the table.
    ///
    /// # Safety
    /// The node lock must be held for as long as the result is used.
    pub(super) unsafe fn node_from(
        &self,
        index: usize,
    ) -> Option<(usize, *const sys::node_record_t)> {
        let mut index = index as c_int;
        // SAFETY: passed on to the caller.
        let node = unsafe { (self.symbols.next_node)(&mut index) };
        (!node.is_null()).then_some((index as usize, node))
    }

    /// # Safety
    /// As for [`Self::node_from`].
    pub(super) unsafe fn node_at<'a>(&self, index: usize) -> Option<&'a sys::node_record_t> {
        // SAFETY: passed on to the caller.
        unsafe {
            self.node_from(index)
                .filter(|&(found, _)| found == index)?
                .1
                .as_ref()
        }
    }
}

pub fn prefetch<'a>(trails: impl Iterator<Item = &'a NodeTrail> + Clone) {
    Trail::prefetch(
        trails,
        [
            size_of::<sys::node_record_t>(),
            16,
            16,
            16,
            16,
            96,
            32,
            size_of::<sys::gres_node_state_t>(),
            24,
        ],
    );
}

impl Lock<'_, Nodes> {
    /// Changes when a reconfiguration may have moved nodes to other indexes.
    pub fn generation(&self) -> i64 {
        // SAFETY: the configuration lock is held.
        unsafe { (*self.controller.symbols.conf).last_update }
    }

    /// Copies the first node at or after `index`, reusing the buffers of `raw`, and returns its index.
    pub fn read(
        &self,
        index: usize,
        raw: &mut RawNode,
    ) -> Result<Option<(usize, NodeTrail)>, Halt> {
        let controller = self.controller;
        // SAFETY: the locks that are held guard the node and all that it points to.
        unsafe {
            let Some((index, node)) = controller
                .node_from(index)
                .map(|(index, node)| (index, &*node))
            else {
                return Ok(None);
            };
            // sinfo shows what is configured, and the node's own fields are what it reported.
            let configured = controller.sized(node.config_ptr)?;
            let partitions = array(
                node.part_pptr.cast::<*const sys::part_record_t>(),
                node.part_cnt,
            );
            raw.numbers = NodeNumbers {
                memory_mib: configured.map_or(node.real_memory, |config| config.real_memory),
                free_memory_mib: node.free_mem,
                reason_time: node.reason_time,
                boot_time: node.boot_time,
                last_busy_time: node.last_busy,
                state: node.node_state,
                scratch_mib: configured.map_or(node.tmp_disk, |config| config.tmp_disk),
                cpu_load: node.cpu_load,
                reason_uid: node.reason_uid,
                cpus: configured.map_or(node.cpus, |config| config.cpus),
                effective_cpus: node.cpus_efctv,
                gres_summary: 0,
            };
            let texts = NodeTexts {
                name: bytes(node.name),
                active_features: bytes(node.features_act),
                available_features: bytes(node.features),
                reason: bytes(node.reason),
            };
            texts.pack_into(&mut raw.texts);
            raw.partitions.clear();
            for partition in partitions.iter().filter_map(|pointer| pointer.as_ref()) {
                raw.partitions.push(bytes(partition.name));
            }
            let parts = [
                node.name,
                node.features_act,
                node.features,
                node.part_pptr.cast(),
                node.gres_list.cast(),
            ];
            let mut trail = Trail([ptr::from_ref(node).addr(), 0, 0, 0, 0, 0, 0, 0, 0]);
            trail.0[1..6].copy_from_slice(&parts.map(|part| part.addr()));
            raw.gres.clear();
            self.each_gres(node, |gres, counts| {
                let devices = bitmap(counts.gres_bit_alloc);
                let sizes = (
                    counts.gres_cnt_avail,
                    counts.gres_cnt_alloc,
                    counts.type_cnt,
                    counts.topo_cnt,
                );
                raw.numbers.gres_summary =
                    fingerprint((raw.numbers.gres_summary, gres.plugin_id, sizes, devices));
                if trail.0[6] == 0 {
                    trail.0[6..].copy_from_slice(&[
                        ptr::from_ref(gres).addr(),
                        gres.gres_data.addr(),
                        counts.gres_bit_alloc.addr(),
                    ]);
                }
            })?;
            Ok(Some((index, trail)))
        }
    }

    /// Adds the GRES entries, for which [`Self::read`] leaves only a summary.
    pub fn read_gres(&self, index: usize, raw: &mut RawNode) -> Result<(), Halt> {
        // SAFETY: the node lock is held.
        unsafe {
            let Some(node) = self.controller.node_at(index) else {
                return Ok(());
            };
            self.each_gres(node, |gres, counts| {
                copy_gres(bytes(gres.gres_name), counts, raw)
            })
        }
    }

    fn each_gres(
        &self,
        node: &sys::node_record_t,
        mut visit: impl FnMut(&sys::gres_state_t, &sys::gres_node_state_t),
    ) -> Result<(), Halt> {
        // SAFETY: the node lock is held, and each entry of a node's list has a node's counts as its data.
        unsafe {
            self.controller
                .each(node.gres_list, |gres: &sys::gres_state_t| {
                    self.controller
                        .sized(gres.gres_data.cast())?
                        .into_iter()
                        .for_each(|counts| visit(gres, counts));
                    Ok(())
                })
        }
    }
}

/// One entry for each type, and one for whatever has no type.
///
/// # Safety
/// The node lock must be held.
unsafe fn copy_gres(name: &[u8], counts: &sys::gres_node_state_t, raw: &mut RawNode) {
    let mut push = |kind: &[u8], total: u64, used: u64| {
        if total > 0 {
            raw.gres.push(RawGres {
                name: name.into(),
                r#type: kind.into(),
                total,
                used: if counts.no_consume { 0 } else { used },
            });
        }
    };
    let (mut total_left, mut used_left) = (counts.gres_cnt_avail, counts.gres_cnt_alloc);
    // SAFETY: each array has type_cnt entries.
    unsafe {
        let types = counts.type_cnt;
        let numbers = array(counts.type_cnt_avail, types)
            .iter()
            .zip(array(counts.type_cnt_alloc, types));
        let kinds = array(counts.type_name, types)
            .iter()
            .zip(array(counts.type_id, types));
        for ((&kind, &id), (&total, &counted)) in kinds.zip(numbers) {
            let used = devices_in_use(counts, id).unwrap_or(counted).min(used_left);
            push(bytes(kind), total, used);
            (total_left, used_left) = (total_left.saturating_sub(total), used_left - used);
        }
    }
    push(b"", total_left, used_left);
}

/// For a GRES of whole devices. Slurm's own count for a type is too high after a restart, and sinfo avoids it too.
///
/// # Safety
/// The node lock must be held.
unsafe fn devices_in_use(counts: &sys::gres_node_state_t, type_id: u32) -> Option<u64> {
    // SAFETY: both arrays have topo_cnt entries.
    unsafe {
        let groups = array(counts.topo_gres_bitmap, counts.topo_cnt)
            .iter()
            .zip(array(counts.topo_type_id, counts.topo_cnt));
        let devices = |wanted: Option<u32>| {
            let chosen = groups
                .clone()
                .filter(move |&(_, &id)| wanted.is_none_or(|wanted| id == wanted));
            chosen.flat_map(|(&devices, _)| set_bits(bitmap(devices)))
        };
        let held = bitmap(counts.gres_bit_alloc);
        let is_held = |device: &usize| {
            held.get(device / 64)
                .is_some_and(|word| word >> (device % 64) & 1 == 1)
        };
        // Shards and the like have more units than devices.
        (devices(None).count() as u64 == counts.gres_cnt_avail)
            .then(|| devices(Some(type_id)).filter(is_held).count() as u64)
    }
}
