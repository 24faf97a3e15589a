use gpu_fuse::{Array, define, fuse};

mod private {
    gpu_fuse::define! {
        fn hidden(x) { x }
    }
}

define! {
    fn scaled(x, by) { x * by }
    fn captures(x) { x * scale }
    fn softmax(x) { x }
    fn assigns(x) { x = 2; x }
}

struct Layer {
    weight: Array,
}

fn mistakes(x: Array, layer: Layer, floats: Vec<f32>) {
    let _ = fuse! { scaled(x) };
    let _ = fuse! { private::hidden(x) + 1 };
    let _ = fuse! { sofmax(x, axis = 0) };
    let _ = fuse! { x * layer.wieght };
    let _ = fuse! { x * floats };
}

fn main() {}
