"""Parsing and spelling."""

from typing import Any

import torch

from harness.agreement import Tolerance
from harness.inputs import below, i32, u8
from harness.workload import Array

from ..registry import trade

QUOTE, COMMA, NEWLINE = b'",\n'


@trade(
    """
let quoted = cumsum(text == 34) % 2 == 1;
let ends_row = text == 10 && !quoted;
(flatnonzero(ends_row || text == 44 && !quoted), count_nonzero(ends_row))
""",
    inputs=lambda N: dict(text=below(58, N, dtype=u8, low=NEWLINE)),
    size=dict(N=2**27),
    tiny=dict(N=900),
    tolerance=Tolerance(),
    waits_for_host=True,
    fills=dict(text="below:58"),
)
def csv_field_ends(text: Array) -> Any:
    quoted = (text == QUOTE).cumsum(0) % 2 == 1
    ends_row = (text == NEWLINE) & ~quoted
    return (ends_row | (text == COMMA) & ~quoted).nonzero()[:, 0], ends_row.sum()


@trade(
    """
let [count, width] = shape(words);
let column = arange(width + 1) as i32;
let mut row = broadcast_to(column, [count, width + 1]);
for i in 0..size(query) {
    let best = minimum(row[.., 1..] + 1, row[.., ..-1] + (words != query[i]) as i32);
    row = cummin(concatenate([row[.., ..1] + 1, best], axis = 1) - column, axis = 1) + column;
}
take_along_axis(row, length[.., None], axis = 1)[.., 0]
""",
    inputs=lambda N, W, Q: dict(
        words=below(26, N, W, dtype=u8), length=below(W + 1, N, dtype=i32, low=1), query=below(26, Q, dtype=u8)
    ),
    size=dict(N=1_000_000, W=24, Q=9),  # One misspelt word is compared with a whole dictionary.
    tiny=dict(N=20, W=7, Q=9),
    tolerance=Tolerance(),
    fills=dict(words="below:26", length="below:{W}", query="below:26"),
)
def edit_distances(words: Array, length: Array, query: Array) -> Any:
    column = torch.arange(words.shape[1] + 1, dtype=i32, device=words.device)
    row = column.expand(len(words), -1)
    for i in range(len(query)):
        best = (row[:, 1:] + 1).minimum(row[:, :-1] + (words != query[i]))
        row = (torch.cat([row[:, :1] + 1, best], 1) - column).cummin(1).values + column
    return row.gather(1, length[:, None].long())[:, 0]
