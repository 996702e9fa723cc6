#!/bin/bash
# Installs the browser that `make test-browser` drives. Needs root and Debian 12 or newer.
set -euo pipefail

if command -v chromium >/dev/null; then exit 0; fi
((EUID == 0)) || { echo "install.sh: run this as root" >&2; exit 1; }
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-liberation
