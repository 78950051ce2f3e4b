//! The HSA calls that are hooked. Any other of ROCm 6 neither runs work nor changes who can touch
//! memory; [`super::newer`] deals with later ones.

use super::abi::*;
use super::memory::{allocation, sharing, virtual_memory};
use super::{api, code, copy, image, queue, signal};
use crate::policy::Hook;
use crate::policy::Policy::{Pass, Record, Split, Track, Wait};
use rangereplay_engine::reason::Cause::UnknownCall;

/// A table's entry is the function's name and `_fn`.
const fn name(entry: &str) -> &str {
    entry.split_at(entry.len() - "_fn".len()).0
}

macro_rules! hooks {
    ($($saved:ident in $table:ident { $($entry:ident => $ours:path, $policy:expr, $note:literal;)* })*) => {
        pub const HOOKS: &[Hook] = &[$($(Hook::new(name(stringify!($entry)), $policy, $note),)*)*];

        /// # Safety
        /// `tables` is what the runtime gave to `OnLoad`, and has been saved.
        pub(super) unsafe fn install(tables: &HsaApiTable) {
            $($(
                if api::saved().$saved.$entry.is_some() {
                    // SAFETY: an entry that was saved lies inside the runtime's table.
                    unsafe { (*tables.$table).$entry = Some($ours) };
                }
            )*)*
        }
    };
}

hooks! {
    core in core_ {
        hsa_queue_create_fn => queue::create, Record, "kernel dispatches are replayed, and barriers order them";
        hsa_queue_destroy_fn => queue::destroy, Track, "";
        hsa_executable_freeze_fn => code::freeze, Track, "kernels and module variables";
        hsa_executable_destroy_fn => code::destroy, Track, "ends a segment that may use its code";
        hsa_memory_allocate_fn => allocation::region_allocate, Track, "";
        hsa_memory_free_fn => allocation::region_free, Track, "ends a segment that holds the memory";
        hsa_memory_copy_fn => copy::copy, Record, "a copy between GPUs runs once";
        hsa_agent_get_info_fn => allocation::agent_get_info, Wait, "a query of free memory frees the snapshot first";
        hsa_signal_store_relaxed_fn => signal::store_relaxed, Pass, "a doorbell, or a signal's reuse";
        hsa_signal_store_screlease_fn => signal::store_screlease, Pass, "a doorbell, or a signal's reuse";
        hsa_signal_silent_store_relaxed_fn => signal::silent_store_relaxed, Pass, "a signal's reuse";
        hsa_signal_silent_store_screlease_fn => signal::silent_store_screlease, Pass, "a signal's reuse";
        hsa_signal_destroy_fn => signal::destroy, Pass, "";
    }
    amd in amd_ext_ {
        hsa_amd_queue_intercept_create_fn => queue::intercept_create, Record, "queues that another tool makes";
        hsa_amd_memory_async_copy_fn => copy::async_copy, Record, "a copy between GPUs runs once";
        hsa_amd_memory_async_copy_on_engine_fn => copy::async_copy_on_engine, Record, "a copy between GPUs runs once";
        hsa_amd_memory_async_copy_rect_fn => copy::async_copy_rect, Record, "a copy between GPUs runs once";
        hsa_amd_memory_fill_fn => copy::fill, Record, "";
        hsa_amd_memory_pool_allocate_fn => allocation::pool_allocate, Track, "HIP's own pools are left out";
        hsa_amd_memory_pool_free_fn => allocation::pool_free, Track, "ends a segment that holds the memory";
        hsa_amd_memory_lock_fn => allocation::lock, Track, "pinned, or shared if its mapping is";
        hsa_amd_memory_lock_to_pool_fn => allocation::lock_to_pool, Track, "pinned, or shared if its mapping is";
        hsa_amd_memory_unlock_fn => allocation::unlock, Track, "";
        hsa_amd_svm_attributes_set_fn => allocation::svm_attributes_set, Track, "managed memory";
        hsa_amd_pointer_info_fn => allocation::pointer_info, Pass, "answers for us while we ask HIP about its memory";
        hsa_amd_agents_allow_access_fn => sharing::allow_access, Track, "access by a peer, or by the CPU";
        hsa_amd_ipc_memory_create_fn => sharing::ipc_create, Track, "the memory becomes shared";
        hsa_amd_ipc_memory_attach_fn => sharing::ipc_attach, Track, "shared memory";
        hsa_amd_ipc_memory_detach_fn => sharing::ipc_detach, Track, "";
        hsa_amd_portable_export_dmabuf_fn => sharing::export_dmabuf, Track, "the memory becomes shared";
        hsa_amd_interop_map_buffer_fn => sharing::interop_map, Track, "shared memory";
        hsa_amd_interop_unmap_buffer_fn => sharing::interop_unmap, Track, "";
        hsa_amd_signal_value_pointer_fn => sharing::signal_value_pointer, Track, "shared memory";
        hsa_amd_vmem_handle_create_fn => virtual_memory::handle_create, Track, "";
        hsa_amd_vmem_map_fn => virtual_memory::map, Track, "";
        hsa_amd_vmem_set_access_fn => virtual_memory::set_access, Track, "a new alias or a lost right ends the segment";
        hsa_amd_vmem_unmap_fn => virtual_memory::unmap, Track, "ends a segment that holds the memory";
        hsa_amd_vmem_address_free_fn => virtual_memory::address_free, Pass, "stays in order with the unmapping";
        hsa_amd_vmem_export_shareable_handle_fn => virtual_memory::export, Track, "the memory becomes shared";
        hsa_amd_vmem_import_shareable_handle_fn => virtual_memory::import, Track, "shared memory";
    }
    image in image_ext_ {
        hsa_ext_image_create_fn => allocation::image_create, Track, "the memory behind an array";
        hsa_ext_image_import_fn => image::import, Split(UnknownCall), "";
        hsa_ext_image_export_fn => image::export, Split(UnknownCall), "";
        hsa_ext_image_copy_fn => image::copy, Split(UnknownCall), "";
        hsa_ext_image_clear_fn => image::clear, Split(UnknownCall), "";
    }
}
