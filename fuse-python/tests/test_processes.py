"""Forks and signals during a call on the CPU. Each runs in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork and POSIX signals")


def run(script):
    """What `script` prints. The time limit only turns a hang into a failure."""
    prelude = "import os, signal, threading, numpy as np, gpu_fuse\nfrom gpu_fuse import compile\n"
    command = [sys.executable, "-W", "ignore", "-c", prelude + textwrap.dedent(script)]
    environment = os.environ | {"FUSE_DEVICE": "cpu", "RAYON_NUM_THREADS": "3"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_child_that_is_forked_during_calls_can_make_calls():
    script = """
        scale, count = compile("x * 2"), compile("n += 1;")
        x, shared, stop = np.ones(1 << 22, np.float32), compile("arange(1 << 21)")(), threading.Event()

        def keep_calling(call):
            for turn in range(1 << 30):
                if stop.is_set():
                    return
                call(turn)

        calls = [lambda turn: scale(x), lambda turn: scale(x[: turn % 999]), lambda turn: count(shared)]
        threads = [threading.Thread(target=keep_calling, args=[call]) for call in calls]
        for thread in threads:
            thread.start()
        for _ in range(40):
            if not (child := os.fork()):
                signal.alarm(60)
                before = np.from_dlpack(shared)[0]
                count(shared)
                os._exit(int(scale(x[1:]).min() != 2 or np.from_dlpack(shared)[0] != before + 1))
            if status := os.waitpid(child, 0)[1]:
                break
        stop.set()
        print(status)
    """
    assert run(script) == ["0"]


@pytest.mark.parametrize("library", ["numpy", "none"])
def test_ctrl_c_stops_a_call_that_would_take_hours(library):
    script = f"""
        program = compile("sum(sin(arange(1 << 20)[.., None] * x + arange(n)))")
        x = np.ones(()) if {library == "numpy"} else 1.0
        program(x=x, n=2)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            program(x=x, n=1 << 22)
        except KeyboardInterrupt:
            print("stopped", float(program(x=x * 0, n=1)))
    """
    assert run(script) == ["stopped", "0.0"]


def test_a_handler_that_returns_lets_the_call_finish():
    script = """
        ticks, program, n = [], compile("sum(arange(n) & 1)"), 1 << 24
        signal.signal(signal.SIGALRM, lambda *_: ticks.append(int(program(n=4))))
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        # Around a call the handler runs once or twice, so more ticks than that come from inside it.
        while len(ticks) < 5:
            n *= 2
            ticks.clear()
            assert int(program(n=n)) == n // 2
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(*set(ticks))
    """
    assert run(script) == ["2"]
