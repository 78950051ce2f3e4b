// Each form of NVTX, and what marker calls return. Every range has one step unless its name says otherwise.
#include "chain.h"

#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

nvtxEventAttributes_t message(nvtxMessageType_t type, const void *text) {
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = type;
    attributes.message.ascii = (const char *)text;
    return attributes;
}

void nvtx() {
    Chain chain;
    auto pop = [&](int) { chain.step(), nvtxRangePop(), chain.step(); };
    auto end = [&](nvtxRangeId_t id) { chain.step(), nvtxRangeEnd(id), nvtxRangeEnd(id), chain.step(); };
    auto ascii = message(NVTX_MESSAGE_TYPE_ASCII, "push Ex");
    auto wide = message(NVTX_MESSAGE_TYPE_UNICODE, L"start Ex");
    nvtxRangePop();
    nvtxMarkA("ignored");
    pop(nvtxRangePushA("push A"));
    pop(nvtxRangePushW(L"push W \u00e9\U0001F600"));
    pop(nvtxRangePushEx(&ascii));
    pop(nvtxRangePushA(nullptr));
    end(nvtxRangeStartA("start A"));
    end(nvtxRangeStartW(L"start W"));
    end(nvtxRangeStartEx(&wide));

    // Each domain has a stack of its own, and one name is one domain.
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    auto two_steps = message(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(domain, "two steps"));
    nvtxRangePushA("outlived");
    nvtxDomainRangePushEx(domain, &two_steps);
    pop(0);
    nvtxDomainRangePop(nvtxDomainCreateW(L"library"));
    chain.step();
    auto started = message(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringW(domain, L"started"));
    nvtxRangeId_t id = nvtxDomainRangeStartEx(domain, &started);
    chain.step();
    nvtxDomainRangeEnd(domain, id);
    nvtxDomainDestroy(domain);
    chain.step();
    chain.check();
}

// The ROCTx that has these two is not among the test tools, so only ours are there to be found.
void pause_and_resume() {
    auto resume = (int (*)(uint64_t))dlsym(RTLD_DEFAULT, "roctxProfilerResume");
    auto pause = (int (*)(uint64_t))dlsym(RTLD_DEFAULT, "roctxProfilerPause");
    Chain chain;
    for (auto call : {pause, resume, resume, pause, pause}) {
        CHECK(call(0));
        chain.step();
    }
    chain.check();
}

// Must print the same with us as without.
void results() {
    long long results[] = {
        roctxRangePushA("a"), roctxRangePushA("b"), roctxRangePop(), roctxRangePop(), roctxRangePop(),
#ifdef __HIPCC__
        (long long)roctxRangeStartA("c"), (long long)roctxRangeStartA("d"),
#endif
        nvtxRangePushA("e"), nvtxRangePop(),
        hipProfilerStart(), hipGetLastError(), hipProfilerStop(), hipProfilerStop(), hipGetLastError(),
    };
    printf("results:");
    for (long long result : results) printf(" %lld", result);
    puts("");
}

int main(int argc, char **argv) {
    return run_mode(argc, argv, {{"nvtx", nvtx}, {"pause-and-resume", pause_and_resume}, {"results", results}});
}
