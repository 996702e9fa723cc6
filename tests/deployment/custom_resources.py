"""Checks the custom resources on standard input against their operators' schemas.

It runs in the environment that install.sh makes, not in the project's.
"""

import json
import sys

from cloudcoil.models.keda.v1alpha1 import ScaledObject
from cloudcoil.models.prometheus_operator.v1 import PodMonitor, PrometheusRule

MODELS = {model.__name__: model for model in (ScaledObject, PodMonitor, PrometheusRule)}

for resource in json.load(sys.stdin):
    MODELS[resource["kind"]].model_validate(resource, extra="forbid")
    print(resource["kind"])
