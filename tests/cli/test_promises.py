"""What scripts rely on: the exit status, standard output and the files, from a real process."""

import json
import os
import signal
import stat
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import isoperim
from isoperim.cli.main import main

FLOOR = "floor t.csv --metric l2 --eps 0.5"
AUDIT = "audit t.csv --metric l2 --eps 0.5 --no-limits --effort 0.1 --model own.py:model"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    rows = np.c_[np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2]
    np.savetxt(tmp_path / "t.csv", rows, "%g", ",", header="体重,b,label", comments="")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path
    sys.modules.pop("own", None)


def run(command, **options):
    line = f"{sys.executable} -m isoperim {command}"
    return subprocess.run(line, shell=True, capture_output=True, **options)


@pytest.mark.parametrize(
    "code",
    [
        "def model(rows): sys.exit(0)",
        "def model(rows): sys.exit(0) if len(rows) != 60 else None; return rows[:, 0] > 0",
        "class Model:\n def __getattr__(self, name): sys.exit()\nmodel = Model()",
        "sys.exit(0)",
    ],
)
def test_a_model_that_exits_is_bad_input(folder, code):
    (folder / "own.py").write_text(f"import sys\n{code}")
    assert main([*AUDIT.split(), "--fail-above", "1"]) == 2


def test_a_crash_is_not_a_failed_gate(monkeypatch, capsys):
    monkeypatch.setattr("isoperim.cli.floor.run", lambda options: 1 / 0)
    assert main(FLOOR.split()) == 4
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_nothing_that_a_model_prints_reaches_the_json(folder):
    (folder / "own.py").write_text(
        "import atexit, ctypes, os, sys\n"
        "atexit.register(print, 'at exit')\n"
        "def model(rows):\n"
        "    print('python'); sys.__stdout__.write('original'); os.write(1, b'descriptor')\n"
        "    ctypes.CDLL(None).puts(b'buffered in C')\n"
        "    return rows[:, 0] > 0\n"
    )
    done = run(f"{AUDIT} --json")
    assert json.loads(done.stdout)["results"]
    assert all(word in done.stderr for word in (b"python", b"original", b"in C", b"at exit"))


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-", "> /dev/full 2>&-"])
def test_the_files_are_written_though_standard_output_fails(folder, redirection):
    done = run(f"{FLOOR} --certificate c.csv {redirection}")
    assert done.returncode == 2
    assert done.stderr.count(b"\n") <= 1
    assert (folder / "c.csv").read_text().startswith("eps,set,kind,row\n0.5,")


def test_a_windows_code_page_gets_escapes():
    done = run(FLOOR, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0
    assert rb"\u4f53\u91cd" in done.stdout


def test_one_failed_output_does_not_cost_the_others(folder, capsys):
    assert main([*FLOOR.split(), "--certificate", "/dev/full", "--plot", "p.svg"]) == 2
    printed = capsys.readouterr()
    assert "No space left" in printed.err
    assert "every classifier" in printed.out
    assert (folder / "p.svg").exists()
    assert stat.S_ISCHR(os.stat("/dev/full").st_mode)  # noqa: PTH116


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_permissions(folder, mode):
    result, path = isoperim.measure("t.csv", metric="l2", eps=1, risk=0.2, effort=0.1), folder / "r"
    path.touch()
    path.chmod(mode)
    os.utime(path, (0, 0))
    result.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0
    assert isoperim.load(path).to_dict() == result.to_dict()


def test_a_pipe_is_written_to_and_stays(folder):
    pipe, received = folder / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    assert main([*FLOOR.split(), "--certificate", "pipe"]) == 0
    reader.join(10)
    assert received[0].startswith("eps,set")
    assert pipe.is_fifo()


def test_an_output_may_be_standard_output_itself(folder):
    assert run(f"{FLOOR} --certificate /dev/stdout >> both.txt").returncode == 0
    both = (folder / "both.txt").read_text()
    assert both.startswith("eps,set")
    assert "every classifier" in both


def test_ctrl_c_ends_a_model_that_never_returns_to_python(folder):
    (folder / "own.py").write_text(
        "import hashlib, pathlib\n"
        "def model(rows):\n"
        "    pathlib.Path('started').touch()\n"
        "    hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
    )
    with subprocess.Popen([sys.executable, "-m", "isoperim", *AUDIT.split()]) as process:
        try:
            while not (folder / "started").exists() and process.poll() is None:
                time.sleep(0.05)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
