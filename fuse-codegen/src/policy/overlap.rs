//! Which kernels may start before the one ahead has ended, and what they prefetch meanwhile.
//!
//! A kernel that starts early is ready to work up to 0.2 µs sooner, which is a fifth of a small one's time. But its
//! blocks crowd onto the multiprocessors that have room, which slows a kernel that computes much by up to 70%. So its
//! blocks must be brief, or so few that each finds a multiprocessor to itself.
//!
//! A thin matrix product only waits for memory, so it loses nothing at any size. It can always have the L2 cache fetch
//! its weights, since that cache is never stale. If no kernel ahead writes them, it can load the first of them too.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Action, BufferId, Role};
use gpu_fuse_core::{ArraySpec, InputSpec, Plan};

use super::Policy;
use super::demand::Demand;
use super::products::is_thin;
use crate::Overlap;
use crate::schedule::{
    Dispatch, HeadStart, KernelSchedule, Prefetch, StageSchedule, Wait, cone, needed_stages, written,
};

/// How the right operands of a kernel's products read an array.
#[derive(Clone, Copy)]
struct Reading {
    elements: usize,
    /// Whether each column's terms lie together, so that a block's columns are about its share of the array.
    by_columns: bool,
    /// Whether a length on the device may leave most of it unread.
    is_bounded: bool,
}

impl Policy<'_> {
    /// `kernel`, with the ways in which it may overlap its neighbours.
    pub(super) fn with_overlap<'a>(
        self,
        plan: &Plan,
        inputs: &[InputSpec],
        kernel: KernelSchedule<'a>,
    ) -> KernelSchedule<'a> {
        if !self.gpu.arch.has_clusters()
            || kernel.cluster > 1
            || matches!(kernel.dispatch, Dispatch::Cooperative)
        {
            return kernel;
        }
        let head_start = self.head_start(plan, inputs, &kernel);
        let overlap = match &head_start {
            Some(own) => {
                Some(Overlap { may_crowd: true, early_inputs: own.early_inputs.clone().unwrap_or_default() })
            }
            None => (kernel.grid <= self.tuning.grid.overlapping_blocks).then(|| Overlap {
                may_crowd: self.has_brief_blocks(plan, &kernel),
                early_inputs: Vec::new(),
            }),
        };
        KernelSchedule { can_invite: true, overlap, head_start, ..kernel }
    }

    /// Whether a second block on its multiprocessor delays a block by less than an early start gains.
    fn has_brief_blocks(self, plan: &Plan, kernel: &KernelSchedule<'_>) -> bool {
        let (grid, [only]) = (&self.tuning.grid, &kernel.stages[..]) else { return false };
        let demand = Demand::of(self.tuning, plan, only.stage);
        // Its work counts each step once, and these repeat theirs.
        let repeats = only.product.is_some() || !only.loops.is_empty() || only.workspace_words > 0;
        let each = demand.work + grid.byte_instructions * demand.item_bytes().iter().sum::<usize>();
        !repeats
            && demand.points().div_ceil(kernel.grid).saturating_mul(each) <= grid.brief_block_instructions
    }

    /// What the kernel does while it waits, if its products are all thin.
    fn head_start(self, plan: &Plan, inputs: &[InputSpec], kernel: &KernelSchedule<'_>) -> Option<HeadStart> {
        let products = kernel.stages.iter().filter(|own| own.product.is_some());
        if !products.map(|own| is_thin(self.tuning, own.stage)).reduce(|a, b| a && b)? {
            return None;
        }
        let (weights, grid) = (weights(plan, inputs, kernel), &self.tuning.grid);
        let bytes = |id: BufferId| plan.buffers[id].len * plan.buffers[id].dtype.size();
        let total: usize = weights.keys().map(|&id| bytes(id)).sum();
        let prefetch = |(&buffer, reading): (&BufferId, &Reading)| {
            let share = bytes(buffer).div_ceil(kernel.grid).next_multiple_of(self.gpu.line_bytes);
            let wanted = match total {
                _ if reading.is_bounded && total > grid.early_bounded_bytes => 0,
                _ if total <= grid.early_bytes => share,
                _ if reading.by_columns => share * grid.early_bytes / total,
                // What is not the block's own might leave the cache again before its turn comes.
                _ => 0,
            };
            Prefetch { buffer, total: bytes(buffer), share, bytes: wanted }
        };
        Some(HeadStart {
            prefetches: weights.iter().map(prefetch).collect(),
            early_inputs: early_inputs(plan, kernel),
        })
    }
}

/// If every block starts by loading a product's right operand, from inputs alone: the positions of those.
fn early_inputs(plan: &Plan, kernel: &KernelSchedule<'_>) -> Option<Vec<usize>> {
    // A block runs these for itself, after its first loads.
    let replicated = match kernel.dispatch {
        Dispatch::Direct { leading } if leading == kernel.stages.len() => BTreeSet::new(),
        Dispatch::Replicated => needed_stages(plan),
        _ => return None,
    };
    let mut inputs = BTreeSet::new();
    for own in kernel.stages.iter().filter(|own| !replicated.contains(&own.tile.schedule.stage)) {
        let product = own.product.as_ref().filter(|_| matches!(own.wait, None | Some(Wait::AfterLoads)))?;
        for &buffer in &product.read_before_waiting {
            let Role::Input(input) = plan.buffers[buffer].role else { return None };
            inputs.insert(input);
        }
    }
    Some(inputs.into_iter().collect())
}

/// The dense inputs that the kernel's right operands read whole, and that it does not write.
fn weights(plan: &Plan, inputs: &[InputSpec], kernel: &KernelSchedule<'_>) -> BTreeMap<BufferId, Reading> {
    let mut weights = BTreeMap::new();
    for (buffer, own) in kernel.stages.iter().flat_map(readings) {
        let all = weights.entry(buffer).or_insert(Reading { elements: 0, ..own });
        all.elements += own.elements;
        all.by_columns &= own.by_columns;
        all.is_bounded |= own.is_bounded;
    }
    weights.retain(|&id, reading| {
        let Role::Input(input) = plan.buffers[id].role else { return false };
        let is_written = kernel.stages.iter().flat_map(|own| written(own.stage)).any(|own| own == id);
        matches!(&inputs[input], InputSpec::Array(spec) if is_dense(spec))
            && reading.elements >= plan.buffers[id].len
            && !is_written
    });
    weights
}

/// The loads of the stage's right operands whose positions do not depend on data.
fn readings(chosen: &StageSchedule<'_>) -> Vec<(BufferId, Reading)> {
    let Some(product) = &chosen.product else { return Vec::new() };
    let (stage, extents, mut readings) = (chosen.stage, chosen.stage.extents(), Vec::new());
    let is_bounded = product.contractions.iter().any(|own| own.length.is_some());
    for contraction in &product.contractions {
        for id in cone(stage, &contraction.rights, |_| false) {
            if let Action::Load(access) = &stage.steps[id].action
                && access.position.dynamic.is_none()
            {
                let strides = &access.position.strides;
                let elements =
                    extents.iter().zip(strides).filter(|own| *own.1 != 0).map(|own| own.0).product();
                let by_columns = strides[contraction.dimensions.clone()].contains(&1);
                readings.push((access.buffer, Reading { elements, by_columns, is_bounded }));
            }
        }
    }
    readings
}

/// Whether the array fills the memory from its first element, which is aligned, in some order of its axes.
fn is_dense(spec: &ArraySpec) -> bool {
    let mut axes: Vec<_> =
        spec.strides.iter().zip(&spec.shape).filter(|axis| *axis.1 > 1 && *axis.0 != 0).collect();
    axes.sort_unstable();
    let filled =
        |len: isize, (&stride, &extent): (&isize, &usize)| (stride == len).then(|| len * extent as isize);
    spec.misalignment == 0 && axes.into_iter().try_fold(1, filled).is_some()
}
