//! Shows that a GPU can save, digest and restore memory, with no program.

use super::chunk::{CHUNK_BYTES, Chunk, digest};
use super::link::Link;
use crate::address::Address;
use crate::gpu::{Gpu, GpuError, GpuResult};
use std::sync::Arc;
use std::time::Duration;

pub fn self_test(gpu: Arc<dyn Gpu>) -> GpuResult<()> {
    let mut link = Link::new(gpu, Duration::ZERO)?;
    let pattern: Vec<u8> = (1..=251).cycle().take(crate::address::index(CHUNK_BYTES)).collect();
    let mut upload = link.allocator.pinned(pattern.len())?;
    upload.bytes().copy_from_slice(&pattern);
    let buffers = [link.allocator.device(CHUNK_BYTES)?, link.allocator.device(CHUNK_BYTES)?];
    let [memory, saved] = buffers.each_ref().map(|buffer| Chunk::new(buffer.span.start, CHUNK_BYTES));

    link.copy(&[(memory, upload.address())])?;
    link.copy(&[(saved, memory.start())])?;
    link.copy(&[(memory, Address(0))])?;
    if link.digests(&[memory, saved])? != [memory.digest_of_zeros(), digest(&pattern)] {
        return Err(GpuError::Failed("the digests of device memory are wrong".into()));
    }
    link.copy(&[(memory, saved.start())])?;
    if link.read(memory.span())? != pattern {
        return Err(GpuError::Failed("device memory was not restored".into()));
    }
    Ok(())
}
