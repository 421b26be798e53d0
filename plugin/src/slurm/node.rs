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
                if is_shared(gres) {
                    let used_by_gpu = array(counts.topo_gres_cnt_alloc, counts.topo_cnt);
                    raw.numbers.gres_summary = fingerprint((raw.numbers.gres_summary, used_by_gpu));
                }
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
        // SAFETY: the node lock and the configuration lock are held.
        unsafe {
            let Some(node) = self.controller.node_at(index) else {
                return Ok(());
            };
            let select_options = (*self.controller.symbols.conf).select_type_param;
            #[allow(
                clippy::bad_bit_mask,
                reason = "the mask is 0 in releases that lack the option"
            )]
            let jobs_may_span_gpus = select_options & sys::MULTIPLE_SHARING_GRES_PJ != 0;
            let mut sharing = GpuSharing {
                jobs_may_span_gpus,
                held_whole: Vec::new(),
                shared: Vec::new(),
            };
            self.each_gres(node, |gres, counts| sharing.note(gres, counts))?;
            self.each_gres(node, |gres, counts| {
                let first = raw.gres.len();
                copy_gres(bytes(gres.gres_name), counts, raw);
                sharing.describe(gres, counts, &mut raw.gres[first..]);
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
                ..RawGres::default()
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

/// Whether a GRES is a part of a GPU: shards or MPS.
fn is_shared(gres: &sys::gres_state_t) -> bool {
    gres.config_flags & sys::GRES_CONF_SHARED != 0
}

/// How a node's GPUs are taken. Slurm counts whole GPUs and their shards or MPS shares apart, but a GPU that is taken
/// in one way cannot be given in the other.
struct GpuSharing {
    /// Whether one job may have shards of several GPUs of the node.
    jobs_may_span_gpus: bool,
    /// The indexes of the GPUs that a job holds whole.
    held_whole: Vec<usize>,
    /// The indexes of the GPUs that have shards or MPS shares in use.
    shared: Vec<usize>,
}

/// One of Slurm's topology entries: some GPUs of one type, or the shards or MPS shares of one GPU.
struct DeviceGroup<'a> {
    /// Empty if the node does not count this type apart.
    r#type: &'a [u8],
    /// A bitmap of the node's GPUs.
    devices: &'a [u64],
    total: u64,
    used: u64,
}

impl GpuSharing {
    /// Takes in what jobs hold of one GRES.
    ///
    /// # Safety
    /// The node lock must be held.
    unsafe fn note(&mut self, gres: &sys::gres_state_t, counts: &sys::gres_node_state_t) {
        // SAFETY: passed on to the caller.
        unsafe {
            if is_shared(gres) {
                // Not from gres_bit_alloc: Slurm 22.05 clears a GPU's bit when the first of its jobs ends.
                for group in device_groups(counts).filter(|group| group.used > 0) {
                    self.shared.extend(set_bits(group.devices));
                }
            } else if bytes(gres.gres_name) == b"gpu" {
                self.held_whole
                    .extend(set_bits(bitmap(counts.gres_bit_alloc)));
            }
        }
    }

    /// Completes the entries of one GRES, after every GRES of the node has been noted.
    ///
    /// # Safety
    /// The node lock must be held.
    unsafe fn describe(
        &self,
        gres: &sys::gres_state_t,
        counts: &sys::gres_node_state_t,
        entries: &mut [RawGres],
    ) {
        // SAFETY: passed on to the caller.
        unsafe {
            if is_shared(gres) {
                // MPS runs on one GPU of a node at a time.
                let on_one_gpu = gres.config_flags & sys::GRES_CONF_ONE_SHARING != 0;
                let only_busy_gpus = on_one_gpu && counts.gres_cnt_alloc > 0;
                for entry in entries {
                    self.describe_shares(entry, device_groups(counts), only_busy_gpus);
                }
            } else if !self.shared.is_empty() && bytes(gres.gres_name) == b"gpu" {
                let groups: Vec<_> = device_groups(counts).collect();
                self.describe_gpus(entries, &groups);
            }
        }
    }

    fn describe_gpus(&self, entries: &mut [RawGres], groups: &[DeviceGroup]) {
        for gpu in self
            .shared
            .iter()
            .filter(|gpu| !self.held_whole.contains(gpu))
        {
            let has_gpu = |group: &&DeviceGroup| set_bits(group.devices).any(|own| own == *gpu);
            let gpu_type = groups
                .iter()
                .find(has_gpu)
                .map_or(&[][..], |group| group.r#type);
            if let Some(entry) = entries.iter_mut().find(|entry| *entry.r#type == *gpu_type) {
                entry.blocked += 1;
            }
        }
    }

    fn describe_shares<'a>(
        &self,
        entry: &mut RawGres,
        groups: impl Iterator<Item = DeviceGroup<'a>>,
        only_busy_gpus: bool,
    ) {
        let mut most_free = 0;
        for group in groups {
            if group.total == 0 || *group.r#type != *entry.r#type {
                continue;
            }
            entry.shared_gpus += 1;
            let free = group.total.saturating_sub(group.used);
            let is_held_whole = set_bits(group.devices).any(|gpu| self.held_whole.contains(&gpu));
            if is_held_whole || only_busy_gpus && group.used == 0 {
                entry.blocked += free;
            } else {
                most_free = most_free.max(free);
            }
        }
        if entry.shared_gpus > 0 && !self.jobs_may_span_gpus {
            entry.most_free_on_one_gpu = Some(most_free);
        }
    }
}

/// # Safety
/// The node lock must be held for as long as the result is used.
unsafe fn device_groups(counts: &sys::gres_node_state_t) -> impl Iterator<Item = DeviceGroup<'_>> {
    // SAFETY: each array is null or has as many entries as its count says, and the node owns the bitmaps and names.
    unsafe {
        let type_ids = array(counts.type_id, counts.type_cnt);
        let type_names = array(counts.type_name, counts.type_cnt);
        let group_types = array(counts.topo_type_id, counts.topo_cnt);
        let totals = array(counts.topo_gres_cnt_avail, counts.topo_cnt);
        let used = array(counts.topo_gres_cnt_alloc, counts.topo_cnt);
        let bitmaps = array(counts.topo_gres_bitmap, counts.topo_cnt);
        bitmaps.iter().enumerate().map(move |(index, &devices)| {
            let mut types = type_ids.iter().zip(type_names);
            let own_type = types.find(|&(id, _)| group_types.get(index) == Some(id));
            DeviceGroup {
                r#type: own_type.map_or(&[][..], |(_, &name)| bytes(name)),
                devices: bitmap(devices),
                total: totals.get(index).copied().unwrap_or(0),
                used: used.get(index).copied().unwrap_or(0),
            }
        })
    }
}
