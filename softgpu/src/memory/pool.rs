//! The sparse in-memory file that holds every buffer of a process.
//!
//! `/dev/kfd` and the render nodes are copies of its descriptor, so the runtime maps buffers with
//! the real `mmap`. Offsets are never reused: a new buffer is always zero, and a stale ticket
//! never finds another buffer.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::budget::Charge;
use super::{PAGE, to_usize};

const FILE_SIZE: u64 = 1 << 60;
/// The runtime takes the low bits of a doorbell's offset for its place in an 8 KiB page.
const ALIGNMENT: u64 = 2 * PAGE;
const FILE_NAME: &str = "rangereplay-softgpu";

pub struct Pool {
    file: Arc<File>,
    next_offset: AtomicU64,
    exported: Mutex<HashMap<u64, Weak<Buffer>>>,
}

/// Memory that an agent can map. It lives for as long as a handle, a mapping or a kernel uses it.
pub struct Buffer {
    pub label: Label,
    storage: Storage,
}

/// What an importer is told about a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub size: u64,
    pub gpu_id: u32,
    /// The allocation flags of the kernel interface.
    pub flags: u32,
}

enum Storage {
    /// Pages of the program, at this address.
    Program(usize),
    Own {
        extent: Extent,
        _charge: Option<Charge>,
    },
    /// Part of another process's pool.
    Foreign {
        extent: Extent,
        ticket: Ticket,
    },
}

struct Extent {
    file: Arc<File>,
    offset: u64,
    view: MmapRaw,
}

/// Names a buffer to any process of the same user: the owner, its pool, and an offset there.
/// The page before that offset holds the buffer's label.
pub type Ticket = [u8; 16];

impl Pool {
    pub fn new() -> io::Result<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place for the result.
        Errno::result(unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) })?;
        if limit.rlim_cur < FILE_SIZE {
            // Growing the file would kill the process with SIGXFSZ.
            return Err(io::Error::other("its memory is a sparse file, which needs `ulimit -f unlimited`"));
        }
        let file = File::from(memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?);
        file.set_len(FILE_SIZE)?;
        Ok(Self { file: Arc::new(file), next_offset: AtomicU64::new(0), exported: Mutex::default() })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn allocate(&self, label: Label, charge: Option<Charge>) -> io::Result<Arc<Buffer>> {
        if label.size >= 1 << 47 {
            return Err(Errno::ENOMEM.into());
        }
        let room = ALIGNMENT + label.size.next_multiple_of(ALIGNMENT);
        let offset = self.next_offset.fetch_add(room, Relaxed) + ALIGNMENT;
        let extent = Extent::map(Arc::clone(&self.file), offset, label.size)?;
        Ok(Arc::new(Buffer { label, storage: Storage::Own { extent, _charge: charge } }))
    }

    pub fn export(&self, buffer: &Arc<Buffer>) -> io::Result<Ticket> {
        let offset = match &buffer.storage {
            Storage::Own { extent, .. } => extent.offset,
            Storage::Foreign { ticket, .. } => return Ok(*ticket),
            Storage::Program(_) => return Err(Errno::EPERM.into()),
        };
        let Label { size, gpu_id, flags } = buffer.label;
        self.file.write_all_at(&pack(gpu_id, flags, size), offset - PAGE)?;
        let mut exported = self.exported.lock().unwrap();
        // Sweeping only when the table is full keeps the cost of an export constant.
        if exported.len() == exported.capacity() {
            exported.retain(|_, buffer| buffer.strong_count() > 0);
        }
        exported.insert(offset, Arc::downgrade(buffer));
        Ok(pack(std::process::id(), self.file.as_raw_fd().cast_unsigned(), offset))
    }

    pub fn import(&self, ticket: Ticket) -> io::Result<Arc<Buffer>> {
        let (process, descriptor, offset) = unpack(ticket);
        if (process, descriptor.cast_signed()) == (std::process::id(), self.file.as_raw_fd()) {
            let buffer = self.exported.lock().unwrap().get(&offset).and_then(Weak::upgrade);
            return buffer.ok_or(Errno::EINVAL.into());
        }
        let path = format!("/proc/{process}/fd/{descriptor}");
        // The owner may be gone, and its number now that of a process with some other file open.
        if std::fs::read_link(&path)?.as_os_str() != format!("/memfd:{FILE_NAME} (deleted)").as_str() {
            return Err(Errno::EINVAL.into());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let mut label = [0; 16];
        file.read_exact_at(&mut label, offset.checked_sub(PAGE).ok_or(Errno::EINVAL)?)?;
        let (gpu_id, flags, size) = unpack(label);
        if size == 0 {
            return Err(Errno::EINVAL.into());
        }
        let storage = Storage::Foreign { extent: Extent::map(Arc::new(file), offset, size)?, ticket };
        Ok(Arc::new(Buffer { label: Label { size, gpu_id, flags }, storage }))
    }
}

fn pack(first: u32, second: u32, third: u64) -> [u8; 16] {
    (u128::from(first) | u128::from(second) << 32 | u128::from(third) << 64).to_ne_bytes()
}

#[expect(clippy::cast_possible_truncation, reason = "takes the fields apart")]
fn unpack(bytes: [u8; 16]) -> (u32, u32, u64) {
    let all = u128::from_ne_bytes(bytes);
    (all as u32, (all >> 32) as u32, (all >> 64) as u64)
}

impl Extent {
    fn map(file: Arc<File>, offset: u64, size: u64) -> io::Result<Self> {
        let view = MmapOptions::new().offset(offset).len(to_usize(size)).map_raw(&*file)?;
        view.advise(Advice::DontFork)?;
        view.advise(Advice::DontDump)?;
        Ok(Self { file, offset, view })
    }
}

impl Buffer {
    /// Lends the program's own pages to the agents.
    ///
    /// # Safety
    /// The pages must stay mapped for as long as an agent uses them.
    pub unsafe fn borrow(address: u64, label: Label) -> io::Result<Arc<Self>> {
        // SAFETY: `msync` changes nothing. It fails if any page of the range is not mapped.
        if unsafe { libc::msync(address as *mut _, to_usize(label.size), libc::MS_ASYNC) } != 0 {
            return Err(Errno::EFAULT.into());
        }
        Ok(Arc::new(Self { label, storage: Storage::Program(to_usize(address)) }))
    }

    pub fn host(&self) -> *mut u8 {
        match &self.storage {
            Storage::Program(address) => *address as *mut u8,
            Storage::Own { extent, .. } | Storage::Foreign { extent, .. } => extent.view.as_mut_ptr(),
        }
    }

    /// Where the buffer lies in this process's pool, if it does.
    pub fn offset(&self) -> Option<u64> {
        match &self.storage {
            Storage::Own { extent, .. } => Some(extent.offset),
            Storage::Program(_) | Storage::Foreign { .. } => None,
        }
    }

    /// Where the buffer lies in another process's pool, if it does.
    pub fn foreign_location(&self) -> Option<(RawFd, u64)> {
        match &self.storage {
            Storage::Foreign { extent, .. } => Some((extent.file.as_raw_fd(), extent.offset)),
            Storage::Program(_) | Storage::Own { .. } => None,
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Storage::Own { extent, .. } = &self.storage {
            let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let length = PAGE + self.label.size.next_multiple_of(PAGE);
            // A failure only keeps the pages until the process ends.
            let _ = fallocate(&*extent.file, mode, (extent.offset - PAGE).cast_signed(), length.cast_signed());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::memory::Budget;

    const LABEL: Label = Label { size: 3 * PAGE, gpu_id: 7, flags: 9 };

    #[test]
    fn the_last_user_of_a_buffer_returns_its_pages_and_its_budget() {
        let (pool, budget) = (Pool::new().unwrap(), Budget::new(4 * PAGE));
        let buffer = pool.allocate(LABEL, budget.charge(LABEL.size)).unwrap();
        pool.file.write_all_at(&[1; 5000], buffer.offset().unwrap()).unwrap();
        let import = pool.import(pool.export(&buffer).unwrap()).unwrap();
        drop(buffer);
        assert!(budget.charge(2 * PAGE).is_none());
        assert_ne!(pool.file.metadata().unwrap().blocks(), 0);
        drop(import);
        assert_eq!(budget.available(), 4 * PAGE);
        assert_eq!(pool.file.metadata().unwrap().blocks(), 0);
    }

    #[test]
    fn another_pool_shares_a_buffer_until_it_is_freed() {
        let (owner, other) = (Pool::new().unwrap(), Pool::new().unwrap());
        let buffer = owner.allocate(LABEL, None).unwrap();
        let ticket = owner.export(&buffer).unwrap();
        let import = other.import(ticket).unwrap();
        assert_eq!((import.label, other.export(&import).unwrap()), (LABEL, ticket));
        // SAFETY: both buffers are alive and longer than this.
        unsafe {
            import.host().add(5000).write_volatile(42);
            assert_eq!(buffer.host().add(5000).read_volatile(), 42);
        }
        drop(buffer);
        assert!(other.import(ticket).is_err());
        assert!(owner.import(ticket).is_err());
    }

    #[test]
    fn a_ticket_for_any_other_file_is_refused() {
        let file = File::from(memfd_create("other", MFdFlags::MFD_CLOEXEC).unwrap());
        file.write_all_at(&pack(7, 9, PAGE), 0).unwrap();
        let ticket = pack(std::process::id(), file.as_raw_fd().cast_unsigned(), PAGE);
        assert!(Pool::new().unwrap().import(ticket).is_err());
    }
}
