// The software GPU's aqlprofile behind two traits of ROCm's: every agent gets the shape of the first,
// and exit destroys its globals.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

struct Event {
    uint32_t fields[4];
};

struct Profile {
    uint64_t fields[3];
};

namespace {
volatile bool destroyed;

struct Globals {
    Globals() { puts("aqlprofile is loaded"); }
    ~Globals() { destroyed = true; }
} globals;

template <class... Arguments> int forward(const char *name, Arguments... arguments) {
    if (destroyed) abort();
    return ((int (*)(Arguments...))dlsym(RTLD_DEFAULT, name))(arguments...);
}
} // namespace

extern "C" {
int aqlprofile_register_agent(uint64_t *handle, void *info) {
    static uint64_t first;
    static int status = forward(__func__, &first, info);
    *handle = first;
    return status;
}

int aqlprofile_get_pmc_info(void *profile, int attribute, void *value) {
    return forward(__func__, profile, attribute, value);
}

int aqlprofile_iterate_event_coord(uint64_t agent, Event event, uint64_t sample, void *visit, void *user) {
    return forward(__func__, agent, event, sample, visit, user);
}

int aqlprofile_pmc_create_packets(void *handle, void *packets, Profile profile, void *allocate, void *release,
                                  void *copy, void *user) {
    return forward(__func__, handle, packets, profile, allocate, release, copy, user);
}

int aqlprofile_pmc_iterate_data(uint64_t handle, void *visit, void *user) {
    return forward(__func__, handle, visit, user);
}

void aqlprofile_pmc_delete_packets(uint64_t handle) { forward(__func__, handle); }
}
