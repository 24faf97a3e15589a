//! The text of users' own functions.
//!
//! It comes after the kernel, each function's in a namespace of its own. So their macros and
//! helpers disturb nothing, and the `#line` that numbers them from 1 never has to be undone.

use std::collections::BTreeMap;

use gpu_fuse_core::custom::{Definition, PARAMETERS, PREFIX};
use gpu_fuse_core::graph::Node;
use gpu_fuse_core::{Function, Graph, Op};

/// What goes before the kernel, and what after it. Both are empty for most programs.
pub(super) fn texts(graph: &Graph) -> (String, String) {
    let mut used = BTreeMap::new();
    for id in graph.ids() {
        if let Node::Call(Function::Op(Op::Custom(custom))) = graph.node(id) {
            used.insert(&custom.definition().name, custom.definition());
        }
    }
    used.into_values().map(declare_and_define).unzip()
}

fn declare_and_define(Definition { name, dtype, arity, cuda, .. }: &Definition) -> (String, String) {
    let arguments = &PARAMETERS[..*arity];
    let parameters: Vec<_> = arguments.iter().map(|argument| format!("{dtype} {argument}")).collect();
    let head = format!("__device__ __forceinline__ {dtype} custom_{name}({})", parameters.join(", "));
    let definition = format!(
        "\nnamespace user_{name} {{\n#line 1 \"{PREFIX}{name}\"\n{cuda}\n\n#line 1 \"the call of {PREFIX}{name}\"\n}}\n\
         {head} {{ return user_{name}::{name}({}); }}\n",
        arguments.join(", ")
    );
    (format!("{head};\n\n"), definition)
}
