use gpu_fuse::{Array, fuse};

macro_rules! apply {
    ($function:ident, $x:expr) => {
        fuse! { sum($function($x)) }
    };
}

fn mistakes(x: Array, y: Array) {
    let _ = fuse! { sum(abz(x)) };
    let _ = fuse! { max(x, y) };
    let _ = fuse! { sum(x, keepdim = true) };
    let _ = fuse! { histogram(x, bins = 4) };
    let _ = fuse! { x ** 2 };
    let _ = fuse! { x[1:3] };
    let _ = fuse! { x as float32 };
    let _ = fuse! { x + [1, 2] };
    let _ = fuse! { x + };
    let _ = fuse! { sum(x); };
    let _ = fuse! {
        let h = x + y;
        reduce(h, 0, |a, b| (a, b))
    };
    let _ = apply!(sqr, x);
    let _ = fuse! { clip(x, 0, 1) + 1 };
}

fn main() {}
