// Another HSA tool. As rocprofiler does, it makes each queue an intercept queue of its own, without
// calling the function that it replaced.
#ifndef __HIP_DEVICE_COMPILE__

#include <hsa/hsa.h>

#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>

#include <atomic>
#include <cstdio>

static HsaApiTable *api;

static void forward(const void *packets, uint64_t count, uint64_t, void *, hsa_amd_queue_intercept_packet_writer write) {
    static std::atomic_flag reported;
    if (!reported.test_and_set()) puts("the other tool saw a packet");
    write(packets, count);
}

static hsa_status_t create_queue(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                                 void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                                 uint32_t private_bytes, uint32_t group_bytes, hsa_queue_t **queue) {
    hsa_status_t status = api->amd_ext_->hsa_amd_queue_intercept_create_fn(agent, size, type, on_error, data,
                                                                           private_bytes, group_bytes, queue);
    return status ? status : api->amd_ext_->hsa_amd_queue_intercept_register_fn(*queue, forward, nullptr);
}

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
    api = table;
    table->core_->hsa_queue_create_fn = create_queue;
    return true;
}

#endif
