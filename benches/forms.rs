//! A warm call of one program of each kind, through the macro, the builder and a string, on a small and a large matrix.

use gpu_fuse::bench::microseconds_per_call;
use gpu_fuse::builder::{Builder, Expr};
use gpu_fuse::{Array, DType, Device, Program, Result, fuse};

const COLUMNS: usize = 300;
const ROWS: [usize; 2] = [7, 30_011];

/// Times a program of the matrix `x`, given as the macro's tokens and as the builder's closure.
macro_rules! form {
    ($x:ident, $name:literal, { $($program:tt)* }, $build:expr) => {
        time($name, $x, stringify!($($program)*), $build, || fuse! { $($program)* }.map(drop))?
    };
}

fn main() -> Result<()> {
    let device = Device::auto()?;
    println!(
        "on {device}; µs for each call\n{:12}{:>8}{:>10}{:>10}{:>10}",
        "", "rows", "macro", "builder", "string"
    );
    for rows in ROWS {
        let shape = [rows, COLUMNS];
        let x = &Program::parse(&format!("uniform(1, {shape:?})"))?.call_on(&device, &[])?.remove(0);
        form!(x, "windows", { max(windows(x, 5), axis = -1) }, |_, x| x.windows(5).max().axis(-1));
        form!(x, "order", { median(x, axis = 1) }, |_, x| x.median().axis(1));
        form!(x, "groups", { sum(x, groups = argmax(x, axis = 0) % 5, length = 5, axis = 1) }, |_, x| {
            x.sum().groups(x.argmax().axis(0) % 5).length(5).axis(1)
        });
        form!(
            x,
            "loop",
            {
                let mut y = x;
                for _ in 0..20 {
                    y = 0.5 * (y + x / y);
                }
                y
            },
            |b, x| { b.repeat(0, 20, [x], |_, [y]| [0.5 * (y + x / y)])[0] }
        );
        form!(x, "product", { matmul(x as bf16, transpose(x[..7]) as bf16) }, |_, x| {
            x.cast(DType::BF16).matmul(x.slice(..7).transpose().cast(DType::BF16))
        });
        form!(x, "gradient", { grad(sum(logsumexp(x, axis = 1)), x) }, |_, x| x
            .logsumexp()
            .axis(1)
            .sum()
            .grad(x));
    }
    Ok(())
}

fn time(
    name: &str,
    x: &Array,
    text: &str,
    build: for<'b> fn(&'b Builder, Expr<'b>) -> Expr<'b>,
    by_macro: impl Fn() -> Result<()>,
) -> Result<()> {
    let programs = [Program::build(|b| b.output(build(b, b.input("x"))))?, Program::parse(text)?];
    by_macro()?;
    print!("{name:12}{:8}{:10.1}", x.shape()[0], microseconds_per_call(x.device(), by_macro)?);
    for program in programs {
        let call = || program.call(&[x.into()]).map(drop);
        call()?;
        print!("{:10.1}", microseconds_per_call(x.device(), call)?);
    }
    println!();
    Ok(())
}
