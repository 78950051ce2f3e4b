// What no replay can beat, on the benchmarks' workload.
//   floors dispatch|range KERNELS METRIC...   CUPTI's range profiler, with no snapshot or restore
//   floors checkpoint RESIDENT_GIB            a restore by CUPTI Checkpoint
//   floors read                               reading device memory once
#include <cupti_checkpoint.h>
#include <cupti_profiler_host.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>

#include <algorithm>
#include <string>

#include "workload.h"

// Calls `function` with its parameter structure, which the remaining arguments fill in as `p`.
#define CUPTI(function, Parameters, ...)                  \
  [&] {                                                   \
    Parameters p = {Parameters##_STRUCT_SIZE};            \
    __VA_ARGS__;                                          \
    CHECK(function(&p));                                  \
    return p;                                             \
  }()

static CUcontext start_profiler() {
  CUPTI(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params);
  CUcontext context;
  CHECK(cuCtxGetCurrent(&context));
  return context;
}

static void count(bool per_dispatch, int kernels, std::vector<const char*> metrics) {
  size_t ranges = per_dispatch ? kernels : 1;
  Workload work(1, 64, kernels);
  CUcontext context = start_profiler();
  auto chip = CUPTI(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params).pChipName;
  auto host = CUPTI(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params, p.pChipName = chip).pHostObject;
#define METRICS p.ppMetricNames = metrics.data(), p.numMetrics = metrics.size()
  CUPTI(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params, p.pHostObject = host, METRICS);
  std::vector<uint8_t> configuration(
      CUPTI(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params, p.pHostObject = host)
          .configImageSize);
  CUPTI(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params, p.pHostObject = host,
        p.configImageSize = configuration.size(), p.pConfigImage = configuration.data());
  auto profiler =
      CUPTI(cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params, p.ctx = context).pRangeProfilerObject;
#define PROFILER(name, Name, ...) \
  CUPTI(cuptiRangeProfiler##name, CUpti_RangeProfiler_##Name##_Params, p.pRangeProfilerObject = profiler; __VA_ARGS__)

  auto count_range = [&] {
    std::vector<uint8_t> data(
        PROFILER(GetCounterDataSize, GetCounterDataSize, p.pMetricNames = metrics.data(), p.numMetrics = metrics.size(),
                 p.maxNumOfRanges = p.maxNumRangeTreeNodes = ranges)
            .counterDataSize);
    PROFILER(CounterDataImageInitialize, CounterDataImage_Initialize, p.counterDataSize = data.size(),
             p.pCounterData = data.data());
    PROFILER(SetConfig, SetConfig, p.configSize = configuration.size(), p.pConfig = configuration.data(),
             p.counterDataImageSize = data.size(), p.pCounterDataImage = data.data(),
             p.range = per_dispatch ? CUPTI_AutoRange : CUPTI_UserRange, p.replayMode = CUPTI_UserReplay,
             p.maxRangesPerPass = ranges, p.numNestingLevels = p.minNestingLevel = p.targetNestingLevel = 1);
    do {
      PROFILER(Start, Start);
      if (!per_dispatch) PROFILER(PushRange, PushRange, p.pRangeName = "range");
      work.submit();
      if (!per_dispatch) PROFILER(PopRange, PopRange);
    } while (!PROFILER(Stop, Stop).isAllPassSubmitted);
    PROFILER(DecodeData, DecodeData);
    std::vector<double> values(metrics.size());
    for (size_t range = 0; range < ranges; range++)
      CUPTI(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params, p.pHostObject = host,
            p.pCounterDataImage = data.data(), p.counterDataImageSize = data.size(), p.rangeIndex = range, METRICS,
            p.pMetricValues = values.data());
  };
  // As in the benchmarks, it is the second range that counts.
  for (int range = 0; range < 2; range++) {
    double start = seconds();
    count_range();
    std::printf("seconds %.6f\n", seconds() - start);
  }
}

static void checkpoint(int resident_gib) {
  using namespace NV::Cupti::Checkpoint;
  Workload work(resident_gib, 64, 3);
  CUpti_Checkpoint saved = {CUpti_Checkpoint_STRUCT_SIZE};
  saved.ctx = start_profiler();
  CHECK(cuptiCheckpointSave(&saved));
  for (int pass = 0; pass < 3; pass++) {
    work.submit();
    CHECK(cudaDeviceSynchronize());
    double start = seconds();
    CHECK(cuptiCheckpointRestore(&saved));
    CHECK(cudaDeviceSynchronize());
    std::printf("seconds %.6f\n", seconds() - start);
  }
}

__global__ void look_for_one(const uint4* words, int* found) {
  const uint4* own = words + blockIdx.x * size_t{2048} + threadIdx.x;
  unsigned all = 0;
  for (int row = 0; row < 8; row++) all |= own[row * 256].x | own[row * 256].y | own[row * 256].z | own[row * 256].w;
  if (all == 1) *found = 1;
}

static void read_once() {
  constexpr size_t BYTES = 16 * GIB;
  uint64_t* words;
  CHECK(cudaMalloc(&words, BYTES));
  scatter_noise<<<2048, 256>>>(words, BYTES / 8, 0);
  for (int pass = 0; pass < 3; pass++) {
    CHECK(cudaDeviceSynchronize());
    double start = seconds();
    look_for_one<<<BYTES / 32768, 256>>>(reinterpret_cast<uint4*>(words), reinterpret_cast<int*>(words));
    CHECK(cudaDeviceSynchronize());
    std::printf("seconds %.6f\n", seconds() - start);
  }
}

int main(int size, char** arguments) {
  std::string what = size > 1 ? arguments[1] : "";
  if (what == "read") read_once();
  else if (what == "checkpoint" && size == 3) checkpoint(std::atoi(arguments[2]));
  else if (size > 3) count(what == "dispatch", std::atoi(arguments[2]), {arguments + 3, arguments + size});
  else return 2;
}
