//! A kernel's parameters. One list gives both its signature and its launch arguments.

use gpu_fuse_core::host::HostStep;
use gpu_fuse_core::plan::{BufferId, Role};
use gpu_fuse_core::{DType, Error, ErrorKind, Plan, Result};
use indexmap::IndexMap;

use super::expression;
use super::text::Text;
use crate::Argument;

/// Past this many parameters, whatever can be is written into the source instead.
const MOST_NUMBERS: usize = 256;
/// CUDA allows 32,764 bytes of parameters.
const MOST_PARAMETERS: usize = 4000;

/// The scratch, counter and mail memory that a program's kernels share.
pub(crate) struct Memory {
    temporaries: Vec<usize>,
    pub scratch_bytes: usize,
    pub counter_bytes: usize,
    pub mail_bytes: usize,
}

impl Memory {
    pub fn for_temporaries(plan: &Plan) -> Memory {
        let mut memory =
            Memory { temporaries: Vec::new(), scratch_bytes: 0, counter_bytes: 0, mail_bytes: 0 };
        for buffer in &plan.buffers {
            let bytes = if buffer.role == Role::Temporary { buffer.len * buffer.dtype.size() } else { 0 };
            memory.temporaries.push(claim(&mut memory.scratch_bytes, bytes));
        }
        memory
    }
}

/// Takes `bytes` at the end of a region. Each claim starts a cache line, so that it shares none.
pub(super) fn claim(size: &mut usize, bytes: usize) -> usize {
    std::mem::replace(size, *size + bytes.next_multiple_of(128))
}

pub(super) struct Parameters<'a> {
    plan: &'a Plan,
    pub memory: &'a mut Memory,
    /// By name: the type and the value.
    list: IndexMap<String, (String, Argument)>,
    uniforms: IndexMap<usize, String>,
    written: Vec<BufferId>,
}

impl<'a> Parameters<'a> {
    pub fn new(plan: &'a Plan, memory: &'a mut Memory, written: Vec<BufferId>) -> Parameters<'a> {
        Parameters { plan, memory, list: IndexMap::new(), uniforms: IndexMap::new(), written }
    }

    /// The parameter `name`, which is added at its first use.
    pub fn get(&mut self, name: String, kind: impl Into<String>, argument: Argument) -> String {
        self.list.entry(name.clone()).or_insert_with(|| (kind.into(), argument));
        name
    }

    pub fn has(&self, name: &str) -> bool {
        self.list.contains_key(name)
    }

    pub fn number(&mut self, name: String, kind: &str, value: i64) -> String {
        self.get(name, kind, Argument::Value(value as u64))
    }

    /// No pointer is `__restrict__`: the compiler would then move loads above the wait for the previous kernel.
    pub fn buffer(&mut self, id: BufferId) -> String {
        let buffer = &self.plan.buffers[id];
        let (name, argument) = match buffer.role {
            Role::Input(_) => ("in", Argument::Buffer(id)),
            Role::Output => ("out", Argument::Buffer(id)),
            Role::Temporary => ("temporary", Argument::Scratch(self.memory.temporaries[id])),
        };
        let constant = if self.written.contains(&id) { "" } else { "const " };
        // Any byte but 0 is true in an input, while a C++ `bool` must be 0 or 1. A load converts the byte.
        let is_foreign_bool = buffer.dtype == DType::Bool && matches!(buffer.role, Role::Input(_));
        let stored = if is_foreign_bool { DType::U8 } else { buffer.dtype };
        self.get(format!("{name}{id}"), format!("{constant}{stored}*"), argument)
    }

    pub fn uniform(&mut self, uniform: usize) -> String {
        let count = self.uniforms.len();
        let name = self.uniforms.entry(uniform).or_insert_with(|| format!("scalar{count}")).clone();
        self.get(name, self.plan.host.uniforms[uniform].1.name(), Argument::Uniform(uniform))
    }

    /// The value of `argument` as C++, if it is the same at every call or lies at a fixed place in the [`Memory`].
    fn spelled_out(&self, kind: &str, argument: Argument) -> Option<String> {
        Some(match argument {
            Argument::Value(bits) => format!("{kind}({bits}ull)"),
            Argument::Scratch(offset) => format!("({kind})(scratch + {offset})"),
            Argument::Counters(offset) => format!("({kind})(counters + {offset})"),
            Argument::Mail(offset) => format!("({kind})(mail + {offset})"),
            Argument::Uniform(uniform) => {
                let (step, dtype) = self.plan.host.uniforms[uniform];
                let HostStep::Value(value) = self.plan.host.steps[step] else { return None };
                expression::constant(value.cast(dtype))
            }
            Argument::Buffer(_) | Argument::Fault => return None,
        })
    }

    /// The declarations and the arguments, with pointers first. What is spelled out instead goes in `locals`.
    pub fn finish(mut self, locals: &mut Text) -> Result<(Vec<String>, Vec<Argument>)> {
        for (name, (kind, argument)) in self.list.split_off(self.list.len().min(MOST_NUMBERS)) {
            let Some(value) = self.spelled_out(&kind, argument) else {
                self.get(name, kind, argument);
                continue;
            };
            locals.line(format_args!("{kind} const {name} = {value};"));
            match argument {
                Argument::Scratch(_) => _ = self.get("scratch".into(), "u8*", Argument::Scratch(0)),
                Argument::Counters(_) => _ = self.get("counters".into(), "u8*", Argument::Counters(0)),
                Argument::Mail(_) => _ = self.get("mail".into(), "u8*", Argument::Mail(0)),
                _ => {}
            }
        }
        if self.list.len() > MOST_PARAMETERS {
            let message = format!(
                "the program computes more than {MOST_PARAMETERS} values from its scalars, which is past the limit of a kernel's arguments"
            );
            return Err(
                Error::new(ErrorKind::Limit, message).with_help("pass the scalars as arrays with no axes")
            );
        }
        self.list.sort_by_key(|_, (kind, _)| !kind.ends_with('*'));
        Ok(self.list.into_iter().map(|(name, (kind, argument))| (format!("{kind} {name}"), argument)).unzip())
    }
}
