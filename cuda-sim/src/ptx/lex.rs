//! Splits PTX text into tokens, and provides the cursor with which the parser reads them.

use std::fmt;

use super::error::ParseError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// A directive, type or modifier, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    /// A string, without its quotes.
    String(&'a str),
    Punctuation(char),
    End,
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(text) | Self::Number(text) => write!(f, "`{text}`"),
            Self::Dotted(text) => write!(f, "`.{text}`"),
            Self::String(_) => f.write_str("a string"),
            Self::Punctuation(mark) => write!(f, "`{mark}`"),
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

/// The tokens of a module, and the parser's position in them.
pub(super) struct Tokens<'a> {
    /// Each token with its line number. The last token is `End`, and the position never moves past
    /// it.
    all: Vec<(Token<'a>, u32)>,
    position: usize,
}

const MAX_EXPRESSION_DEPTH: u32 = 100;

/// A binary operator's spelling, its precedence, and how it computes its result.
type Operator = (&'static str, u8, fn(u64, u64) -> Option<u64>);

/// The binary operators of constant expressions, each before any that its spelling starts with.
/// Integers here do not know whether they are signed, so an operator gives no result where that
/// would matter. The conditional operator never gives one.
const OPERATORS: [Operator; 19] = [
    ("*", 10, |a, b| Some(a.wrapping_mul(b))),
    ("/", 10, |a, b| a.checked_div(b).filter(|_| (a | b) >> 63 == 0)),
    ("%", 10, u64::checked_rem),
    ("+", 9, |a, b| Some(a.wrapping_add(b))),
    ("-", 9, |a, b| Some(a.wrapping_sub(b))),
    ("<<", SHIFT, |a, b| (b < 64).then(|| a << b)),
    (">>", SHIFT, |a, b| (b < 64 && a >> 63 == 0).then(|| a >> b)),
    ("<=", 7, |a, b| ((a ^ b) >> 63 == 0).then_some((a <= b).into())),
    (">=", 7, |a, b| ((a ^ b) >> 63 == 0).then_some((a >= b).into())),
    ("<", 7, |a, b| ((a ^ b) >> 63 == 0).then_some((a < b).into())),
    (">", 7, |a, b| ((a ^ b) >> 63 == 0).then_some((a > b).into())),
    ("==", 6, |a, b| Some((a == b).into())),
    ("!=", 6, |a, b| Some((a != b).into())),
    ("&&", 2, |a, b| Some((a != 0 && b != 0).into())),
    ("||", 1, |a, b| Some((a != 0 || b != 0).into())),
    ("&", 5, |a, b| Some(a & b)),
    ("^", 4, |a, b| Some(a ^ b)),
    ("|", 3, |a, b| Some(a | b)),
    ("?", 0, |_, _| None),
];
/// The precedence of the shift operators.
const SHIFT: u8 = 8;

/// The length of the run of identifier characters at the start of `text`.
fn word_len(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$').unwrap_or(text.len())
}

/// The length of the number at the start of `text`, or 0 if a modifier such as `.2d` starts there.
fn number_len(text: &str) -> usize {
    let mut len = word_len(text);
    if text[len..].starts_with('.') {
        len += 1 + word_len(&text[len + 1..]);
    }
    let is_decimal = |digits: &str| digits.parse::<f64>().is_ok();
    if text[len..].starts_with(['+', '-'])
        && text[..len].strip_suffix(['e', 'E']).is_some_and(is_decimal)
    {
        len += 1 + word_len(&text[len + 1..]);
    }
    if text.starts_with('.') && !is_decimal(&text[..len]) { 0 } else { len }
}

impl<'a> Tokens<'a> {
    pub(super) fn new(mut text: &'a str) -> Result<Self, ParseError> {
        let mut all = Vec::new();
        let mut line = 1;
        while let Some(first) = text.chars().next() {
            let malformed = |problem: String| ParseError::Malformed { line, problem };
            // The length of a comment or string that opens with `from` bytes and closes with `end`.
            let len_through = |from: usize, end: &str| {
                let found = text[from..].find(end).map(|position| from + position + end.len());
                found.ok_or_else(|| malformed(format!("`{}` is never closed", &text[..from])))
            };
            let (token, len) = match first {
                _ if first.is_ascii_whitespace() => (None, 1),
                '/' if text.starts_with("//") => {
                    (None, text.find(['\n', '\r']).unwrap_or(text.len()))
                }
                '/' if text.starts_with("/*") => (None, len_through(2, "*/")?),
                '"' => {
                    let len = len_through(1, "\"")?;
                    (Some(Token::String(&text[1..len - 1])), len)
                }
                '0'..='9' | '.' if number_len(text) > 0 => {
                    let len = number_len(text);
                    (Some(Token::Number(&text[..len])), len)
                }
                '.' => {
                    let mut len = 1 + word_len(&text[1..]);
                    while text[len..].starts_with("::") {
                        len += 2 + word_len(&text[len + 2..]);
                    }
                    (Some(Token::Dotted(&text[1..len])), len)
                }
                'a'..='z' | 'A'..='Z' | '_' | '$' | '%' => {
                    let len = 1 + word_len(&text[1..]);
                    let token = match &text[..len] {
                        "%" => Token::Punctuation('%'),
                        "WARP_SZ" => Token::Number("32"),
                        name => Token::Name(name),
                    };
                    (Some(token), len)
                }
                _ if first.is_ascii_punctuation() => (Some(Token::Punctuation(first)), 1),
                _ => return Err(malformed(format!("unexpected character {first:?}"))),
            };
            if let Some(token) = token {
                all.push((token, line));
            }
            line += text[..len].matches('\n').count() as u32;
            text = &text[len..];
        }
        all.push((Token::End, line));
        Ok(Self { all, position: 0 })
    }

    pub(super) fn peek(&self) -> Token<'a> {
        self.all[self.position].0
    }

    /// Iterates over the remaining tokens, without consuming them.
    pub(super) fn ahead(&self) -> impl Iterator<Item = Token<'a>> {
        self.all[self.position..].iter().map(|&(token, _)| token)
    }

    pub(super) fn line(&self) -> u32 {
        self.all[self.position].1
    }

    pub(super) fn next(&mut self) -> Token<'a> {
        let token = self.peek();
        if token != Token::End {
            self.position += 1;
        }
        token
    }

    /// Consumes `mark` if it is the next token, and returns whether it was.
    pub(super) fn eat(&mut self, mark: char) -> bool {
        let is_next = self.peek() == Token::Punctuation(mark);
        if is_next {
            self.position += 1;
        }
        is_next
    }

    pub(super) fn expect(&mut self, mark: char) -> Result<(), ParseError> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    /// Consumes the next token if it is a directive, type or modifier.
    pub(super) fn dotted(&mut self) -> Option<&'a str> {
        let Token::Dotted(word) = self.peek() else { return None };
        self.next();
        Some(word)
    }

    pub(super) fn name(&mut self) -> Result<&'a str, ParseError> {
        let Token::Name(name) = self.peek() else { return Err(self.expected("a name")) };
        self.next();
        Ok(name)
    }

    pub(super) fn literal(&mut self) -> Result<Literal, ParseError> {
        self.expression(0, 0)
    }

    /// Reads a constant expression, up to an operator whose precedence is less than `min`. `depth`
    /// is the number of expressions around it.
    fn expression(&mut self, min: u8, depth: u32) -> Result<Literal, ParseError> {
        let mut value = self.term(depth)?;
        while let Some(&(spelling, precedence, apply)) =
            OPERATORS.iter().find(|(spelling, ..)| self.is_next(spelling))
            && precedence >= min
        {
            self.position += spelling.len();
            let right = self.expression(precedence + 1, depth + 1)?;
            let (Literal::Integer(left), Literal::Integer(right)) = (value, right) else {
                return Err(self.unsupported("arithmetic on floating-point constants"));
            };
            let result = apply(left, right);
            value = Literal::Integer(
                result.ok_or_else(|| self.unsupported("this constant expression"))?,
            );
        }
        Ok(value)
    }

    /// Whether the next tokens are the punctuation marks in `marks`.
    fn is_next(&self, marks: &str) -> bool {
        let mut tokens = self.ahead();
        marks.chars().all(|mark| tokens.next() == Some(Token::Punctuation(mark)))
    }

    /// Reads a number or an expression in parentheses, with any unary operators before it.
    fn term(&mut self, depth: u32) -> Result<Literal, ParseError> {
        if depth > MAX_EXPRESSION_DEPTH {
            return Err(self.malformed("the expression is nested too deeply"));
        }
        if self.eat('(') {
            if matches!(self.peek(), Token::Dotted("s64" | "u64")) {
                return Err(self.unsupported("a cast in a constant expression"));
            }
            let value = self.expression(0, depth + 1)?;
            return self.expect(')').map(|()| value);
        }
        if let Some(mark) = ['-', '+', '~', '!'].into_iter().find(|&mark| self.eat(mark)) {
            return Ok(match (mark, self.term(depth + 1)?) {
                ('+', value) => value,
                ('-', Literal::Integer(value)) => Literal::Integer(value.wrapping_neg()),
                ('-', Literal::Single(value)) => Literal::Single(-value),
                ('-', Literal::Double(value)) => Literal::Double(-value),
                ('~', Literal::Integer(value)) => Literal::Integer(!value),
                (_, Literal::Integer(value)) => Literal::Integer((value == 0).into()),
                _ => return Err(self.malformed(format!("`{mark}` needs an integer"))),
            });
        }
        let literal =
            if let Token::Number(text) = self.peek() { parse_literal(text) } else { None };
        let literal = literal.ok_or_else(|| self.expected("a number"))?;
        self.next();
        Ok(literal)
    }

    /// Reads an integer, up to any comparison, so that the `>` of `%r<10>` ends it.
    pub(super) fn integer(&mut self) -> Result<u64, ParseError> {
        match self.expression(SHIFT, 0)? {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.malformed("expected an integer")),
        }
    }

    /// Reads the `+8`, `+-8` or `-8` after an address. Returns 0 if there is no offset.
    pub(super) fn offset(&mut self) -> Result<u64, ParseError> {
        if self.eat('+') || self.peek() == Token::Punctuation('-') { self.integer() } else { Ok(0) }
    }

    /// Skips the rest of `line`, for a directive that ends with its line.
    pub(super) fn skip_line(&mut self, line: u32) {
        while self.line() == line && self.next() != Token::End {}
    }

    /// Skips everything up to and including the next `mark`.
    pub(super) fn skip_through(&mut self, mark: char) -> Result<(), ParseError> {
        while self.peek() != Token::Punctuation(mark) && self.next() != Token::End {}
        self.expect(mark)
    }

    pub(super) fn expected(&self, what: &str) -> ParseError {
        self.malformed(format!("expected {what}, found {}", self.peek()))
    }

    pub(super) fn malformed(&self, problem: impl Into<String>) -> ParseError {
        ParseError::Malformed { line: self.line(), problem: problem.into() }
    }

    pub(super) fn unsupported(&self, what: impl Into<String>) -> ParseError {
        ParseError::Unsupported { line: self.line(), what: what.into() }
    }
}

/// Parses a number in any of PTX's notations. `0f` and `0d` introduce the bits of a float.
fn parse_literal(text: &str) -> Option<Literal> {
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
        _ if text.contains(['.', 'e', 'E']) => Literal::Double(text.parse().ok()?),
        _ => Literal::Integer(integer(text, if text.starts_with('0') { 8 } else { 10 })?),
    })
}
