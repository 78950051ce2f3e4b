//! Kernels and module variables, each looked up once.
//!
//! No call lists a module's variables, and CUPTI shows a cubin without saying which module it
//! became. So a kernel's variables are those of every cubin that defines its name and that its
//! module turns out to have.

use super::abi::*;
use super::calls::memory;
use super::cubin::Cubin;
use super::devices::Device;
use super::libraries::{call, query, status, text};
use crate::collective;
use parking_lot::Mutex;
use rangereplay_engine::address::{Address, Span};
use rangereplay_engine::capture::run::Signature;
use rangereplay_engine::gpu::GpuResult;
use rangereplay_engine::operation::{Kernel, KernelTraits};
use rangereplay_engine::reason::{Cause, Reason};
use rangereplay_engine::results::KernelResources;
use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// By CUPTI's module id.
static CUBINS: Mutex<BTreeMap<u32, Arc<Cubin>>> = Mutex::new(BTreeMap::new());
static HEAP_IS_CALLED: AtomicBool = AtomicBool::new(false);

pub fn add_cubin(id: u32, bytes: &[u8]) {
    if !CUBINS.lock().contains_key(&id)
        && let Some(cubin) = Cubin::parse(bytes)
    {
        HEAP_IS_CALLED.fetch_or(cubin.functions.values().any(|cause| *cause == Some(Cause::DeviceHeap)), Relaxed);
        CUBINS.lock().insert(id, Arc::new(cubin));
    }
}

/// Whether some kernel that has been loaded calls `malloc`. Few programs have one.
pub fn heap_is_called() -> bool {
    HEAP_IS_CALLED.load(Relaxed)
}

pub fn forget_cubin(id: u32) {
    CUBINS.lock().remove(&id);
}

pub struct Function {
    pub kernel: Arc<Kernel>,
    /// A `CUfunction`, even if the program launched a `CUkernel`.
    pub handle: usize,
    /// Where each parameter lies in the argument block.
    pub parameters: Vec<Range<usize>>,
    pub scratch_bytes: u32,
    module: usize,
}

/// One device's.
#[derive(Default)]
pub struct Code {
    /// By every handle that the program has used for each.
    functions: HashMap<usize, Arc<Function>>,
    modules: HashMap<usize, Module>,
}

#[derive(Default)]
struct Module {
    tracked: Vec<Span>,
    /// Set once all have been looked up.
    variables: Option<Arc<[Address]>>,
}

impl Device {
    pub fn has_launched(&self, handle: usize) -> bool {
        self.code.lock().functions.contains_key(&handle)
    }

    /// `handle` is a `CUfunction` or a `CUkernel`. This loads its module if that is still to do.
    pub fn function(&self, handle: CUfunction) -> Result<Arc<Function>, Reason> {
        if let Some(known) = self.code.lock().functions.get(&(handle as usize)) {
            return Ok(known.clone());
        }
        let found = self
            .gpu
            .enter(|| self.look_up(handle))
            .map_err(|error| Reason::new(Cause::UnknownKernel, error.to_string()))?;
        let mut code = self.code.lock();
        // Another thread, or another handle, may have got there first.
        let found = code.functions.entry(found.handle).or_insert(found).clone();
        code.functions.insert(handle as usize, found.clone());
        code.modules.entry(found.module).or_default();
        Ok(found)
    }

    /// A launch that needs more local memory than any before it allocates that for every thread that
    /// the GPU can hold. Hold no ticket.
    pub fn make_room_for(&self, handle: CUfunction) {
        let Ok(function) = self.function(handle) else { return };
        if self.most_scratch_bytes.fetch_max(function.scratch_bytes, Relaxed) < function.scratch_bytes {
            let info = self.agent.gpu().info();
            let threads = u64::from(info.compute_units) * u64::from(info.max_waves_per_unit * info.wave_size);
            drop(self.agent.allocating(threads * u64::from(function.scratch_bytes)));
        }
    }

    fn look_up(&self, mut function: CUfunction) -> GpuResult<Arc<Function>> {
        let mut module = std::ptr::null_mut();
        if status!(cuFuncGetModule(&raw mut module, function)) != CUDA_SUCCESS {
            function = query!(cuKernelGetFunction(_, function.cast()))?;
            module = query!(cuFuncGetModule(_, function))?;
        }
        let Signature { resources, parameters } = signature_of(function)?;
        let name = query!(cuFuncGetName(_, function))?;
        // SAFETY: the driver gives a C string that lasts as long as the module.
        let symbol = unsafe { text(name) };
        Ok(Arc::new(Function {
            kernel: self.agent.kernel(&symbol, resources, self.traits(&symbol, module)),
            handle: function as usize,
            parameters,
            scratch_bytes: size_attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            module: module as usize,
        }))
    }

    fn traits(&self, symbol: &str, module: CUmodule) -> KernelTraits {
        let cubins: Vec<_> =
            CUBINS.lock().values().filter(|cubin| cubin.functions.contains_key(symbol)).cloned().collect();
        if cubins.is_empty() {
            let reason = Reason::new(Cause::UntrackedMemory, "its module's variables are unknown");
            return KernelTraits { runs_once: Some(reason), ..KernelTraits::default() };
        }
        let known = self.code.lock().modules.get(&(module as usize)).and_then(|module| module.variables.clone());
        let variables = known.unwrap_or_else(|| {
            let names = cubins.iter().flat_map(|cubin| &cubin.variables);
            let variables: Arc<[_]> = names.filter_map(|name| self.find_variable(module, name)).collect();
            self.code.lock().modules.entry(module as usize).or_default().variables = Some(variables.clone());
            variables
        });
        let causes = || cubins.iter().filter_map(|cubin| cubin.functions[symbol]);
        // A kernel is looked up only when it is launched, or put in a graph.
        if causes().any(|cause| cause == Cause::DeviceHeap) {
            self.note_heap_use();
        }
        let cause = causes().next();
        KernelTraits {
            runs_once: collective::runs_once(symbol).or(cause.map(|cause| Reason::new(cause, ""))),
            variables,
            code: super::images::code_of(symbol, module),
        }
    }

    fn find_variable(&self, module: CUmodule, name: &CStr) -> Option<Address> {
        let (mut start, mut bytes) = (0, 0);
        call!(cuModuleGetGlobal_v2(&raw mut start, &raw mut bytes, module, name.as_ptr())).ok()?;
        let span = Span::new(start, bytes as u64);
        if self.engine.inventory().find(span.start).is_none() {
            memory::track(self.engine, span, &format!("variable {}", name.to_string_lossy()));
            self.code.lock().modules.entry(module as usize).or_default().tracked.push(span);
        }
        Some(span.start)
    }

    /// The program has asked where a variable is, so it can reach it with no kernel of its module.
    pub fn track_variable(&self, module: CUmodule, name: &CStr) {
        let _ = self.gpu.enter(|| Ok(self.find_variable(module, name)));
    }

    /// No segment may be open.
    pub fn forget_module(&self, module: CUmodule) {
        let mut code = self.code.lock();
        code.functions.retain(|_, function| function.module != module as usize);
        for span in code.modules.remove(&(module as usize)).into_iter().flat_map(|module| module.tracked) {
            self.engine.inventory().untrack(span);
        }
    }

    pub fn knows_module(&self, module: CUmodule) -> bool {
        self.code.lock().modules.contains_key(&(module as usize))
    }

    pub fn knows_any_module(&self) -> bool {
        !self.code.lock().modules.is_empty()
    }
}

fn size_attribute(function: CUfunction, name: CUfunction_attribute) -> GpuResult<u32> {
    query!(cuFuncGetAttribute(_, name, function)).map(i32::unsigned_abs)
}

pub fn signature_of(function: CUfunction) -> GpuResult<Signature> {
    let vector_registers = size_attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS)?;
    let parameters = parameters_of(function)?;
    let resources = KernelResources {
        vector_registers,
        static_shared_bytes: size_attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        argument_bytes: parameters.last().map_or(0, |last| last.end.try_into().unwrap_or(u32::MAX)),
        ..KernelResources::default()
    };
    Ok(Signature { resources, parameters })
}

fn parameters_of(function: CUfunction) -> GpuResult<Vec<Range<usize>>> {
    let mut parameters = Vec::new();
    let (mut offset, mut bytes) = (0, 0);
    loop {
        match status!(cuFuncGetParamInfo(function, parameters.len(), &raw mut offset, &raw mut bytes)) {
            CUDA_ERROR_INVALID_VALUE => break,
            result => super::libraries::check("cuFuncGetParamInfo", result)?,
        }
        parameters.push(offset..offset + bytes);
    }
    Ok(parameters)
}
