//! The text of one instruction, taken apart.

use crate::format::{F16, Format, Type};
use crate::op::Scalar;
use crate::wave::{FIRST_AGPR, FIRST_VGPR, Row, sgpr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Vector(Row),
    Scalar(u8),
    /// An inline integer, or a signed offset.
    Integer(i64),
    /// The 32 bits that follow the instruction.
    Literal(u32),
    /// An inline float, which takes the precision of the operand.
    Float(f64),
    /// An address part that is left out.
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub place: Place,
    /// The number of registers.
    pub words: u16,
    pub neg: bool,
    pub abs: bool,
    pub sext: bool,
}

impl Operand {
    pub fn new(place: Place, words: u16) -> Self {
        Self { place, words, neg: false, abs: false, sext: false }
    }

    pub fn row(&self) -> Option<Row> {
        if let Place::Vector(row) = self.place { Some(row) } else { None }
    }

    pub fn register(&self) -> Option<u8> {
        if let Place::Scalar(register) = self.place { Some(register) } else { None }
    }

    /// The operand as a value that is the same in all lanes, before its modifiers.
    pub fn scalar(&self, of: Type) -> Option<Scalar> {
        Some(Scalar::constant(match (self.place, of) {
            (Place::Vector(_), _) => return None,
            (Place::Scalar(register), _) => return Some(Scalar::register(register)),
            (Place::Off, _) => 0,
            (Place::Integer(value), _) => value as u64,
            (Place::Literal(bits), Type::F64) => u64::from(bits) << 32,
            (Place::Literal(bits), Type::I64) => i64::from(bits as i32) as u64,
            (Place::Literal(bits), _) => bits.into(),
            (Place::Float(value), Type::B16 | Type::F16) => F16::encode(value),
            (Place::Float(value), Type::B32 | Type::F32) => f32::encode(value as f32),
            (Place::Float(value), Type::U64 | Type::I64 | Type::F64) => value.to_bits(),
        }))
    }

    fn parse(text: &str) -> Option<Self> {
        let within = |open, close| text.strip_prefix(open)?.strip_suffix(close);
        if let Some(place) = constant(within("lit(", ')').unwrap_or(text)) {
            Some(Self::new(place, 1))
        } else if let Some(inner) = text.strip_prefix('-').or(within("neg(", ')')) {
            Some(Self { neg: true, ..Self::parse(inner)? })
        } else if let Some(inner) = within("|", '|') {
            Some(Self { abs: true, ..Self::parse(inner)? })
        } else if let Some(inner) = within("sext(", ')') {
            Some(Self { sext: true, ..Self::parse(inner)? })
        } else {
            named_register(text).or_else(|| numbered_register(text))
        }
    }
}

fn constant(text: &str) -> Option<Place> {
    if text == "off" {
        Some(Place::Off)
    } else if let Some(digits) = text.strip_prefix("0x") {
        Some(Place::Literal(u64::from_str_radix(digits, 16).ok()? as u32))
    } else if let Some(digits) = text.strip_prefix("-0x") {
        Some(Place::Integer(-i64::from_str_radix(digits, 16).ok()?))
    } else if text.contains('.') {
        text.parse().ok().map(Place::Float)
    } else {
        text.parse().ok().map(Place::Integer)
    }
}

fn named_register(text: &str) -> Option<Operand> {
    let (name, half, words) = match text.rsplit_once('_') {
        Some((name, "lo")) => (name, 0, 1),
        Some((name, "hi")) => (name, 1, 1),
        _ => (text, 0, 2),
    };
    let (register, words) = match name {
        "vcc" => (sgpr::VCC, words),
        "exec" => (sgpr::EXEC, words),
        "flat_scratch" => (sgpr::FLAT_SCRATCH, words),
        "src_shared_base" => (sgpr::SHARED_BASE, 2),
        "src_private_base" => (sgpr::PRIVATE_BASE, 2),
        "src_scc" => (sgpr::SCC, 1),
        "m0" => (sgpr::M0, 1),
        _ => return None,
    };
    Some(Operand::new(Place::Scalar(register + half), words))
}

fn numbered_register(text: &str) -> Option<Operand> {
    let (file, numbers) = text.split_at_checked(1)?;
    let (first, last) = numbers.trim_matches(['[', ']']).split_once(':').unwrap_or((numbers, numbers));
    let (first, last): (u8, u8) = (first.parse().ok()?, last.parse().ok()?);
    let place = match file {
        "v" => Place::Vector(FIRST_VGPR + Row::from(first)),
        "a" => Place::Vector(FIRST_AGPR + Row::from(first)),
        "s" => Place::Scalar(first),
        _ => return None,
    };
    Some(Operand::new(place, u16::from(last.checked_sub(first)?) + 1))
}

/// Whatever is not an operand, as `name` or `name:value`. Lowering takes those that it honours,
/// and any that is left over makes the instruction unimplemented.
#[derive(Debug, Default)]
pub struct Modifiers<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Modifiers<'a> {
    pub fn take(&mut self, name: &str) -> Option<&'a str> {
        let position = self.0.iter().position(|(key, _)| *key == name)?;
        Some(self.0.remove(position).1)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    /// Zero if the modifier is absent.
    pub fn number(&mut self, name: &str) -> Option<i64> {
        match constant(self.take(name).unwrap_or("0"))? {
            Place::Integer(value) => Some(value),
            Place::Literal(value) => Some(value.into()),
            _ => None,
        }
    }

    /// A list such as `op_sel:[0,1,0]`, with its first item in bit 0.
    pub fn bits(&mut self, name: &str) -> Option<u32> {
        let items = self.take(name)?.trim_matches(['[', ']']).rsplit(',');
        Some(items.fold(0, |bits, item| bits << 1 | u32::from(item == "1")))
    }

    /// For instructions whose modifiers are easier to read from the encoding.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Debug)]
pub struct Instruction<'a> {
    /// The mnemonic, without the suffix that names its encoding.
    pub name: &'a str,
    pub dpp: bool,
    pub operands: Vec<Operand>,
    pub modifiers: Modifiers<'a>,
    pub words: [u32; 2],
    pub pc: u64,
    pub next_pc: u64,
}

impl<'a> Instruction<'a> {
    pub fn parse(text: &'a str, words: [u32; 2], pc: u64, size: u64) -> Self {
        let mut depth = 0;
        let separates = |character| {
            depth += i32::from(matches!(character, '[' | '(')) - i32::from(matches!(character, ']' | ')'));
            depth == 0 && matches!(character, ' ' | ',')
        };
        let mut tokens = text.split(separates).filter(|token| !token.is_empty());
        let mnemonic = tokens.next().unwrap_or_default();
        let (name, dpp) = match mnemonic.rsplit_once('_') {
            Some((name, suffix @ ("e32" | "e64" | "sdwa" | "dpp"))) => (name, suffix == "dpp"),
            _ => (mnemonic, false),
        };
        let (mut operands, mut modifiers) = (Vec::new(), Modifiers::default());
        for token in tokens {
            match Operand::parse(token) {
                Some(operand) => operands.push(operand),
                None => modifiers.0.push(token.split_once(':').unwrap_or((token, ""))),
            }
        }
        Self { name, dpp, operands, modifiers, words, pc, next_pc: pc + size }
    }

    /// The 16-bit immediate of the SOPP and SOPK encodings.
    pub fn immediate(&self) -> u16 {
        self.words[0] as u16
    }
}
