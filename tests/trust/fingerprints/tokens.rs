//! CUDA source as the tokens that matter.
//!
//! Comments and layout go, and each name that the source declares becomes a number. So do spellings that no
//! compiler tells apart: redundant parentheses, braces round one statement, several declarations or assignments
//! in one statement, `int` for `i32`, `++` for `+= 1`, and an integer `* 1` or `+ 0`.

use std::collections::HashMap;

use gpu_fuse_core::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol<'a> {
    Spelt(&'a str),
    /// A parameter or a local variable, by the order of declaration.
    Local(usize),
    /// A function, type or member of the source's own, by its first appearance.
    Own(usize),
    /// The same of the included headers.
    Included(usize),
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub symbol: Symbol<'a>,
    /// Counted from 0.
    pub line: usize,
    text: &'a str,
    /// Whether no space precedes it, which tells `T*` and `f<T>` from arithmetic.
    attached: bool,
}

pub type Names<'a> = HashMap<&'a str, usize>;

fn is_word(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | 128..)
}

#[rustfmt::skip]
fn is_reserved(word: &str) -> bool {
    word.starts_with("__") || DType::named(word).is_some() || matches!(word,
        "alignas" | "asm" | "auto" | "break" | "char" | "class" | "const" | "constexpr" | "continue" | "define"
        | "do" | "double" | "else" | "endif" | "extern" | "false" | "float" | "for" | "if" | "ifdef" | "long"
        | "namespace" | "pragma" | "return" | "short" | "signed" | "sizeof" | "static" | "struct" | "template"
        | "this" | "true" | "typedef" | "typename" | "union" | "unroll" | "unsigned" | "using" | "void"
        | "volatile" | "while" | "blockDim" | "blockIdx" | "gridDim" | "threadIdx")
}

impl<'a> Token<'a> {
    fn spelt(self, text: &'a str) -> Token<'a> {
        Token { symbol: Symbol::Spelt(text), text, ..self }
    }

    fn is_name(&self) -> bool {
        is_word(self.text.as_bytes()[0]) && !self.text.as_bytes()[0].is_ascii_digit()
    }

    fn ends_type(&self) -> bool {
        self.is_name() && !matches!(self.text, "return" | "else")
            || self.attached && "*&>".contains(self.text)
    }

    fn ends_operand(&self) -> bool {
        self.ends_type() || is_word(self.text.as_bytes()[0]) && !self.is_name() || ")]}".contains(self.text)
    }

    /// How tightly it binds as a binary or postfix operator.
    fn precedence(&self) -> Option<u8> {
        Some(match self.text {
            "<" | ">" if self.attached => return None,
            "," | ";" | "=" | "+=" => 0,
            "?" | ":" => 1,
            "||" => 2,
            "&&" => 3,
            "|" => 4,
            "^" => 5,
            "&" => 6,
            "==" | "!=" => 7,
            "<" | ">" | "<=" | ">=" => 8,
            "<<" | ">>" => 9,
            "+" | "-" => 10,
            "*" | "/" | "%" => 11,
            "!" | "~" => UNARY,
            "." | "->" | "[" => 13,
            _ => return None,
        })
    }
}

const UNARY: u8 = 12;

fn lex(source: &str) -> Vec<Token<'_>> {
    let (bytes, mut tokens, mut line, mut start) = (source.as_bytes(), Vec::new(), 0, 0);
    let find = |from: usize, byte: char| source[from..].find(byte).map_or(bytes.len(), |found| from + found);
    while start < bytes.len() {
        let (first, mut end) = (bytes[start], start + 1);
        let attached = start > 0 && !matches!(bytes[start - 1], b' ' | b'\n');
        match (first, bytes.get(end)) {
            (b' ' | b'\n' | b'\t', _) => {
                (line, start) = (line + usize::from(first == b'\n'), end);
                continue;
            }
            (b'/', Some(b'/')) => {
                start = find(start, '\n');
                continue;
            }
            (b'"', _) => end = bytes.len().min(find(end, '"') + 1),
            (b':', Some(b':')) | (b'-', Some(b'>')) | (b'=' | b'!' | b'<' | b'>' | b'+', Some(b'=')) => {
                end += 1
            }
            (b'&' | b'|' | b'+' | b'<' | b'>', Some(&next))
                if next == first && (first == b'+' || !attached) =>
            {
                end += 1
            }
            _ if is_word(first) => {
                while end < bytes.len()
                    && (is_word(bytes[end]) || bytes[end] == b'.' && first.is_ascii_digit())
                {
                    end += 1;
                }
            }
            _ => {}
        }
        let text = &source[start..end];
        let token = Token { symbol: Symbol::Spelt(text), line, text, attached };
        match text {
            "++" => tokens.extend([token.spelt("+="), token.spelt("1")]),
            "int" => tokens.push(token.spelt("i32")),
            _ => tokens.push(token),
        }
        start = end;
    }
    tokens
}

/// Gives each declarator and each assignment a statement of its own.
fn split_commas(tokens: Vec<Token<'_>>) -> Vec<Token<'_>> {
    let (mut split, mut start, mut depth) = (Vec::<Token<'_>>::with_capacity(tokens.len()), 0, 0);
    for token in tokens {
        match token.text {
            "(" | "[" => depth += 1,
            ")" | "]" => depth -= 1,
            "," if depth == 0 && start + 1 < split.len() => {
                let is_type =
                    |token: &&Token<'_>| token.text == "const" || DType::named(token.text).is_some();
                let kind: Vec<_> = split[start..].iter().take_while(is_type).copied().collect();
                let is_list = start > 0 && split[start - 1].text == "{" && split[start - 1].attached;
                if split[start + 1].text == "="
                    || !kind.is_empty() && !is_list && split[start + kind.len()].is_name()
                {
                    split.push(token.spelt(";"));
                    start = split.len();
                    split.extend(kind);
                    continue;
                }
            }
            ";" | "{" | "}" if depth == 0 => start = split.len() + 1,
            _ => {}
        }
        split.push(token);
    }
    split
}

/// Numbers the names. Functions that the source neither defines nor finds `included` keep their spelling.
fn resolve<'a>(tokens: &mut [Token<'a>], included: &Names<'_>) -> Names<'a> {
    let (mut own, mut locals, mut declared) = (Names::new(), Vec::<(&str, usize)>::new(), 0);
    // For each open brace: the locals that outlive it, and whether it holds members rather than statements.
    let mut scopes = vec![(0, true)];
    let (mut parentheses, mut outlive_statement, mut opens_members) = (0, 0, false);
    for at in 1..tokens.len().saturating_sub(1) {
        let (before, text) = (tokens[at - 1], tokens[at].text);
        opens_members |= matches!(before.text, "struct" | "union" | "namespace");
        match text {
            "(" => parentheses += 1,
            ")" => parentheses -= 1,
            "{" if parentheses == 0 => {
                scopes.push((outlive_statement, std::mem::take(&mut opens_members)));
                outlive_statement = locals.len();
            }
            "}" if parentheses == 0 && scopes.len() > 1 => {
                outlive_statement = scopes.pop().unwrap().0;
                locals.truncate(outlive_statement);
            }
            ";" if parentheses == 0 => locals.truncate(outlive_statement),
            _ if !tokens[at].is_name() || is_reserved(text) => {}
            _ => {
                let is_member = matches!(before.text, "::" | "." | "->");
                let is_library = before.text == "::" && matches!(tokens[at - 2].text, "fuse" | "ptx");
                let is_counter = before.text == "(" && tokens[at - 2].text == "FUSE_EACH";
                let is_pointer = before.text == "*" && tokens[at].attached && scopes.last().unwrap().1;
                let declares = is_counter
                    || is_pointer && parentheses == 0
                    || before.ends_type() && !matches!(tokens[at + 1].text, "::" | "&");
                if declares && (parentheses > 0 || !scopes.last().unwrap().1) {
                    locals.push((text, declared));
                    declared += 1;
                    outlive_statement = if parentheses == 0 { locals.len() } else { outlive_statement };
                } else if declares {
                    let next = own.len();
                    own.entry(text).or_insert(next);
                }
                let local = locals.iter().rfind(|local| !is_member && local.0 == text);
                let own = own.get(text).filter(|_| !is_library || included.is_empty());
                let symbol = (local.map(|local| Symbol::Local(local.1)))
                    .or(own.map(|&number| Symbol::Own(number)))
                    .or_else(|| included.get(text).map(|&number| Symbol::Included(number)));
                tokens[at].symbol = symbol.unwrap_or(Symbol::Spelt(text));
            }
        }
    }
    own
}

/// Whether the parentheses that open at `open`, and that close after the last of `kept`, change nothing.
fn is_redundant(kept: &[Token<'_>], open: usize, next: &Token<'_>) -> bool {
    let binds = |at: usize| {
        let is_binary = at > 0 && kept[at - 1].ends_operand();
        kept[at]
            .precedence()
            .filter(|&binds| binds <= UNARY)
            .map(|binds| if is_binary { binds } else { UNARY })
    };
    let (mut depth, mut loosest) = (0, u8::MAX);
    for (at, token) in kept.iter().enumerate().skip(open + 1) {
        loosest = binds(at).filter(|_| depth == 0).map_or(loosest, |binds| binds.min(loosest));
        depth += i32::from("([{".contains(token.text)) - i32::from(")]}".contains(token.text));
    }
    let is_call_or_cast = open == 0 || kept[open - 1].ends_operand() || next.is_name() || next.text == "(";
    let right = next.precedence().unwrap_or(0);
    !is_call_or_cast && loosest > binds(open - 1).unwrap_or(0) && loosest >= right + u8::from(right == 1)
}

/// Drops identities, redundant parentheses, and the braces round a single statement.
fn simplify<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let (mut kept, mut opens) = (Vec::<Token<'a>>::with_capacity(tokens.len()), Vec::new());
    for (at, &token) in tokens.iter().enumerate() {
        let (before, next) = (kept.last().map_or("", |last| last.text), tokens.get(at + 1).unwrap_or(&token));
        let open = if matches!(token.text, ")" | "}") { opens.pop().unwrap_or(0) } else { 0 };
        match token.text {
            ")" if is_redundant(&kept, open, next) => _ = kept.remove(open),
            "}" if open > 0 && kept[open - 1].text == ")" && next.text != "else" && {
                let ends = kept[open + 1..].iter().filter(|token| token.text == ";");
                before == ";" && ends.count() == 1
            } =>
            {
                _ = kept.remove(open)
            }
            "(" | "{" => {
                opens.push(kept.len());
                kept.push(token);
            }
            _ => kept.push(token),
        }
        if let [.., operator, operand] = kept[..]
            && matches!((operator.text, operand.text), ("*", "1") | ("+", "0"))
            && next.precedence() <= operator.precedence()
        {
            kept.truncate(kept.len() - 2);
        }
    }
    kept
}

/// The tokens of `source`, and its own names.
pub fn normalise<'a>(source: &'a str, included: &Names<'_>) -> (Vec<Token<'a>>, Names<'a>) {
    let mut tokens = split_commas(lex(source));
    let names = resolve(&mut tokens, included);
    (simplify(&tokens), names)
}

#[test]
fn only_meaning_counts() {
    let same = |a: &str, b: &str| {
        let [a, b] =
            [a, b].map(|source| normalise(source, &Names::new()).0.into_iter().map(|token| token.symbol));
        a.eq(b)
    };
    let source = "f32 g(f32 a, f32 b) { int i = 1, j = (i + 0) * 1; if (i < j) { a = b - (a - 1.5f); } \
        { f32 b = a; j++; } return fuse::add(expf(a), (b + a) * threadIdx.x); }";
    let respelt = "f32 h(f32 p, f32 q) {  // no matter\n i32 j = 1; i32 k = j; if ((j < k)) p = q - (p - 1.5f); \
        { f32 r = p; k += 1; }\n return fuse::add(expf(p), ((q + p) * threadIdx.x)); }";
    assert!(same(source, respelt));
    for change in [
        "a, f32 b>a, f64 b",
        "add>sub",
        "expf>logf",
        "(a)>(b)",
        "1.5>2.5",
        "threadIdx>blockIdx",
        ".x>.y",
        "i < j>j < i",
        "(b + a)>b + a",
        "(a - 1.5f)>a - 1.5f",
        "* 1;>* 2;",
        "{ f32 b = a; j++; }>f32 b = a; j++;",
    ] {
        let (old, new) = change.split_once('>').unwrap();
        assert!(!same(source, &source.replace(old, new)), "{old} became {new}");
    }
}
