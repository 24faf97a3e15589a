//! Finds Python's floor division, `a // b`, which Rust's lexer would drop as a comment.

use std::collections::BTreeSet;

use proc_macro2::LineColumn;

use crate::graph::{Place, Source};
use crate::{DType, Error, Function, Result};

/// Refuses a comment that follows an operand, and that reads as a number or as an expression over the program's names.
pub(super) fn refuse_floor_division(source: &Source) -> Result<()> {
    let (code, comments) = split(&source.text);
    let names: BTreeSet<&str> = code.iter().flat_map(|line| words(line)).collect();
    for (row, comment) in comments {
        let before = code[row].trim_end();
        let follows_operand =
            before.ends_with([')', ']']) || before.ends_with(is_in_word) && ends_in_operand(before);
        if follows_operand && is_expression(comment, &names) {
            let at = |offset| LineColumn { line: row + 1, column: code[row].chars().count() + offset };
            return Err(Error::syntax("`//` starts a comment, so the rest of this line would be left out")
                .with_help("write `floor_divide(a, b)`; if this is a comment, put it on a line of its own")
                .with_excerpt(source.excerpt(Place { start: at(0), end: at(2), call: None })));
        }
    }
    Ok(())
}

/// The code of each line, with blanks for block comments, and the text of each line comment with its row.
fn split(text: &str) -> (Vec<String>, Vec<(usize, &str)>) {
    let (mut code, mut comments, mut depth) = (Vec::new(), Vec::new(), 0);
    for (row, mut rest) in text.lines().enumerate() {
        let mut line = String::new();
        while let Some(first) = rest.chars().next() {
            if let Some(comment) = rest.strip_prefix("//").filter(|_| depth == 0) {
                comments.push((row, comment));
                break;
            } else if rest.starts_with("/*") || depth > 0 && rest.starts_with("*/") {
                depth += if first == '/' { 1 } else { -1 };
                line.push_str("  ");
                rest = &rest[2..];
            } else {
                line.push(if depth == 0 { first } else { ' ' });
                rest = &rest[first.len_utf8()..];
            }
        }
        code.push(line);
    }
    (code, comments)
}

fn is_in_word(c: char) -> bool {
    unicode_ident::is_xid_continue(c)
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty())
}

fn ends_in_operand(code: &str) -> bool {
    !matches!(words(code).next_back(), Some("let" | "if" | "else" | "as"))
}

/// Whether `comment` could be the right side of `//` or `//=`, with whatever follows that on its line.
fn is_expression(comment: &str, names: &BTreeSet<&str>) -> bool {
    // A real comment may follow, in either language's style.
    let text = comment.split("//").next().and_then(|text| text.split('#').next()).unwrap_or_default();
    let text = text.strip_prefix('=').unwrap_or(text).trim();
    let is_known = |word: &str| {
        let is_number = word.starts_with(|c: char| c.is_ascii_digit())
            && word.parse().is_ok_and(|tokens| super::parse_tokens(tokens).is_ok());
        // A name before an option's `=` or a call's bracket need not stand anywhere else.
        let is_call = Function::named(word).is_some() && text.contains('(');
        is_number
            || is_call
            || names.contains(word)
            || DType::named(word).is_some()
            || ["as", "axis"].contains(&word)
    };
    let is_operator = |c: char| "+-*/%&|^<>=!.,;()[]{}".contains(c);
    let pieces: Vec<&str> = text.split_whitespace().collect();
    let is_prose = pieces.windows(2).any(|pair| {
        let adjoin = pair[0].ends_with(is_in_word) && pair[1].starts_with(is_in_word);
        adjoin && ends_in_operand(pair[0]) && words(pair[1]).next() != Some("as")
    });
    text.starts_with(|c| is_in_word(c) || c == '(' || c == '-')
        && text.chars().all(|c| is_in_word(c) || is_operator(c) || c.is_whitespace())
        && words(text).next().is_some()
        && words(text).all(is_known)
        && !is_prose
}
