//! Errors as the exceptions of `_errors.py`.

use gpu_fuse::{Error, ErrorKind};
use pyo3::prelude::*;

#[cold]
pub fn exception(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Syntax => "ParseError",
        ErrorKind::Type => "DTypeError",
        ErrorKind::Shape => "ShapeError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::Argument => "ArgumentError",
        ErrorKind::Data => "DataError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        ErrorKind::Device => "DeviceError",
        _ => "Error",
    };
    raise(class, error)
}

/// The refusal of a call that PyTorch must see. `Program.__call__` catches it.
#[cold]
pub fn unseen(message: String, help: &str) -> PyErr {
    raise("UnseenError", Error::new(ErrorKind::Argument, message).with_help(help))
}

fn raise(class: &str, error: Error) -> PyErr {
    Python::attach(|py| {
        let raised = py.import("gpu_fuse._errors").and_then(|m| m.call_method1(class, (error.to_string(),)));
        raised.map_or_else(|failure| failure, PyErr::from_value)
    })
}

#[cold]
pub fn bad_argument(message: String, help: &str) -> PyErr {
    exception(Error::new(ErrorKind::Argument, message).with_help(help))
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for gpu_fuse::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
