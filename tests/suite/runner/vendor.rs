//! Every way in which the two vendors differ, as far as a case can tell.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// HIP on the software GPU.
    Amd,
    /// CUDA on a real GPU.
    Nvidia,
}

impl Vendor {
    pub fn lanes(self) -> u64 {
        match self {
            Self::Amd => 64,
            Self::Nvidia => 32,
        }
    }

    /// Each group takes one pass. The first is the waves, and the second the instructions.
    pub fn groups(self) -> [&'static [&'static str]; 4] {
        match self {
            Self::Amd => [&["SQ_WAVES"], &["SQ_INSTS_VALU"], &["SQ_INSTS_SALU", "GRBM_COUNT"], &["GRBM_GUI_ACTIVE"]],
            Self::Nvidia => [
                &["smsp__warps_launched.sum"],
                &["smsp__inst_executed.sum"],
                &["sm__cycles_elapsed.max"],
                &["dram__bytes_read.sum"],
            ],
        }
    }

    pub fn waves(self) -> &'static str {
        self.groups()[0][0]
    }

    pub fn instructions(self) -> &'static str {
        self.groups()[1][0]
    }

    /// The most agents that a case may use.
    pub fn agents(self) -> usize {
        match self {
            Self::Amd => 2,
            Self::Nvidia => 1,
        }
    }
}
