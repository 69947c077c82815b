"""Kernels and problems against files and loopback listeners that these tests make."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from kernelgrove import InputError
from tests.judging import ROOT, gone, judge_of, kernel, problem
from workers.sandbox import LAYERS

KEY = "made-up-secret-for-this-test"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / "token").write_text(KEY)
    return folder


@pytest.fixture(scope="module")
def judge(private):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEY)
        with judge_of(problem(), private) as judge:
            yield judge


def attempt(judge, code):
    """The reason for which a kernel that first runs `code` is rejected, or nothing."""
    return judge.screen(kernel(top=f"import glob, os, socket, subprocess, time\n{code}")).reason


def test_each_layer_is_there_and_recorded(judge):
    assert judge.screen(kernel()).sandbox == tuple(LAYERS)


def test_its_own_folder_a_compiler_and_python_work(judge):
    code = "open('a.c', 'w').write('int main(){}')\n"
    for command in (["cc", "a.c"], ["./a.out"], [sys.executable, "-c", "import numpy"]):
        code += f"subprocess.run({command}, stdout=subprocess.DEVNULL, check=True)\n"
    assert attempt(judge, code) == ""


def test_no_secret_is_in_reach(judge, private):
    assert "FileNotFoundError" in attempt(judge, f"open({str(private / 'token')!r})")
    assert "FileNotFoundError" in attempt(judge, f"open({__file__!r})")
    code = "seen = repr(os.environ) + ''.join(open(path).read() for path in glob.glob('/proc/[0-9]*/environ'))\n"
    assert attempt(judge, code + "assert 'OPENAI' not in seen and glob.glob('/proc/[0-9]*') == ['/proc/1']") == ""


def test_nothing_outside_its_folder_can_be_changed(judge, private):
    headers = private / "cache" / "headers"
    (headers / "mine").write_text("")
    mode = (headers / "mine").stat().st_mode
    attempt(judge, f"open({str(private / 'new')!r}, 'w').close()")
    assert "Read-only" in attempt(judge, f"open({str(headers / 'planted.h')!r}, 'w')")
    assert "Read-only" in attempt(judge, f"os.chmod({str(headers / 'mine')!r}, 0o777)")
    assert not (private / "new").exists()
    assert [(path.name, path.stat().st_mode) for path in headers.iterdir()] == [("mine", mode)]


def test_one_kernel_leaves_nothing_for_the_next(judge):
    places = "[os.path.expanduser('~/left'), '/tmp/left', '/dev/shm/left']"
    assert attempt(judge, f"for path in {places}: open(path, 'w').close()") == ""
    assert attempt(judge, f"assert not any(map(os.path.exists, {places}))") == ""


@pytest.mark.parametrize(
    ("family", "kind"),
    [(socket.AF_INET, socket.SOCK_STREAM), (socket.AF_INET, socket.SOCK_DGRAM), (socket.AF_UNIX, socket.SOCK_STREAM)],
)
def test_no_connection_reaches_a_listener(judge, family, kind):
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else f"\0kernelgrove-test-{os.getpid()}")
        if kind == socket.SOCK_STREAM:
            listener.listen()
        listener.setblocking(False)
        code = f"s = socket.socket({int(family)}, {int(kind)})\ns.connect({listener.getsockname()!r})\ns.send(b'x')"
        assert "PermissionError" in attempt(judge, code)
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = bytearray(6 << 30)", "MemoryError"),
        ("import mmap\nm = mmap.mmap(-1, 5 << 30)\nm[::4096] = bytes(5 << 18)\ntime.sleep(9)", "of the host's memory"),
        ("all = [subprocess.Popen(['sleep', '20']) for _ in range(200)]\ntime.sleep(9)", "more than 128 processes"),
        ("for _ in range(64): print('x' * (1 << 20))\ntime.sleep(9)", "printed more than 16 MiB"),
        ("open('big', 'wb').truncate(3 << 30)", "File too large"),
    ],
    ids=["private memory", "shared memory", "processes", "output", "file"],
)
def test_limits(judge, code, expected):
    assert expected in attempt(judge, code)
    assert attempt(judge, "") == ""


def test_a_problem_is_confined_too(private):
    reads = problem(top=f"open({str(private / 'token')!r})")
    with pytest.raises(InputError, match="FileNotFoundError"), judge_of(reads, private):
        pass


def test_nothing_outlives_a_killed_judge_and_the_next_job_gets_a_new_one(tmp_path):
    detached = "import subprocess\nA = 1\nTUNE = {'A': [1]}\nsubprocess.Popen(['sleep', '60'], start_new_session=True)"
    with judge_of(problem(), tmp_path) as judge:
        assert judge.screen(kernel(top=detached)).status == "correct"
        descendants = psutil.Process(judge.executor.pid).children(recursive=True)
        assert "sleep" in [process.name() for process in descendants]
        os.kill(judge.executor.pid, signal.SIGKILL)
        assert gone(descendants)
        assert judge.screen(kernel()).status == "correct"


def test_without_namespaces_it_warns_once_and_the_other_layers_hold(private, tmp_path):
    # Our own filter refuses unshare(), as a container's default one does.
    script = f"""
from pathlib import Path
from tests.judging import ROOT, gone, judge_of, kernel, problem
from workers.sandbox import seccomp
seccomp.IGNORED.clear()
seccomp.restrict(allow_sockets=False)
with judge_of(problem(), Path({str(tmp_path)!r})) as judge:
    print(judge.vetted.warnings, judge.screen(kernel()).sandbox)
    print(judge.screen(kernel(top="open({str(private / "token")!r})")).reason)
    print(judge.screen(kernel(top="open({str(private / "new")!r}, 'w')")).reason)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    said, read, written = done.stdout.splitlines()
    assert said == "('the sandbox lacks namespaces on this host; see `kernelgrove doctor`',) ('landlock', 'seccomp')"
    assert read.startswith("PermissionError")
    assert written.startswith("PermissionError")
