//! The derivatives of a whole program, as programs.

use gpu_fuse_core::{Graph, Result};

use crate::{Arg, Array, Program};

/// A derivative of a [`Program`]. It takes that program's arguments and some arrays more, and keeps nothing from an
/// earlier call: what it needs of the forward pass, it computes again in its own kernel.
///
/// ```
/// use gpu_fuse::{Device, Program};
///
/// let device = Device::auto()?;
/// let (x, w) = (device.upload(&[1.0f32, 2.0])?, device.upload(&[3.0f32, 4.0])?);
/// let layer = Program::parse("x * x * w")?;
/// let backward = layer.backward(&["x", "w"])?;
///
/// let dy = device.upload(&[1.0f32, 0.5])?;
/// let gradients = backward.call(&[(&x).into(), (&w).into()], &[(&dy).into()])?;
/// assert_eq!(gradients[0].to_vec::<f32>()?, [6.0, 8.0]);
/// assert_eq!(gradients[1].to_vec::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), gpu_fuse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Derivative {
    program: Program,
    /// The names of the original's inputs, and then of the further ones.
    names: Vec<String>,
    /// How many the original has.
    original: usize,
}

impl Program {
    /// The backward pass, by reverse mode. Given a cotangent for each output, it gives the gradient of each of `inputs`.
    pub fn backward(&self, inputs: &[&str]) -> Result<Derivative> {
        self.backward_from(&Vec::from_iter(0..self.graph.outputs().len()), inputs)
    }

    /// [`backward`](Program::backward) from only the outputs at these positions, such as those that are floats.
    pub fn backward_from(&self, outputs: &[usize], inputs: &[&str]) -> Result<Derivative> {
        Ok(self.derivative(self.graph.backward(outputs, inputs)?))
    }

    /// Forward mode. Given a tangent for each of `inputs`, it gives that of each output at these positions.
    pub fn tangents(&self, outputs: &[usize], inputs: &[&str]) -> Result<Derivative> {
        Ok(self.derivative(self.graph.tangents(outputs, inputs)?))
    }

    fn derivative(&self, (graph, further): (Graph, Vec<String>)) -> Derivative {
        let program = Program { fuse: self.fuse, ..Program::from(graph) };
        Derivative { program, names: [self.inputs(), &further].concat(), original: self.inputs().len() }
    }
}

impl Derivative {
    /// It as a program like any other, which can be explained, printed or differentiated again.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The names that [`program`](Derivative::program) has for the cotangents or tangents.
    pub fn further_inputs(&self) -> &[String] {
        &self.names[self.original..]
    }

    /// For each input of [`program`](Derivative::program), its position among the original's arguments followed by
    /// the cotangents or tangents. An argument that none of the chosen outputs needs is left out.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.program.inputs().iter().filter_map(|input| self.names.iter().position(|name| name == input))
    }

    /// Calls it with the original's `args`, in the order of its [`inputs`](Program::inputs), and the cotangents or
    /// tangents in `given`.
    pub fn call(&self, args: &[Arg<'_>], given: &[Arg<'_>]) -> Result<Vec<Array>> {
        let wanted = (self.original, self.names.len() - self.original);
        if (args.len(), given.len()) != wanted {
            let found = format!("{} and {}", args.len(), given.len());
            let message =
                format!("the derivative takes {} arguments and {} more, not {found}", wanted.0, wanted.1);
            return Err(crate::Error::new(crate::ErrorKind::Argument, message));
        }
        let all: Vec<_> = args.iter().chain(given).collect();
        self.program.call(&self.positions().map(|position| all[position].clone()).collect::<Vec<_>>())
    }
}
