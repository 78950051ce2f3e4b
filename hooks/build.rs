fn main() {
    // With this name, the preloaded copy also serves a program that was linked with another copy.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librangereplay.so");
    // Registering a thread-local's destructor this way takes the dynamic loader's lock, as every
    // thread of `std` does at its start. A library's constructor may hold that lock while it waits
    // for us. With the symbol missing, `std` uses a POSIX key.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_thread_atexit_impl");
    println!("cargo::rerun-if-changed=build.rs");
}
