"""Against a real Prefect server (the one that `serve` starts), a process worker and a browser."""

import concurrent.futures
import contextlib
import html
import http.server
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import browser
import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from support import all_gone, cli, environment, family, free_port, listens, put, start, wait_for

from shardline.dataset import open_dataset

SPEC = """
[data]
source = "photos"
[train]
epochs = 4
[gate]
notify = "custom-webhook/team"
"""
PICTURE = "img[src^='data:image/png']"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


def add_photos(folder, numbers):
    for i in numbers:
        pixels = np.random.default_rng(i).integers(0, 120, (16, 16), np.uint8)
        pixels[6:10] = 255
        put(
            folder / f"photos/{('lying', 'standing')[i % 2]}/{i}.png",
            Image.fromarray(pixels.T if i % 2 else pixels),
        )


@contextlib.contextmanager
def serving(folder, port):
    with open(folder / "serve.log", "w") as log:
        process = start(
            "serve",
            "nightly.toml",
            "--cron",
            "0 3 1 1 *",
            "--port",
            port,
            "--name",
            "served",
            cwd=folder,
            env=environment(PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS=2),
            stderr=log,
            # A shell starts background jobs, and so these tests, with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        wait_for(lambda: f"http://127.0.0.1:{port}" in (folder / "serve.log").read_text())
        yield process
    finally:
        children = family(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        all_gone(children)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port, hooks = tmp_path_factory.mktemp("site"), free_port(), []
    add_photos(folder, range(200))
    put(folder / "nightly.toml", SPEC)
    put(folder / "model.py", "raise SystemExit('not ours')")

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            hooks.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    webhook = http.server.HTTPServer(("127.0.0.1", 0), Hook)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{port}"
    env = environment(
        PREFECT_API_URL=f"{address}/api",
        PREFECT_WORKER_QUERY_SECONDS=2,
        PREFECT_WORKER_PREFETCH_SECONDS=0,
    )
    set_up = f"""
from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock as Block
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker
Block(name="team", url="http://127.0.0.1:{webhook.server_port}", json_data={{"text": "{{{{body}}}}"}}).save("team")
template = ProcessWorker.get_default_base_job_template()
get_client(sync_client=True).create_work_pool(WorkPoolCreate(name="pool", type="process", base_job_template=template))
"""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.ExitStack())
        server.enter_context(serving(folder, port))
        subprocess.run([sys.executable, "-c", set_up], env=env, check=True)
        command = [
            sys.executable,
            "-m",
            "prefect",
            "worker",
            "start",
            "--pool",
            "pool",
            "--install-policy",
            "never",
        ]
        worker = subprocess.Popen(
            command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        stack.callback(worker.kill)
        client = stack.enter_context(httpx.Client(base_url=f"{address}/api", timeout=60))
        yield SimpleNamespace(
            folder=folder,
            port=port,
            address=address,
            env=env,
            api=client,
            hooks=hooks,
            worker=worker,
            server=server,
        )


def deployment(site, name):
    return wait_for(
        lambda: (
            site.api.get(f"/deployments/name/{name}").json().get("id")
            and site.api.get(f"/deployments/name/{name}").json()
        )
    )


def trigger(site, name, change=lambda parameters: None):
    found = deployment(site, name)
    change(found["parameters"])
    return site.api.post(
        f"/deployments/{found['id']}/create_flow_run", json={"parameters": found["parameters"]}
    ).json()["id"]


def state(site, run):
    return site.api.get(f"/flow_runs/{run}").json()["state"]


def ended(site, run):
    wait_for(lambda: state(site, run)["type"] in ENDED, 300, pause=0.5)
    return state(site, run)


def related(site, kind, run):
    return site.api.post(f"/{kind}/filter", json={"flow_runs": {"id": {"any_": [run]}}}).json()


def steps(site, run):
    """Each task's state, once the server has heard of the end of the last. It hears in its own time."""

    def settled():
        tasks = related(site, "task_runs", run)
        states = {task["name"].rpartition("-")[0]: task["state_name"] for task in tasks}
        return "promote" in states and all(task["state_type"] in ENDED for task in tasks) and states

    return wait_for(settled, pause=1)


def logs(site, run):
    return "\n".join(
        log["message"]
        for log in site.api.post(
            "/logs/filter", json={"logs": {"flow_run_id": {"any_": [run]}}}
        ).json()
    )


def artifacts(site, run):
    return {artifact["key"]: artifact for artifact in related(site, "artifacts", run)}


def open_form(site, page, flow):
    page.goto(
        f"{site.address}/v2/deployments/deployment/{deployment(site, f'{flow}/served')['id']}/run"
    )
    page.get_by_text("Retries and timeout").wait_for()


def unfold(page, section):
    tabs = page.get_by_text(section).locator("xpath=ancestor::*[.//*[@role='tablist']][1]")
    tabs.get_by_role("tab", name="Change").click()


def submit(site, page):
    """The run, once it has completed."""
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    run = answer.value.json()["id"]
    assert ended(site, run)["type"] == "COMPLETED", logs(site, run)
    return run


def open_artifact(site, page, artifact, shows):
    page.goto(f"{site.address}/v2/artifacts/artifact/{artifact['id']}")
    page.locator(shows).first.wait_for()


def history(site):
    return json.loads(cli("runs", site.folder / "shardline-runs/nightly", "--json").stdout)


def test_a_schedule_trains_then_skips_then_appends_and_decides(site):
    cli(
        "deploy",
        "nightly.toml",
        "--pool",
        "pool",
        "--cron",
        "0 3 1 1 *",
        cwd=site.folder,
        env=site.env,
    )
    found, fired = deployment(site, "shardline/nightly"), []
    schedule = f"/deployments/{found['id']}/schedules/{found['schedules'][0]['id']}"

    def scheduled_soon():
        """Moves the schedule to one moment a few seconds on, so that it fires just once."""
        moment = time.gmtime(time.time() + 6)
        cron = {"cron": time.strftime("%M %H %d %m * %S", moment), "timezone": "UTC"}
        site.api.patch(schedule, json={"schedule": cron}).raise_for_status()
        time.sleep(7)
        started = {
            "state": {"type": {"not_any_": ["COMPLETED"]}},
            "expected_start_time": {"before_": time.strftime("%FT%TZ", time.gmtime())},
        }
        query = {"deployments": {"id": {"any_": [found["id"]]}}, "flow_runs": started}
        return site.api.post("/flow_runs/filter", json=query).json()

    def fire():
        (run,) = wait_for(scheduled_soon)
        assert run["auto_scheduled"]
        assert ended(site, run["id"])["type"] == "COMPLETED", logs(site, run["id"])
        fired.append(run["id"])
        return steps(site, run["id"])

    every = dict.fromkeys(
        ("build", "index", "split", "write", "publish", "train", "evaluate", "promote"), "Completed"
    )
    assert fire() == every
    wait_for(lambda: "Training convnet" in logs(site, fired[0]), pause=1)
    assert fire() == dict.fromkeys(("build", "train", "evaluate", "promote"), "Skipped")
    report = f"{site.folder}/shardline-runs/nightly/runs/{history(site)[0]['name']}/report.html"
    for run in fired:
        said = html.unescape(artifacts(site, run)["metrics"]["data"])
        assert f"Report: {report}" in said
        assert "nothing says which examples are of one person" in said
        assert "--" not in said
    add_photos(site.folder, range(200, 240))
    assert fire() == every
    first, second = history(site)
    assert (first["outcome"], first["version"][:5], second["version"][:5]) == (
        "promoted",
        "v0001",
        "v0002",
    )
    assert second["val"]["examples"] == second["current_val"]["examples"] > 20
    assert (
        second["is_current"]
        == (second["val"]["auc"] > second["current_val"]["auc"])
        != first["is_current"]
    )


def test_the_form_starts_a_worse_model_which_is_shown_and_held_back(site, program):
    (current,) = (run["name"] for run in history(site) if run["is_current"])
    site.hooks.clear()
    with browser.opened(program, site.address, width=1400) as page:
        open_form(site, page, "shardline")
        assert page.get_by_label("Epochs").bounding_box()["y"] < 500
        assert page.get_by_role("button", name="Submit").bounding_box()["y"] < 3000
        page.get_by_label("Learning rate").fill("0.000000001")
        shown = artifacts(site, submit(site, page))
        open_artifact(site, page, shown["metrics"], "strong:has-text('and the previous model')")
        for key in ("training-curves", "worst-predictions"):
            open_artifact(site, page, shown[key], PICTURE)
    newest = history(site)[-1]
    assert (newest["outcome"], newest["settings"]["learning_rate"]) == ("kept", 1e-9)
    assert [run["name"] for run in history(site) if run["is_current"]] == [current]
    assert ["was not promoted" in hook["text"] for hook in site.hooks] == [True]


def test_the_form_takes_the_syntax_that_its_help_shows(site, program):
    with browser.opened(program, site.address) as page:
        open_form(site, page, "shardline-build")
        assert not page.get_by_label("Epochs").count()
        unfold(page, "More on the data")
        unfold(page, "Generated dots")
        typed = {
            "Source": "dots",
            "Shares": "train=0.6,val=0.2,test=0.2",
            "Rename": "red=warm",
            "Colors": "red,blue",
            "Examples": "100",
            "Image size": "16",
        }
        for label, text in typed.items():
            page.get_by_label(f"{label} (Optional)", exact=True).fill(text)
        page.get_by_label("Out", exact=True).fill(str(site.folder / "typed"))
        open_artifact(site, page, artifacts(site, submit(site, page))["dataset"], PICTURE)
    manifest = open_dataset(site.folder / "typed").manifest
    assert manifest.classes == ["warm", "blue"]
    assert [split.examples for split in manifest.splits.values()] == [60, 20, 20]


def test_a_predict_run_shows_its_results_and_keeps_earlier_ones(site, program):
    out = put(site.folder / "shardline-runs/nightly/predictions.jsonl", "earlier")
    with browser.opened(program, site.address) as page:
        open_form(site, page, "shardline-predict")
        assert not page.get_by_text("training").count()
        page.get_by_role("button", name="Add item").click()
        page.locator("textarea").first.fill(str(site.folder / "photos/lying"))
        open_artifact(site, page, artifacts(site, submit(site, page))["predictions"], PICTURE)
        assert page.locator("strong").inner_text() == "Predicted for 120 inputs."
        assert page.locator("tbody tr").count() == 100
        assert page.locator("tbody tr").first.inner_text().split()[:2] == ["0.png", "lying"]
        path = page.locator("li", has_text="Predictions: /").first.inner_text().partition(": ")[2]
    kept = {str(file): file.read_text() for file in out.parent.glob("predictions-runs/*/*.jsonl")}
    assert kept.pop(path) == out.read_text()
    assert list(kept.values()) == ["earlier"]


def test_a_submit_waits_while_others_write_to_the_database(site):
    url = f"/deployments/{deployment(site, 'shardline-sweep/served')['id']}/create_flow_run"
    later = {
        "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2999-01-01T00:00Z"}}
    }
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        answers = threads.map(lambda _: site.api.post(url, json=later).status_code, range(16))
        assert set(answers) == {201}


def test_a_floor_fails_the_run_and_rollback_is_one_command(site):
    out = site.folder / "shardline-runs/nightly"
    before = (out / "model/model.keras").read_bytes()
    put(
        site.folder / "floor.toml",
        SPEC.replace("epochs = 4", "epochs = 4\nlearning_rate = 1e-9")
        + "floors = {accuracy = 1.01}",
    )
    site.hooks.clear()
    failed = cli("run", "floor.toml", "--out", out, status=1, cwd=site.folder, env=site.env)
    assert "Skipped train" in failed.stderr
    assert "past its limit of 1.01" in failed.stderr
    assert "past its limit of 1.01" in site.hooks[0]["text"]
    assert (out / "model/model.keras").read_bytes() == before

    assert "learning_rate" in cli("runs", out, 1, 3).stdout
    cli("rollback", out, 3)
    assert (out / "model/model.keras").read_bytes() != before
    cli("rollback", out, 1)
    assert [run["is_current"] for run in history(site)] == [True, False, False]


def test_bad_input_fails_at_once_with_its_message(site):
    run = trigger(site, "shardline/nightly", lambda p: p["spec"]["data"].update(source="/no/where"))
    assert ended(site, run)["message"].startswith("/no/where: no such file or folder")
    assert [task["run_count"] for task in related(site, "task_runs", run)] in ([], [1])
    assert "Traceback" not in logs(site, run)
    failed = cli(
        "serve",
        "nightly.toml",
        "--cron",
        "at night",
        "--name",
        "never",
        status=2,
        cwd=site.folder,
        env=site.env,
    )
    assert "not a schedule" in failed.stderr
    assert site.api.get("/deployments/name/shardline/never").status_code == 404


def test_cancelling_while_building_and_training_leaves_no_process_and_the_next_run_resumes(site):
    out = site.folder / "cancelled"

    def larger(parameters):
        parameters["out"] = str(out)
        parameters["spec"]["data"] = {"examples": 6000, "encoding": "png"}
        parameters["spec"]["runner"] = {"workers": 1}
        parameters["spec"]["train"] = {"epochs": 6, "input_size": 16, "batch_size": 64}
        parameters["spec"]["gate"] = None

    for sign in ("dataset/v*/*.tfrecord", "runs/*/model/checkpoint.npz"):
        run = trigger(site, "shardline/nightly", larger)
        wait_for(lambda sign=sign: list(out.glob(sign)), pause=0.02)
        children = family(site.worker)
        # Held still, so that the step cannot finish in the seconds that a cancellation takes to arrive.
        busy = [
            child
            for child in children
            if any(
                "LokyProcess" in word or word.endswith("model.subprocess")
                for word in child.cmdline()
            )
        ]
        assert busy
        for child in busy:
            child.suspend()
        site.api.post(
            f"/flow_runs/{run}/set_state",
            json={"state": {"type": "CANCELLING", "name": "Cancelling"}},
        )
        assert ended(site, run)["type"] == "CANCELLED"
        assert "Crash" not in logs(site, run)
        all_gone(children)
    assert len(list(out.glob("dataset/v*"))) == 1
    run = trigger(site, "shardline/nightly", larger)
    assert ended(site, run)["type"] == "COMPLETED"
    assert "Resuming at epoch" in wait_for(
        lambda: "kept epoch" in logs(site, run) and logs(site, run)
    )


def test_the_single_flows_a_timeout_and_a_retry(site):
    script = """
import os, psutil, pytest, shardline, shutil
from shardline.flows import pipeline, predictions
from shardline.config.settings import make_spec

spec, run = make_spec("nightly.toml", (), {}), "shardline-runs/nightly"
ranked = pipeline.sweep(spec, "sweep", f"{run}/dataset", {"learning_rate": [1e-9, 2e-3]})
assert [trial["settings"]["learning_rate"] for trial in ranked] == [2e-3, 1e-9], ranked

shutil.copytree(ranked[1]["model"], f"{run}/trained")
scored = pipeline.evaluate_model(spec, "scored", run, f"{run}/dataset")
assert "/trained/" in scored["model"] and "/runs/0001-" in scored["previous"]["model"], scored

real, calls = predictions.predict, []
def flaky(*arguments, **options):
    calls.append(1)
    if len(calls) == 1:
        raise ConnectionError("the store hiccuped")
    return real(*arguments, **options)
predictions.predict = flaky
pipeline.predict_batch(make_spec(spec, ["flow"], {"retry_seconds": 0}), "predicted.csv", f"{run}/model", ["photos/lying"])
assert (len(calls), len(open("predicted.csv").readlines())) == (2, 121)

with pytest.raises(TimeoutError):
    pipeline.train_model(make_spec(spec, ["flow"], {"timeout_seconds": 2}), "late", f"{run}/dataset")
assert not psutil.Process().children()
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=site.folder,
        env=site.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_restart_of_the_server_keeps_its_history_and_the_training_in_progress(site):
    deploy = ("deploy", "nightly.toml", "--pool", "pool", "--name", "restarted")
    cli(*deploy, cwd=site.folder, env=site.env)
    as_0_2_0_left_it = {"concurrency_limit": 1}
    address = f"/deployments/{deployment(site, 'shardline/restarted')['id']}"
    site.api.patch(address, json=as_0_2_0_left_it).raise_for_status()
    cli(*deploy, cwd=site.folder, env=site.env)

    out = site.folder / "restarted"
    run = trigger(site, "shardline/restarted", lambda parameters: parameters.update(out=str(out)))
    trainer = wait_for(
        lambda: [child for child in family(site.worker) if "model.subprocess" in words_of(child)]
    )[0]
    trainer.suspend()
    # A lost lease would cancel the run only at its renewal, minutes from now.
    assert not state(site, run)["state_details"]["deployment_concurrency_lease_id"]
    before = {one["id"] for one in site.api.post("/flow_runs/filter").json() if one["start_time"]}
    endless = {"dataset": str(out), "settings": {"train.epochs": 999}}
    served = trigger(site, "shardline-train/served", lambda parameters: parameters.update(endless))
    wait_for(lambda: state(site, served)["type"] == "RUNNING", pause=0.5)
    site.server.close()
    printed = (site.folder / "serve.log").read_text()
    assert "Traceback" not in printed and "Crash" not in printed
    assert " shardline - " not in printed  # Progress comes only through its throttle.
    assert not listens(site.port)
    trainer.resume()
    site.server.enter_context(serving(site.folder, site.port))
    assert state(site, served)["type"] == "CANCELLED"
    assert ended(site, run)["type"] == "COMPLETED"
    assert {one["id"] for one in site.api.post("/flow_runs/filter").json()} >= before >= {run}
    assert (Path(site.env["PREFECT_HOME"]) / "ui/v2/index.html").exists()


def words_of(process):
    with contextlib.suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""
