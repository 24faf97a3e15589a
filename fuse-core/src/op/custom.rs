//! Users' own elementwise functions, which programs call as `custom::name`.
//!
//! Each becomes an [`Op`](crate::Op) with a row like any other. A name has one meaning for the life of the
//! process, so a parsed program or a cached kernel never goes stale.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::error::did_you_mean;
use crate::op::OpRow;
use crate::{DType, Error, ErrorKind, Result};

/// What a call of a custom function starts with.
pub const PREFIX: &str = "custom::";
/// The names of the parameters that a custom function may have.
pub const PARAMETERS: &[&str] = &["a", "b", "c"];
const LONGEST_NAME: usize = 64;

/// What a user gives for a function.
pub struct Definition {
    /// Its name, without the prefix.
    pub name: String,
    /// The dtype of its parameters and its result, which is [wide](DType::wide).
    pub dtype: DType,
    /// How many parameters it has.
    pub arity: usize,
    /// CUDA text that defines a device function of that name.
    pub cuda: String,
    /// The type of its Rust closure.
    pub closure: TypeId,
    /// That closure, as the CPU back end runs it.
    pub cpu: Box<dyn Any + Send + Sync>,
}

struct Entry {
    definition: Definition,
    row: OpRow,
}

/// A function that has been defined.
#[derive(Clone, Copy)]
pub struct Custom(&'static Entry);

fn defined() -> MutexGuard<'static, BTreeMap<&'static str, Custom>> {
    static DEFINED: Mutex<BTreeMap<&str, Custom>> = Mutex::new(BTreeMap::new());
    DEFINED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Custom {
    /// Adds a function for all programs that are parsed or built from now on. Adding the same again does nothing.
    ///
    /// # Safety
    /// Its CUDA text and its loop for the CPU compute values of its dtype from as many as it has
    /// parameters, and touch no other memory.
    pub unsafe fn define(new: Definition) -> Result<()> {
        let mistake = |message, help| Err(Error::new(ErrorKind::Argument, message).with_help(help));
        let is_word = new.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || !new.name.starts_with(char::is_alphabetic) || new.name.len() > LONGEST_NAME {
            let help = format!("use an ASCII letter, then letters, digits and `_`: {LONGEST_NAME} at most");
            return mistake(format!("{:?} cannot name a function", new.name), help);
        }
        let mut defined = defined();
        match defined.get(new.name.as_str()).map(|known| known.definition()) {
            Some(old) if (old.closure, &old.cuda) == (new.closure, &new.cuda) => {}
            Some(_) => {
                let message = format!("`{PREFIX}{}` is already defined as something else", new.name);
                return mistake(message, "choose another name".into());
            }
            None => {
                let custom = Custom::new(new);
                defined.insert(&custom.definition().name, custom);
            }
        }
        Ok(())
    }

    fn new(definition: Definition) -> Custom {
        let (Definition { name, dtype, .. }, parameters) = (&definition, &PARAMETERS[..definition.arity]);
        let spelling: &str = format!("custom_{name}(${})", parameters.join(", $")).leak();
        let row = OpRow {
            name: format!("{PREFIX}{name}").leak(),
            doc: "A function of the user's.",
            parameters,
            compares: false,
            cuda_float: dtype.is_float().then_some(spelling),
            cuda_integer: dtype.is_integer().then_some(spelling),
        };
        Custom(Box::leak(Box::new(Entry { definition, row })))
    }

    /// The function `name`, without the prefix.
    pub(crate) fn named(name: &str) -> Result<Custom> {
        let defined = defined();
        defined.get(name).copied().ok_or_else(|| {
            let help = did_you_mean(name, defined.keys().copied());
            Error::syntax(format!("`{PREFIX}{name}` is not defined"))
                .with_help(help.unwrap_or_else(|| "call `gpu_fuse::custom::define` first".into()))
        })
    }

    /// A stand-in with `arity` parameters, for a macro, which runs before any function is defined.
    pub(crate) fn assumed(arity: usize) -> Option<Custom> {
        static ASSUMED: LazyLock<Vec<Custom>> = LazyLock::new(|| {
            let assume = |arity| {
                let (name, cuda, closure) = ("_".into(), String::new(), TypeId::of::<()>());
                Custom::new(Definition { name, dtype: DType::F32, arity, cuda, closure, cpu: Box::new(()) })
            };
            (1..=PARAMETERS.len()).map(assume).collect()
        });
        ASSUMED.get(arity.checked_sub(1)?).copied()
    }

    /// What the user gave.
    pub fn definition(self) -> &'static Definition {
        &self.0.definition
    }

    pub(crate) fn row(self) -> &'static OpRow {
        &self.0.row
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Custom) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.row().name.hash(state);
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.definition().name)
    }
}
