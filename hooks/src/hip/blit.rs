//! The kernels by which HIP does copies, fills and its own set-up.

use crate::hsa::code::Argument;
use rangereplay_engine::address::Address;
use rangereplay_engine::operation::{Copy, Extent, Pitched};

/// The longest pattern of a fill.
pub const PATTERN_BYTES: usize = 128;

/// The counters through which a cooperative grid synchronises.
pub const GRID_SYNC_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blit {
    Copy,
    Fill,
    StreamOperation,
    HeapSetup,
    WaveSyncSetup,
    Other,
}

impl Blit {
    pub fn of(symbol: &str) -> Option<Self> {
        Some(match symbol.strip_prefix("__amd_rocclr_")? {
            "copyBuffer" | "copyBufferAligned" | "copyBufferRect" | "copyBufferRectAligned" => Self::Copy,
            "fillBufferAligned" | "fillBufferAligned2D" => Self::Fill,
            "streamOpsWrite" | "streamOpsWait" | "batchMemOp" => Self::StreamOperation,
            "initHeap" => Self::HeapSetup,
            "gwsInit" => Self::WaveSyncSetup,
            _ => Self::Other,
        })
    }
}

/// What a copy kernel copies. These kernels are HIP's private business, so a list of arguments
/// that has not been seen before gives `None`.
pub fn decode_copy(arguments: &[Argument], block: &[u8]) -> Option<Copy> {
    let sizes: Vec<_> =
        arguments.iter().filter(|argument| !argument.is_hidden()).map(|argument| argument.bytes).collect();
    let address = |at: usize| arguments[at].word(block).map(Address);
    match sizes[..] {
        [8, 8, 8, 4, 4, 8, 4] => Some(Copy::linear(address(0)?, address(1)?, arguments[2].word(block)?)),
        // Rectangles are measured in units, whose size comes last.
        [8, 8, 32, 32, 32] => {
            let [width, height, depth, unit] = arguments[4].words(block)?;
            let side = |at: usize| {
                let [row, slice, first] = arguments[at + 2].words(block)?.map(|units| units.saturating_mul(unit));
                Some(Pitched { start: address(at)?.plus(first), row, slice })
            };
            Some(Copy {
                from: side(0)?,
                to: side(1)?,
                extent: Extent { width: width.saturating_mul(unit), height, depth },
            })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hsa::code::Role;

    fn decode(layout: &[(usize, usize)], words: &[u64]) -> Option<Copy> {
        let arguments: Vec<_> =
            layout.iter().map(|&(offset, bytes)| Argument { offset, bytes, role: Role::Value }).collect();
        decode_copy(&arguments, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    #[test]
    fn a_rectangle_is_scaled_by_its_unit() {
        let layout = [(0, 8), (8, 8), (32, 32), (64, 32), (96, 32)];
        let words = [0x1000, 0x2000, 0, 0, 8, 64, 1, 0, 16, 128, 2, 0, 3, 5, 7, 4];
        let from = Pitched { start: Address(0x1004), row: 32, slice: 256 };
        let to = Pitched { start: Address(0x2008), row: 64, slice: 512 };
        assert_eq!(decode(&layout, &words), Some(Copy { from, to, extent: Extent { width: 12, height: 5, depth: 7 } }));
    }

    #[test]
    fn an_unknown_list_of_arguments_is_not_guessed_at() {
        assert_eq!(decode(&[(0, 8), (8, 8), (16, 8), (24, 8), (32, 8), (40, 4)], &[1, 2, 3, 4, 5, 6]), None);
    }
}
