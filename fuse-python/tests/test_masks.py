"""Arrays of bool whose true bytes are not 1."""

import numpy as np
import pytest
from gpu_fuse import compile

PROGRAMS = [
    "(m, !m, m as u8, m as f32, m ^ n, m & n, m == n, m < n, maximum(m, n), if m { n } else { m })",
    "(sum(m), any(!m), all(m, axis = 0), argmax(m), count_nonzero(m, axis = 1), cumsum(m, axis = 1))",
    "(filter(i, m), filter(n, m), flatnonzero(m))",
    "(take(m, i % 3), take(m, i % 3) as i32, !take(m, i % 3), take(m, i[0] % 3, axis = 0))",
    "(concatenate([m, n], axis = 1), roll(m, 1), flip(m), bincount(m as u8, length = 2))",
    "(m[1, 1], m[1, 1] as i32 + i, m[.., 1, None] ^ n, m[1] ^ n)",
]
LAYOUTS = {
    "dense": lambda bytes, rows, items: bytes[: rows * items].view(rows, items),
    "offset": lambda bytes, rows, items: bytes[1 : rows * items + 1].view(rows, items),
    "stepped": lambda bytes, rows, items: bytes[: 7 * rows * items : 7].view(rows, items),
    "transposed": lambda bytes, rows, items: bytes[: rows * items].view(items, rows).T,
}


def test_a_mask_from_pillow(pillow):
    mask = np.asarray(pillow.new("1", (100, 90), 1))
    assert (mask.dtype, mask.view(np.uint8).max()) == (bool, 255)
    total, any_false, kept = compile("(sum(m), any(!m), filter(x, m))")(m=mask, x=np.arange(9000).reshape(90, 100))
    assert (total, any_false, kept.tolist()) == (9000, False, list(range(9000)))


@pytest.mark.parametrize("shape", [(3, 5), (300, 1030)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("text", PROGRAMS)
def test_any_byte_but_zero_is_true(torch, device, text, layout, shape):
    program, random = compile(text), np.random.default_rng(0)
    raw = torch.from_numpy(random.choice(np.uint8([0, 0, 1, 2, 128, 254, 255]), (2, 7 * shape[0] * shape[1])))
    raw[0, :64] = 254

    def result_bytes(bytes):
        m, n = (LAYOUTS[layout](row, *shape).view(torch.bool) for row in bytes)
        inputs = {"m": m, "n": n, "i": torch.arange(m.numel(), device=m.device).view(shape)}
        results = program(**{name: inputs[name] for name in program.inputs})
        return [result.cpu().numpy().tobytes() for result in results]

    got, wanted = result_bytes(raw.to(device)), result_bytes(raw.clamp(max=1))
    assert [mine == theirs for mine, theirs in zip(got, wanted, strict=True)] == [True] * len(wanted)
