#!/usr/bin/env bash
# Usage: tools/dist_train.sh CONFIG PROCESSES [options of train]
# On several nodes, set NNODES, NODE_RANK and MASTER_ADDR on each. With --device cpu, the processes share the cores.
set -euo pipefail
if [ $# -lt 2 ]; then sed -n '2s/^# //p' "$0" >&2; exit 2; fi

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$2" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
    "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
