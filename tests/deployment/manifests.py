"""The Compose and Kubernetes files as their own tools render them."""

import json

import yaml

from tests.deployment.programs import DEPLOY, run


def compose(*overrides):
    files = [f"--file={DEPLOY / 'compose' / name}" for name in ("compose.yaml", *overrides)]
    return json.loads(run("docker-compose", *files, "config", "--format=json", env={}))["services"]


def kustomize(overlay):
    return list(yaml.safe_load_all(run("kustomize", "build", DEPLOY / "kubernetes" / overlay)))


def resource(resources, kind, name):
    (found,) = (each for each in resources if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found["spec"]
