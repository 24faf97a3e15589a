//! What a program is called with.

use candle_core::{DType, Shape, Tensor, Var};
use gpu_fuse::{Scalar, bf16, f16};

/// One argument of a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Input {
    /// An array.
    Tensor(Tensor),
    /// A number or a `bool`.
    Scalar(Scalar),
    /// A shape, or axes.
    Integers(Vec<usize>),
    /// A dtype to convert to.
    DType(DType),
}

impl Input {
    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        if let Input::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// A value that a program can read. [`fuse!`](crate::fuse) captures variables through it.
#[diagnostic::on_unimplemented(
    message = "a program cannot read a `{Self}`",
    label = "this is no tensor, scalar, shape or dtype"
)]
pub trait AsInput {
    /// The value as an argument.
    fn as_input(&self) -> Input;
}

impl<T: AsInput + ?Sized> AsInput for &T {
    fn as_input(&self) -> Input {
        T::as_input(self)
    }
}

impl<T: AsInput + ?Sized> AsInput for &mut T {
    fn as_input(&self) -> Input {
        T::as_input(self)
    }
}

impl<const N: usize> AsInput for [usize; N] {
    fn as_input(&self) -> Input {
        self[..].as_input()
    }
}

macro_rules! inputs {
    ($($($type:ty),* => |$value:ident| $input:expr;)*) => {$($(
        impl AsInput for $type {
            fn as_input(&self) -> Input {
                let $value = self;
                $input
            }
        }
    )*)*};
}

inputs! {
    Tensor => |tensor| Input::Tensor(tensor.clone());
    Var => |variable| variable.as_tensor().as_input();
    bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, f32, f64 => |value| Input::Scalar((*value).into());
    f16, bf16 => |value| value.to_f64().as_input();
    [usize], Vec<usize> => |integers| Input::Integers(integers.to_vec());
    Shape => |shape| shape.dims().as_input();
    DType => |dtype| Input::DType(*dtype);
}
