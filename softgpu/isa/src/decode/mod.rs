//! Machine code to cached basic blocks.

pub mod disassembler;
pub mod syntax;

use std::collections::HashMap;

use crate::instructions::Builder;
use crate::memory::Memory;
use crate::op::Op;
use crate::{Class, Error};
use syntax::Instruction;

pub type BlockId = usize;

/// What a wave does at the end of a block. Unless it says otherwise, it goes on to the next one.
pub enum Exit {
    /// Tests a scalar pair against zero.
    Branch {
        register: u8,
        if_zero: bool,
        target: u64,
    },
    /// To the address in a scalar pair.
    Indirect(u8),
    Barrier,
    Sleep,
    End,
    Fail(Box<Error>),
}

pub struct Block {
    pub ops: Vec<Op>,
    /// How many instructions of each class the block holds.
    pub classes: Vec<(Class, u32)>,
    pub exit: Exit,
    pub next: BlockId,
    pub taken: BlockId,
}

/// A block gets its id when something refers to it, and is decoded when a wave first reaches it.
#[derive(Default)]
pub struct Code {
    ids: HashMap<u64, BlockId>,
    blocks: Vec<(u64, Option<Block>)>,
}

impl Code {
    pub fn block_at(&mut self, pc: u64) -> BlockId {
        *self.ids.entry(pc).or_insert_with(|| {
            self.blocks.push((pc, None));
            self.blocks.len() - 1
        })
    }

    #[inline]
    pub fn block(&mut self, id: BlockId, memory: &mut Memory) -> Result<&Block, Box<Error>> {
        if let (pc, None) = self.blocks[id] {
            self.blocks[id].1 = Some(self.decode(pc, memory)?);
        }
        Ok(self.blocks[id].1.as_ref().expect("decoded above"))
    }

    #[cold]
    fn decode(&mut self, mut pc: u64, memory: &mut Memory) -> Result<Block, Box<Error>> {
        let mut builder = Builder::default();
        let mut classes: Vec<(Class, u32)> = Vec::new();
        let exit = loop {
            let mut words = [0; 2];
            memory.read_words(pc, &mut words[..1])?;
            // A short instruction may be the last thing in its mapping.
            let available = if memory.read_words(pc, &mut words).is_ok() { 2 } else { 1 };
            let (text, size) = disassembler::disassemble(&words[..available])?;
            let Some(class) = builder.lower(Instruction::parse(&text, words, pc, size)) else {
                break Exit::Fail(Box::new(Error::Unimplemented { pc, text }));
            };
            match classes.iter_mut().find(|(counted, _)| *counted == class) {
                Some((_, count)) => *count += 1,
                None => classes.push((class, 1)),
            }
            pc += size;
            if let Some(exit) = builder.exit.take() {
                break exit;
            }
        };
        let next = self.block_at(pc);
        let taken = if let Exit::Branch { target, .. } = exit { self.block_at(target) } else { next };
        Ok(Block { ops: builder.ops, classes, exit, next, taken })
    }
}
