//! The commands of `/dev/kfd`.

use std::ffi::c_void;
use std::io;
use std::slice;
use std::time::Duration;

use nix::errno::Errno;

use super::{Driver, LDS_APERTURE, NANOSECONDS_PER_TICK, SCRATCH_APERTURE, nanoseconds};
use crate::abi::kfd::*;
use crate::memory::{PAGE, Ticket};

// AMD's own kernel module has these, and mainline Linux does not.
const IPC_IMPORT_HANDLE: kfd_command = 0x80;
const IPC_EXPORT_HANDLE: kfd_command = 0x81;
/// Without this claim, the runtime writes a GPU core file of its own after a fault.
const DRIVER_DUMPS_CORE: u32 = 1 << 31;

#[repr(C)]
struct IpcExport {
    handle: u64,
    ticket: Ticket,
    gpu_id: u32,
    flags: u32,
}

#[repr(C)]
struct IpcImport {
    handle: u64,
    address: u64,
    mmap_offset: u64,
    ticket: Ticket,
    gpu_id: u32,
    flags: u32,
}

/// The argument of an ioctl, whose size is part of the request's number.
struct Argument {
    pointer: *mut c_void,
    size: usize,
}

impl Argument {
    /// Later interface versions only add fields at the end, so a longer argument is fine.
    fn get<T>(&mut self) -> Result<&mut T, Errno> {
        if self.size < size_of::<T>() {
            return Err(Errno::EINVAL);
        }
        // SAFETY: the caller of `ioctl` vouches for `size` bytes, and `T` holds only integers.
        unsafe { self.pointer.cast::<T>().as_mut() }.ok_or(Errno::EFAULT)
    }
}

/// # Safety
/// `address` is 0, or holds `count` items that nothing else uses meanwhile.
unsafe fn array<'a, T>(address: u64, count: u32) -> &'a mut [T] {
    if address == 0 {
        return &mut [];
    }
    // SAFETY: promised by the caller.
    unsafe { slice::from_raw_parts_mut(address as *mut T, count as usize) }
}

impl Driver {
    /// # Safety
    /// `pointer`, and the addresses in what it points to, are as the kernel interface requires.
    pub unsafe fn ioctl(&'static self, request: u32, pointer: *mut c_void) -> io::Result<()> {
        let mut argument = Argument { pointer, size: (request >> 16 & 0x3fff) as usize };
        match request & 0xff {
            GET_VERSION => *argument.get()? = kfd_ioctl_get_version_args { major_version: 1, minor_version: 16 },
            GET_PROCESS_APERTURES_NEW => {
                let request: &mut kfd_ioctl_get_process_apertures_new_args = argument.get()?;
                // SAFETY: promised by the caller.
                let apertures = unsafe { array(request.kfd_process_device_apertures_ptr, request.num_of_nodes) };
                for (slot, agent) in apertures.iter_mut().zip(&self.agents) {
                    *slot = aperture(agent.gpu_id);
                }
                request.num_of_nodes = u32::try_from(self.agents.len()).map_err(io::Error::other)?;
            }
            GET_CLOCK_COUNTERS => {
                let request: &mut kfd_ioctl_get_clock_counters_args = argument.get()?;
                let now = nanoseconds();
                request.gpu_clock_counter = now / NANOSECONDS_PER_TICK;
                request.cpu_clock_counter = now;
                request.system_clock_counter = now;
                request.system_clock_freq = 1_000_000_000;
            }
            SET_XNACK_MODE => {
                let request: &mut kfd_ioctl_set_xnack_mode_args = argument.get()?;
                if request.xnack_enabled > 0 {
                    return Err(Errno::EPERM.into());
                }
                request.xnack_enabled = 0;
            }
            RUNTIME_ENABLE => argument.get::<kfd_ioctl_runtime_enable_args>()?.capabilities_mask = DRIVER_DUMPS_CORE,
            // These set up caches, wave scheduling, scratch and traps, which need no setting up here.
            ACQUIRE_VM
            | ALLOC_QUEUE_GWS
            | SET_CU_MASK
            | SET_MEMORY_POLICY
            | SET_SCRATCH_BACKING_VA
            | SET_TRAP_HANDLER => {}

            AVAILABLE_MEMORY => {
                let request: &mut kfd_ioctl_get_available_memory_args = argument.get()?;
                request.available = self.agent(request.gpu_id)?.vram.available();
            }
            ALLOC_MEMORY_OF_GPU => self.allocate(argument.get()?)?,
            FREE_MEMORY_OF_GPU => self.free(argument.get::<kfd_ioctl_free_memory_of_gpu_args>()?.handle)?,
            command @ (MAP_MEMORY_TO_GPU | UNMAP_MEMORY_FROM_GPU) => {
                let request: &mut kfd_ioctl_map_memory_to_gpu_args = argument.get()?;
                let change = if command == MAP_MEMORY_TO_GPU { Self::map } else { Self::unmap };
                // SAFETY: promised by the caller.
                let gpu_ids = unsafe { array::<u32>(request.device_ids_array_ptr, request.n_devices) };
                for &gpu_id in gpu_ids.iter().skip(request.n_success as usize) {
                    change(self, request.handle, gpu_id)?;
                    request.n_success += 1;
                }
            }

            EXPORT_DMABUF => {
                let request: &mut kfd_ioctl_export_dmabuf_args = argument.get()?;
                request.dmabuf_fd = self.export_dmabuf(request.handle)?.cast_unsigned();
            }
            GET_DMABUF_INFO => {
                let request: &mut kfd_ioctl_get_dmabuf_info_args = argument.get()?;
                let label = self.import_dmabuf(request.dmabuf_fd)?.label;
                (request.size, request.gpu_id, request.flags) = (label.size, label.gpu_id, label.flags);
                request.metadata_size = 0;
            }
            IMPORT_DMABUF => {
                let request: &mut kfd_ioctl_import_dmabuf_args = argument.get()?;
                request.handle = self.add_handle(self.import_dmabuf(request.dmabuf_fd)?, request.va_addr);
            }
            IPC_EXPORT_HANDLE => {
                let request: &mut IpcExport = argument.get()?;
                request.ticket = self.pool.export(&self.buffer(request.handle)?)?;
            }
            IPC_IMPORT_HANDLE => {
                let request: &mut IpcImport = argument.get()?;
                let buffer = self.pool.import(request.ticket)?;
                // Any offset will do for another process's buffer: its view is replaced later.
                request.mmap_offset = buffer.offset().unwrap_or(PAGE);
                request.handle = self.add_handle(buffer, request.address);
            }

            CREATE_EVENT => {
                let request: &mut kfd_ioctl_create_event_args = argument.get()?;
                let id = self.events.create(request.event_type, request.auto_reset != 0)?;
                (request.event_id, request.event_slot_index, request.event_trigger_data) = (id, id, id);
                // The runtime brings its own mailbox page, and only checks that this is not 0.
                request.event_page_offset = PAGE;
            }
            DESTROY_EVENT => self.events.destroy(argument.get::<kfd_ioctl_set_event_args>()?.event_id)?,
            RESET_EVENT => self.events.reset(argument.get::<kfd_ioctl_set_event_args>()?.event_id)?,
            SET_EVENT => {
                self.events.set(argument.get::<kfd_ioctl_set_event_args>()?.event_id)?;
                // The host has changed a signal, which a queue may be waiting for.
                self.queues.watcher.poll();
            }
            WAIT_EVENTS => {
                // A thread that goes to sleep has often just rung a doorbell.
                self.queues.watcher.poll();
                let request: &mut kfd_ioctl_wait_events_args = argument.get()?;
                // SAFETY: promised by the caller.
                let events = unsafe { array(request.events_ptr, request.num_events) };
                let timeout = Duration::from_millis(request.timeout.into());
                request.wait_result = KFD_IOC_WAIT_RESULT_FAIL;
                request.wait_result = match self.events.wait(events, request.wait_for_all != 0, timeout)? {
                    true => KFD_IOC_WAIT_RESULT_COMPLETE,
                    false => KFD_IOC_WAIT_RESULT_TIMEOUT,
                };
            }

            CREATE_QUEUE => {
                // This thread may hold the loader's lock while it waits for a kernel, in a library's constructor.
                // A failure is reported by the first dispatch.
                let _ = rangereplay_softgpu_isa::load_disassembler();
                self.queues.create(self, argument.get()?)?;
            }
            UPDATE_QUEUE => {
                let request: &mut kfd_ioctl_update_queue_args = argument.get()?;
                self.queues.set_paused(request.queue_id, request.queue_percentage == 0)?;
            }
            DESTROY_QUEUE => self.queues.destroy(argument.get::<kfd_ioctl_destroy_queue_args>()?.queue_id)?,
            _ => return Err(Errno::EINVAL.into()),
        }
        Ok(())
    }
}

fn aperture(gpu_id: u32) -> kfd_process_device_apertures {
    kfd_process_device_apertures {
        lds_base: LDS_APERTURE,
        lds_limit: LDS_APERTURE + u64::from(u32::MAX),
        scratch_base: SCRATCH_APERTURE,
        scratch_limit: SCRATCH_APERTURE + u64::from(u32::MAX),
        gpuvm_base: 0x1_0000,
        gpuvm_limit: (1 << 47) - 1,
        gpu_id,
        pad: 0,
    }
}
