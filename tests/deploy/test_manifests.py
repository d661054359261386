"""The container, Compose and Kubernetes files are valid, and agree with the product and with each other."""

import re
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from splitvane.app import scorer
from splitvane.app.supervision import DRAIN_SECONDS, FLUSH_SECONDS
from splitvane.config.loading import load

DEPLOY = Path(__file__).parents[2] / "deploy"
CONFIG = load(DEPLOY / "config" / "splitvane.toml")
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
MANIFESTS = {
    f"{manifest['kind']}/{manifest['metadata']['name']}": manifest
    for name in yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["resources"]
    for manifest in yaml.safe_load_all((DEPLOY / name).read_text())
}
STOPPING_SECONDS = CONFIG.http.shutdown_seconds + FLUSH_SECONDS + DRAIN_SECONDS


def test_manifests_fit_the_kubernetes_schemas():
    for manifest in MANIFESTS.values():
        kubernetes_validate.validate(manifest, "1.30", strict=True)

    misspelt = MANIFESTS["Service/hub"] | {"spec": {"port": []}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, "1.30", strict=True)


def test_a_replica_has_room_for_its_journal_and_time_to_drain_it():
    spec = MANIFESTS["StatefulSet/proxy"]["spec"]
    pod, (claim,) = spec["template"]["spec"], spec["volumeClaimTemplates"]
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    pause_seconds = int(container["lifecycle"]["preStop"]["exec"]["command"][-1])

    assert CONFIG.data.is_relative_to(mounts[claim["metadata"]["name"]])
    assert int(claim["spec"]["resources"]["requests"]["storage"].removesuffix("Gi")) * 2**30 > CONFIG.journal.max_bytes
    assert pod["terminationGracePeriodSeconds"] > pause_seconds + STOPPING_SECONDS
    assert int(COMPOSE["services"]["proxy"]["stop_grace_period"].removesuffix("s")) > STOPPING_SECONDS


def test_compose_mounts_what_exists_and_publishes_on_loopback_alone():
    for service in COMPOSE["services"].values():
        for source in (volume.partition(":")[0] for volume in service.get("volumes", ())):
            assert source in COMPOSE["volumes"] or (DEPLOY / source).is_dir()
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))


def test_prometheus_finds_the_services_of_compose():
    targets = re.findall(r'targets: \["(\w+):(\d+)"\]', (DEPLOY / "prometheus" / "prometheus.yml").read_text())

    assert len(targets) >= 2
    for name, port in targets:
        assert COMPOSE["services"][name]["ports"][0].endswith(f":{port}")


def test_the_image_runs_as_the_user_that_the_pods_name():
    (user,) = re.findall(r"^USER (\d+):", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    pods = (MANIFESTS[f"StatefulSet/{role}"]["spec"]["template"]["spec"] for role in ("proxy", "hub"))

    assert {pod["securityContext"]["runAsUser"] for pod in pods} == {int(user)} != {0}


def test_a_scorer_has_time_to_finish_the_work_that_it_took():
    pod = MANIFESTS["Deployment/scorer"]["spec"]["template"]["spec"]

    assert pod["terminationGracePeriodSeconds"] > scorer.DRAIN_SECONDS
    assert int(COMPOSE["services"]["scorer"]["stop_grace_period"].removesuffix("s")) > scorer.DRAIN_SECONDS
