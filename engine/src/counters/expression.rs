//! The syntax of derived counters.
//!
//! ```text
//! sum     = product (("+" | "-") product)*
//! product = factor (("*" | "/") factor)*
//! factor  = NUMBER | NAME | "-" factor | "(" sum ")"
//!         | "reduce" "(" sum "," ("sum" | "min" | "max" | "avr") ("," "[" NAME ("," NAME)* "]")? ")"
//!         | "select" "(" sum "," "[" choice ("," choice)* "]" ")"
//!         | "accumulate" "(" NAME "," ("HIGH_RES" | "LOW_RES" | "NONE") ")"
//! choice  = NAME "=" (INDEX | "[" INDEX (":" INDEX)? ("," INDEX (":" INDEX)?)* "]")
//! ```

use std::ops::RangeInclusive;

const MAX_BYTES: usize = 8192;
const MAX_NESTING: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reduction {
    Sum,
    Min,
    Max,
    Mean,
}

/// How often hardware adds up a level, such as the number of waves in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resolution {
    Low,
    High,
}

/// The indices to keep of one dimension.
pub(super) type Choice<'a> = (&'a str, Vec<RangeInclusive<u32>>);

/// An expression is a list of terms in postfix order, so nothing that reads one needs recursion.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term<'a> {
    Number(f64),
    Name(&'a str),
    Accumulate(&'a str, Option<Resolution>),
    Binary(Operator),
    /// Over the named dimensions, or over all if there are none.
    Reduce(Reduction, Vec<&'a str>),
    Select(Vec<Choice<'a>>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum SyntaxError {
    #[error("the expression is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("the expression is nested more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("expected {wanted} at character {position} of the expression")]
    Expected { wanted: String, position: usize },
}

type Parsed<T> = Result<T, SyntaxError>;

pub(super) fn parse(text: &str) -> Parsed<Vec<Term<'_>>> {
    if text.len() > MAX_BYTES {
        return Err(SyntaxError::TooLong);
    }
    let mut parser = Parser { text, rest: text.trim_start(), terms: Vec::new() };
    parser.sum(0)?;
    if parser.rest.is_empty() { Ok(parser.terms) } else { Err(parser.expected("an operator")) }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

struct Parser<'a> {
    text: &'a str,
    /// Never starts with white space.
    rest: &'a str,
    terms: Vec<Term<'a>>,
}

impl<'a> Parser<'a> {
    fn sum(&mut self, depth: usize) -> Parsed<()> {
        self.product(depth)?;
        while let Some(operator) = self.operator([('+', Operator::Add), ('-', Operator::Subtract)]) {
            self.product(depth)?;
            self.terms.push(Term::Binary(operator));
        }
        Ok(())
    }

    fn product(&mut self, depth: usize) -> Parsed<()> {
        self.factor(depth)?;
        while let Some(operator) = self.operator([('*', Operator::Multiply), ('/', Operator::Divide)]) {
            self.factor(depth)?;
            self.terms.push(Term::Binary(operator));
        }
        Ok(())
    }

    fn factor(&mut self, depth: usize) -> Parsed<()> {
        if depth > MAX_NESTING {
            return Err(SyntaxError::TooDeep);
        }
        if self.accept('(') {
            self.sum(depth + 1)?;
            return self.require(')');
        }
        let term = if self.accept('-') {
            self.terms.push(Term::Number(0.0));
            self.factor(depth + 1)?;
            Term::Binary(Operator::Subtract)
        } else if self.rest.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            Term::Number(self.number()?)
        } else {
            match self.name("a number, a counter or `(`")? {
                "reduce" => self.call(|parser| parser.reduce(depth + 1))?,
                "select" => self.call(|parser| parser.select(depth + 1))?,
                "accumulate" => self.call(Self::accumulate)?,
                name => Term::Name(name),
            }
        };
        self.terms.push(term);
        Ok(())
    }

    fn call(&mut self, arguments: impl FnOnce(&mut Self) -> Parsed<Term<'a>>) -> Parsed<Term<'a>> {
        self.require('(')?;
        let term = arguments(self)?;
        self.require(')')?;
        Ok(term)
    }

    fn reduce(&mut self, depth: usize) -> Parsed<Term<'a>> {
        use Reduction::{Max, Mean, Min, Sum};
        self.sum(depth)?;
        self.require(',')?;
        let reduction = self.keyword(&[("sum", Sum), ("min", Min), ("max", Max), ("avr", Mean)])?;
        let dimensions = if self.accept(',') { self.list(|parser| parser.name("a dimension"))? } else { Vec::new() };
        Ok(Term::Reduce(reduction, dimensions))
    }

    fn select(&mut self, depth: usize) -> Parsed<Term<'a>> {
        self.sum(depth)?;
        self.require(',')?;
        self.list(Self::choice).map(Term::Select)
    }

    fn choice(&mut self) -> Parsed<Choice<'a>> {
        let dimension = self.name("a dimension")?;
        self.require('=')?;
        Ok((dimension, if self.rest.starts_with('[') { self.list(Self::indices)? } else { vec![self.indices()?] }))
    }

    fn indices(&mut self) -> Parsed<RangeInclusive<u32>> {
        let first = self.index(0)?;
        Ok(first..=if self.accept(':') { self.index(first)? } else { first })
    }

    fn accumulate(&mut self) -> Parsed<Term<'a>> {
        use Resolution::{High, Low};
        let name = self.name("a counter")?;
        self.require(',')?;
        Ok(Term::Accumulate(name, self.keyword(&[("HIGH_RES", Some(High)), ("LOW_RES", Some(Low)), ("NONE", None)])?))
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.require('[')?;
        let mut items = vec![item(self)?];
        while self.accept(',') {
            items.push(item(self)?);
        }
        self.require(']')?;
        Ok(items)
    }

    fn keyword<T: Copy>(&mut self, keywords: &[(&str, T)]) -> Parsed<T> {
        let word = self.word();
        let Some(&(_, meaning)) = keywords.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word)) else {
            let names: Vec<_> = keywords.iter().map(|&(keyword, _)| keyword).collect();
            return Err(self.expected(&format!("one of {}", names.join(", "))));
        };
        self.skip(word.len());
        Ok(meaning)
    }

    fn name(&mut self, wanted: &str) -> Parsed<&'a str> {
        let word = self.word();
        if !is_name(word) {
            return Err(self.expected(wanted));
        }
        self.skip(word.len());
        Ok(word)
    }

    fn index(&mut self, least: u32) -> Parsed<u32> {
        let word = self.word();
        let index = word.parse().ok().filter(|&index| index >= least);
        let index = index.ok_or_else(|| self.expected(&format!("an index of {least} or more")))?;
        self.skip(word.len());
        Ok(index)
    }

    fn number(&mut self) -> Parsed<f64> {
        let mut previous = ' ';
        let end = self.rest.find(|next: char| {
            let signs_exponent = matches!((previous, next), ('e' | 'E', '+' | '-'));
            previous = next;
            !(is_name_character(next) || next == '.' || signs_exponent)
        });
        let end = end.unwrap_or(self.rest.len());
        let number = self.rest[..end].parse().ok().filter(|number: &f64| number.is_finite());
        let number = number.ok_or_else(|| self.expected("a number"))?;
        self.skip(end);
        Ok(number)
    }

    fn word(&self) -> &'a str {
        &self.rest[..self.rest.find(|next| !is_name_character(next)).unwrap_or(self.rest.len())]
    }

    fn operator(&mut self, operators: [(char, Operator); 2]) -> Option<Operator> {
        operators.into_iter().find(|&(symbol, _)| self.accept(symbol)).map(|(_, operator)| operator)
    }

    fn accept(&mut self, symbol: char) -> bool {
        let found = self.rest.starts_with(symbol);
        if found {
            self.skip(symbol.len_utf8());
        }
        found
    }

    fn require(&mut self, symbol: char) -> Parsed<()> {
        if self.accept(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn expected(&self, wanted: &str) -> SyntaxError {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        SyntaxError::Expected { wanted: wanted.into(), position }
    }
}
