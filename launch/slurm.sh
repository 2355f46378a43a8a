#!/usr/bin/env bash
# From the checkout: sbatch launch/slurm.sh CONFIG [FLAGS FOR rlmf]. Submit it again to resume.
# With --nodes N, each node trains on TRAIN_GPUS, and the run folder must be on a disk that all of them see.
#SBATCH --job-name=rlmf
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=6
#SBATCH --cpus-per-task=32
#SBATCH --time=48:00:00
#SBATCH --signal=TERM@600
set -euo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR NNODES=$SLURM_NNODES
exec srun --kill-on-bad-exit launch/all.sh "$@"
