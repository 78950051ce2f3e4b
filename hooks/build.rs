fn main() {
    // With this name, the preloaded copy also serves a program that was linked with another copy.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librangereplay.so");
    println!("cargo::rerun-if-changed=build.rs");
}
