// Code that is loaded, and unloaded, inside a range.
// usage: modules MODE [PLUGIN]
#include "chain.h"

#include <dlfcn.h>

#ifdef __HIPCC__
#include <hip/hiprtc.h>
#define RTC(name) hiprtc##name
#else
#include <nvrtc.h>
#define RTC(name) nvrtc##name
#endif

const char *plugin_path;

void plugin() {
    Chain chain;
    {
        Range range("work");
        chain.step();
        void *library = dlopen(plugin_path, RTLD_NOW | RTLD_LOCAL);
        if (!library) FAIL("%s", dlerror());
        auto launch = (void (*)(unsigned *))dlsym(library, "launch_plugin_step");
        for (unsigned k : {10, 20}) {
            launch(chain.acc);
            chain.expect_step(k);
        }
        chain.step();
    }
    chain.check();
}

std::vector<char> compile(const char *source) {
    RTC(Program) program;
    size_t size;
    CHECK(RTC(CreateProgram)(&program, source, "compiled.cu", 0, nullptr, nullptr));
    CHECK(RTC(CompileProgram)(program, 0, nullptr));
#ifdef __HIPCC__
    CHECK(hiprtcGetCodeSize(program, &size));
    std::vector<char> code(size);
    CHECK(hiprtcGetCode(program, code.data()));
#else
    CHECK(nvrtcGetPTXSize(program, &size));
    std::vector<char> code(size);
    CHECK(nvrtcGetPTX(program, code.data()));
#endif
    return code;
}

// The module is loaded twice, so its variable starts again, probably at the same address.
void compiled_and_unloaded() {
    Chain chain;
    {
        Range range("work");
        chain.step();
        std::vector<char> code = compile(R"(
            __device__ unsigned k = 40;
            extern "C" __global__ void compiled_step(unsigned *acc) {
                if (threadIdx.x == 0) *acc = 3 * *acc + ++k;
            })");
        for (int load = 0; load < 2; load++) {
            hipModule_t module;
            hipFunction_t function;
            CHECK(hipModuleLoadData(&module, code.data()));
            CHECK(hipModuleGetFunction(&function, module, "compiled_step"));
            for (unsigned k : {41, 42}) {
                void *arguments[] = {&chain.acc};
                CHECK(hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, 0, arguments, nullptr));
                chain.expect_step(k);
            }
            CHECK(hipDeviceSynchronize());
            CHECK(hipModuleUnload(module));
        }
        chain.step();
    }
    chain.check();
}

int main(int argc, char **argv) {
    plugin_path = argv[argc - 1];
    return run_mode(argc, argv, {{"plugin", plugin}, {"compiled-and-unloaded", compiled_and_unloaded}});
}
