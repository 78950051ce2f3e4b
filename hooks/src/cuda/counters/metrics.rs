//! A chip's metrics, and configurations of them. None of this needs a context.

use super::profiler;
use crate::cuda::abi::CUdevice;
use crate::cuda::abi::cupti::*;
use crate::cuda::libraries::text;
use rangereplay_engine::counters::{find_name, near_matches};
use rangereplay_engine::counting::{Counter, CounterError};
use std::ffi::{CString, c_char};
use xxhash_rust::xxh3::xxh3_64;

/// Each type of metric, and the suffix by which one is listed. The chip takes many others.
const TYPES: [(CUpti_MetricType, &str); 3] = [
    (CUPTI_METRIC_TYPE_COUNTER, ".sum"),
    (CUPTI_METRIC_TYPE_RATIO, ".pct"),
    (CUPTI_METRIC_TYPE_THROUGHPUT, ".avg.pct_of_peak_sustained_elapsed"),
];

/// CUPTI's evaluator for one chip, and the metrics that have been added to it.
struct Host(usize);

impl Host {
    fn new(chip: &CString) -> Result<Self, String> {
        let made = profiler!(cuptiProfilerHostInitialize(
            CUpti_Profiler_Host_Initialize_Params {
                profilerType: CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                pChipName: chip.as_ptr(),
            }..=pHostObject
        ))?;
        Ok(Self(made.pHostObject as usize))
    }

    fn handle(&self) -> *mut CUpti_Profiler_Host_Object {
        self.0 as *mut _
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = profiler!(cuptiProfilerHostDeinitialize(
            CUpti_Profiler_Host_Deinitialize_Params { pHostObject: self.handle() }..=pHostObject
        ));
    }
}

pub struct Chip {
    name: CString,
    host: Host,
    /// Names without a suffix, each with its place in [`TYPES`].
    bases: Vec<(String, usize)>,
}

pub struct Configuration {
    pub image: Vec<u8>,
    pub passes: u32,
    names: Vec<CString>,
    host: Host,
}

/// # Safety
/// `list` is null or holds `count` C strings.
unsafe fn texts(list: *mut *const c_char, count: usize) -> Vec<String> {
    // SAFETY: the caller's promise.
    (0..if list.is_null() { 0 } else { count }).map(|number| unsafe { text(*list.add(number)) }).collect()
}

fn c_string(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}

impl Chip {
    pub fn new(ordinal: CUdevice) -> Result<Self, String> {
        profiler!(cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params {}..=pPriv))?;
        let found = profiler!(cuptiDeviceGetChipName(
            CUpti_Device_GetChipName_Params { deviceIndex: ordinal.unsigned_abs() as usize }..=pChipName
        ))?;
        // SAFETY: CUPTI gives a static string.
        let name = c_string(&unsafe { text(found.pChipName) });
        let (host, mut bases) = (Host::new(&name)?, Vec::new());
        for (place, (kind, _)) in TYPES.into_iter().enumerate() {
            let found = profiler!(cuptiProfilerHostGetBaseMetrics(
                CUpti_Profiler_Host_GetBaseMetrics_Params { pHostObject: host.handle(), metricType: kind }..=numMetrics
            ))?;
            // SAFETY: CUPTI keeps the list for as long as the host object.
            bases.extend(unsafe { texts(found.ppMetricNames, found.numMetrics) }.into_iter().map(|base| (base, place)));
        }
        Ok(Self { name, host, bases })
    }

    pub fn list(&self) -> Result<Vec<Counter>, String> {
        self.bases.iter().map(|(base, place)| self.describe(base, TYPES[*place].1)).collect()
    }

    fn describe(&self, base: &str, suffix: &str) -> Result<Counter, String> {
        let (name, base) = (format!("{base}{suffix}"), c_string(base));
        let found = profiler!(cuptiProfilerHostGetMetricProperties(
            CUpti_Profiler_Host_GetMetricProperties_Params {
                pHostObject: self.host.handle(),
                pMetricName: base.as_ptr(),
            }..=metricType
        ))?;
        // SAFETY: CUPTI keeps both for as long as the host object.
        let (description, block) = unsafe { (text(found.pDescription), text(found.pHwUnit)) };
        // CUPTI has no numbers for metrics, and with their suffixes they are too many to count off.
        let id = u32::try_from(xxh3_64(name.as_bytes()) >> 33).unwrap_or_default();
        Ok(Counter { id, name, description, block, ..Counter::default() })
    }

    /// `name` is a base, such as `dram__bytes_read`, and a suffix, such as `.sum.per_second`.
    pub fn find(&self, name: &str) -> Result<Counter, CounterError> {
        let unknown = |near| CounterError::Unknown { name: name.into(), near };
        // Some bases have a dot of their own.
        let splits = name.match_indices('.').map(|(at, _)| at).chain([name.len()]).map(|at| name.split_at(at));
        let bases = || self.bases.iter().map(|(base, _)| base.as_str());
        let Some((base, suffix)) = splits.rev().find_map(|(base, suffix)| Some((find_name(base, bases())?, suffix)))
        else {
            let listed = self.bases.iter().map(|(base, place)| format!("{base}{}", TYPES[*place].1));
            return Err(unknown(near_matches(name, listed)));
        };
        let place = self.bases.iter().find(|known| known.0 == base).map_or(0, |known| known.1);
        let c_base = c_string(base);
        let found = profiler!(cuptiProfilerHostGetSubMetrics(
            CUpti_Profiler_Host_GetSubMetrics_Params {
                pHostObject: self.host.handle(),
                metricType: TYPES[place].0,
                pMetricName: c_base.as_ptr(),
            }..=ppSubMetrics
        ))
        .map_err(CounterError::Unavailable)?;
        // SAFETY: CUPTI keeps the list at least until its next call.
        let suffixes = unsafe { texts(found.ppSubMetrics, found.numOfSubmetrics) };
        match find_name(suffix, suffixes.iter().map(String::as_str)) {
            Some(suffix) => self.describe(base, suffix).map_err(CounterError::Unavailable),
            None if suffix.is_empty() => Err(unknown(vec![format!("{base}{}", TYPES[place].1)])),
            None => Err(unknown(near_matches(name, suffixes.iter().map(|suffix| format!("{base}{suffix}"))))),
        }
    }

    pub fn configure(&self, names: &[String]) -> Result<Configuration, String> {
        let mut made = Configuration {
            image: Vec::new(),
            passes: 0,
            names: names.iter().map(|name| c_string(name)).collect(),
            host: Host::new(&self.name)?,
        };
        let (host, mut pointers) = (made.host.handle(), made.name_pointers());
        profiler!(cuptiProfilerHostConfigAddMetrics(
            CUpti_Profiler_Host_ConfigAddMetrics_Params {
                pHostObject: host,
                ppMetricNames: pointers.as_mut_ptr(),
                numMetrics: pointers.len(),
            }..=numMetrics
        ))
        .map_err(|error| format!("CUPTI cannot collect {}: {error}", names.join(" ")))?;
        let sized = profiler!(cuptiProfilerHostGetConfigImageSize(
            CUpti_Profiler_Host_GetConfigImageSize_Params { pHostObject: host }..=configImageSize
        ))?;
        made.image = vec![0; sized.configImageSize];
        profiler!(cuptiProfilerHostGetConfigImage(
            CUpti_Profiler_Host_GetConfigImage_Params {
                pHostObject: host,
                configImageSize: made.image.len(),
                pConfigImage: made.image.as_mut_ptr(),
            }..=pConfigImage
        ))?;
        let counted = profiler!(cuptiProfilerHostGetNumOfPasses(
            CUpti_Profiler_Host_GetNumOfPasses_Params {
                configImageSize: made.image.len(),
                pConfigImage: made.image.as_mut_ptr(),
            }..=numOfPasses
        ))?;
        made.passes = counted.numOfPasses.try_into().unwrap_or(u32::MAX);
        Ok(made)
    }
}

impl Configuration {
    pub fn name_pointers(&self) -> Vec<*const c_char> {
        self.names.iter().map(|name| name.as_ptr()).collect()
    }

    /// Each metric's value in range `range` of the collected `data`.
    pub fn evaluate(&self, data: &[u8], range: usize) -> Result<Vec<f64>, String> {
        let (mut names, mut values) = (self.name_pointers(), vec![0.0; self.names.len()]);
        profiler!(cuptiProfilerHostEvaluateToGpuValues(
            CUpti_Profiler_Host_EvaluateToGpuValues_Params {
                pHostObject: self.host.handle(),
                pCounterDataImage: data.as_ptr(),
                counterDataImageSize: data.len(),
                rangeIndex: range,
                ppMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                pMetricValues: values.as_mut_ptr(),
            }..=pMetricValues
        ))?;
        Ok(values)
    }
}
