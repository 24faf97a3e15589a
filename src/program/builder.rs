//! The builder API's way to a [`Program`].

use gpu_fuse_core::Graph;
use gpu_fuse_core::builder::Builder;

use crate::{Program, Result};

impl Program {
    /// The program that `describe` builds, for programs whose form is known only at run time.
    ///
    /// It is the same program, down to the bytes of its kernel, as the equivalent text or macro.
    /// The builder's methods cannot fail; the first mistake is the `Err` of this function.
    ///
    /// ```
    /// use gpu_fuse::{Device, Program};
    ///
    /// let coefficients = [2.0, -3.0, 1.0];
    /// let polynomial = Program::build(|b| {
    ///     let x = b.input("x");
    ///     b.output(coefficients.iter().fold(b.literal(0.0), |sum, &c| sum * x + c));
    /// })?;
    ///
    /// let x = Device::auto()?.upload(&[0.0f32, 1.0, 2.0])?;
    /// let outputs = polynomial.run(&[("x", (&x).into())])?;
    /// assert_eq!(outputs[0].to_vec::<f32>()?, [1.0, 0.0, 3.0]);
    /// # Ok::<(), gpu_fuse::Error>(())
    /// ```
    pub fn build(describe: impl FnOnce(&Builder)) -> Result<Program> {
        Graph::build(describe).map(Program::from)
    }
}
