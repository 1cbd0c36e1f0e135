"""Each file under deploy/, checked by its own tool. No container or cloud is started."""

import json
import subprocess

import pytest
from support import ROOT, environment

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
print(json.dumps(job.job_manifest["spec"]["template"]["spec"]["containers"][0]["resources"]))
"""
    )
    assert json.loads(printed) == {"limits": {"nvidia.com/gpu": 2}}


def test_the_dataflow_graph_builds_in_a_dry_run():
    printed = with_cloud_libraries(
        """
from shardline.beam_jobs.execution import transforms, work_units
from shardline.config import spec

options = {"project": "my-project", "region": "europe-west4", "temp_location": "gs://bucket/temp", "dry_run": "true",
           "no_auth": "", "sdk_location": "container"}
first, second = (work_units.Step(title, "gs://bucket/work") for title in ("Listing examples", "Checking images"))
job = transforms.Job(first, [work_units.Ticket("gs://bucket/units", 0, 1, "gs://bucket/result")], work_units.Sequel(second, list))
with transforms.for_cluster(job, spec.Runner(name="dataflow", beam_options=options)) as pipeline:
    result = pipeline.run()
    print(result.job.proto_pipeline)
"""
    )
    assert '"Listing examples"' in printed
    assert '"Checking images"' in printed
    assert "shardline_worker" in printed
