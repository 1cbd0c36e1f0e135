"""Each file under deploy/, checked by its own tool. No container or cloud is started."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml
from support import ROOT, environment, free_port, running

CLOUD_PYTHON = ROOT / ".venv-cloud/bin/python"


def with_cloud_libraries(script, *arguments):
    if not CLOUD_PYTHON.exists():
        pytest.skip("`make test` makes .venv-cloud")
    done = subprocess.run(
        [CLOUD_PYTHON, "-c", script, *arguments],
        capture_output=True,
        text=True,
        cwd=ROOT / "deploy",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_dockerfile_lints(program):
    done = subprocess.run(
        [program("dockerfile-utils"), "lint", ROOT / "deploy/Dockerfile"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.strip()) == (0, "")


def test_the_compose_stack_is_valid_needs_its_secrets_and_listens_on_loopback(program):
    command = [
        program("docker-compose"),
        "-f",
        ROOT / "deploy/compose.yaml",
        "config",
        "--format",
        "json",
    ]
    secrets = dict.fromkeys(
        ("POSTGRES_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "x"
    )
    services = json.loads(
        subprocess.run(command, env=environment(**secrets), capture_output=True, check=True).stdout
    )["services"]
    assert {
        port["host_ip"] for service in services.values() for port in service.get("ports", ())
    } == {"127.0.0.1"}
    assert subprocess.run(
        command, env=environment(**secrets | {"POSTGRES_PASSWORD": ""}), capture_output=True
    ).returncode


def test_the_stacks_server_has_its_ui_though_its_user_cannot_write_to_the_install(program):
    if os.geteuid():
        pytest.skip("only root can become another user")
    # This user may read the checkout wherever it lies, and write only to a home of its own.
    nobody = ("--reuid=65534", "--regid=65534", "--clear-groups")
    may_read = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    stage = (ROOT / "deploy/Dockerfile").read_text().split(" AS cpu\n")[1].split("\nFROM ")[0]
    service = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["prefect"]
    command = service["command"].replace("0.0.0.0", "127.0.0.1").split()
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        lines = re.findall(r"^ENV (.*)", stage.replace("/home/shardline", home), re.M)
        variables = dict(pair.split("=") for pair in " ".join(lines).split())
        env = environment(**variables, HOME=home, PREFECT_HOME=f"{home}/.prefect")
        server = (sys.executable, "-m", *command, "--port", port := free_port())
        with running(program("setpriv"), *nobody, *may_read, *server, port=port, env=env, cwd=home):
            page = httpx.get(f"http://127.0.0.1:{port}/v2/", trust_env=False, timeout=60)
        # An earlier server may have left a copy in the install, so the page alone proves nothing.
        assert [page.text] == [path.read_text() for path in Path(home).rglob("v2/index.html")]


def test_job_variables_fit_their_workers():
    printed = with_cloud_libraries(
        """
import asyncio, json, jsonschema, yaml
from prefect.workers.process import ProcessWorker
from prefect_docker.worker import DockerWorker
from prefect_gcp.workers.vertex import VertexAIWorker
from prefect_kubernetes.worker import KubernetesWorker

for worker in (ProcessWorker, DockerWorker, VertexAIWorker, KubernetesWorker):
    template, values = worker.get_default_base_job_template(), yaml.safe_load(open(f"pools/{worker.type}.yaml"))
    if worker is KubernetesWorker:
        template = json.load(open("pools/kubernetes-gpu-template.json"))
    jsonschema.validate(values, template["variables"] | {"additionalProperties": False})
job = asyncio.run(worker.job_configuration.from_template_and_values(template, values, client=object()))
print(json.dumps(job.job_manifest["spec"]["template"]["spec"]))
"""
    )
    pod = json.loads(printed)
    (container,), (volume,) = pod["containers"], pod["volumes"]
    assert container["resources"] == {"limits": {"nvidia.com/gpu": 2}}
    assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/dev/shm"}]
    assert volume["emptyDir"] == {"medium": "Memory", "sizeLimit": "2Gi"}


def test_the_dataflow_graph_builds_in_a_dry_run():
    printed = with_cloud_libraries(
        """
from shardline.beam_jobs.execution import cluster_jobs, work_units
from shardline.config import spec

options = {"project": "my-project", "region": "europe-west4", "temp_location": "gs://bucket/temp", "dry_run": "true",
           "no_auth": "", "sdk_location": "container"}
first, second = (work_units.Step(title, "gs://bucket/work") for title in ("Listing examples", "Checking images"))
job = work_units.Job(first, [work_units.Ticket("gs://bucket/units", 0, 1, "gs://bucket/result")], work_units.Sequel(second, list))
cluster = cluster_jobs.Cluster(spec.Runner(name="dataflow", beam_options=options), "gs://bucket/work")
cluster.connect()
print(cluster.submit(job, "gs://bucket/permit").job.proto_pipeline)
"""
    )
    assert '"Listing examples"' in printed
    assert '"Checking images"' in printed
    assert "shardline_worker" in printed
