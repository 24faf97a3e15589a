use gpu_fuse::{Array, fuse};

fn unknown(weight: Array) {
    let _ = fuse! { sum(wieght) };
}

fn wrong_type(x: Array, name: String) {
    let _ = fuse! { x * name };
}

fn immutable(x: Array, y: Array) {
    let _ = fuse! { y += x; };
}

fn scalar_target(x: Array, mut total: f32) {
    let _ = fuse! { total += sum(x); };
}

fn main() {}
