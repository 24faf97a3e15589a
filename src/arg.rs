//! What a program is called with.

use std::borrow::{Borrow, BorrowMut};
use std::rc::Rc;
use std::sync::Arc;

use gpu_fuse_core::{DType, InputSpec, Scalar};

use crate::Array;
use crate::interop::Loan;
use crate::program::lists::measure;

/// One argument of a call: `(&array).into()`, `(&mut array).into()` for an input that the program
/// assigns, or `2.5.into()`.
#[derive(Clone, Debug)]
pub struct Arg<'a>(pub(crate) Value<'a>);

#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Scalar(Scalar),
    /// A dtype or a list of integers, for which a program is planned.
    Setting(Arc<InputSpec>),
    Array {
        array: &'a Array,
        assignable: bool,
    },
    List {
        arrays: Arc<[&'a Array]>,
        assignable: bool,
    },
    /// An array over memory that is borrowed for `'a`, so that nothing may keep it beyond the call.
    Lent {
        loan: Box<Loan<'a>>,
        assignable: bool,
    },
}

impl Arg<'_> {
    /// Its dtype and layout, or its value if it is a scalar.
    pub fn spec(&self) -> InputSpec {
        match &self.0 {
            Value::Scalar(scalar) => InputSpec::Scalar(*scalar),
            Value::Setting(setting) => InputSpec::clone(setting),
            Value::Array { array, .. } => InputSpec::Array(array.spec()),
            Value::List { arrays, .. } => {
                let (dtype, len) = measure(arrays);
                InputSpec::list(dtype, len)
            }
            Value::Lent { loan, .. } => InputSpec::Array(loan.spec()),
        }
    }

    pub(crate) fn is_assignable(&self) -> bool {
        matches!(
            self.0,
            Value::Array { assignable: true, .. }
                | Value::List { assignable: true, .. }
                | Value::Lent { assignable: true, .. }
        )
    }
}

/// A value that a program can read. `fuse!` captures variables through it.
#[diagnostic::on_unimplemented(
    message = "a program cannot read a `{Self}`",
    note = "inputs are arrays, scalars, shapes and dtypes; make an array from host data with `Device::upload`"
)]
pub trait AsArg {
    /// The value as an argument.
    fn as_arg(&self) -> Arg<'_>;
}

/// A value that a program can assign in place.
#[diagnostic::on_unimplemented(
    message = "a program cannot assign a `{Self}`",
    note = "an assigned input is an `Array`, a `&mut Array` or a list of either; use `let` for a new value"
)]
pub trait AsTarget {
    /// The value as an argument that may be assigned.
    fn as_target(&mut self) -> Arg<'_>;
}

impl<'a> From<&'a Array> for Arg<'a> {
    #[inline]
    fn from(array: &'a Array) -> Arg<'a> {
        Arg(Value::Array { array, assignable: false })
    }
}

impl<'a> From<&'a mut Array> for Arg<'a> {
    #[inline]
    fn from(array: &'a mut Array) -> Arg<'a> {
        Arg(Value::Array { array, assignable: true })
    }
}

impl AsArg for Array {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        self.into()
    }
}

impl AsArg for Arg<'_> {
    fn as_arg(&self) -> Arg<'_> {
        self.clone()
    }
}

/// It can be assigned if it was made from a mutable borrow.
impl AsTarget for Arg<'_> {
    fn as_target(&mut self) -> Arg<'_> {
        self.clone()
    }
}

impl AsTarget for Array {
    #[inline]
    fn as_target(&mut self) -> Arg<'_> {
        self.into()
    }
}

impl<T: AsTarget + ?Sized> AsTarget for &mut T {
    #[inline]
    fn as_target(&mut self) -> Arg<'_> {
        T::as_target(self)
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<T: AsArg + ?Sized> AsArg for $pointer {
            #[inline]
            fn as_arg(&self) -> Arg<'_> {
                T::as_arg(self)
            }
        }
    )*};
}

pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

macro_rules! scalars {
    ($($type:ty),* => |$value:ident| $scalar:expr) => {$(
        impl From<$type> for Arg<'_> {
            #[inline]
            fn from($value: $type) -> Self {
                Arg(Value::Scalar($scalar.into()))
            }
        }

        impl AsArg for $type {
            #[inline]
            fn as_arg(&self) -> Arg<'_> {
                (*self).into()
            }
        }
    )*};
}

scalars!(Scalar, bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize, f32, f64 => |value| value);
scalars!(half::f16, half::bf16, float8::F8E4M3, float8::F8E5M2 => |value| value.to_f64());

impl From<DType> for Arg<'_> {
    fn from(dtype: DType) -> Self {
        Arg(Value::Setting(Arc::new(InputSpec::DType(dtype))))
    }
}

impl AsArg for DType {
    fn as_arg(&self) -> Arg<'_> {
        (*self).into()
    }
}

impl From<Vec<i64>> for Arg<'_> {
    fn from(integers: Vec<i64>) -> Self {
        Arg(Value::Setting(Arc::new(InputSpec::Integers(integers))))
    }
}

/// What a slice, array or `Vec` must hold to be an argument.
#[diagnostic::on_unimplemented(
    message = "a program cannot read a list of `{Self}`",
    note = "a list holds arrays, or integers such as a shape; make an array from host data with `Device::upload`"
)]
pub trait ListItem: Sized {
    /// `items` as one argument.
    fn list(items: &[Self]) -> Arg<'_>;
}

macro_rules! integer_items {
    ($($type:ty)*) => {$(
        impl ListItem for $type {
            fn list(items: &[$type]) -> Arg<'_> {
                // An extent past `i64` is refused as any past the limits is.
                let items = items.iter().map(|&item| (item as i128).min(i64::MAX.into()) as i64);
                Vec::from_iter(items).into()
            }
        }
    )*};
}

integer_items!(usize isize i32 i64);

fn list_of<T: Borrow<Array>>(arrays: &[T], assignable: bool) -> Arg<'_> {
    Arg(Value::List { arrays: arrays.iter().map(T::borrow).collect(), assignable })
}

macro_rules! array_items {
    ($($type:ty),*) => {$(
        impl ListItem for $type {
            fn list(items: &[Self]) -> Arg<'_> {
                list_of(items, false)
            }
        }
    )*};
}

array_items!(Array, &Array, &mut Array);

impl<'a, T: ListItem> From<&'a [T]> for Arg<'a> {
    fn from(items: &'a [T]) -> Arg<'a> {
        T::list(items)
    }
}

impl<'a, T: BorrowMut<Array>> From<&'a mut [T]> for Arg<'a> {
    fn from(arrays: &'a mut [T]) -> Arg<'a> {
        list_of(arrays, true)
    }
}

macro_rules! sequences {
    ($($type:ty $(, const $length:ident)?;)*) => {$(
        impl<T: ListItem $(, const $length: usize)?> AsArg for $type {
            fn as_arg(&self) -> Arg<'_> {
                T::list(self)
            }
        }

        impl<T: BorrowMut<Array> $(, const $length: usize)?> AsTarget for $type {
            fn as_target(&mut self) -> Arg<'_> {
                list_of(self, true)
            }
        }
    )*};
}

sequences!([T]; Vec<T>; [T; N], const N;);
