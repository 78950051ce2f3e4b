//! The columns that describe a range and an agent. Every format has the same ones.

use crate::{Outline, RangeReport};
use rangereplay_engine::gpu::{AgentId, AgentInfo};
use rangereplay_engine::results::Tier;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum Field {
    Text(String),
    Number(u64),
    Absent,
}

pub(crate) type Fields = Vec<(&'static str, Field)>;

macro_rules! field_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Field {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
field_from!(Text: &str, String);
field_from!(Number: u64, u32, bool);

impl<T: Into<Self>> From<Option<T>> for Field {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

/// rocprofv3's columns of `agent_info.csv` between the type and the name.
const AGENT_PROPERTIES: &str = "Cpu_Cores_Count Simd_Count Cpu_Core_Id_Base Simd_Id_Base Max_Waves_Per_Simd \
    Lds_Size_In_Kb Gds_Size_In_Kb Num_Gws Wave_Front_Size Num_Xcc Cu_Count Array_Count Num_Shader_Banks \
    Simd_Arrays_Per_Engine Cu_Per_Simd_Array Simd_Per_Cu Max_Slots_Scratch_Cu Gfx_Target_Version Vendor_Id Device_Id \
    Location_Id Domain Drm_Render_Minor Num_Sdma_Engines Num_Sdma_Xgmi_Engines Num_Sdma_Queues_Per_Engine \
    Num_Cp_Queues Max_Engine_Clk_Ccompute Max_Engine_Clk_Fcompute Sdma_Fw_Version Fw_Version Capability Cu_Per_Engine \
    Max_Waves_Per_Cu Family_Id Workgroup_Max_Size Grid_Max_Size Local_Mem_Size Hive_Id Gpu_Id Workgroup_Max_Dim_X \
    Workgroup_Max_Dim_Y Workgroup_Max_Dim_Z Grid_Max_Dim_X Grid_Max_Dim_Y Grid_Max_Dim_Z";

pub fn agent_label(agent: AgentId) -> String {
    format!("Agent {agent}")
}

pub(crate) fn agent(outline: &Outline, agent: &AgentInfo) -> Fields {
    let property = |name| {
        let given = agent.properties.iter().find(|(given, _)| given == name).map(|&(_, value)| value);
        Field::from(given.or(match name {
            "Cu_Count" => Some(agent.compute_units.into()),
            "Wave_Front_Size" => Some(agent.wave_size.into()),
            "Max_Waves_Per_Cu" => Some(agent.max_waves_per_unit.into()),
            "Max_Engine_Clk_Fcompute" => Some(agent.clock_mhz.into()),
            "Local_Mem_Size" => Some(agent.memory_bytes),
            // Scripts for rocprofv3 expect a number in each, and it too writes 0 for what it lacks.
            _ => Some(0),
        }))
    };
    let mut fields =
        vec![("Node_Id", agent.id.into()), ("Logical_Node_Id", agent.id.into()), ("Agent_Type", "GPU".into())];
    fields.extend(AGENT_PROPERTIES.split_whitespace().map(|name| (name, property(name))));
    fields.extend([
        ("Name", agent.architecture.as_str().into()),
        ("Vendor_Name", agent.vendor.as_str().into()),
        ("Product_Name", agent.product.as_str().into()),
        ("Model_Name", agent.architecture.as_str().into()),
        ("Uuid", agent.uuid.as_str().into()),
        ("Simulated", agent.simulated.into()),
    ]);
    fields.extend(process(outline));
    fields
}

pub(crate) fn range(outline: &Outline, range: &RangeReport) -> Fields {
    let (tally, cost) = (&range.tally, &range.tally.cost);
    let simulated = range.agent.and_then(|id| outline.agents.get(&id)).map_or(outline.simulated(), |it| it.simulated);
    // What applied, which is not what was asked if there was no room to flush with.
    let cache = (tally.passes > 0).then_some(if cost.flushed { "flush" } else { "keep" });
    let mut fields = vec![
        ("Range_Id", range.id.into()),
        ("Range_Name", range.name.as_str().into()),
        ("Agent_Id", range.agent.map(agent_label).into()),
        ("Status", range.status().to_string().into()),
        ("Reason", range.reason(outline).into()),
        ("Dispatch_Count", tally.dispatches.into()),
        ("Segment_Count", tally.segments.into()),
        ("Pass_Count", tally.passes.into()),
        ("Divergence_Count", tally.divergences.into()),
        ("Snapshot_Bytes", cost.snapshot_bytes.into()),
        ("Restored_Bytes", cost.restored_bytes.into()),
        ("Declined_Count", (tally.dispatches - tally.replayed_dispatches).into()),
        ("Written_Bytes", cost.written_bytes.into()),
        ("Saved_Bytes", cost.saved_bytes.into()),
        ("Hashed_Bytes", cost.hashed_bytes.into()),
        ("Tier", tier_name(cost.tier).into()),
        ("Cache_Control", cache.into()),
        ("Compared", outline.process.compared.into()),
        ("Thread_Id", range.thread.into()),
        ("Start_Timestamp", range.time.start.into()),
        ("End_Timestamp", range.time.end.into()),
        ("Live_Ns", range.live_time.into()),
        ("Window_Ns", range.window_time.into()),
        ("Drain_Ns", cost.drain_time.into()),
        ("Save_Ns", cost.save_time.into()),
        ("Restore_Ns", cost.restore_time.into()),
        ("Pass_Ns", cost.pass_time.into()),
        ("Verify_Ns", cost.verify_time.into()),
        ("Simulated", simulated.into()),
    ];
    fields.extend(process(outline));
    fields
}

fn process(outline: &Outline) -> [(&'static str, Field); 3] {
    let Outline { process, complete, .. } = outline;
    [("Process_Id", process.pid.into()), ("Rank", process.rank.into()), ("Process_Complete", (*complete).into())]
}

fn tier_name(tier: Tier) -> &'static str {
    match tier {
        Tier::None => "none",
        Tier::Device => "device",
        Tier::Parity => "parity",
        Tier::Host => "host",
        Tier::Disk => "disk",
    }
}

/// For the formats whose names are in lower case.
pub(crate) fn to_json(fields: Fields) -> serde_json::Value {
    fields.into_iter().map(|(name, field)| (name.to_ascii_lowercase(), serde_json::json!(field))).collect()
}
