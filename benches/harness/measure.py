"""What a worker process does with one case in one peer: compile it, check it or time it.

first_ms  the first call, compilation included
call_us   wall time per call over back-to-back calls, host overhead included
graph_us  time per call when replayed from a CUDA graph, where the peer can be captured
io_bytes  the bytes of the inputs and outputs, with an assigned array counted as both
"""

import functools
import gc
import importlib
import platform
import time
from dataclasses import replace
from typing import Any

import numpy
import torch

from workloads import WORKLOADS

from . import agreement, timing
from .case import OURS, UNWRITABLE, Case, Row
from .peers import PEERS, gpu_fuse
from .worker import SPOILT, describe
from .workload import Array, Job, jax, whole

# A size that no case has: it takes a peer through its one-off start-up before anything is timed.
WARM_UP = Case("suite", "sum_abs", {"n": 1000})
# Many times any cache.
COPY_BYTES = {"cuda": 1 << 30, "cpu": 256 << 20}


def arrays(value: Any) -> list[Array]:
    """The arrays of any library in nested tuples and lists."""
    if isinstance(value, tuple | list):
        return [array for part in value for array in arrays(part)]
    return [value] if hasattr(value, "nbytes") else []


def written(job: Job, outputs: Any) -> list[Array]:
    """What a call gave and what it assigned. A form may return an array that it assigns."""
    assigned = arrays([job.inputs[name] for name in job.assigned])
    return [array for array in arrays(outputs) if not any(array is other for other in assigned)] + assigned


def io_bytes(job: Job, outputs: Any) -> int:
    return job.touched_bytes or sum(array.nbytes for array in arrays([*job.inputs.values(), written(job, outputs)]))


def as_tensor(array: Array) -> Array:
    if torch.is_tensor(array):
        return array
    return torch.as_tensor(array) if isinstance(array, numpy.ndarray | numpy.generic) else torch.from_dlpack(array)


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def waiter(peer: str, device: str) -> timing.Wait:
    if peer == "jax":
        return jax.block_until_ready
    return lambda _: synchronize(device)


@functools.cache
def capturable_stream() -> Any:
    return torch.cuda.Stream()


def release_memory(device: str) -> None:
    if device == "cuda":
        torch.cuda.empty_cache()


def build(peer: str, case: Case, device: str) -> Job:
    release_memory(device)
    if device == "cuda":
        # A backward pass runs on the stream of its forward pass, so everything goes on the one that will be captured.
        torch.cuda.set_stream(capturable_stream() if PEERS[peer].captured else torch.cuda.default_stream())
    job = WORKLOADS[case.family, case.workload].job(case.dims, device)
    synchronize(device)
    return job


def first_call(peer: str, job: Job, device: str) -> tuple[timing.Call, Any]:
    call = PEERS[peer].bind(job, peer)
    outputs = call()
    waiter(peer, device)(outputs)
    if peer == OURS:
        gpu_fuse.synchronize()  # it raises the faults that the call deferred
    return call, outputs


def parse_failure(job: Job) -> Row | None:
    try:
        for text in job.programs:
            gpu_fuse.compile(text)
    except gpu_fuse.ParseError as error:
        return {"skipped": UNWRITABLE, "lacks": str(error).splitlines()[0]}
    return None


def wrong_result(peer: str, case: Case, device: str, results: list[Array]) -> str | None:
    """How `results` differ from eager PyTorch's on fresh inputs, or from NumPy's where PyTorch has no form."""
    workload = WORKLOADS[case.family, case.workload]
    job = workload.job(case.dims, device)
    if peer == OURS and job.reference:
        job = replace(job, pytorch=whole(job.reference))
    expected = written(job, first_call("eager" if job.pytorch else "numpy", job, device)[1])
    # The forms of the lists choose their own dtypes, as torch.histc does in giving floats.
    exact_types = peer == OURS and not workload.listed
    got, expected = list(map(as_tensor, results)), list(map(as_tensor, expected))
    difference = agreement.difference(got, expected, workload.tolerance, exact_types)
    return difference and f"wrong result: {difference}"


def warm_up(peer: str, device: str) -> Row:
    importlib.import_module(PEERS[peer].module)
    job = build(peer, WARM_UP, device)
    if peer in job.peers():
        first_call(peer, job, device)
    # The libraries' objects live for good, and looking through them would make every collection slow.
    gc.freeze()
    return {}


def compile_case(peer: str, case: Case, device: str) -> Row:
    """Fills the peer's disk cache."""
    job = build(peer, case, device)
    if peer != OURS or not parse_failure(job):
        first_call(peer, job, device)
    del job
    release_memory(device)
    return {}


def check_case(peer: str, case: Case, device: str) -> Row:
    job = build(peer, case, device)
    if peer == OURS and (failure := parse_failure(job)):
        return failure
    error = wrong_result(peer, case, device, written(job, first_call(peer, job, device)[1]))
    return {"error": error} if error else {}


def time_case(peer: str, case: Case, device: str) -> Row:
    """A wrong result of gpu-fuse's is timed like any other, and its `error` keeps it out of the report's figures."""
    gc.collect()  # the last case's inputs may hang on a cycle of references
    job = build(peer, case, device)
    if peer == OURS and (failure := parse_failure(job)):
        return failure
    start = time.perf_counter()
    call, outputs = first_call(peer, job, device)
    row: Row = {"first_ms": round((time.perf_counter() - start) * 1e3, 2), "io_bytes": io_bytes(job, outputs)}
    wait = waiter(peer, device)
    if peer == OURS:
        release_memory(device)  # the reference may need the memory that the call has just used
        if error := wrong_result(peer, case, device, written(job, outputs)):
            row["error"] = error
        release_memory(device)
        wait(call())  # it takes its memory back before the clock starts
    del outputs
    row["call_us"] = round(timing.microseconds_per_call(call, wait), 2)
    waits_for_host = peer != OURS and WORKLOADS[case.family, case.workload].waits_for_host
    if device == "cuda" and PEERS[peer].captured and not waits_for_host and row["call_us"] < timing.LONGEST_CAPTURED_US:
        try:
            row["graph_us"] = round(timing.graph_microseconds(call, wait, row["call_us"]), 2)
        except Exception as failed:  # its time per call then stands as its device time
            row |= {"not_captured": describe(failed), SPOILT: True}
    return row


def describe_machine(device: str) -> Row:
    """The device, and the rate of a large copy on it, counting bytes read and bytes written."""
    source = torch.ones(COPY_BYTES[device], dtype=torch.uint8, device=device)
    target = torch.ones_like(source)
    copy_us = timing.microseconds_per_call(lambda: target.copy_(source), lambda _: synchronize(device))
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else f"{platform.machine()} CPU",
        "copy_gb_per_s": round(2 * source.nbytes / copy_us / 1e3, 1),
        "pytorch": str(torch.__version__),
    }
