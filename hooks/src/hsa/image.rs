//! Transfers to and from images, which the runtime does on a queue that we do not see. HIP uses
//! them for arrays. They have never run: the software GPU, like the MI300, has no images.

use super::abi::*;
use super::api::call;
use super::runtime;
use crate::hip;
use rangereplay_engine::reason::Cause;
use std::ffi::c_void;

/// Each call has ended when it returns.
macro_rules! run_once {
    ($($name:ident => $entry:ident($($argument:ident: $kind:ty),*);)*) => {
        $(pub unsafe extern "C" fn $name(agent: hsa_agent_t, $($argument: $kind),*) -> hsa_status_t {
            // SAFETY: the program's own call.
            let theirs = || unsafe { call!(image.$entry(agent, $($argument),*)) };
            runtime::around(theirs, |runtime, theirs| {
                let reason = hip::reason(Cause::UnknownCall, concat!("hsa_ext_image_", stringify!($name)));
                let _ticket = runtime.node(agent).map(|node| node.agent.run_once(reason));
                theirs();
            })
        })*
    };
}

type Image = hsa_ext_image_t;
type Region = *const hsa_ext_image_region_t;
type Point = *const hsa_dim3_t;

run_once! {
    import => hsa_ext_image_import_fn(from: *const c_void, row: usize, slice: usize, to: Image, region: Region);
    export => hsa_ext_image_export_fn(from: Image, to: *mut c_void, row: usize, slice: usize, region: Region);
    copy => hsa_ext_image_copy_fn(from: Image, from_offset: Point, to: Image, to_offset: Point, size: Point);
    clear => hsa_ext_image_clear_fn(image: Image, value: *const c_void, region: Region);
}
