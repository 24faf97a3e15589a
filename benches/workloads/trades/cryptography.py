"""Stream ciphers."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i32
from harness.workload import Array

from ..registry import trade


@trade(
    """
let turn = |x, n| x << n | x >> (32 - n);
let half = |a, b, c, d, m, n| {
    let a = a + b;
    let d = turn(d ^ a, m);
    let c = c + d;
    (a, turn(b ^ c, n), c, d)
};
let quarter = |a, b, c, d| {
    let (a, b, c, d) = half(a, b, c, d, 16, 12);
    half(a, b, c, d, 8, 7)
};
let blocks = shape(message)[0];
let counter = if arange(16) == 12 { arange(blocks)[.., None] as u32 } else { 0 };
let start = state as u32 + counter;
let (mut a, mut b, mut c, mut d) = (start[.., ..4], start[.., 4..8], start[.., 8..12], start[.., 12..]);
for _ in 0..4 {
    (a, b, c, d) = quarter(a, b, c, d);
    (a, b, c, d) = quarter(a, roll(b, -1, axis = 1), roll(c, -2, axis = 1), roll(d, -3, axis = 1));
    (b, c, d) = (roll(b, 1, axis = 1), roll(c, 2, axis = 1), roll(d, 3, axis = 1));
}
message ^ (concatenate([a, b, c, d], axis = 1) + start) as i32
""",
    inputs=lambda N: dict(message=below(2**31, N, 16, dtype=i32), state=below(2**31, 16, dtype=i32)),
    size=dict(N=2**21),  # The message has 128 MiB, in blocks of 64 bytes.
    tiny=dict(N=9),
    tolerance=Tolerance(),
    fills=dict(message="below:2147483648", state="below:2147483648"),
)
def chacha8_encrypt(message: Array, state: Array) -> Any:
    # PyTorch cannot add or shift unsigned words, so a mask removes the copies of the sign.
    def turn(x: Array, n: int) -> Array:
        return x << n | (x >> (32 - n)) & ((1 << n) - 1)

    def quarter(a: Array, b: Array, c: Array, d: Array) -> Any:
        for m, n in (16, 12), (8, 7):
            a = a + b
            d = turn(d ^ a, m)
            c = c + d
            b = turn(b ^ c, n)
        return a, b, c, d

    block = torch.arange(len(message), dtype=i32, device=message.device)
    start = state + torch.where(torch.arange(16, device=message.device) == 12, block[:, None], 0)
    a, b, c, d = start.chunk(4, 1)
    for _ in range(4):
        a, b, c, d = quarter(a, b, c, d)
        a, b, c, d = quarter(a, b.roll(-1, 1), c.roll(-2, 1), d.roll(-3, 1))
        b, c, d = b.roll(1, 1), c.roll(2, 1), d.roll(3, 1)
    return message ^ (torch.cat([a, b, c, d], 1) + start)
