//! Checks a kernel's IR. Every debug build runs it, and so every test does.
//!
//! - **Scope.** A variable is used only after it is declared, in that block, and is not declared again there. A monoid sees its operands and
//!   its captures alone. `break` is in a loop.
//! - **Types.** Operands fit their row of [`super::functions`]. The program's values never convert implicitly,
//!   though positions convert among integer types. An array has all its indices, each within bounds if that is known.
//! - **Writes.** No constant is assigned, and nothing is stored through a pointer to constant data.
//! - **Convergence.** No barrier, collective or `break` is under an `if` on which a block's threads could disagree.
//!   That they make as many trips round a loop is not checked here, but by the emulator.

use gpu_fuse_core::DType::{self, *};

use super::*;

type Verdict<T = ()> = Result<T, String>;

struct Verifier<'a> {
    kernel: &'a Kernel,
    /// For each variable: `None` before it is declared, and then whether it is in scope.
    visible: Vec<Option<bool>>,
    scope: Vec<Var>,
    /// For each variable, whether threads may hold different values in it.
    varies: Vec<bool>,
    /// For each counter of an unrolled loop, its greatest value.
    greatest: Vec<i128>,
    /// Whether some threads may be skipping the current statement.
    diverged: bool,
    loops: usize,
}

/// The first invariant that `kernel` breaks, if any.
pub fn verify(kernel: &Kernel) -> Verdict {
    let count = kernel.variables.len();
    let (visible, varies, greatest) = (vec![None; count], vec![false; count], vec![0; count]);
    let mut verifier =
        Verifier { kernel, visible, scope: Vec::new(), varies, greatest, diverged: false, loops: 0 };
    for monoid in &kernel.monoids {
        verifier.scoped(|verifier| verifier.monoid(monoid))?;
        // They are declared again, as the kernel's parameters.
        monoid.captures.iter().for_each(|var| verifier.visible[var.index()] = None);
    }
    let shared = kernel.vars().filter(|&var| matches!(kernel.variable(var).space, Space::Shared { .. }));
    shared.chain(kernel.parameters.iter().copied()).try_for_each(|var| verifier.declare(var, None))?;
    kernel.constants.iter().try_for_each(|(var, value)| verifier.declare(*var, Some(value)))?;
    verifier.block(&kernel.body)
}

fn require(holds: bool, rule: &str, culprit: &dyn std::fmt::Debug) -> Verdict {
    if holds { Ok(()) } else { Err(format!("{rule}: {culprit:?}")) }
}

fn is_position(ty: Type) -> bool {
    matches!(ty, Type::Scalar(I32 | U32 | I64 | U64))
}

impl Verifier<'_> {
    fn monoid(&mut self, monoid: &Monoid) -> Verdict {
        monoid.captures.iter().try_for_each(|&var| self.declare(var, None))?;
        self.body(monoid, &monoid.identity)?;
        monoid.operands.iter().try_for_each(|&var| self.declare(var, None))?;
        [&monoid.combine].into_iter().chain(&monoid.append).try_for_each(|body| self.body(monoid, body))
    }

    fn body(&mut self, monoid: &Monoid, (statements, results): &Body) -> Verdict {
        self.scoped(|verifier| {
            statements.iter().try_for_each(|statement| verifier.statement(statement))?;
            let types = verifier.operands(results)?.0;
            require(
                types.into_iter().eq(monoid.fields.iter().map(|field| field.1.into())),
                "wrong fields",
                results,
            )
        })
    }

    fn scoped(&mut self, check: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        let outer = self.scope.len();
        check(self)?;
        self.scope.drain(outer..).for_each(|var| self.visible[var.index()] = Some(false));
        Ok(())
    }

    fn block(&mut self, statements: &[Stmt]) -> Verdict {
        self.scoped(|verifier| statements.iter().try_for_each(|statement| verifier.statement(statement)))
    }

    fn declare(&mut self, var: Var, value: Option<&Expr>) -> Verdict {
        let variable = self.kernel.variable(var);
        self.varies[var.index()] = value.map_or(Ok(false), |value| self.converts(value, variable.ty))?;
        self.scope.push(var);
        require(self.visible[var.index()].replace(true) != Some(true), "declared twice", variable)
    }

    /// Checks that `value` is a `ty`, and gives whether it varies among threads.
    fn converts(&mut self, value: &Expr, ty: Type) -> Verdict<bool> {
        let (found, varies) = self.expr(value)?;
        let is_data = matches!(value, Expr::Constant(_) | Expr::Load(..) | Expr::Field(..) | Expr::Map(..));
        require(
            found == ty || is_position(found) && is_position(ty) && !is_data,
            "wrong type",
            &(ty, value),
        )?;
        Ok(varies)
    }

    fn statement(&mut self, statement: &Stmt) -> Verdict {
        match statement {
            Stmt::Let(var, value) => self.declare(*var, value.as_ref()),
            Stmt::Do(expr) => self.expr(expr).map(drop),
            Stmt::Store { pointer, offset, value } => {
                let (types, _) = self.operands([&(*pointer).into(), offset, value])?;
                let fits = matches!(types[..], [Type::Pointer(a, true, _), i, Type::Scalar(b)] if a == b && is_position(i));
                require(fits, "a bad store", statement)
            }
            Stmt::Block(body) => self.block(body),
            Stmt::If { condition, then, otherwise } => {
                let ((ty, varies), outer) = (self.expr(condition)?, self.diverged);
                require(matches!(ty, Type::Scalar(Bool | U32)), "not a condition", condition)?;
                self.diverged |= varies;
                self.block(then).and(self.block(otherwise)).map(|()| self.diverged = outer)
            }
            Stmt::Unrolled { counter, count, body } => self.scoped(|verifier| {
                verifier.greatest[counter.index()] = *count as i128 - 1;
                verifier.declare(*counter, None).and(verifier.block(body))
            }),
            Stmt::For(head, body) => self.scoped(|verifier| {
                head.start.iter().try_for_each(|(var, value)| verifier.declare(*var, Some(value)))?;
                head.condition.iter().try_for_each(|test| verifier.converts(test, Bool.into()).map(drop))?;
                verifier.operands(&head.step)?;
                verifier.loops += 1;
                verifier.block(body).map(|()| verifier.loops -= 1)
            }),
            Stmt::Break => require(self.loops > 0 && !self.diverged, "misplaced", statement),
            Stmt::Barrier => require(!self.diverged, "not every thread reaches", statement),
            Stmt::Origin(_) | Stmt::Heading { .. } => Ok(()),
        }
    }

    fn operands<'e>(&mut self, operands: impl IntoIterator<Item = &'e Expr>) -> Verdict<(Vec<Type>, bool)> {
        operands.into_iter().try_fold((Vec::new(), false), |(mut types, varied), operand| {
            let (ty, varies) = self.expr(operand)?;
            types.push(ty);
            Ok((types, varied || varies))
        })
    }

    /// The type of `expr`, and whether it varies among threads.
    fn expr(&mut self, expr: &Expr) -> Verdict<(Type, bool)> {
        use Type::*;
        let (types, mut varies) = match expr {
            Expr::Int(_) | Expr::Constant(_) | Expr::Type(_) => self.operands([]),
            Expr::Binary(Binary::Assign | Binary::AddAssign, pair) => {
                return self.assignment(&pair[0], &pair[1]);
            }
            Expr::Binary(_, pair) => self.operands(&**pair),
            Expr::Select(three) => self.operands(&**three),
            Expr::Load(pointer, offset) => self.operands([&(*pointer).into(), &**offset]),
            Expr::Field(state, _) => self.operands([&**state]),
            Expr::Var(_, all) | Expr::Map(.., all) | Expr::New(_, all) => self.operands(all),
            Expr::Intrinsic(_, all) | Expr::Collective(_, all) => self.operands(all),
        }?;
        let positions = types.iter().all(|&ty| is_position(ty));
        let are = |dtypes: &mut dyn Iterator<Item = DType>| dtypes.map(Scalar).eq(types.iter().copied());
        let ty = match (expr, &types[..]) {
            (Expr::Int(_), _) => Some(Scalar(I32)),
            (Expr::Constant(constant), _) => Some(Scalar(constant.dtype)),
            (Expr::Type(ty), _) => Some(*ty),
            (Expr::Var(var, indices), _) => {
                varies |= self.varies[var.index()];
                match self.element(*var, indices)?.filter(|_| positions) {
                    Some(List(dtype, writable, as_bytes)) => Some(Pointer(dtype, writable, as_bytes)),
                    other => other,
                }
            }
            (Expr::Load(..), &[Pointer(dtype, ..), offset]) => is_position(offset).then_some(Scalar(dtype)),
            (Expr::Field(_, field), &[State(monoid)]) => {
                self.kernel.monoid(monoid).fields.iter().find(|own| own.0 == *field).map(|own| Scalar(own.1))
            }
            (Expr::Binary(Binary::And | Binary::Or, _), [Scalar(Bool), Scalar(Bool | U32)]) => {
                Some(Scalar(Bool))
            }
            (Expr::Binary(Binary::Add, _), &[pointer @ Pointer(..), offset]) => {
                is_position(offset).then_some(pointer)
            }
            (Expr::Binary(Binary::Less | Binary::AtMost | Binary::AtLeast | Binary::Equal, _), _) => {
                positions.then_some(Scalar(Bool))
            }
            (Expr::Binary(..), &[a, _]) => positions.then_some(a),
            (Expr::Select(_), &[Scalar(Bool), a, b]) => {
                (a == b || is_position(a) && is_position(b)).then_some(a)
            }
            (Expr::Map(op, dtype, _), _) => are(&mut op.row().parameters.iter().map(|_| *dtype))
                .then_some(Scalar(if op.row().compares { Bool } else { *dtype })),
            (Expr::New(ty, _), parts) => match (*ty, parts) {
                (Pack { .. } | State(_) | Ticket, []) | (Monoid(_), _) => true,
                (State(monoid), _) => are(&mut self.kernel.monoid(monoid).fields.iter().map(|field| field.1)),
                (Team { bytes: a, .. }, &[Exchange(b)])
                | (Cluster { words: a, .. }, &[ClusterExchange(b)]) => a == b,
                (GridBarrier, [Pointer(U32, true, _)] | [Pointer(U32, true, _), Scalar(U32)]) => true,
                (Carried(a), &[State(b)]) => a == b,
                (LookBack(_), [Pointer(U64, true, _), Scalar(U32), Scalar(U32), Scalar(U32)]) => true,
                (PersistentBlocks, [Pointer(U64, true, _), Pointer(U64, true, _)]) => true,
                _ => false,
            }
            .then_some(*ty),
            (Expr::Intrinsic(intrinsic, _), _) => {
                use Intrinsic::*;
                varies |= matches!(intrinsic, ThreadIndex | Rank | TeamIndex | Piece | Arrive | TakeTicket);
                (intrinsic.row().result)(&types)
            }
            (Expr::Collective(collective, _), _) => {
                require(!self.diverged, "not every thread reaches", collective)?;
                varies = !matches!(collective, Collective::Broadcast | Collective::FinishesLast);
                (collective.row().result)(&types)
            }
            _ => None,
        };
        ty.map(|ty| (ty, varies)).ok_or_else(|| format!("wrong operands: {types:?} in {expr:?}"))
    }

    fn element(&self, var: Var, indices: &[Expr]) -> Verdict<Option<Type>> {
        let variable = self.kernel.variable(var);
        require(self.visible[var.index()] == Some(true), "out of scope", variable)?;
        let is_within = |(index, &bound): (&Expr, &usize)| match index {
            Expr::Int(index) => (0..bound as i128).contains(index),
            Expr::Var(counter, _) => self.greatest[counter.index()] < bound as i128,
            _ => true,
        };
        require(indices.iter().zip(&variable.bounds).all(is_within), "out of bounds", variable)?;
        Ok(match (variable.bounds.len().checked_sub(indices.len()), variable.ty) {
            (Some(0), ty) => Some(ty),
            (Some(1), Type::Scalar(dtype)) => Some(Type::Pointer(dtype, true, false)),
            (Some(1), Type::State(monoid)) => Some(Type::States(monoid)),
            _ => None,
        })
    }

    fn assignment(&mut self, place: &Expr, value: &Expr) -> Verdict<(Type, bool)> {
        let Expr::Var(var, indices) = place else { return Err(format!("not a place: {place:?}")) };
        require(self.kernel.variable(*var).space != Space::Constant, "a constant is assigned", place)?;
        let (ty, varied) = self.expr(place)?;
        let varies = self.converts(value, ty)? || self.diverged;
        // Only a collective makes threads agree again.
        self.varies[var.index()] =
            varies || varied && !(indices.is_empty() && matches!(value, Expr::Collective(..)));
        Ok((ty, varies))
    }
}

#[test]
fn each_invariant_is_enforced() {
    let some_threads = || [Expr::from(Intrinsic::ThreadIndex).below(5)];
    let zero = || Expr::Constant(gpu_fuse_core::Scalar::Int(0).cast(F32));
    let input = |b: &Builder| b.declare("p", Type::Pointer(F32, false, false), &[]);
    type Mistake<'a> = &'a dyn Fn(&Builder);
    let faults: [(&str, Mistake<'_>); 9] = [
        ("out of scope", &|b| _ = b.bind("y", I32, b.variable("x", I32, &[], Space::Constant))),
        ("declared twice", &|b| b.push(Stmt::Let(b.bind("x", I32, 0), None))),
        ("misplaced", &|b| b.push(Stmt::Break)),
        ("wrong type", &|b| _ = b.bind("x", F64, zero())),
        ("wrong operands", &|b| b.run(lesser(zero(), 1))),
        ("out of bounds", &|b| b.unrolled("k", 3, |k| b.run(b.declare("x", I32, &[2]).at(k).set(0)))),
        ("a constant is assigned", &|b| b.run(b.bind("x", I32, 0).set(1))),
        ("a bad store", &|b| b.push(Stmt::Store { pointer: input(b), offset: 0.into(), value: zero() })),
        ("not every thread reaches", &|b| b.when(some_threads(), || b.push(Stmt::Barrier))),
    ];
    for (rule, build) in faults {
        let b = Builder::default();
        build(&b);
        let complaint = verify(&b.finish(Declaration::default(), Vec::new(), Vec::new())).unwrap_err();
        assert!(complaint.starts_with(rule), "{complaint}");
    }
}
