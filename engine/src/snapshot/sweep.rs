//! Finds the chunks that differ from the entry state, at the speed of reading them.
//!
//! This follows every pass, over all memory, so the host must do nothing for a chunk that has not
//! changed. The list of chunks and their entry digests stay in pinned memory, and the kernel raises
//! a flag for each group of chunks in which it finds another digest.

use super::Changes;
use super::layout::Layout;
use super::link::{Link, PinnedBuffer};
use crate::gpu::{GpuResult, OwnKernel};

/// `GROUP` in `kernels.cl`.
const GROUP: usize = 256;

/// Its buffer holds the chunks, their expected digests, the digests found, and the flags.
#[derive(Default)]
pub struct Sweep {
    buffer: Option<PinnedBuffer>,
    chunks: usize,
    /// The [`Layout::revision`] that the buffer is for.
    revision: Option<u64>,
}

impl Sweep {
    /// To be called whenever an entry digest changes.
    pub fn expect(&mut self, layout: &Layout, chunk: usize) {
        if let Some(buffer) = self.buffer.as_mut().filter(|_| self.revision == Some(layout.revision)) {
            buffer.words()[self.chunks + chunk] = layout.entry[chunk].digest.to_le_bytes();
        }
    }

    /// Allocates only if the layout has grown since the last sweep.
    pub fn run(&mut self, link: &mut Link, layout: &Layout) -> GpuResult<Changes> {
        let count = layout.chunks.len();
        if count == 0 {
            return Ok(Changes::new());
        }
        let bytes = (3 * count + count.div_ceil(GROUP)) * 8;
        if self.buffer.as_mut().is_none_or(|buffer| buffer.bytes().len() < bytes) {
            self.buffer = Some(link.allocator.pinned(bytes.next_power_of_two())?);
            self.revision = None;
        }
        link.check_usable()?;
        let buffer = self.buffer.as_mut().expect("made above");
        if self.revision.replace(layout.revision) != Some(layout.revision) {
            self.chunks = count;
            let (chunks, expected) = buffer.words().split_at_mut(count);
            chunks.iter_mut().zip(&layout.chunks).for_each(|(place, chunk)| *place = chunk.0.to_le_bytes());
            expected.iter_mut().zip(&layout.entry).for_each(|(place, entry)| *place = entry.digest.to_le_bytes());
        }
        buffer.words()[3 * count..][..count.div_ceil(GROUP)].fill([0; 8]);
        let [chunks, expected, found, flags] =
            [0, 1, 2, 3].map(|part| buffer.address().plus(part * count as u64 * 8).0);
        link.launch(OwnKernel::Digest, count, [chunks, found, expected, flags])?;

        let words = &*buffer.words();
        let raised = (0..count.div_ceil(GROUP)).filter(|group| words[3 * count + group] != [0; 8]);
        let suspects = raised.flat_map(|group| group * GROUP..count.min((group + 1) * GROUP));
        let digests = suspects.map(|chunk| (chunk, u64::from_le_bytes(words[2 * count + chunk])));
        Ok(digests.filter(|&(chunk, digest)| digest != layout.entry[chunk].digest).collect())
    }
}
