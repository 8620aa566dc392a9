#!/usr/bin/env bash
# Submit with `sbatch examples/distributed_ctr.sbatch`, from a checkout that all nodes see.
# If the job is requeued, it goes on from its last checkpoint.
#SBATCH --job-name=distributed_ctr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --requeue

# For GPUs, ask for as many on each node as it has tasks, and add --device cuda.
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  .venv/bin/python examples/distributed_ctr.py --checkpoints "checkpoints-$SLURM_JOB_ID"
