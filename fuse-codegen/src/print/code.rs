//! Prints statements and expressions, and gives each variable a name that hides no other.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};

use gpu_fuse_core::scalar::Constant;
use gpu_fuse_core::{DType, Graph, NodeId, Op, Scalar};
use indexmap::{IndexMap, IndexSet};

use crate::ir::{Binary, Expr, Header, Kernel, Loop, Name, Row, Space, Stmt, Type, Var};

/// C++'s precedence, from the loosest. The binary operators lie between.
const SELECT: u8 = 1;
const POSTFIX: u8 = 10;

fn operator(op: Binary) -> (&'static str, u8) {
    match op {
        Binary::Assign => (" = ", 0),
        Binary::AddAssign => (" += ", 0),
        Binary::Or => (" || ", 2),
        Binary::And => (" && ", 3),
        Binary::BitOr => (" | ", 4),
        Binary::BitAnd => (" & ", 5),
        Binary::Equal => (" == ", 6),
        Binary::Less => (" < ", 7),
        Binary::AtMost => (" <= ", 7),
        Binary::AtLeast => (" >= ", 7),
        Binary::Add => (" + ", 8),
        Binary::Sub => (" - ", 8),
        Binary::Mul => (" * ", 9),
        Binary::Div => (" / ", 9),
        Binary::Rem => (" % ", 9),
    }
}

pub(super) fn subroutine_name(op: Op, dtype: DType) -> String {
    format!("call_{op:?}_{dtype}").to_lowercase()
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.stem)?;
        self.number.map_or(Ok(()), |number| number.fmt(f))?;
        f.write_str(self.suffix.unwrap_or_default())?;
        self.stage.map_or(Ok(()), |stage| write!(f, "_s{stage}"))
    }
}

pub(super) struct Printer<'a> {
    graph: &'a Graph,
    pub kernel: &'a Kernel,
    pub out: String,
    pub depth: usize,
    /// Those that define what has been printed.
    pub headers: BTreeSet<Header>,
    /// Each variable's, once it is declared.
    pub names: Vec<String>,
    /// The names in scope, each with the number that sets it apart from others of that name.
    visible: IndexSet<(Name, usize)>,
    /// The user's expression is quoted only on the first of the lines that it became.
    quoted: Option<NodeId>,
    descriptions: IndexMap<NodeId, String>,
}

impl<'a> Printer<'a> {
    pub fn new(graph: &'a Graph, kernel: &'a Kernel) -> Printer<'a> {
        let names = vec![String::new(); kernel.variables.len()];
        let (out, headers, visible, descriptions) = Default::default();
        Printer { graph, kernel, out, depth: 0, headers, names, visible, quoted: None, descriptions }
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.out.push_str(text);
        self
    }

    /// Starts a line.
    pub fn line(&mut self) -> &mut Self {
        self.out.push('\n');
        (0..self.depth).for_each(|_| self.out.push_str("  "));
        self
    }

    pub fn name(&mut self, var: Var) {
        let (name, mut number) = (self.kernel.variable(var).name, 1);
        while !self.visible.insert((name, number)) {
            number += 1;
        }
        self.names[var.index()] = if number == 1 { name.to_string() } else { format!("{name}_{number}") };
    }

    /// The variable's type, `between`, its name and its bounds.
    pub fn declarator(&mut self, var: Var, between: &str) -> fmt::Result {
        let variable = self.kernel.variable(var);
        self.ty(variable.ty)?;
        self.out.extend([between, &self.names[var.index()]]);
        variable.bounds.iter().try_for_each(|bound| write!(self.out, "[{bound}]"))
    }

    fn declaration(&mut self, var: Var, value: Option<&Expr>) -> fmt::Result {
        let variable = self.kernel.variable(var);
        self.name(var);
        self.text(if variable.space == Space::Constant { "const " } else { "" });
        match (variable.ty, value) {
            (Type::State(_), Some(Expr::Var(..))) => self.out.extend(["auto ", &self.names[var.index()]]),
            _ => self.declarator(var, " ")?,
        }
        match value {
            None => Ok(()),
            Some(Expr::New(Type::Monoid(_), parts)) => self.list('{', parts, '}'),
            Some(Expr::New(_, parts)) if parts.is_empty() => self.out.write_str(" = {}"),
            Some(Expr::New(
                Type::Team { .. } | Type::Cluster { .. } | Type::PersistentBlocks | Type::GridBarrier,
                parts,
            )) => self.list('(', parts, ')'),
            Some(value) => self.text(" = ").expr(value, 0),
        }
    }

    pub fn statements(&mut self, statements: &[Stmt]) -> fmt::Result {
        let outer = self.visible.len();
        for statement in statements {
            if !matches!(statement, Stmt::Origin(_)) {
                self.line();
            }
            self.statement(statement)?;
        }
        self.visible.truncate(outer);
        Ok(())
    }

    fn braced(&mut self, body: &[Stmt]) -> fmt::Result {
        self.text("{").depth += 1;
        self.statements(body)?;
        self.depth -= 1;
        self.line().out.write_char('}')
    }

    /// What follows the head of a loop or of an `if` with no `else`. One plain statement needs no braces.
    fn body(&mut self, body: &[Stmt]) -> fmt::Result {
        match body {
            [only @ (Stmt::Do(_) | Stmt::Store { .. } | Stmt::Break)] => self.text(") ").statement(only),
            _ => self.text(") ").braced(body),
        }
    }

    fn statement(&mut self, statement: &Stmt) -> fmt::Result {
        let outer = self.visible.len();
        match statement {
            Stmt::Let(var, value) => self.declaration(*var, value.as_ref())?,
            Stmt::Do(expr) => self.expr(expr, 0)?,
            Stmt::Store { pointer, offset, value } => {
                self.indexed(*pointer, std::slice::from_ref(offset))?;
                self.text(" = ").expr(value, 0)?;
            }
            Stmt::Break => self.out.push_str("break"),
            Stmt::Barrier => self.out.push_str("__syncthreads()"),
            Stmt::Block(body) => return self.braced(body),
            Stmt::If { condition, then, otherwise } => {
                self.text("if (").expr(condition, 0)?;
                if otherwise.is_empty() {
                    return self.body(then);
                }
                self.text(") ").braced(then)?;
                return self.text(" else ").braced(otherwise);
            }
            Stmt::Unrolled { counter, count, body } => {
                self.name(*counter);
                write!(self.out, "FUSE_EACH({}, {count}", self.names[counter.index()])?;
                return self.body(body).map(|()| self.visible.truncate(outer));
            }
            Stmt::For(head, body) => {
                return self.head(head).and(self.body(body)).map(|()| self.visible.truncate(outer));
            }
            Stmt::Origin(node) if self.quoted.replace(*node) == Some(*node) => return Ok(()),
            Stmt::Origin(node) => {
                let text = self.descriptions.entry(*node).or_insert_with(|| self.graph.describe(*node));
                return write!(self.out, "  // {text}");
            }
            Stmt::Heading { stage, team_size, share: [rows, vectors, elements] } => {
                self.quoted = None;
                write!(
                    self.out,
                    "// Stage {stage}: teams of {team_size}; a thread takes {rows} x {vectors} x {elements}"
                )?;
                return self.out.write_str(" (rows x vectors x elements) at a time.");
            }
        }
        self.out.write_char(';')
    }

    fn head(&mut self, Loop { start, condition, step, rolled }: &Loop) -> fmt::Result {
        if *rolled {
            self.text("#pragma unroll 1").line();
        }
        if let (None, Some(condition), None) = (start, condition, step) {
            return self.text("while (").expr(condition, 0);
        }
        self.text("for (");
        start.iter().try_for_each(|(var, value)| self.declaration(*var, Some(value)))?;
        [condition, step].into_iter().try_for_each(|clause| match clause {
            Some(clause) => self.text("; ").expr(clause, 0),
            None => self.out.write_char(';'),
        })
    }

    pub fn list(&mut self, open: char, items: &[Expr], close: char) -> fmt::Result {
        self.out.push(open);
        for (position, item) in items.iter().enumerate() {
            self.text(if position > 0 { ", " } else { "" }).expr(item, 0)?;
        }
        self.out.write_char(close)
    }

    fn indexed(&mut self, var: Var, indices: &[Expr]) -> fmt::Result {
        self.out.push_str(&self.names[var.index()]);
        indices.chunks(1).try_for_each(|index| self.list('[', index, ']'))
    }

    /// `expr`, in parentheses if it binds more loosely than `tightness`.
    pub fn expr(&mut self, expr: &Expr, tightness: u8) -> fmt::Result {
        let binds = match expr {
            Expr::Binary(op, _) => operator(*op).1,
            Expr::Select(_) | Expr::Map(..) => SELECT,
            _ => POSTFIX,
        };
        match expr {
            _ if binds < tightness => self.list('(', std::slice::from_ref(expr), ')'),
            Expr::Int(number) => write!(self.out, "{number}"),
            Expr::Constant(constant) => self.constant(*constant),
            Expr::Type(ty) => self.ty(*ty),
            // A list becomes a pointer only by an addition, and one of 0 has been left out.
            Expr::Var(var, _)
                if matches!(self.kernel.variable(*var).ty, Type::List(..))
                    && tightness != operator(Binary::Add).1 =>
            {
                write!(self.out, "({} + 0)", self.names[var.index()])
            }
            Expr::Var(var, indices) => self.indexed(*var, indices),
            Expr::Load(pointer, offset) => self.indexed(*pointer, std::slice::from_ref(offset)),
            Expr::Field(state, (step, part)) => {
                self.expr(state, POSTFIX).and(write!(self.out, ".v{step}_{part}"))
            }
            Expr::Binary(op, pair) => {
                // Few readers know how tightly the bitwise operators bind.
                let least = if matches!(op, Binary::BitAnd | Binary::BitOr) { POSTFIX } else { 0 };
                self.expr(&pair[0], binds.max(least))?;
                self.text(operator(*op).0).expr(&pair[1], least.max(binds + 1))
            }
            Expr::Select(three) => ["", " ? ", " : "]
                .into_iter()
                .zip(&**three)
                .try_for_each(|(mark, part)| self.text(mark).expr(part, SELECT + 1)),
            Expr::Map(op, dtype, operands)
                if self.kernel.declaration.subroutines.contains(&(*op, *dtype)) =>
            {
                self.text(&subroutine_name(*op, *dtype)).list('(', operands, ')')
            }
            Expr::Map(op, dtype, operands) => {
                let row = op.row();
                let spelling = if dtype.is_float() { row.cuda_float } else { row.cuda_integer };
                self.spell(
                    spelling.expect("the checker gives an op only operands that it takes"),
                    row.parameters,
                    operands,
                    POSTFIX,
                )
            }
            Expr::New(ty, parts) => self.ty(*ty).and(self.list('{', parts, '}')),
            Expr::Intrinsic(intrinsic, operands) => self.call(intrinsic.row(), operands),
            Expr::Collective(collective, operands) => self.call(collective.row(), operands),
        }
    }

    fn call(&mut self, row: Row, operands: &[Expr]) -> fmt::Result {
        self.headers.insert(row.header);
        self.spell(row.spelling, &["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10"], operands, 0)
    }

    /// `spelling`, with an operand for each `$` and the name of its parameter.
    fn spell(
        &mut self,
        spelling: &str,
        parameters: &[&str],
        operands: &[Expr],
        tightness: u8,
    ) -> fmt::Result {
        let mut pieces = spelling.split('$');
        self.out.extend(pieces.next());
        pieces.try_for_each(|piece| {
            // From the last, so that `$10` is not read as `$1`.
            let mut named = parameters.iter().zip(operands).rev();
            let (rest, operand) = named
                .find_map(|(name, operand)| piece.strip_prefix(name).zip(Some(operand)))
                .ok_or(fmt::Error)?;
            self.expr(operand, tightness).and(self.out.write_str(rest))
        })
    }

    fn constant(&mut self, constant: Constant) -> fmt::Result {
        let (Constant { dtype, bits }, out) = (constant, &mut self.out);
        match constant.value() {
            Scalar::Bool(value) => write!(out, "{value}"),
            Scalar::Float(value) if !value.is_finite() => write!(out, "fuse::from_bits<{dtype}>({bits:#x})"),
            Scalar::Float(value) => {
                let (open, close) = if value.is_sign_negative() { ("(", ")") } else { ("", "") };
                if dtype == DType::F32 {
                    write!(out, "{open}{:?}f{close}", value as f32)
                } else {
                    write!(out, "{open}{value:?}{close}")
                }
            }
            Scalar::Int(value) if value.abs() <= i32::MAX.into() => write!(out, "{dtype}({value})"),
            Scalar::Int(_) => write!(out, "{dtype}({bits:#x}ull)"),
        }
    }
}
