#!/usr/bin/env bash
# Starts Ray on the job's nodes, and runs the pipeline on it. Submit it from the folder of pipeline.yaml, with the
# environment that has data-pipeline[ray] active and on storage that every node sees:
#
#   sbatch --nodes 4 --gpus-per-node 8 --time 24:00:00 slurm.sbatch [--source NAME] [KEY=VALUE]...
#
# A job that is cut short keeps its work, and the next one carries on.
#SBATCH --job-name=data-pipeline
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
set -euo pipefail

# Whoever can join a Ray cluster can run code on it, so this one has a secret of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
port=$((20000 + SLURM_JOB_ID % 10000))
# The address of this machine's name, unless that is a loopback one, as on Debian; then that of its first interface.
addresses=$(hostname --ip-address || true; hostname --all-ip-addresses)
host=${HEAD_IP:-$(tr ' ' '\n' <<< "$addresses" | awk '/^[0-9.]+$/ && !/^(127|169\.254)\./ {print; exit}')}
[[ $host ]] || { echo "This machine has no IPv4 address that others could reach. Set HEAD_IP." >&2; exit 1; }
export RAY_ADDRESS="$host:$port"

await_nodes() {
    timeout 600 python - "$1" <<'PYTHON' || { echo "Fewer than $1 Ray nodes joined $host in ten minutes." >&2; exit 1; }
import sys, time, ray

ray.init(log_to_driver=False)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(1)
PYTHON
}

# Not under $TMPDIR, which some clusters put on the shared file system.
home=$(mktemp -d /tmp/data-pipeline.XXXXXX)
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$home"' EXIT

# Dagster keeps its history in SQLite, whose locks fail on network file systems. No result depends on that history.
export DAGSTER_HOME=$home/dagster
mkdir "$DAGSTER_HOME"
echo '{telemetry: {enabled: false}, nux: {enabled: false}}' > "$DAGSTER_HOME/dagster.yaml"

# The head does no work. Without this file in its home, it would query the cloud's metadata service.
echo '{}' > "$home/ray_bootstrap_config.yaml"
HOME=$home ray start --block --head --node-ip-address "$host" --port "$port" \
    --num-cpus 0 --num-gpus 0 --include-dashboard false > /dev/null &
await_nodes 1

# A worker node on each machine, this one included. If one fails later, the others go on.
# Ray is told of Slurm's GPUs: where their driver is broken it would find none itself, and score on the CPUs.
srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
    bash -c 'exec ray start --block --address "$RAY_ADDRESS" --num-cpus "$SLURM_CPUS_ON_NODE" \
        ${SLURM_GPUS_ON_NODE:+--num-gpus "$SLURM_GPUS_ON_NODE"}' > /dev/null &
# Scoring takes the nodes that are there when it starts.
await_nodes $((1 + SLURM_JOB_NUM_NODES))

data-pipeline run execution.engine=ray "$@"
