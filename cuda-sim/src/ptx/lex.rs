//! PTX text as tokens, and a cursor over them.

use std::fmt;

use super::Refusal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// A directive, type or modifier, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    Text,
    Mark(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Number(text) => write!(f, "`{text}`"),
            Self::Dotted(text) => write!(f, "`.{text}`"),
            Self::Text => f.write_str("a string"),
            Self::Mark(mark) => write!(f, "`{mark}`"),
            Self::End => f.write_str("the end"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Literal {
    Integer(u64),
    Single(f32),
    Double(f64),
}

pub(super) struct Tokens<'a> {
    /// Each with its line. The last is `End`, which is never passed.
    all: Vec<(Token<'a>, u32)>,
    at: usize,
}

fn word_len(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$').unwrap_or(text.len())
}

impl<'a> Tokens<'a> {
    pub(super) fn new(mut text: &'a str) -> Result<Self, Refusal> {
        let (mut all, mut line) = (Vec::new(), 1);
        while let Some(first) = text.chars().next() {
            let malformed = |problem: String| Refusal::Malformed { line, problem };
            let through = |from: usize, end: &str| {
                let found = text[from..].find(end).map(|at| from + at + end.len());
                found.ok_or_else(|| malformed(format!("`{}` is never closed", &text[..from])))
            };
            let (token, len) = match first {
                _ if first.is_ascii_whitespace() => (None, 1),
                '/' if text.starts_with("//") => {
                    (None, text.find(['\n', '\r']).unwrap_or(text.len()))
                }
                '/' if text.starts_with("/*") => (None, through(2, "*/")?),
                '"' => (Some(Token::Text), through(1, "\"")?),
                '.' => {
                    let mut len = 1 + word_len(&text[1..]);
                    while text[len..].starts_with("::") {
                        len += 2 + word_len(&text[len + 2..]);
                    }
                    (Some(Token::Dotted(&text[1..len])), len)
                }
                '0'..='9' => {
                    let mut len = word_len(text);
                    if text[len..].starts_with('.') {
                        len += 1 + word_len(&text[len + 1..]);
                        if text[..len].ends_with(['e', 'E']) && text[len..].starts_with(['+', '-'])
                        {
                            len += 1 + word_len(&text[len + 1..]);
                        }
                    }
                    (Some(Token::Number(&text[..len])), len)
                }
                'a'..='z' | 'A'..='Z' | '_' | '$' | '%' => {
                    let len = 1 + word_len(&text[1..]);
                    (Some(Token::Name(&text[..len])), len)
                }
                _ if first.is_ascii_punctuation() => (Some(Token::Mark(first)), 1),
                _ => return Err(malformed(format!("{first:?} cannot be in PTX"))),
            };
            all.extend(token.map(|token| (token, line)));
            line += text[..len].matches('\n').count() as u32;
            text = &text[len..];
        }
        all.push((Token::End, line));
        Ok(Self { all, at: 0 })
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.all[self.at].0
    }

    pub(super) fn line(&self) -> u32 {
        self.all[self.at].1
    }

    pub(super) fn next(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += usize::from(token != Token::End);
        token
    }

    /// Passes `mark` if it is next.
    pub(super) fn eat(&mut self, mark: char) -> bool {
        let is_next = self.peek() == Token::Mark(mark);
        self.at += usize::from(is_next);
        is_next
    }

    pub(super) fn expect(&mut self, mark: char) -> Result<(), Refusal> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    pub(super) fn dotted(&mut self) -> Option<&'a str> {
        let Token::Dotted(word) = self.peek() else { return None };
        self.next();
        Some(word)
    }

    pub(super) fn name(&mut self) -> Result<&'a str, Refusal> {
        let Token::Name(name) = self.peek() else { return Err(self.expected("a name")) };
        self.next();
        Ok(name)
    }

    pub(super) fn literal(&mut self) -> Result<Literal, Refusal> {
        let is_negative = self.eat('-');
        let literal = if let Token::Number(text) = self.peek() { literal(text) } else { None };
        let literal = literal.ok_or_else(|| self.expected("a number"))?;
        self.next();
        Ok(match literal {
            Literal::Integer(value) if is_negative => Literal::Integer(value.wrapping_neg()),
            Literal::Single(value) if is_negative => Literal::Single(-value),
            Literal::Double(value) if is_negative => Literal::Double(-value),
            _ => literal,
        })
    }

    pub(super) fn integer(&mut self) -> Result<u64, Refusal> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.malformed("expected an integer")),
        }
    }

    /// The number in a `+8`, `+-8` or `-8` after an address, or 0.
    pub(super) fn offset(&mut self) -> Result<u64, Refusal> {
        if self.eat('+') || self.peek() == Token::Mark('-') { self.integer() } else { Ok(0) }
    }

    /// Passes what is left of `line`, for directives that end with their line.
    pub(super) fn skip_line(&mut self, line: u32) {
        while self.line() == line && self.next() != Token::End {}
    }

    pub(super) fn skip_through(&mut self, mark: char) -> Result<(), Refusal> {
        while self.peek() != Token::Mark(mark) && self.next() != Token::End {}
        self.expect(mark)
    }

    pub(super) fn expected(&self, what: &str) -> Refusal {
        self.malformed(format!("expected {what}, but found {}", self.peek()))
    }

    pub(super) fn malformed(&self, problem: impl Into<String>) -> Refusal {
        Refusal::Malformed { line: self.line(), problem: problem.into() }
    }

    pub(super) fn unsupported(&self, what: impl Into<String>) -> Refusal {
        Refusal::Unsupported { line: self.line(), what: what.into() }
    }
}

fn literal(text: &str) -> Option<Literal> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok()
    };
    Some(match text.split_at_checked(2) {
        Some(("0f" | "0F", bits)) if bits.len() == 8 => {
            Literal::Single(f32::from_bits(integer(bits, 16)? as u32))
        }
        Some(("0d" | "0D", bits)) if bits.len() == 16 => {
            Literal::Double(f64::from_bits(integer(bits, 16)?))
        }
        Some(("0x" | "0X", digits)) => Literal::Integer(integer(digits, 16)?),
        Some(("0b" | "0B", digits)) => Literal::Integer(integer(digits, 2)?),
        _ if text.contains('.') => Literal::Double(text.parse().ok()?),
        _ => Literal::Integer(integer(text, if text.starts_with('0') { 8 } else { 10 })?),
    })
}
