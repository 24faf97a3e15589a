//! `fuse!`, `program!` and `define!`, and what their expansions call. Nothing else here is a stable interface.
//!
//! Each is a `macro_rules!` wrapper, since only that kind of macro knows this crate's path.

use std::sync::OnceLock;

pub use gpu_fuse_core::builder::{Caller, Probe};
pub use gpu_fuse_core::syntax::Embedded;
use gpu_fuse_core::syntax::parse_embedded;
pub use gpu_fuse_macros::{define as expand_define, fuse as expand_fuse, program as expand_program};
use smallvec::SmallVec;

use crate::{Arg, Array, AsArg, AsTarget, Program, Result};

/// The names of the built-in functions, which the compiler suggests for a function that it cannot find.
#[allow(missing_docs)]
pub mod built_in {
    gpu_fuse_macros::built_in!();
}

/// Runs an array program as one kernel, on the device that holds its arrays.
///
/// The program's free names are Rust variables, fields or constants: arrays, scalars, shapes, dtypes and lists of
/// arrays. They are borrowed, and mutably so if the program assigns to them. The value is a [`Result`] of an
/// [`Array`], of a tuple of arrays, or of `()` for a program that only assigns.
///
/// ```
/// use gpu_fuse::{Device, fuse};
///
/// let device = Device::auto()?;
/// let x = device.upload(&[-1.0f32, 2.0, -3.0])?;
/// assert_eq!(fuse! { sum(abs(x)) }?.item::<f32>()?, 6.0);
///
/// let (low, high) = fuse! { (min(x), max(x)) }?;
/// assert_eq!((low.item::<f32>()?, high.item::<f32>()?), (-3.0, 2.0));
///
/// let mut y = device.upload(&[1.0f32, 1.0, 1.0])?;
/// let rate = 0.5;
/// fuse! { y -= rate * x; }?;
/// assert_eq!(y.to_vec::<f32>()?, [1.5, 0.0, 2.5]);
/// # Ok::<(), gpu_fuse::Error>(())
/// ```
///
/// Mistakes of syntax, names, arity and options are compile errors. Dtypes and shapes are checked
/// when the program runs, and those errors show the file, the line and the tokens at fault.
/// [`language`](crate::manual::language) is the reference.
#[macro_export]
macro_rules! fuse {
    ($($program:tt)*) => {
        $crate::macros::expand_fuse!($crate $($program)*)
    };
}

/// The program that [`fuse!`] would run, as a `Result<&'static Program>`.
///
/// It is checked at compile time in the same way, but captures nothing: its free names are the
/// inputs of the [`Program`]. Use it to look at a kernel, or to pass a program around.
///
/// ```
/// let program = gpu_fuse::program! { sum(x * y) }?;
/// assert_eq!(program.inputs(), ["x", "y"]);
/// # Ok::<(), gpu_fuse::Error>(())
/// ```
#[macro_export]
macro_rules! program {
    ($($program:tt)*) => {
        $crate::macros::expand_program!($crate $($program)*)
    };
}

/// Defines functions of the language, for any [`fuse!`], builder or other `define!` to call.
///
/// Each follows Rust's rules of visibility and `use`. It is expanded where it is called, so it fuses with its
/// callers, and works for every dtype and shape.
///
/// ```
/// use gpu_fuse::{Device, Program, define, fuse};
///
/// define! {
///     /// Scales each row to length 1.
///     pub fn unit(x) {
///         x / norm(x, axis = -1, keepdims = true)
///     }
/// }
///
/// let x = Device::auto()?.upload(&[3.0f32, 4.0])?;
/// assert_eq!(fuse! { unit(x) * 5 }?.to_vec::<f32>()?, [3.0, 4.0]);
/// let program = Program::build(|b| b.output(unit(b.input("x")) * 5))?;
/// # Ok::<(), gpu_fuse::Error>(())
/// ```
///
/// [`libraries`](crate::manual::libraries) has the rules.
#[macro_export]
macro_rules! define {
    ($($functions:tt)*) => {
        $crate::macros::expand_define! { $crate $($functions)* }
    };
}

/// [`AsArg`] under another name, so that the compiler's error does not list all that implements it.
#[diagnostic::on_unimplemented(
    message = "a program cannot read a `{Self}`",
    label = "this is neither an array nor a scalar",
    note = "make an array from host data with `Device::upload`, or implement `AsArg`"
)]
pub trait Readable {
    /// Captures a variable that the program reads.
    fn capture(&self) -> Arg<'_>;
}

#[diagnostic::do_not_recommend]
impl<T: AsArg + ?Sized> Readable for T {
    #[inline]
    fn capture(&self) -> Arg<'_> {
        self.as_arg()
    }
}

/// The same for [`AsTarget`].
#[diagnostic::on_unimplemented(
    message = "a program cannot assign a `{Self}`",
    label = "this is not an array that can be changed",
    note = "assign to an `Array` or a `&mut Array`, or name a new value with `let`"
)]
pub trait Assignable {
    /// Captures a variable that the program assigns.
    fn capture(&mut self) -> Arg<'_>;
}

#[diagnostic::do_not_recommend]
impl<T: AsTarget + ?Sized> Assignable for T {
    #[inline]
    fn capture(&mut self) -> Arg<'_> {
        self.as_target()
    }
}

/// `&mut variable` as a method, so that a `&mut Array` is reborrowed and needs no `mut` binding.
pub trait Reborrow {
    /// Gives `self`.
    fn reborrow_for_fuse(&mut self) -> &mut Self {
        self
    }
}

impl<T: ?Sized> Reborrow for T {}

/// One use of a macro: its text, and from the first call on, its program.
#[derive(Debug)]
pub struct CallSite {
    text: Embedded,
    program: OnceLock<Program>,
    /// For a program that calls defined functions, the position of each input among the names that are captured.
    order: OnceLock<Vec<usize>>,
}

impl CallSite {
    /// A site that has not been called.
    pub const fn new(text: Embedded) -> CallSite {
        CallSite { text, program: OnceLock::new(), order: OnceLock::new() }
    }

    /// The site's program.
    #[inline]
    pub fn program(&'static self) -> Result<&'static Program> {
        self.program.get().map_or_else(|| self.parse(), Ok)
    }

    /// Runs the program, and gives its outputs the form that the user wrote.
    #[inline]
    pub fn call<const N: usize, T>(
        &'static self,
        arguments: &[Arg<'_>],
        pack: fn([Array; N]) -> T,
    ) -> Result<T> {
        self.program()?.call_fixed(arguments).map(pack)
    }

    /// [`CallSite::call`] with an argument for each of `names`, of which the program may need only some.
    pub fn call_by_name<const N: usize, T>(
        &'static self,
        names: &[&str],
        arguments: &[Arg<'_>],
        pack: fn([Array; N]) -> T,
    ) -> Result<T> {
        let program = self.program()?;
        let order = match self.order.get() {
            Some(order) => order,
            None => {
                let help = "take the function's result apart, as in `let (a, b) = f(x); (a, b)`";
                program.expect_outputs(N).map_err(|error| error.with_help(help))?;
                let needed = names
                    .iter()
                    .copied()
                    .zip(0..)
                    .filter(|(name, _)| program.inputs().iter().any(|input| input == name));
                let order = program.in_order(&needed.collect::<Vec<_>>())?;
                self.order.get_or_init(|| order)
            }
        };
        let arguments: SmallVec<[_; 12]> =
            order.iter().map(|&position| arguments[position].clone()).collect();
        self.call(&arguments, pack)
    }

    /// A failure is not kept, since it may be a lack of resources.
    #[cold]
    fn parse(&'static self) -> Result<&'static Program> {
        let graph = parse_embedded(&self.text)?;
        Ok(self.program.get_or_init(|| Program::from(graph)))
    }
}
