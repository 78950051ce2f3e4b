//! Reads kernels and variables out of an AMDGPU code object.
//!
//! The runtime's symbol queries would not do: they give an argument size of 0 for hand-written
//! kernels, say nothing of hidden arguments, and leave out `static` variables.

use super::host_calls::{Function, outlives_host_calls};
use object::elf::{NoteType, SHF_WRITE};
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rangereplay_engine::address::{Address, Span};
use rangereplay_engine::results::KernelResources;
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::HashMap;

const NT_AMDGPU_METADATA: NoteType = NoteType(32);

type Elf<'a> = ElfFile64<'a, LittleEndian>;

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("a code object is not readable: {0}")]
    Elf(#[from] object::Error),
    #[error("a code object's metadata is not readable: {0}")]
    Metadata(#[from] rmp_serde::decode::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Value,
    Pointer,
    /// A pointer to the constant address space.
    Constant,
    QueuePointer,
    GridSync,
    Hostcall,
    PrintfBuffer,
    Heap,
    /// Any other that the runtime fills in.
    Hidden,
    /// One that the runtime leaves as it finds it.
    Unused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub offset: usize,
    pub bytes: usize,
    pub role: Role,
}

impl Argument {
    pub fn is_hidden(self) -> bool {
        !matches!(self.role, Role::Value | Role::Pointer | Role::Constant)
    }

    /// Its first 64-bit words, out of a launch's argument block.
    pub fn words<const N: usize>(self, block: &[u8]) -> Option<[u64; N]> {
        let (words, _) = block.get(self.offset..)?.get(..self.bytes)?.as_chunks();
        Some(words.first_chunk::<N>()?.map(u64::from_le_bytes))
    }

    pub fn word(self, block: &[u8]) -> Option<u64> {
        self.words(block).map(|[word]| word)
    }
}

pub struct KernelCode {
    /// Without `.kd`.
    pub symbol: String,
    /// The address of its descriptor, before relocation.
    pub descriptor: u64,
    pub resources: KernelResources,
    /// For each work-item, as far as the compiler knows.
    pub scratch_bytes: u32,
    pub arguments: Vec<Argument>,
}

impl KernelCode {
    pub fn has(&self, role: Role) -> bool {
        self.arguments.iter().any(|argument| argument.role == role)
    }
}

pub struct Variable {
    pub name: String,
    /// Before relocation.
    pub span: Span,
}

pub struct CodeObject {
    pub kernels: Vec<KernelCode>,
    pub variables: Vec<Variable>,
    /// Whether its kernels may really use the host calls and the heap that they ask for.
    pub calls_host: bool,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow, default, rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata<'a>>,
}

#[derive(Deserialize)]
struct KernelMetadata<'a> {
    #[serde(rename = ".symbol")]
    symbol: &'a str,
    #[serde(default, rename = ".kernarg_segment_size")]
    argument_bytes: u32,
    #[serde(borrow, default, rename = ".args")]
    arguments: Vec<ArgumentMetadata<'a>>,
}

#[derive(Deserialize)]
struct ArgumentMetadata<'a> {
    #[serde(rename = ".offset")]
    offset: u16,
    #[serde(rename = ".size")]
    bytes: u16,
    #[serde(rename = ".value_kind")]
    kind: &'a str,
    #[serde(default, rename = ".address_space")]
    space: &'a str,
}

impl ArgumentMetadata<'_> {
    fn argument(&self) -> Argument {
        let role = match self.kind {
            "global_buffer" if self.space == "constant" => Role::Constant,
            "global_buffer" => Role::Pointer,
            "hidden_queue_ptr" => Role::QueuePointer,
            "hidden_multigrid_sync_arg" => Role::GridSync,
            "hidden_hostcall_buffer" => Role::Hostcall,
            "hidden_printf_buffer" => Role::PrintfBuffer,
            "hidden_heap_v1" => Role::Heap,
            "hidden_none" => Role::Unused,
            kind if kind.starts_with("hidden_") => Role::Hidden,
            _ => Role::Value,
        };
        Argument { offset: self.offset.into(), bytes: self.bytes.into(), role }
    }
}

impl CodeObject {
    /// `architecture` is such as `gfx942`. A kernel with no metadata is left out.
    pub fn parse(image: &[u8], architecture: &str) -> Result<Self, ObjectError> {
        let elf = Elf::parse(image)?;
        let mut described = HashMap::new();
        for note in metadata_notes(&elf)? {
            let metadata: Metadata = rmp_serde::from_slice(note)?;
            described.extend(metadata.kernels.into_iter().map(|kernel| (kernel.symbol, kernel)));
        }
        let kernel = |symbol: ElfSymbol64<LittleEndian>| {
            let metadata = described.remove(symbol.name().ok()?)?;
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            let descriptor: &[u8; 64] = section.data_range(symbol.address(), 64).ok()??.first_chunk()?;
            let arguments: Vec<_> = metadata.arguments.iter().map(ArgumentMetadata::argument).collect();
            let listed =
                metadata.arguments.iter().map(|argument| u32::from(argument.offset) + u32::from(argument.bytes));
            let mut resources = resources(descriptor, architecture);
            resources.argument_bytes = listed.chain([metadata.argument_bytes]).fold(resources.argument_bytes, u32::max);
            let name = metadata.symbol.strip_suffix(".kd").unwrap_or(metadata.symbol);
            let scratch_bytes = u32::from_le_bytes(descriptor.as_chunks().0[1]);
            Some(KernelCode { symbol: name.into(), descriptor: symbol.address(), resources, scratch_bytes, arguments })
        };
        let kernels: Vec<_> = elf.dynamic_symbols().chain(elf.symbols()).filter_map(kernel).collect();
        let is_asked = kernels.iter().any(|kernel| kernel.has(Role::Hostcall) || kernel.has(Role::Heap));
        Ok(Self { kernels, variables: variables(&elf), calls_host: is_asked && calls_host(&elf) })
    }
}

fn calls_host(elf: &Elf) -> bool {
    let functions = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).map(|symbol| Function {
        name: symbol.name().unwrap_or_default(),
        addresses: symbol.address()..symbol.address().saturating_add(symbol.size()),
    });
    let functions: Vec<_> = functions.collect();
    let mut code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    match (code.next(), code.next()) {
        (Some(text), None) => text.data().map_or(true, |bytes| outlives_host_calls(text.address(), bytes, &functions)),
        _ => true,
    }
}

/// A linker leaves one note for each of its inputs.
fn metadata_notes<'a>(elf: &Elf<'a>) -> Result<Vec<&'a [u8]>, ObjectError> {
    let mut found = Vec::new();
    for section in elf.elf_section_table().iter() {
        for note in section.notes(LittleEndian, elf.data())?.into_iter().flatten() {
            let note = note?;
            if note.name() == b"AMDGPU" && note.n_type(LittleEndian) == NT_AMDGPU_METADATA {
                found.push(note.desc());
            }
        }
    }
    Ok(found)
}

/// Registers as the hardware allots them, which is how rocprofv3 reports them.
fn resources(descriptor: &[u8; 64], architecture: &str) -> KernelResources {
    let word = |offset: usize| u32::from_le_bytes(descriptor.as_chunks().0[offset / 4]);
    let (rsrc3, rsrc1, properties) = (word(44), word(48), word(56));
    let vector_blocks = (rsrc1 & 0x3f) + 1;
    let is_gfx9 = architecture.starts_with("gfx9");
    let shares_one_file = ["gfx90a", "gfx94", "gfx95"].iter().any(|family| architecture.starts_with(family));
    let (vector_registers, accumulator_registers) = if shares_one_file {
        let ordinary = ((rsrc3 & 0x3f) + 1) * 4;
        (ordinary, (vector_blocks * 8).saturating_sub(ordinary))
    } else {
        let is_wave32 = properties >> 10 & 1 == 1;
        let registers = vector_blocks * if is_wave32 { 8 } else { 4 };
        (registers, if architecture == "gfx908" { registers } else { 0 })
    };
    KernelResources {
        vector_registers,
        accumulator_registers,
        scalar_registers: if is_gfx9 { ((rsrc1 >> 6 & 0xf) / 2 + 1) * 16 } else { 128 },
        static_shared_bytes: word(0),
        argument_bytes: word(8),
    }
}

/// All that a kernel or the host can write, without overlap.
fn variables(elf: &Elf) -> Vec<Variable> {
    let is_data = |section: &ElfSection64<LittleEndian>| matches!(section.name(), Ok(".data" | ".bss"));
    let mut named = Vec::new();
    for symbol in elf.dynamic_symbols().chain(elf.symbols()).filter(|symbol| symbol.kind() == SymbolKind::Data) {
        let name = symbol.name().unwrap_or_default();
        let Some(section) = symbol.section_index().and_then(|index| elf.section_by_index(index).ok()) else { continue };
        let is_writable = section.elf_section_header().sh_flags(LittleEndian).contains(SHF_WRITE);
        // The host can write a `__constant__` variable, if it can look it up.
        if (is_writable || symbol.is_global()) && !name.ends_with(".kd") {
            named.push((Span::new(symbol.address(), symbol.size()), name));
        }
    }
    let sections = elf.sections().filter(is_data).map(|section| Span::new(section.address(), section.size()));
    let mut variables = cover(named, sections.collect());
    // Each HIP source file has one, which is never written.
    variables.retain(|variable| !variable.name.starts_with("__hip_cuid_"));
    variables
}

/// The named spans, and what they leave of `sections`: a linker may drop the names of `static` variables.
fn cover(mut named: Vec<(Span, &str)>, sections: Vec<Span>) -> Vec<Variable> {
    named.sort_by_key(|(span, _)| (span.start, Reverse(span.bytes)));
    let mut variables = Vec::new();
    let mut add = |name: &str, start: Address, end: Address| {
        variables.extend(
            (start < end).then(|| Variable { name: name.into(), span: Span { start, bytes: end.0 - start.0 } }),
        );
    };
    let mut covered = Address(0);
    for (span, name) in named.into_iter().chain([(Span::new(u64::MAX, 0), "")]) {
        for section in &sections {
            add("with no name", covered.max(section.start), span.start.min(section.end()));
        }
        add(name, covered.max(span.start), span.end());
        covered = covered.max(span.end()).max(span.start);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_cover_their_sections_once() {
        let named = [(108, 4, "b"), (100, 4, "alias"), (100, 6, "a"), (108, 4, "b"), (20, 8, "constant")];
        let named = named.map(|(start, bytes, name)| (Span::new(start, bytes), name));
        let found = cover(named.into(), vec![Span::new(96, 20), Span::new(200, 4)]);
        let found: Vec<_> = found.iter().map(|it| (it.span.start.0, it.span.bytes, &*it.name)).collect();
        let gap = "with no name";
        assert_eq!(
            found,
            [
                (20, 8, "constant"),
                (96, 4, gap),
                (100, 6, "a"),
                (106, 2, gap),
                (108, 4, "b"),
                (112, 4, gap),
                (200, 4, gap)
            ]
        );
    }
}
