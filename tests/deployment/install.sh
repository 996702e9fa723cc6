#!/bin/bash
# Installs the programs that `make test-deploy` runs. Needs root, Debian 12 or newer, and micromamba.
set -euo pipefail

PACKAGES=(haproxy nginx prometheus redis-server)
COMPOSE=5.5.1
KUSTOMIZE=5.8.1
KUBERNETES_VALIDATE=1.37.0
PREFIX=/usr/local/lib/tidegate-test-tools

fail() { echo "install.sh: $1" >&2; exit 1; }

install_debian_packages() (
    missing=()
    for package in "${PACKAGES[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || exit 0

    # The tests start their own copies on loopback, so no service may start, now or at the next boot.
    policy=/usr/sbin/policy-rc.d
    if [[ -e $policy ]]; then
        mv "$policy" "$policy.tidegate"
        trap 'mv "$policy.tidegate" "$policy"' EXIT
    else
        trap 'rm "$policy"' EXIT
    fi
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    if [[ -d /run/systemd/system ]]; then systemctl disable "${missing[@]}"; fi
)

install_manifest_tools() {
    local tools=$PREFIX/$COMPOSE-$KUSTOMIZE-$KUBERNETES_VALIDATE
    if [[ ! -e $tools/complete ]]; then
        command -v micromamba >/dev/null || fail "micromamba is needed for Compose and kustomize; put it on PATH"
        rm -rf "$tools"
        micromamba create -q -y -p "$tools/conda" --override-channels -c conda-forge \
            "docker-compose==$COMPOSE" "kustomize==$KUSTOMIZE"
        python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install -q --disable-pip-version-check "kubernetes-validate==$KUBERNETES_VALIDATE"
        touch "$tools/complete"
    fi
    mkdir -p "$PREFIX/bin"
    ln -sf "$tools"/conda/bin/{docker-compose,kustomize} "$tools/python/bin/kubernetes-validate" "$PREFIX/bin/"
}

((EUID == 0)) || fail "run this as root"
install_debian_packages
install_manifest_tools
