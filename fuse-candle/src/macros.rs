//! `fuse!`, and what its expansion calls. Those have the names that they have in [`gpu_fuse::macros`].

use std::sync::OnceLock;

use candle_core::{Error, Result, Tensor, bail};
use gpu_fuse::Array;
pub use gpu_fuse::macros::{Embedded, Probe, Reborrow, built_in, expand_fuse};

use crate::{AsInput, Input, Program};

/// [`gpu_fuse::fuse!`] on candle's tensors. Its value is a [`candle_core::Result`] of a tensor, of a tuple of them, or
/// of `()` for a program that only assigns.
#[macro_export]
macro_rules! fuse {
    ($($program:tt)*) => {
        $crate::macros::expand_fuse!($crate $($program)*)
    };
}

/// Captures a variable.
pub trait Readable: AsInput {
    fn capture(&self) -> Input {
        self.as_input()
    }
}

impl<T: AsInput + ?Sized> Readable for T {}

/// A tensor is a handle, so one that is assigned is captured in the same way.
pub use Readable as Assignable;

/// The form in which a program's outputs are written, as arrays.
pub trait Outputs {
    type Tensors;

    fn of(tensors: Vec<Tensor>) -> Self::Tensors;
}

impl Outputs for Array {
    type Tensors = Tensor;

    fn of(mut tensors: Vec<Tensor>) -> Tensor {
        tensors.remove(0)
    }
}

impl Outputs for () {
    type Tensors = ();

    fn of(_: Vec<Tensor>) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident $($others:ident)*) => {
        impl<$first: Outputs, $($others: Outputs),*> Outputs for ($first, $($others,)*) {
            type Tensors = ($first::Tensors, $($others::Tensors,)*);

            fn of(mut tensors: Vec<Tensor>) -> Self::Tensors {
                ($first::of(vec![tensors.remove(0)]), $($others::of(vec![tensors.remove(0)]),)*)
            }
        }
        tuples!($($others)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);

/// One use of the macro.
pub struct CallSite {
    plain: gpu_fuse::macros::CallSite,
    program: OnceLock<Program>,
}

impl CallSite {
    pub const fn new(text: Embedded) -> CallSite {
        CallSite { plain: gpu_fuse::macros::CallSite::new(text), program: OnceLock::new() }
    }

    fn program(&'static self) -> Result<&'static Program> {
        let plain = self.plain.program().map_err(Error::wrap)?;
        Ok(self.program.get_or_init(|| plain.clone().into()))
    }

    /// The last argument only tells the form of the outputs.
    pub fn call<const N: usize, T: Outputs>(
        &'static self,
        inputs: &[Input],
        _: fn([Array; N]) -> T,
    ) -> Result<T::Tensors> {
        let program = self.program()?;
        if program.plain().graph().outputs().len() != N {
            bail!(
                "the function gives several values\nhelp: take them apart, as in `let (a, b) = f(x); (a, b)`"
            );
        }
        program.call(inputs).map(T::of)
    }

    /// Likewise where the program calls defined functions, and may not need all of `names`.
    pub fn call_by_name<const N: usize, T: Outputs>(
        &'static self,
        names: &[&str],
        inputs: &[Input],
        form: fn([Array; N]) -> T,
    ) -> Result<T::Tensors> {
        let plain = self.program()?.plain();
        let is_needed = |(name, _): &(&str, Input)| plain.inputs().iter().any(|input| input == name);
        let named: Vec<_> = names.iter().copied().zip(inputs.iter().cloned()).filter(is_needed).collect();
        self.call(&plain.in_order(&named).map_err(Error::wrap)?, form)
    }
}
