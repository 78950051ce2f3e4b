// The least that a tool pays to hear of each call that submits work: CUPTI's callbacks, doing nothing.
// The driver loads it through CUDA_INJECTION64_PATH.
#include <cupti.h>

#include <cstdio>
#include <cstring>
#include <initializer_list>

static void ignore(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber;
  if (cuptiSubscribe(&subscriber, ignore, nullptr) != CUPTI_SUCCESS) return 0;
  int heard = 0;
  for (CUpti_CallbackId id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; id++) {
    const char* name = "";
    cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name);
    for (const char* prefix : {"cuLaunch", "cuMemcpy", "cuMemset"})
      if (name && std::strstr(name, prefix) == name)
        heard += cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id) == CUPTI_SUCCESS;
  }
  if (heard > 0) std::fprintf(stderr, "the listener is subscribed\n");
  return 1;
}
