"""Programs and results as Python values: conversions, comparisons, pickles and copies."""

import copy
import operator
import pickle

import gpu_fuse
import numpy as np
import pytest
from gpu_fuse import compile

COPIERS = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def test_the_truth_of_a_result_is_that_of_its_element():
    exceeds = compile("any(arange(3) > k)")
    assert [bool(exceeds(k=k)) for k in (5, 1)] == [False, True]
    assert [bool(compile(f"arange(1) as f32 + {value}")()) for value in ("0.0", "0.5", "NAN")] == [False, True, True]


@pytest.mark.parametrize(
    "dtype", ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"]
)
def test_one_element_converts_to_a_number(dtype):
    three = compile(f"sum(arange(3)) as {dtype}")()
    assert (int(three), float(three), type(three.item())) == (3, 3.0, float if "f" in dtype else int)


def test_conversions_keep_the_value():
    assert int(compile("(sum(arange(2)) as u64) << 63")()) == 2**63
    assert int(compile("sum(arange(2)) * -2.75")()) == -2
    assert "abcd"[compile("argmax(arange(3))")()] == "c"
    assert len(compile("filter(arange(9), arange(9) > 6)")()) == 2
    assert np.asarray(compile("arange(3)")(), np.float32).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("convert", "text", "exception"),
    [
        *[(convert, "arange(2)", gpu_fuse.ShapeError) for convert in (bool, int, float)],
        (bool, "arange(0)", gpu_fuse.ShapeError),
        (len, "sum(arange(2))", gpu_fuse.ArgumentError),
        (operator.index, "mean(arange(2))", gpu_fuse.DTypeError),
        (bool, "sum(1 / arange(2))", gpu_fuse.DataError),
    ],
)
def test_a_conversion_with_no_right_answer_is_an_error(convert, text, exception):
    with pytest.raises(exception):
        convert(compile(text)())


def test_comparisons_are_of_elements():
    three = compile("sum(arange(3))")()
    assert three == 3 and three != 4 and 2.5 < three <= 3 and not three > three
    assert np.asarray(compile("arange(3)")() == 1).tolist() == [False, True, False]
    assert three not in (None, "3") and three in {three}


@pytest.mark.parametrize("copier", COPIERS)
def test_a_result_can_be_copied(copier):
    original = compile("reshape(arange(6), [2, 3]) as f16")()
    duplicate = copier(original)
    compile("x += 1;")(original)
    assert (duplicate.dtype, duplicate.device) == ("f16", original.device)
    assert np.asarray(duplicate).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("copier", COPIERS)
def test_a_program_can_be_copied(copier):
    fused, x = compile("// shares\nx / sum(x * x)", defer_faults=True), np.ones(4)
    for program in (fused, fused.unfused()):
        duplicate = copier(program)
        assert duplicate(x).tolist() == [0.25] * 4
        assert duplicate.cuda_source(x=x) == program.cuda_source(x=x)
        assert duplicate.__reduce__()[1] == ("// shares\nx / sum(x * x)", True, program is fused)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_module_that_holds_a_program_can_be_copied(torch, copier):
    module = torch.nn.Linear(1, 1)
    module.double_it = compile("x * 2")
    assert copier(module).double_it(torch.ones(1)).item() == 2
