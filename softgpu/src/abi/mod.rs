//! Kernel, libdrm and HSA layouts. `scripts/bindings softgpu` generates the other files here.

#![allow(dead_code, non_camel_case_types, non_snake_case, clippy::undocumented_unsafe_blocks)]

pub mod drm;
pub mod hsa;
pub mod kfd;
