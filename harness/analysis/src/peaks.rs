//! The most that a GPU can do: what its agent reports, and a table by architecture.

use rangereplay_engine::gpu::AgentInfo;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Vendor {
    Amd,
    Nvidia,
}

/// The kinds of arithmetic that have a ceiling: the name of the peak in formulas, and its label.
const PIPES: [(&str, &str); 8] = [
    ("peak_fp64", "FP64"),
    ("peak_fp32", "FP32"),
    ("peak_fp16", "FP16"),
    ("peak_matrix_fp64", "Matrix FP64"),
    ("peak_matrix_fp32", "Matrix FP32/TF32"),
    ("peak_matrix_fp16", "Matrix FP16"),
    ("peak_matrix_bf16", "Matrix BF16"),
    ("peak_matrix_fp8", "Matrix FP8"),
];

/// For each architecture: memory transfers in a reported memory clock, and the dense FLOP of one
/// compute unit in one cycle for each of the [`PIPES`], or 0 if it has none.
const ARCHITECTURES: [(&str, u32, [u32; 8]); 9] = [
    ("gfx908", 2, [64, 128, 256, 0, 256, 1024, 512, 0]),
    ("gfx90a", 2, [128, 256, 256, 256, 256, 1024, 1024, 0]),
    ("gfx942", 4, [128, 256, 256, 256, 256, 2048, 2048, 4096]),
    ("gfx950", 4, [128, 256, 256, 128, 256, 4096, 4096, 8192]),
    ("sm_70", 2, [64, 128, 256, 0, 0, 1024, 0, 0]),
    ("sm_80", 2, [64, 128, 512, 128, 1024, 2048, 2048, 0]),
    ("sm_86", 2, [4, 256, 256, 0, 512, 1024, 1024, 0]),
    ("sm_89", 2, [4, 256, 256, 0, 512, 1024, 1024, 2048]),
    ("sm_90", 2, [128, 256, 512, 256, 2048, 4096, 4096, 8192]),
];

/// Bytes a second of one agent, for rocprofv3's `agent_info.csv`, which has no memory clock.
const BANDWIDTHS: [(&str, f64); 6] = [
    ("MI100", 1.2288e12),
    ("MI210", 1.6384e12),
    ("MI250", 1.6384e12),
    ("MI300A", 5.3e12),
    ("MI300X", 5.3e12),
    ("MI325X", 6.0e12),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ceiling {
    pub label: &'static str,
    /// FLOP a second.
    pub peak: f64,
}

/// A model of GPU. Agents that are alike share one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gpu {
    pub vendor: Vendor,
    /// Its product, architecture and size, and whether it is simulated.
    pub label: String,
    pub simulated: bool,
    /// Bytes a second.
    pub bandwidth: Option<f64>,
    pub ceilings: Vec<Ceiling>,
    /// Why `bandwidth` or `ceilings` is missing.
    pub unknown: Vec<String>,
    /// The peaks of the units that its architecture is known not to have.
    #[serde(skip)]
    absent: Vec<&'static str>,
    #[serde(skip)]
    constants: Vec<(&'static str, Result<f64, String>)>,
}

impl Gpu {
    pub(crate) fn new(agent: &AgentInfo) -> Self {
        let vendor = if agent.vendor.eq_ignore_ascii_case("nvidia") { Vendor::Nvidia } else { Vendor::Amd };
        let architecture = agent.architecture.split(':').next().unwrap_or_default();
        let table = ARCHITECTURES.iter().find(|(name, ..)| *name == architecture).ok_or_else(|| match architecture {
            "" => "the agent's architecture is not known".to_owned(),
            _ => format!("the peaks of {architecture} are not known"),
        });
        let reported = |value: u32, what: &str| match value {
            0 => Err(format!("the agent's {what} is not known")),
            _ => Ok(f64::from(value)),
        };
        let units = reported(agent.compute_units, "number of compute units");
        let bandwidth = (|| {
            let transfers = f64::from(table.clone()?.1) * reported(agent.memory_clock_mhz, "memory clock")? * 1e6;
            Ok(transfers * reported(agent.memory_bus_bits, "memory bus width")? / 8.0)
        })()
        .or_else(|cause: String| {
            BANDWIDTHS.iter().find(|(product, _)| agent.product.contains(product)).map(|known| known.1).ok_or(cause)
        });
        let peak = |pipe: usize| match table.clone()?.2[pipe] {
            0 => Err(format!("{architecture} has no {} unit", PIPES[pipe].1)),
            flop => Ok(f64::from(flop) * units.clone()? * reported(agent.clock_mhz, "clock")? * 1e6),
        };
        let dies = agent.properties.iter().find(|(name, _)| name == "Num_Xcc").map(|&(_, dies)| dies.max(1) as f64);

        let mut constants = vec![
            ("compute_units", units.clone()),
            ("wave_size", reported(agent.wave_size, "wave size")),
            ("waves_per_unit", reported(agent.max_waves_per_unit, "limit of waves")),
            ("dies", dies.ok_or_else(|| "the agent's number of XCDs is not known".to_owned())),
            // CDNA counts the time of waves in units of four cycles.
            ("wave_cycle_length", Ok(if architecture.starts_with("gfx9") { 4.0 } else { 1.0 })),
            ("peak_bandwidth", bandwidth.clone()),
        ];
        constants.extend(PIPES.iter().enumerate().map(|(pipe, (name, _))| (*name, peak(pipe))));
        let ceiling = |(pipe, &(_, label))| Some(Ceiling { label, peak: peak(pipe).ok()? });
        let mut unknown: Vec<_> = [bandwidth.clone().err(), peak(0).err()].into_iter().flatten().collect();
        unknown.dedup();
        Self {
            vendor,
            label: label(agent),
            simulated: agent.simulated,
            bandwidth: bandwidth.ok(),
            ceilings: PIPES.iter().enumerate().filter_map(ceiling).collect(),
            unknown,
            absent: table
                .iter()
                .flat_map(|row| PIPES.iter().zip(row.2))
                .filter(|it| it.1 == 0)
                .map(|it| it.0.0)
                .collect(),
            constants,
        }
    }

    /// Whether `quantity` is the work of a unit that this GPU does not have.
    pub(crate) fn cannot_do(&self, quantity: &str) -> bool {
        self.absent.iter().any(|peak| peak.strip_prefix("peak_") == Some(quantity))
    }

    /// `None` if formulas have no constant of that name. An error says why its value is not known.
    pub(crate) fn constant(&self, name: &str) -> Option<&Result<f64, String>> {
        self.constants.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }
}

fn label(agent: &AgentInfo) -> String {
    let unit = if agent.vendor.eq_ignore_ascii_case("nvidia") { "SMs" } else { "CUs" };
    let details = [
        (!agent.architecture.is_empty()).then(|| agent.architecture.clone()),
        (agent.compute_units > 0).then(|| format!("{} {unit}", agent.compute_units)),
        agent.simulated.then(|| "simulated".to_owned()),
    ];
    let details: Vec<_> = details.into_iter().flatten().collect();
    let product = if agent.product.is_empty() { "unknown GPU" } else { &agent.product };
    if details.is_empty() { product.to_owned() } else { format!("{product} ({})", details.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(architecture: &str, compute_units: u32, clock_mhz: u32, memory: (u32, u32)) -> Gpu {
        let (memory_clock_mhz, memory_bus_bits) = memory;
        let architecture = architecture.to_owned();
        Gpu::new(&AgentInfo {
            architecture,
            compute_units,
            clock_mhz,
            memory_clock_mhz,
            memory_bus_bits,
            ..AgentInfo::default()
        })
    }

    #[test]
    fn peaks_match_the_data_sheets() {
        let tera = |gpu: &Gpu, name| (gpu.constant(name).unwrap().clone().unwrap() / 1e11).round() / 10.0;
        let names = ["peak_bandwidth", "peak_fp64", "peak_fp32", "peak_matrix_fp16"];
        let mi300x = gpu("gfx942:sramecc+:xnack-", 304, 2100, (1300, 8192));
        assert_eq!(names.map(|name| tera(&mi300x, name)), [5.3, 81.7, 163.4, 1307.4]);
        let a100 = gpu("sm_80", 108, 1410, (1215, 5120));
        assert_eq!(names.map(|name| tera(&a100, name)), [1.6, 9.7, 19.5, 311.9]);
        let h100 = gpu("sm_90", 132, 1980, (2619, 5120));
        assert_eq!(names.map(|name| tera(&h100, name))[..3], [3.4, 33.5, 66.9]);
    }

    #[test]
    fn an_unknown_architecture_has_no_peaks_and_says_so() {
        let gpu = gpu("sm_999", 10, 1000, (1000, 128));
        assert_eq!((gpu.bandwidth, gpu.ceilings.len()), (None, 0));
        assert_eq!(gpu.unknown, ["the peaks of sm_999 are not known"]);
    }
}
