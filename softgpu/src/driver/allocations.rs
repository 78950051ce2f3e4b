//! Buffer handles: allocating, mapping and sharing them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::Driver;
use crate::abi::kfd;
use crate::memory::{Buffer, Label, Mapping, PAGE, Ticket, to_usize};

#[derive(Default)]
pub struct Allocations {
    by_handle: HashMap<u64, Allocation>,
    last_handle: u64,
}

struct Allocation {
    buffer: Arc<Buffer>,
    /// The GPU address, the same on every agent. 0 where the virtual memory API chooses it later.
    address: u64,
    mapped_on: Vec<u32>,
    /// The runtime is about to map this process's pool at `address`, and the buffer is not there.
    needs_cpu_view: bool,
}

impl Allocations {
    fn get(&mut self, handle: u64) -> Result<&mut Allocation, Errno> {
        self.by_handle.get_mut(&handle).ok_or(Errno::EINVAL)
    }
}

impl Driver {
    pub fn add_handle(&self, buffer: Arc<Buffer>, address: u64) -> u64 {
        let mut allocations = self.allocations.lock().unwrap();
        allocations.last_handle += 1;
        let handle = allocations.last_handle;
        let needs_cpu_view = buffer.foreign_location().is_some();
        let allocation = Allocation { buffer, address, mapped_on: Vec::new(), needs_cpu_view };
        allocations.by_handle.insert(handle, allocation);
        handle
    }

    pub fn buffer(&self, handle: u64) -> Result<Arc<Buffer>, Errno> {
        Ok(Arc::clone(&self.allocations.lock().unwrap().get(handle)?.buffer))
    }

    pub fn allocate(&self, request: &mut kfd::kfd_ioctl_alloc_memory_of_gpu_args) -> io::Result<()> {
        let agent = self.agent(request.gpu_id)?;
        let size = request.size.checked_next_multiple_of(PAGE).filter(|&size| size > 0);
        let label = Label { size: size.ok_or(Errno::EINVAL)?, gpu_id: agent.gpu_id, flags: request.flags };
        let has = |flag| label.flags & flag != 0;
        let buffer = if has(kfd::KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
            // SAFETY: the runtime frees this handle before it lets go of the pages.
            unsafe { Buffer::borrow(request.mmap_offset, label) }?
        } else if !has(kfd::KFD_IOC_ALLOC_MEM_FLAGS_VRAM) {
            self.pool.allocate(label, None)?
        } else if has(kfd::KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC) && !self.config.large_bar {
            return Err(Errno::EINVAL.into());
        } else {
            let charge = agent.vram.charge(label.size).ok_or(Errno::ENOMEM)?;
            self.pool.allocate(label, Some(charge))?
        };
        request.mmap_offset = buffer.offset().unwrap_or(request.mmap_offset);
        request.handle = self.add_handle(buffer, request.va_addr);
        Ok(())
    }

    pub fn free(&self, handle: u64) -> Result<(), Errno> {
        let allocation = self.allocations.lock().unwrap().by_handle.remove(&handle).ok_or(Errno::EINVAL)?;
        for &gpu_id in &allocation.mapped_on {
            self.agent(gpu_id)?.memory.unmap(allocation.address, &allocation.buffer);
        }
        Ok(())
    }

    pub fn map(&self, handle: u64, gpu_id: u32) -> Result<(), Errno> {
        let mut allocations = self.allocations.lock().unwrap();
        let allocation = allocations.get(handle)?;
        if allocation.address == 0 {
            return Err(Errno::EINVAL);
        }
        if std::mem::take(&mut allocation.needs_cpu_view) {
            allocation.replace_cpu_view()?;
        }
        if !allocation.mapped_on.contains(&gpu_id) {
            let label = allocation.buffer.label;
            let mapping = Mapping {
                buffer: Arc::clone(&allocation.buffer),
                offset: 0,
                length: label.size,
                writable: label.flags & kfd::KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE != 0,
            };
            self.agent(gpu_id)?.memory.map(allocation.address, mapping)?;
            allocation.mapped_on.push(gpu_id);
        }
        Ok(())
    }

    pub fn unmap(&self, handle: u64, gpu_id: u32) -> Result<(), Errno> {
        let mut allocations = self.allocations.lock().unwrap();
        let allocation = allocations.get(handle)?;
        self.agent(gpu_id)?.memory.unmap(allocation.address, &allocation.buffer);
        allocation.mapped_on.retain(|&other| other != gpu_id);
        Ok(())
    }

    /// A dma-buf is a small file that holds a ticket, so it can be sent to another process.
    pub fn export_dmabuf(&self, handle: u64) -> io::Result<RawFd> {
        let file = File::from(memfd_create("rangereplay-dmabuf", MFdFlags::MFD_CLOEXEC)?);
        file.write_all_at(&self.pool.export(&self.buffer(handle)?)?, 0)?;
        Ok(file.into_raw_fd())
    }

    pub fn import_dmabuf(&self, descriptor: u32) -> io::Result<Arc<Buffer>> {
        let descriptor = RawFd::try_from(descriptor).map_err(|_| Errno::EBADF)?;
        // SAFETY: the descriptor is only read from, which fails cleanly if it is not open.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) };
        let mut ticket = Ticket::default();
        File::from(file.try_clone_to_owned()?).read_exact_at(&mut ticket, 0)?;
        self.pool.import(ticket)
    }
}

impl Allocation {
    /// The runtime can only map our own pool, so an import from another process gets its real
    /// pages here: after the runtime's `mmap`, and before the program learns the address.
    fn replace_cpu_view(&self) -> Result<(), Errno> {
        let (descriptor, offset) = self.buffer.foreign_location().ok_or(Errno::EINVAL)?;
        let size = to_usize(self.buffer.label.size);
        let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the runtime reserved this range for the import.
        let view = unsafe { libc::mmap(self.address as *mut _, size, rights, flags, descriptor, offset.cast_signed()) };
        Errno::result(view).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::FIRST_GPU_ID;

    const ADDRESS: u64 = 0x100_0000;
    const VRAM: u32 = kfd::KFD_IOC_ALLOC_MEM_FLAGS_VRAM | kfd::KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE;

    fn allocate(driver: &Driver, gpu_id: u32, size: u64, flags: u32) -> Result<u64, Option<i32>> {
        let mut request =
            kfd::kfd_ioctl_alloc_memory_of_gpu_args { va_addr: ADDRESS, size, gpu_id, flags, ..Default::default() };
        driver.allocate(&mut request).map(|()| request.handle).map_err(|error| error.raw_os_error())
    }

    #[test]
    fn each_agent_has_its_own_limit() {
        let driver = Driver::for_test("large");
        let handle = allocate(driver, FIRST_GPU_ID, 12 << 20, VRAM).unwrap();
        assert_eq!(driver.agents[0].vram.available(), 4 << 20);
        assert_eq!(allocate(driver, FIRST_GPU_ID, 8 << 20, VRAM), Err(Some(libc::ENOMEM)));
        assert!(allocate(driver, FIRST_GPU_ID + 1, 8 << 20, VRAM).is_ok());
        driver.map(handle, FIRST_GPU_ID).unwrap();
        driver.free(handle).unwrap();
        assert_eq!(driver.agents[0].vram.available(), 16 << 20);
    }

    #[test]
    fn only_the_agents_that_map_a_buffer_reach_it() {
        let driver = Driver::for_test("large");
        let reach = || [0, 1].map(|agent| driver.agents[agent].memory.load_u32(ADDRESS).is_ok());
        let handle = allocate(driver, FIRST_GPU_ID, 100, VRAM).unwrap();
        driver.map(handle, FIRST_GPU_ID).unwrap();
        assert_eq!(reach(), [true, false]);
        driver.map(handle, FIRST_GPU_ID + 1).unwrap();
        driver.unmap(handle, FIRST_GPU_ID).unwrap();
        assert_eq!(reach(), [false, true]);
    }

    #[test]
    fn a_small_bar_keeps_the_cpu_out_of_vram() {
        let public = VRAM | kfd::KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC;
        assert_eq!(allocate(Driver::for_test("small"), FIRST_GPU_ID, PAGE, public), Err(Some(libc::EINVAL)));
    }
}
