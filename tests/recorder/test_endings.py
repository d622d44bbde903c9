"""However a run ends, its file opens."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest

import explorer
from explorer.recorder.options import Options
from explorer.runners.child import Child
from explorer.runners.programs import run_source
from explorer.trace.file import rank_path
from tests.support import command, program

THREE_STEPS = """
    import os, time
    w = torch.ones(4, requires_grad=True)
    for _ in range(3):
        (w * w).sum().backward()
        w.data -= 0.1 * w.grad
        w.grad = None
"""


def start(tmp_path, source, **options):
    (tmp_path / "train.py").write_text(source)
    line = [sys.executable, "-m", "explorer", "record", "train.py", "-o", "run.gradtrace"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(line, cwd=tmp_path, **pipes, **options)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def events_in(path):
    return [event.kind for event in explorer.load(path).events] if path.exists() else []


def heed_hangups():
    """Under `nohup` a child is born ignoring them."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def heed_ctrl_c():
    """So is a child of a background job."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_run_keeps_all_that_it_did_and_says_that_it_was_cut_short(tmp_path, how):
    with start(tmp_path, program(THREE_STEPS) + "time.sleep(600)", preexec_fn=heed_hangups) as process:
        wait_until(lambda: events_in(tmp_path / "run.gradtrace") == ["backward", "read", "step", "clear"] * 3)
        process.send_signal(how)
    done = command("report", "--json", tmp_path / "run.gradtrace")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and report["findings"] == []
    assert (report["pass_count"], report["ending"]) == (3, "cut short") and "cut short" in report["notices"][0]


@pytest.mark.parametrize(("caught", "printed"), [("(KeyboardInterrupt, Exception)", ""), ("BaseException", "on\n")])
def test_a_terminated_run_is_never_a_success(tmp_path, caught, printed):
    ending = f"try: os.kill(os.getpid(), 15); time.sleep(600)\nexcept {caught}: pass\nprint('on')"
    process = start(tmp_path, program(THREE_STEPS) + ending)
    assert (process.communicate()[0], process.returncode) == (printed, 1)
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert trace.pass_count == 3 and "SIGTERM" in trace.error.text


def test_an_exit_without_cleanup_leaves_a_trace(tmp_path):
    start(tmp_path, program(THREE_STEPS) + "os._exit(0)").communicate()
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert trace.ending == "open" and trace.passes[0].leaves[0].added.norm == 4


def test_an_error_whose_message_raises(tmp_path):
    ending = "class Odd(Exception):\n    def __str__(self): return self.missing\nraise Odd"
    start(tmp_path, program(THREE_STEPS) + ending).communicate()
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert (trace.pass_count, trace.error.type) == (3, "Odd")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_running_out_of_memory(tmp_path):
    ending = """
import resource
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, -1))
history = []
while True: history.append([0.5] * 20)
"""
    start(tmp_path, program(THREE_STEPS) + ending).communicate(timeout=200)
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert trace.pass_count == 3 and (trace.ending == "open" or trace.error.type == "MemoryError")


def test_a_full_disk_is_told_at_once_and_training_goes_on(tmp_path):
    source = program("""
        import os, time
        w = torch.randn(64, 64, requires_grad=True)
        while not os.path.exists("enough"):
            (w * torch.randn(64, 64)).sum().backward()
            time.sleep(0.05)
        for _ in range(10):  # The finished file is packed better than the growing one, and must not fit either.
            (w * torch.randn(64, 64)).sum().backward()
        print("trained")
    """)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # noqa: E731
    with start(tmp_path, source, preexec_fn=limit) as process:
        assert any("Cannot write" in line and "goes on" in line for line in process.stderr)
        (tmp_path / "enough").touch()
        output, _ = process.communicate(timeout=120)
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert (output, process.returncode, trace.ending) == ("trained\n", 2, "open") and trace.passes
    assert sorted(os.listdir(tmp_path)) == ["enough", "run.gradtrace", "train.py"]


@pytest.mark.parametrize("source", ["import torch; missing", "import torch, os; os._exit(1)", "print(1)"])
def test_an_older_file_survives_a_run_that_records_nothing(tmp_path, source):
    (tmp_path / "run.gradtrace").write_text("older")
    start(tmp_path, source).communicate()
    assert (tmp_path / "run.gradtrace").read_text() == "older"


@pytest.mark.parametrize("body", ["w.sum().backward()", "time.sleep(0.01)"])
def test_stop_ends_a_loop_with_a_bare_except(tmp_path, body):
    (tmp_path / "train.py").write_text(
        program(THREE_STEPS) + f"print('looping')\nwhile True:\n    try: {body}\n    except: pass"
    )
    child = Child(str(tmp_path / "train.py"), [], Options(), keep_output=True)
    wait_until(lambda: "looping" in child.output)
    child.stop()
    wait_until(lambda: child.status is not None)
    trace = explorer.load(child.path)
    assert (child.status, trace.ending, trace.error) == (0, "stopped", None)
    child.close()


SWALLOWING = """
def step():
    try:
        try: w.sum().backward()
        except: print("skipped")
    except: return
try:
    while True:
        print("opened")
        try: step()
        except: continue
        finally: print("closed")
except BaseException:
    pass
for part in "ab":
    print("saved", part)
"""


def test_stop_after_gets_through_any_number_of_bare_excepts_and_skips_no_cleanup(tmp_path):
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + SWALLOWING)
    done = command("record", "train.py", "-o", "run.gradtrace", "--stop-after", "5", cwd=tmp_path)
    trace = explorer.load(tmp_path / "run.gradtrace")
    assert (done.returncode, trace.ending, trace.error, trace.pass_count) == (0, "stopped", None, 5)
    assert done.stdout.count("opened") == done.stdout.count("closed") > 0 and "saved b" in done.stdout


@pytest.mark.parametrize("loop", ["for turn in range(50):", "while (turn := turn + 1) < 50:"])
@pytest.mark.parametrize("last_line", ["if turn > 40: break", "if turn > 40: print(turn)"])
def test_a_loop_that_ends_in_a_condition_skips_no_cleanup(capsys, loop, last_line):
    source = f"""
        turn = 0
        try:
            {loop}
                try: torch.ones(1, requires_grad=True).backward()
                except: pass
                {last_line}
        finally:
            print("saved")
    """
    assert run_source(program(source), Options(title="train.py", stop_after=3)).ending == "stopped"
    assert capsys.readouterr().out == "saved\n"


@pytest.mark.parametrize("loop", ["for _ in range(50):", "while True:", "while torch:"])
def test_a_conditional_cleanup_at_the_end_of_a_loop_runs(capsys, loop):
    source = f"""
        {loop}
            print("opened")
            try: torch.ones(1, requires_grad=True).backward()
            except: pass
            finally:
                if torch: print("closed")
    """
    run_source(program(source), Options(title="train.py", stop_after=2))
    assert capsys.readouterr().out == 4 * "opened\nclosed\n"


def test_stop_after_ends_a_librarys_loop_with_a_bare_except(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "trainer.py").write_text(
        "def fit(step):\n    for _ in range(50):\n        try: step()\n        except: print('.')"
    )
    source = f"""
        import sys; sys.path.append({str(library)!r}); import trainer
        trainer.fit(torch.ones(1, requires_grad=True).backward)
    """
    (tmp_path / "train.py").write_text(program(source))
    done = command("record", "train.py", "-o", "run.gradtrace", "--stop-after", "3", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, ".\n.\n")


@pytest.mark.parametrize("line", [["report"], ["export", "-o", "graph.dot"]])
def test_a_command_that_the_script_takes_with_it_does_not_pass_in_silence(tmp_path, line):
    forking = "child = os.fork() or os._exit(0)\nprint(os.waitpid(child, 0)[1], flush=True)\n"
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + forking + "os._exit(0)")
    done = command(*line, "train.py", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("called os._exit")) == (1, "0\n", 1)


SPAWNING = """
    import time
    def work(rank):
        torch.ones(1, requires_grad=True).backward()
        time.sleep(600)
    if __name__ == "__main__":
        torch.multiprocessing.spawn(work, nprocs=2)
"""


def test_sigterm_leaves_a_process_that_a_cleanup_started(tmp_path):
    ending = """
import multiprocessing
def save(): time.sleep(1); print("saved")
try: os.kill(os.getpid(), 15); time.sleep(600)
finally: multiprocessing.get_context("fork").Process(target=save).start()
"""
    assert start(tmp_path, program(THREE_STEPS) + ending).communicate()[0] == "saved\n"


def test_sigterm_ends_spawned_workers_too(tmp_path):
    process = start(tmp_path, program(SPAWNING))
    ranks = [rank_path(tmp_path / "run.gradtrace", rank) for rank in range(2)]
    wait_until(lambda: all(path.exists() and explorer.load(path).pass_count for path in ranks))
    process.terminate()
    process.communicate(timeout=120)  # The workers hold its pipes too.
    assert process.returncode == 1 and [explorer.load(path).ending for path in ranks] == ["stopped"] * 2


@pytest.mark.parametrize(
    ("send", "ending"),
    [
        (lambda pid: os.killpg(pid, signal.SIGINT), "except KeyboardInterrupt: pass\n"),
        (lambda pid: os.kill(pid, signal.SIGTERM), "finally: "),
    ],
    ids=["Ctrl-C", "SIGTERM"],
)
def test_ending_a_comparison_lets_the_script_save_its_work(tmp_path, send, ending):
    waiting = f"try: print('ready'); time.sleep(600)\n{ending}time.sleep(2); print('saved')"
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + waiting)
    line = [sys.executable, "-m", "explorer", "compare", "train.py", "train.py"]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(line, cwd=tmp_path, **options) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid)
        assert process.communicate(timeout=120)[0] == "saved\n" and process.returncode


def test_stop_is_a_stop_for_spawned_workers_too(tmp_path):
    (tmp_path / "train.py").write_text(program(SPAWNING))
    child = Child(str(tmp_path / "train.py"), [], Options(), keep_output=True)
    ranks = [rank_path(child.path, rank) for rank in range(2)]
    wait_until(lambda: all(path.exists() and explorer.load(path).pass_count for path in ranks))
    child.stop()
    wait_until(lambda: child.status is not None)
    assert [(trace.ending, trace.pass_count) for trace in map(explorer.load, ranks)] == [("stopped", 1)] * 2
    child.close()


WAITING = "print('looping'); time.sleep(600)"
SAVING = "time.sleep(1.5); print('saved')"


@pytest.mark.parametrize(
    "ending",
    [
        f"try: {WAITING}\nfinally: {SAVING}",
        f"try: {WAITING}\nfinally:\n    try: open('')\n    except OSError: {SAVING}",
        f"def batches():\n    try: yield\n    finally: {SAVING}\nfor _ in batches(): {WAITING}",
    ],
    ids=["plain", "with an error of its own", "of a generator"],
)
def test_stop_lets_a_slow_cleanup_finish(tmp_path, ending):
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + ending)
    child = Child(str(tmp_path / "train.py"), [], Options(), keep_output=True)
    wait_until(lambda: "looping" in child.output)
    child.stop()
    wait_until(lambda: "saved" in child.output)
    child.close()


WAIT = "print('looping'); time.sleep(600)"
HANDLE = "import signal; signal.signal(signal.SIGTERM, leave)"
RESTORE = "finally: signal.signal(signal.SIGTERM, old)"
POLL = "print('looping')\nwhile not asked: time.sleep(0.01)"


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (f"try: {WAIT}\nexcept: sys.exit(1)", "SystemExit: exit status 1"),
        (f"try: {WAIT}\nexcept: raise RuntimeError('step failed')", "RuntimeError: step failed"),
        (f"signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)); {WAIT}", "SystemExit: exit status 143"),
        (f"signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); {WAIT}", ""),
        (
            f"def leave(*_): raise OSError('preempted')\n{HANDLE}; {WAIT}",
            "OSError: preempted",
        ),
        (f"def leave(*_): raise KeyboardInterrupt\n{HANDLE}; {WAIT}", "KeyboardInterrupt"),
        (f"leave = signal.default_int_handler\n{HANDLE}; {WAIT}", "KeyboardInterrupt"),
        (f"def leave(n, frame):\n del n, frame\n raise OSError('x')\n{HANDLE}; {WAIT}", "OSError: x"),
        (
            f"def leave(*_): raise OSError('x')\nold = signal.getsignal(signal.SIGTERM)\n{HANDLE}\ntry: {WAIT}\n{RESTORE}",
            "OSError: x",
        ),
        (f"def say(why, *_): raise OSError(why)\nleave = functools.partial(say, 'x')\n{HANDLE}; {WAIT}", "OSError: x"),
    ],
)
def test_how_a_script_answers_a_stop_is_said_and_is_no_crash(tmp_path, ending, said):
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + "import functools, signal, sys\n" + ending)
    child = Child(str(tmp_path / "train.py"), [], Options(), keep_output=True)
    wait_until(lambda: "looping" in child.output)
    child.stop()
    assert child.wait() == 0
    trace = explorer.load(child.path)
    assert (trace.ending, trace.error) == ("stopped", None)
    assert list(trace.notices) == [f"As it was stopped, the script raised {said}"] * bool(said)
    child.close()


@pytest.mark.parametrize(
    ("ending", "raised"),
    [
        (f"try: {WAIT}\nfinally: torch.save(modle, 'last.pt')", "NameError"),
        (f"try: {WAIT}\nfinally: nn.Dropout(2)", "ValueError"),
        (f"try: {WAIT}\nfinally: assert False", "AssertionError"),
        (f"asked = []\ndef leave(*_): asked.append(1)\n{HANDLE}\n{POLL}\nraise OSError('no disk')", "OSError"),
        (f"def leave(*_):\n try: 1 / 0\n except: raise OSError('not saved')\n{HANDLE}; {WAIT}", "OSError"),
        (f"try: {WAIT}\nexcept: pass\nraise KeyError('later')", "KeyError"),
    ],
)
def test_a_crash_after_a_stop_is_a_crash(tmp_path, ending, raised):
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + ending)
    child = Child(str(tmp_path / "train.py"), [], Options(), keep_output=True)
    wait_until(lambda: "looping" in child.output)
    child.stop()
    assert child.wait() == 1
    assert explorer.load(child.path).error.type == raised
    child.close()


@pytest.mark.parametrize("handler", ["finally: modle", "except: sys.exit(3)", "except: raise KeyError"])
def test_a_script_that_fails_under_stop_after_gives_status_1(tmp_path, handler):
    loop = "import sys\ntry:\n    while True: torch.ones(1, requires_grad=True).backward()\n"
    (tmp_path / "train.py").write_text(program(THREE_STEPS) + loop + handler)
    child = Child(str(tmp_path / "train.py"), [], Options(stop_after=4), keep_output=True)
    assert child.wait() == 1
    trace = explorer.load(child.path)
    assert list(trace.notices)[-1:] == [f"The script raised its {trace.error.type} while it dealt with being stopped."]
    child.close()


def test_an_error_that_a_stop_cuts_off_is_said():
    source = "try: {}['key']\nfinally:\n    while True: torch.ones(1, requires_grad=True).backward()"
    trace = run_source(program(THREE_STEPS) + source, Options(title="train", stop_after=4))
    assert "The script was stopped while it dealt with KeyError: 'key'" in trace.notices


def test_a_script_viewed_in_the_background_does_not_read_the_terminal(tmp_path):
    (tmp_path / "train.py").write_text("input()")
    viewer = f"""
import fcntl, os, termios
from explorer.recorder.options import Options
from explorer.runners.child import Child
fcntl.ioctl(0, termios.TIOCSCTTY)
if job := os.fork():
    _, status = os.waitpid(job, os.WUNTRACED)
    if os.WIFSTOPPED(status):
        os.killpg(job, 9)
else:
    os.setpgid(0, 0)
    print(Child({str(tmp_path / "train.py")!r}, [], Options(), keep_output=True).wait())
"""
    terminal, line = os.openpty()
    command = [sys.executable, "-c", viewer]
    done = subprocess.run(command, stdin=line, stdout=subprocess.PIPE, start_new_session=True, timeout=120)
    os.close(line)
    os.close(terminal)
    assert done.stdout == b"1\n"


def test_a_viewed_script_shows_its_prompt_and_reads_standard_input(tmp_path):
    (tmp_path / "train.py").write_text("print('got', input('How many? '))")
    viewer = f"""
from explorer.recorder.options import Options
from explorer.runners.child import Child
import time
child = Child({str(tmp_path / "train.py")!r}, [], Options(), keep_output=True)
for awaited in ("How many?", "got"):
    while awaited not in child.output and "Error" not in child.output:
        time.sleep(0.05)
    print(child.output.splitlines()[0], flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", viewer], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"How many? \n"
        assert process.communicate(b"7\n", timeout=120)[0] == b"How many? got 7\n"
