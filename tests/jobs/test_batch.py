"""Input discovery, worker processes and clusters."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    ICASEP,
    invoke_icasep,
    make_panned_scene,
    posix_only,
    read_result,
    run_icasep,
    wait_until,
    write_audio,
)

import icasep
from icasep.jobs import cluster as cluster_jobs


def write_clips(directory, count):
    return [
        write_audio(directory / f"{k}.wav", make_panned_scene(seed=k % 3)[0]) for k in range(count)
    ]


def parse_json_lines(stdout):
    return {Path(line["input"]).as_posix(): line for line in map(json.loads, stdout.splitlines())}


@pytest.mark.parametrize("jobs", [1, 2])
def test_output_tree_mirrors_input_tree_despite_failed_job(jobs, tmp_path):
    mixture = make_panned_scene()[0]
    write_audio(tmp_path / "takes/a.WAV", mixture)
    write_audio(tmp_path / "takes/a/deep/b.flac", mixture, subtype="PCM_24")
    write_audio(tmp_path / "takes/mono.wav", mixture[:, 0])
    write_audio(tmp_path / "loose.wav", mixture)
    (tmp_path / "takes/notes.txt").write_text("not audio")
    (tmp_path / "takes/._a.WAV").write_text("a resource fork")
    process = run_icasep(
        "separate", "takes", "loose.wav", "-o", "out", "--json", "--jobs", jobs, cwd=tmp_path
    )
    assert process.returncode == 1
    assert {
        name: (line["status"], Path(line["output"]).as_posix())
        for name, line in parse_json_lines(process.stdout).items()
    } == {
        "takes/a.WAV": ("done", "out/a"),
        "takes/a/deep/b.flac": ("done", "out/a/deep/b"),
        "takes/mono.wav": ("failed", "out/mono"),
        "loose.wav": ("done", "out/loose"),
    }
    assert process.stderr.endswith(
        f"4 inputs: 3 good, 1 failed\n  failed: {Path('takes/mono.wav')}\n"
    )
    assert np.array_equal(
        read_result(tmp_path / "out/a")[0], read_result(tmp_path / "out/loose")[0]
    )


def test_resume_skips_complete_results_and_ignores_own_outputs(tmp_path):
    write_clips(tmp_path, 3)
    invoke_icasep("separate", ".", cwd=tmp_path)
    (tmp_path / "separated/1/source_2.wav").unlink()
    process = run_icasep("separate", ".", "--skip-existing", "--json", cwd=tmp_path)
    statuses = {name: line["status"] for name, line in parse_json_lines(process.stdout).items()}
    assert statuses == {"0.wav": "skipped", "1.wav": "done", "2.wav": "skipped"}
    assert process.returncode == 0


def test_output_directory_collision_is_rejected(tmp_path):
    write_clips(tmp_path, 2)
    write_audio(tmp_path / "1.flac", make_panned_scene()[0], subtype="PCM_16")
    process = invoke_icasep("separate", ".", cwd=tmp_path)
    assert process.returncode == 2 and "1.flac and 1.wav would share" in process.stderr
    assert not (tmp_path / "separated").exists()


def test_directory_without_audio_fails(tmp_path):
    process = invoke_icasep("separate", tmp_path, "-o", tmp_path / "out")
    assert process.returncode == 1 and "no audio files" in process.stderr


def _start_batch(tmp_path, *options):
    write_clips(tmp_path / "in", 30)
    command = [*ICASEP, "separate", "in", "-o", "out", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes)
    wait_until(lambda: len(list(tmp_path.glob("out/[!.]*"))) >= 2)
    return process


CRASH_HOOK = r"""
import os, re, sys
def exit_on_output(event, arguments):
    if event == "open" and re.search(r"\.0\.icasep-staging.*source_2", str(arguments[0])):
        os._exit(9)
sys.addaudithook(exit_on_output)
"""


STARTUP_CRASH_HOOK = """
import os, sys
if "icasep.jobs.worker_main" in sys.orig_argv:
    try:
        os.mkdir("crashed")
    except FileExistsError:
        pass
    else:
        os._exit(9)
"""
UNGUARDED_SCRIPT = """
import os, sys, threading
import icasep
sys.addaudithook(lambda event, _: event == "os.fork" and os._exit(7))
threading.Thread(target=threading.Event().wait, daemon=True).start()
print(*(outcome.status for outcome in icasep.Batch("in", "out", jobs=2)))
"""


def install_startup_hook(directory, code):
    """Return the environment in which every Python process runs `code` at startup."""
    (directory / "sitecustomize.py").write_text(code)
    paths = [str(directory), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


def test_worker_crash_at_startup_fails_only_its_job(tmp_path):
    write_clips(tmp_path / "in", 4)
    environment = install_startup_hook(tmp_path, STARTUP_CRASH_HOOK)
    process = run_icasep("separate", "in", "--json", "--jobs", 2, cwd=tmp_path, env=environment)
    statuses = sorted(line["status"] for line in parse_json_lines(process.stdout).values())
    assert statuses == ["done"] * 3 + ["failed"]
    assert "its worker died (exit code 9)" in process.stderr


def test_batch_neither_forks_nor_needs_main_guard(tmp_path):
    write_clips(tmp_path / "in", 2)
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "script.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stdout.split(), process.stderr) == (0, ["done", "done"], "")


@posix_only
def test_sigint_during_worker_startup_prints_nothing(tmp_path):
    write_clips(tmp_path / "in", 4)
    command = [*ICASEP, "separate", "in", "--jobs", "2"]
    with subprocess.Popen(
        command, cwd=tmp_path, start_new_session=True, stderr=subprocess.PIPE
    ) as process:
        wait_until(psutil.Process(process.pid).children)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", -signal.SIGINT)


def test_worker_crash_fails_only_its_job(tmp_path):
    write_clips(tmp_path / "in", 5)
    environment = install_startup_hook(tmp_path, CRASH_HOOK)
    process = run_icasep(
        "separate", "in", "-o", "out", "--json", "--jobs", 2, cwd=tmp_path, env=environment
    )
    assert [line["status"] for _, line in sorted(parse_json_lines(process.stdout).items())] == [
        "failed"
    ] + ["done"] * 4
    assert process.returncode == 1 and "0.wav: its worker died (exit code 9)" in process.stderr
    assert sorted(os.listdir(tmp_path / "out")) == ["1", "2", "3", "4"]


@posix_only
def test_sigint_terminates_workers_and_leaves_only_complete_results(tmp_path):
    process = _start_batch(tmp_path, "--jobs", "2")
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT and b"Traceback" not in stderr
    assert not psutil.wait_procs(workers, timeout=10)[1]
    directories = list((tmp_path / "out").iterdir())
    assert len(directories) < 30
    assert all(read_result(directory)[0].shape[1] == 2 for directory in directories)


@pytest.fixture
def cluster(tmp_path):
    """Yield the scheduler's address and two worker processes."""
    scheduler_file = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start_dask(*arguments):
            bind_options = [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *bind_options,
                "--scheduler-file",
                scheduler_file,
            ]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0")
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        options = ["--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
        yield (
            json.loads(scheduler_file.read_text())["address"],
            [start_dask("worker", *options) for _ in "12"],
        )


@pytest.mark.slow
def test_cluster_completes_after_worker_is_killed(cluster, tmp_path):
    process = _start_batch(tmp_path, "--scheduler", cluster[0])
    cluster[1][0].kill()
    stdout, _ = process.communicate(timeout=180)
    assert process.returncode == 0
    assert [line["status"] for line in parse_json_lines(stdout).values()] == ["done"] * 30
    assert sorted(os.listdir(tmp_path / "out")) == sorted(map(str, range(30)))


def test_cluster_without_workers_times_out(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_jobs, "NO_WORKER_TIMEOUT_SECONDS", 1)
    for worker in cluster[1]:
        worker.kill()
    outcomes = icasep.Batch(write_clips(tmp_path, 2), tmp_path / "out", scheduler=cluster[0])
    assert [outcome.error for outcome in outcomes] == ["the cluster has had no workers for 1 s"] * 2


def test_resume_rejects_result_of_another_input(tmp_path):
    write_clips(tmp_path / "tree/A", 1), write_clips(tmp_path / "tree/B", 1)
    invoke_icasep("separate", "A", cwd=tmp_path / "tree")
    tree = (tmp_path / "tree").rename(tmp_path / "moved")
    assert read_result(tree / "separated/0")[1]["input_files"] == ["../../A/0.wav"]
    assert "skipped" in invoke_icasep("separate", tree / "A", "--skip-existing", cwd=tree).stderr
    for extra_arguments in ([], ["--html"]):
        process = invoke_icasep("separate", "B", "--skip-existing", *extra_arguments, cwd=tree)
        assert process.returncode == 1 and "another input" in process.stderr
    (tree / "A").rename(tree / "C")
    assert "skipped" in invoke_icasep("separate", "C", "--skip-existing", cwd=tree).stderr


@pytest.mark.parametrize(
    ("option", "expected_path"), [("--html", "separated/0/report.html"), ("--save-model=m", "m")]
)
def test_resume_creates_requested_missing_file(option, expected_path, tmp_path):
    write_clips(tmp_path, 1)
    invoke_icasep("separate", "0.wav", cwd=tmp_path)
    for status in ("done", "skipped"):
        process = invoke_icasep(
            "separate", "0.wav", "--skip-existing", "--json", option, cwd=tmp_path
        )
        assert (
            json.loads(process.stdout)["status"] == status and (tmp_path / expected_path).exists()
        )


def test_job_cannot_overwrite_input_of_another_job(tmp_path):
    write_clips(tmp_path, 1)
    other_input = write_audio(tmp_path / "out/0/source_1.wav", make_panned_scene(seed=1)[0])
    original_bytes = other_input.read_bytes()
    process = invoke_icasep("separate", "0.wav", other_input, "-o", "out", "--force", cwd=tmp_path)
    assert process.returncode == 2 and "would overwrite" in process.stderr
    assert other_input.read_bytes() == original_bytes and os.listdir(tmp_path / "out") == ["0"]


def test_discovery_includes_video_and_ambisonics(tmp_path):
    for name in ("a.MTS", "b.avi", "c.wv", "d.m4b", "e.txt", "f.amb"):
        (tmp_path / name).touch()
    assert len(icasep.Batch(tmp_path, tmp_path / "out")) == 5


@posix_only
def test_discovery_excludes_fifos(tmp_path):
    (tmp_path / "a.wav").touch()
    os.mkfifo(tmp_path / "b.wav")
    assert len(icasep.Batch(tmp_path, tmp_path / "out")) == 1
