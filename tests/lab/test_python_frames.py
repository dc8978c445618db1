"""A guest's Python functions in its stacks, for a script whose calls are all known."""
import pytest

from support.lab import Lab
from support.stock import FRAME, StockGuest

pytestmark = pytest.mark.programs

SCRIPT = """
import _thread, posix

def spin():
    for _ in range(3000):
        pass

class Key:
    def größe(item):
        spin()
        return item

def numbers():
    yield spin()

def enter_kernel():
    posix.urandom(20000)

def call(function):
    function()

def make(name):
    code = call.__code__.replace(co_qualname=name + "_made", co_filename=f"<{name}>")
    return type(call)(code, {})

# Each makes a code object and its names anew, most likely at the addresses of the other's.
def first():
    make("first")(spin)

def second():
    make("second")(spin)

def thread():
    while True:
        first()
        second()

_thread.start_new_thread(thread, ())
posix.close(posix.open("/share/calls.started", posix.O_CREAT))
while True:
    sorted([1], key=Key.größe)
    list(numbers())
    enter_kernel()
"""
# From the outermost on. A bar stands for native frames, so it begins a call of the evaluator.
WANTED = ["|<module>|Key.größe spin", "|<module>|numbers spin", "|<module> enter_kernel",
          "|thread first first_made spin", "|thread second second_made spin"]
# A generator function first runs in its caller's evaluator, until it has made its generator.
POSSIBLE = [*WANTED, "|thread first make", "|thread second make", "|<module> numbers"]


def python_calls(frames):
    names = (f" {symbol[4:]}" if symbol.startswith("py::") else "|" for symbol, _ in frames[::-1])
    return "".join(f"|{run.strip()}" for run in "".join(names).split("|") if run)


@pytest.fixture(scope="module")
def recordings(host):
    """For each recording, the names and files in the script's stacks, from the innermost on."""
    lab = Lab(host)
    lab.run("start-guest snake --programs --memory 512; wait-guest snake", timeout_s=600)
    (lab / "calls.py").write_text(SCRIPT)
    lab.run("cp calls.py /run/guests/snake/share")
    guest = StockGuest(lab, "snake")
    guest.run("""in-programs python3 -S /share/calls.py >/dev/null 2>&1 &
        until [ -e /share/calls.started ]; do sleep 1; done""")
    guest.samples(400, ["python3"])
    return [[[(symbol, path) for _, symbol, path, _ in FRAME.findall(sample)]
             for sample in recording.with_suffix(".text").read_text().split("\n\n")
             if sample.split()[:1] == ["python3"]] for recording in guest.recordings]


@pytest.fixture
def stacks(recordings):
    return [stack for recording in recordings for stack in recording]


def test_every_python_stack_is_one_that_the_script_has(stacks):
    found = set(map(python_calls, stacks))
    assert set(WANTED) <= found
    assert {calls for calls in found
            if not any(whole.startswith(calls) for whole in POSSIBLE)} == set()


def test_samples_have_python_frames_once_the_interpreter_is_seen(recordings):
    found = [bool(python_calls(stack)) for stack in max(recordings, key=len)]
    first = found.index(True)
    share = sum(found) / len(found[first:])
    print(f"after {first} samples, {share:.1%} of {len(found[first:])} have Python frames")
    assert first < len(found) / 2
    assert share >= 0.9


def test_a_function_has_its_script_and_is_never_the_leaf(stacks):
    files = {"py::first_made": "<first>", "py::second_made": "<second>"}
    for stack in stacks:
        assert not stack[0][0].startswith("py::")
        for symbol, path in stack:
            assert not symbol.startswith("py::") or path == files.get(symbol, "/share/calls.py")


def test_python_functions_call_the_evaluator(stacks):
    """The compiler has moved some of its code into a function that has no name."""
    callees = [callee for stack in stacks for (callee, _), (caller, _) in zip(stack, stack[1:])
               if caller.startswith("py::") and not callee.startswith("py::")]
    assert callees.count("_PyEval_EvalFrameDefault") > 0.9 * len(callees)
