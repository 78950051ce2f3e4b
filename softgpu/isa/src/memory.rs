//! The flat address space of a dispatch: global memory, LDS and scratch.

use std::ptr;

use crate::op::Outcome;
use crate::wave::{LANES, lanes_of};
use crate::{Device, Dispatch, Error, Span, Statistics};

const APERTURE_SIZE: u64 = 1 << 32;
const CACHED_SPANS: usize = 8;

/// A range of flat addresses that one addition turns into host addresses.
#[derive(Clone, Copy)]
struct Window {
    span: Span,
    /// Scratch gives each lane its own bytes at the same address.
    lane_stride: usize,
    global: bool,
}

impl Window {
    const EMPTY: Self = Self::local(0, ptr::null_mut(), 0, 0);

    const fn local(base: u64, host: *mut u8, length: usize, lane_stride: usize) -> Self {
        let span = Span { base, length: length as u64, host, writable: true };
        Self { span, lane_stride, global: false }
    }

    #[inline(always)]
    fn holds(&self, address: u64, bytes: usize) -> bool {
        address.wrapping_sub(self.span.base) < self.span.length.saturating_sub(bytes as u64 - 1)
    }

    #[inline(always)]
    fn locate(&self, address: u64, lane: usize) -> *mut u8 {
        self.span.host.wrapping_add((address - self.span.base) as usize + lane * self.lane_stride)
    }

    /// Where the access lies, if all of it is inside the window.
    #[inline(always)]
    fn host(&self, address: u64, bytes: usize, lane: usize) -> Option<*mut u8> {
        self.holds(address, bytes).then(|| self.locate(address, lane))
    }

    fn in_aperture(&self, address: u64) -> bool {
        address.wrapping_sub(self.span.base) < APERTURE_SIZE
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

pub struct Memory<'a> {
    pub device: &'a dyn Device,
    /// Those of the running workgroup.
    pub statistics: Statistics,
    lds: Window,
    scratch: Window,
    spans: [Span; CACHED_SPANS],
    next_victim: usize,
}

impl<'a> Memory<'a> {
    pub fn new(device: &'a dyn Device, dispatch: &Dispatch) -> Self {
        Self {
            device,
            statistics: Statistics::default(),
            lds: Window::local(dispatch.lds_aperture, ptr::null_mut(), 0, 0),
            scratch: Window::local(dispatch.scratch_aperture, ptr::null_mut(), 0, 0),
            spans: [Window::EMPTY.span; CACHED_SPANS],
            next_victim: 0,
        }
    }

    /// Makes the apertures show one wave's LDS and scratch.
    ///
    /// # Safety
    /// Until the next call, apertures may be accessed only while both buffers are in place and
    /// not otherwise used.
    pub unsafe fn enter(&mut self, lds: &mut [u8], scratch: &mut [u8]) {
        let private = scratch.len() / LANES;
        self.lds = Window::local(self.lds.span.base, lds.as_mut_ptr(), lds.len(), 0);
        self.scratch = Window::local(self.scratch.span.base, scratch.as_mut_ptr(), private, private);
    }

    #[inline(always)]
    fn window(&mut self, address: u64, access: Access) -> Result<Window, Box<Error>> {
        if self.lds.in_aperture(address) {
            return Ok(self.lds);
        }
        if self.scratch.in_aperture(address) {
            return Ok(self.scratch);
        }
        let cached = self.spans.iter().position(|span| address.wrapping_sub(span.base) < span.length);
        match cached.or_else(|| self.translate(address)).map(|slot| self.spans[slot]) {
            Some(span) if span.writable || access == Access::Read => Ok(Window { span, lane_stride: 0, global: true }),
            _ => Err(fault(address, access)),
        }
    }

    /// Asks the device, and gives the slot in which the answer is now cached.
    #[cold]
    fn translate(&mut self, address: u64) -> Option<usize> {
        let slot = self.next_victim;
        self.spans[slot] = self.device.translate(address)?;
        self.next_victim = (slot + 1) % CACHED_SPANS;
        Some(slot)
    }

    /// A scalar read, which is not counted as traffic.
    pub fn read_words(&mut self, address: u64, words: &mut [u32]) -> Outcome {
        let mut window = Window::EMPTY;
        for (index, word) in words.iter_mut().enumerate() {
            let address = address.wrapping_add(4 * index as u64);
            if window.host(address, 4, 0).is_none() {
                window = self.window(address, Access::Read)?;
            }
            let host = window.host(address, 4, 0).ok_or_else(|| fault(address, Access::Read))?;
            // SAFETY: the four bytes are inside a window.
            *word = unsafe { host.cast::<u32>().read_unaligned() };
        }
        Ok(())
    }

    /// The host address of a whole wave's access, if the lanes follow one another in one window.
    #[inline(always)]
    pub fn contiguous(&mut self, addresses: &[u64; LANES], bytes: usize, access: Access) -> Option<*mut u8> {
        let first = addresses[0];
        let mut differences = 0;
        for (lane, address) in addresses.iter().enumerate() {
            differences |= address.wrapping_sub((lane * bytes) as u64) ^ first;
        }
        if differences != 0 {
            return None;
        }
        let window = self.window(first, access).ok().filter(|window| window.lane_stride == 0)?;
        let host = window.host(first, bytes * LANES, 0)?;
        if window.global {
            let lines = (addresses[LANES - 1] >> 6) - (first >> 6) + 1;
            self.count(access, lines, bytes * LANES);
        }
        Some(host)
    }

    /// Calls `visit` with each active lane and `bytes` (at most 16) bytes of host memory.
    #[inline(always)]
    pub fn each_lane(
        &mut self,
        addresses: &[u64; LANES],
        exec: u64,
        bytes: usize,
        access: Access,
        mut visit: impl FnMut(usize, *mut u8),
    ) -> Outcome {
        let mut window = Window::EMPTY;
        if exec == u64::MAX && access != Access::Atomic {
            window = self.window(addresses[0], access)?;
            if addresses.iter().fold(true, |inside, &address| inside & window.holds(address, bytes)) {
                for (lane, &address) in addresses.iter().enumerate() {
                    visit(lane, window.locate(address, lane));
                }
                if window.global {
                    let changes = addresses.windows(2).map(|pair| u64::from(pair[0] >> 6 != pair[1] >> 6));
                    self.count(access, 1 + changes.sum::<u64>(), bytes * LANES);
                }
                return Ok(());
            }
        }
        let (mut last_line, mut requests, mut global_lanes) = (u64::MAX, 0, 0);
        for lane in lanes_of(exec) {
            let address = addresses[lane];
            let mut host = window.host(address, bytes, lane);
            if host.is_none() {
                window = self.window(address, access)?;
                host = window.host(address, bytes, lane);
            }
            if let Some(host) = host {
                visit(lane, host);
            } else {
                let mut bounce = [0; 16];
                if access != Access::Write {
                    self.copy_across_edge(address, lane, &mut bounce[..bytes], Access::Read)?;
                }
                let mut aligned = u128::from_le_bytes(bounce);
                visit(lane, (&raw mut aligned).cast());
                if access != Access::Read {
                    self.copy_across_edge(address, lane, &mut aligned.to_le_bytes()[..bytes], access)?;
                }
            }
            if window.global {
                requests += u64::from(address >> 6 != last_line || access == Access::Atomic);
                global_lanes += 1;
                last_line = address >> 6;
            }
        }
        self.count(access, requests, global_lanes * bytes);
        Ok(())
    }

    /// An access that leaves its window. Past the end of LDS, reads give zero and writes are lost.
    #[cold]
    fn copy_across_edge(&mut self, address: u64, lane: usize, buffer: &mut [u8], access: Access) -> Outcome {
        for (index, byte) in buffer.iter_mut().enumerate() {
            let address = address.wrapping_add(index as u64);
            match self.window(address, access)?.host(address, 1, lane) {
                // SAFETY: the byte is inside a window.
                Some(host) if access == Access::Read => *byte = unsafe { host.read() },
                // SAFETY: the byte is inside a window that `window` found writable.
                Some(host) => unsafe { host.write(*byte) },
                None if self.lds.in_aperture(address) => {}
                None => return Err(fault(address, access)),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn count(&mut self, access: Access, requests: u64, bytes: usize) {
        let statistics = &mut self.statistics;
        match access {
            Access::Read => statistics.read_requests += requests,
            Access::Write => statistics.write_requests += requests,
            Access::Atomic => statistics.atomic_requests += requests,
        }
        if access != Access::Write {
            statistics.bytes_read += bytes as u64;
        }
        if access != Access::Read {
            statistics.bytes_written += bytes as u64;
        }
    }
}

#[cold]
pub fn fault(address: u64, access: Access) -> Box<Error> {
    Box::new(Error::PageFault { address, write: access != Access::Read })
}
