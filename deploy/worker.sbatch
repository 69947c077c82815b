#!/usr/bin/env bash
# Four workers for four hours: sbatch --array=1-4 deploy/worker.sbatch
# They inherit KERNELGROVE_URL, KERNELGROVE_BROKER and KERNELGROVE_TOKEN, and drain five minutes before the end.
#SBATCH --job-name=kernelgrove-worker
#SBATCH --gpus=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@300
set -euo pipefail
exec kernelgrove worker --device cuda --home "${TMPDIR:-/tmp}/kernelgrove-$SLURM_JOB_ID"
