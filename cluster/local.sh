#!/usr/bin/env bash
# An autoscaling cluster on this machine, until Ctrl-C: ./setup-and cluster/local.sh
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if ! command -v ray >/dev/null; then
  echo "ray is not on the PATH; from the repository root, run ./setup-and cluster/local.sh" >&2
  exit 1
fi

export RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=${RAY_AUTH_TOKEN:-$(ray get-auth-token --generate)}
export RAY_AUTH_TOKEN

# Without the URL, Ray would still report that reports are off.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export AWS_EC2_METADATA_DISABLED=${AWS_EC2_METADATA_DISABLED:-true}

# Despite its name, this makes Ray take the loopback address on every system.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
if [[ $OSTYPE == darwin* ]]; then export GLOO_SOCKET_IFNAME=lo0; else export GLOO_SOCKET_IFNAME=lo; fi
# Port 0 is any free port, so that two copies can run.
export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0

# Ray's fake provider starts each worker node as local processes, and knows the head by this id.
head=fffffffffffffffffffffffffffffffffffffffffffffffffff00000
export RAY_FAKE_CLUSTER=1 RAY_CLOUD_INSTANCE_ID=$head RAY_OVERRIDE_NODE_ID_FOR_TESTING=$head
export RAY_enable_autoscaler_v2=1 AUTOSCALER_UPDATE_INTERVAL_S=${AUTOSCALER_UPDATE_INTERVAL_S:-1}
# There is nowhere to drain to.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

export RAY_START_HOOK=local_hook.prepare PYTHONPATH=$here${PYTHONPATH:+:$PYTHONPATH}
exec ray start --head --block --autoscaling-config="$here/local.yaml" \
  --num-cpus=0 --num-gpus=0 --object-store-memory=268435456 \
  --port="${PORT:-6379}" --dashboard-host=127.0.0.1 --dashboard-port="${DASHBOARD_PORT:-8265}" \
  --include-dashboard=true --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0
