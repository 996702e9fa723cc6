#!/bin/sh
# Writes rules.yaml from deploy/prometheus/rules.yml, because kustomize cannot embed a file in a resource.
set -eu
cd "$(dirname "$0")"
{
    cat <<HEADER
# Written by sync-rules.sh. Edit deploy/prometheus/rules.yml instead.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tidegate
spec:
HEADER
    sed -e '/^ *#/d' -e '/^$/d' -e 's/^/  /' ../../prometheus/rules.yml
} >rules.yaml
