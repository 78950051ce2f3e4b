//! The part of libdrm that ROCr uses: naming a device, and the virtual memory API.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong};
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null;
use std::sync::Arc;

use nix::errno::Errno;

use super::error_number;
use crate::abi::drm;
use crate::driver::{Agent, Driver, NANOSECONDS_PER_TICK};
use crate::memory::{Buffer, Mapping};
use crate::topology::FIRST_RENDER_MINOR;

/// The profiler knows a simulated agent by this name.
const PRODUCT_NAME: &CStr = c"rangereplay software GPU";
const MISSING: c_int = -libc::ENOSYS;

/// A buffer as one agent has imported it. The runtime holds a pointer to it.
struct Object {
    agent: &'static Agent,
    buffer: Arc<Buffer>,
    handle: u64,
}

// Every pointer below is valid by libdrm's contract. Devices and objects are ours, because a
// process with a driver has no other.
interpose! {
    fn drmOpenRender(minor: c_uint) -> c_int {
        let agent = minor.wrapping_sub(FIRST_RENDER_MINOR) as usize;
        Some(Driver::current()?.open_render_node(agent).unwrap_or_else(|error| -error_number(&error)))
    } else MISSING;

    fn drmClose(descriptor: c_int) -> c_int {
        Driver::current().filter(|driver| driver.owns(descriptor))?;
        // SAFETY: the caller gives the descriptor up.
        Some(unsafe { libc::close(descriptor) })
    } else MISSING;

    fn amdgpu_device_initialize(descriptor: c_int, major: *mut u32, minor: *mut u32, device: *mut *const Agent) -> c_int {
        let Some(agent) = Driver::current()?.agent_of_render_node(descriptor) else {
            return Some(-libc::ENODEV);
        };
        // SAFETY: see above.
        unsafe { (*major, *minor, *device) = (3, 57, agent) };
        Some(0)
    } else MISSING;

    fn amdgpu_device_deinitialize(device: *const Agent) -> c_int {
        Driver::current().map(|_| 0)
    } else MISSING;

    fn amdgpu_device_get_fd(device: *const Agent) -> c_int {
        // SAFETY: see above.
        Driver::current().map(|_| unsafe { &*device }.render_node.as_raw_fd())
    } else MISSING;

    fn amdgpu_get_marketing_name(device: *const Agent) -> *const c_char {
        Driver::current().map(|_| PRODUCT_NAME.as_ptr())
    } else null();

    fn amdgpu_query_gpu_info(device: *const Agent, out: *mut drm::amdgpu_gpu_info) -> c_int {
        Driver::current()?;
        let info = drm::amdgpu_gpu_info {
            family_id: drm::AMDGPU_FAMILY_AI,
            gpu_counter_freq: u32::try_from(1_000_000 / NANOSECONDS_PER_TICK).ok()?,
            ..Default::default()
        };
        // SAFETY: see above.
        unsafe { out.write(info) };
        Some(0)
    } else MISSING;

    fn amdgpu_bo_import(device: *const Agent, kind: c_uint, dmabuf: u32, out: *mut drm::amdgpu_bo_import_result) -> c_int {
        let driver = Driver::current()?;
        Some(status(driver.import_dmabuf(dmabuf).map(|buffer| {
            let (alloc_size, handle) = (buffer.label.size, driver.add_handle(Arc::clone(&buffer), 0));
            // SAFETY: see above.
            unsafe {
                let buf_handle = Box::into_raw(Box::new(Object { agent: &*device, buffer, handle })).cast();
                out.write(drm::amdgpu_bo_import_result { buf_handle, alloc_size });
            }
        })))
    } else MISSING;

    fn amdgpu_bo_free(object: *mut Object) -> c_int {
        let driver = Driver::current()?;
        // SAFETY: see above.
        let object = unsafe { Box::from_raw(object) };
        Some(status(driver.free(object.handle)))
    } else MISSING;

    fn amdgpu_bo_export(object: *const Object, kind: c_uint, out: *mut u32) -> c_int {
        Driver::current()?;
        // SAFETY: see above.
        Some(status(unsafe { u32::try_from((*object).handle).map(|handle| out.write(handle)) }.or(Err(Errno::ENOSPC))))
    } else MISSING;

    fn amdgpu_bo_va_op(object: *const Object, offset: u64, length: u64, address: u64, flags: u64, operation: u32) -> c_int {
        Driver::current()?;
        // SAFETY: see above.
        let Object { agent, buffer, .. } = unsafe { &*object };
        let writable = flags & u64::from(drm::AMDGPU_VM_PAGE_WRITEABLE) != 0;
        let readable = flags & u64::from(drm::AMDGPU_VM_PAGE_READABLE) != 0;
        Some(match operation {
            drm::AMDGPU_VA_OP_MAP if readable || writable => {
                status(agent.memory.map(address, Mapping { buffer: Arc::clone(buffer), offset, length, writable }))
            }
            drm::AMDGPU_VA_OP_MAP | drm::AMDGPU_VA_OP_UNMAP => {
                agent.memory.unmap(address, buffer);
                0
            }
            _ => -libc::EINVAL,
        })
    } else MISSING;

    fn drmCommandWriteRead(descriptor: c_int, command: c_ulong, data: *mut drm::drm_amdgpu_gem_mmap, size: c_ulong) -> c_int {
        /// No `mmap` accepts this, so the CPU gets no view of another process's buffer.
        const UNMAPPABLE: u64 = 1;
        let driver = Driver::current().filter(|driver| driver.owns(descriptor))?;
        if command != c_ulong::from(drm::DRM_AMDGPU_GEM_MMAP) {
            return Some(-libc::EINVAL);
        }
        // SAFETY: this command takes that union, with the handle filled in.
        let (handle, data) = unsafe { ((*data).in_.handle, &mut *data) };
        Some(status(driver.buffer(handle.into()).map(|buffer| data.out.addr_ptr = buffer.offset().unwrap_or(UNMAPPABLE))))
    } else MISSING;
}

fn status(result: Result<(), impl Into<io::Error>>) -> c_int {
    result.map_or_else(|error| -error_number(&error.into()), |()| 0)
}
