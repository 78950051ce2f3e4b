//! The sysfs files in which the kernel driver describes the machine.
//!
//! Node 0 is the CPU, and agent `n` is node `n + 1`. All agents form one xGMI hive.

use nix::unistd::{SysconfVar, sysconf};

use crate::config::Config;
use crate::memory::PAGE;
use crate::shape::Shape;

pub const ROOT: &str = "/sys/devices/virtual/kfd/kfd/topology/";
pub const FIRST_GPU_ID: u32 = 1001;
pub const FIRST_RENDER_MINOR: u32 = 128;

/// Watch points, AQL doorbells, and firmware that reports queue exceptions.
const CAPABILITIES: u64 = 0x80 | 0x200 | 0x2000 | 0x2000_0000;
/// KiB in the first and the second level.
const CACHE_SIZES: [u64; 2] = [32, 256];

type Properties = Vec<(&'static str, u64)>;

/// The text of the file at `path` below [`ROOT`].
pub fn file(config: &Config, path: &str) -> Option<String> {
    let properties = match path.split('/').collect::<Vec<_>>()[..] {
        ["generation_id"] => return Some("1\n".into()),
        ["system_properties"] => vec![("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)],
        ["nodes", node, ref rest @ ..] => {
            let node: u32 = node.parse().ok()?;
            let shape = match node.checked_sub(1) {
                Some(agent) => Some(*config.agents.get(agent as usize)?),
                None => None,
            };
            match (rest, shape) {
                (["gpu_id"], None) => return Some("0\n".into()),
                (["gpu_id"], Some(_)) => return Some(format!("{}\n", FIRST_GPU_ID + node - 1)),
                (["properties"], None) => cpu(config),
                (["properties"], Some(shape)) => gpu(config, node.into(), shape),
                (["mem_banks", "0", "properties"], _) => memory(config, shape.is_some()),
                (["caches", index, "properties"], Some(_)) => cache(node.into(), index.parse().ok()?)?,
                (["io_links", index, "properties"], _) => {
                    let to = links(config, node.into()).nth(index.parse().ok()?)?;
                    link(node.into(), to)
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some(properties.iter().map(|(name, value)| format!("{name} {value}\n")).collect())
}

/// The nodes that `node` has a link to. HIP takes a link from the CPU to mean a large BAR.
fn links(config: &Config, node: u64) -> impl Iterator<Item = u64> {
    (0..=config.agents.len() as u64).filter(move |&to| to != node && (node != 0 || config.large_bar))
}

fn link(from: u64, to: u64) -> Properties {
    const PCIE: (u64, u64) = (2, 20);
    const XGMI: (u64, u64) = (11, 15);
    let (kind, weight) = if from == 0 || to == 0 { PCIE } else { XGMI };
    vec![("type", kind), ("node_from", from), ("node_to", to), ("weight", weight), ("flags", 1)]
}

fn host_figure(name: SysconfVar) -> u64 {
    sysconf(name).ok().flatten().map_or(1, i64::unsigned_abs)
}

fn cpu(config: &Config) -> Properties {
    vec![
        ("cpu_cores_count", host_figure(SysconfVar::_NPROCESSORS_ONLN)),
        ("simd_count", 0),
        ("mem_banks_count", 1),
        ("caches_count", 0),
        ("io_links_count", links(config, 0).count() as u64),
        ("cpu_core_id_base", 0),
        ("max_engine_clk_ccompute", 2000),
    ]
}

fn first_simd(node: u64) -> u64 {
    0x8000_0000 + node * 0x1000
}

fn gpu(config: &Config, node: u64, shape: Shape) -> Properties {
    vec![
        ("cpu_cores_count", 0),
        ("simd_count", u64::from(shape.compute_units) * 4),
        ("mem_banks_count", 1),
        ("caches_count", CACHE_SIZES.len() as u64),
        ("io_links_count", links(config, node).count() as u64),
        ("simd_id_base", first_simd(node)),
        ("max_waves_per_simd", 8),
        ("lds_size_in_kb", 64),
        ("num_gws", 64),
        ("wave_front_size", 64),
        ("array_count", shape.engines().into()),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", shape.compute_units_per_engine().into()),
        ("simd_per_cu", 4),
        ("max_slots_scratch_cu", 32),
        ("gfx_target_version", 90402),
        ("vendor_id", 0x1002),
        ("device_id", 0x74a1),
        ("location_id", node << 8),
        ("drm_render_minor", u64::from(FIRST_RENDER_MINOR) + node - 1),
        ("hive_id", 1),
        ("num_sdma_engines", 2),
        ("num_sdma_queues_per_engine", 8),
        ("num_cp_queues", 24),
        ("max_engine_clk_fcompute", 2100),
        ("fw_version", 177),
        ("sdma_fw_version", 24),
        ("capability", CAPABILITIES),
        ("unique_id", node),
        ("num_xcc", shape.xccs.into()),
    ]
}

fn memory(config: &Config, on_gpu: bool) -> Properties {
    const SYSTEM: u64 = 0;
    const PUBLIC: u64 = 1;
    const PRIVATE: u64 = 2;
    let (heap, size, width) = match (on_gpu, config.large_bar) {
        (false, _) => (SYSTEM, host_figure(SysconfVar::_PHYS_PAGES) * PAGE, 64),
        (true, true) => (PUBLIC, config.memory, 8192),
        (true, false) => (PRIVATE, config.memory, 8192),
    };
    vec![("heap_type", heap), ("size_in_bytes", size), ("width", width), ("mem_clk_max", 1300)]
}

fn cache(node: u64, index: usize) -> Option<Properties> {
    const GPU_DATA: u64 = 9;
    Some(vec![
        ("processor_id_low", first_simd(node)),
        ("size", *CACHE_SIZES.get(index)?),
        ("level", index as u64 + 1),
        ("cache_line_size", 128),
        ("type", GPU_DATA),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn property(config: &Config, folder: &str, name: &str) -> Option<u64> {
        let text = file(config, &format!("{folder}/properties"))?;
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }

    fn linked_nodes(config: &Config, node: u32) -> Vec<u64> {
        let count = property(config, &format!("nodes/{node}"), "io_links_count").unwrap();
        let link = |index| property(config, &format!("nodes/{node}/io_links/{index}"), "node_to");
        assert_eq!(link(count), None);
        (0..count).map(|index| link(index).unwrap()).collect()
    }

    #[test]
    fn agents_are_peers_and_only_a_large_bar_links_the_cpu_to_them() {
        let large = Config::parse("8,4,2", "67108864", "large").unwrap();
        let small = Config::parse("8,4,2", "67108864", "small").unwrap();
        assert_eq!(linked_nodes(&large, 0), [1, 2, 3]);
        assert_eq!(linked_nodes(&small, 0), []);
        assert_eq!(linked_nodes(&small, 2), [0, 1, 3]);
    }

    #[test]
    fn nodes_describe_the_configured_agents() {
        let config = Config::parse("8,304", "67108864", "large").unwrap();
        assert_eq!(property(&config, "nodes/2", "simd_count"), Some(1216));
        assert_eq!(property(&config, "nodes/1/mem_banks/0", "size_in_bytes"), Some(64 << 20));
        assert_eq!(file(&config, "nodes/3/gpu_id"), None);
    }
}
