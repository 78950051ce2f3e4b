// A library of the user's own, for LD_PRELOAD and HSA_TOOLS_LIB. It stands in front of a function that we
// stand in front of too.
#ifndef __HIP_DEVICE_COMPILE__

#include <cstdio>
#include <dlfcn.h>

extern "C" int roctxRangePushA(const char *name) {
    printf("the neighbour saw %s\n", name);
    return ((int (*)(const char *))dlsym(RTLD_NEXT, "roctxRangePushA"))(name);
}

extern "C" bool OnLoad() {
    puts("the neighbour was loaded as a tool");
    return true;
}

#endif
