#!/usr/bin/env bash
# Runs one long search as a Slurm job that requeues itself until the search has a verdict.
#
#   sbatch --time 4:00:00 --cpus-per-task 16 search.sh DIRECTORY 230m MODEL [other options of check]
#
# The second argument is the search's time limit in each job, which must be less than the job's. The nodes need
# splitvote on PATH, and DIRECTORY on a file system that they share. The result is DIRECTORY/result.json, with a
# violation's script beside it. A job that is preempted or killed resumes from its last checkpoint.
#SBATCH --job-name splitvote
#SBATCH --requeue
#SBATCH --open-mode append
set -euo pipefail

if (($# < 3)); then
  echo "usage: sbatch $0 DIRECTORY TIME_LIMIT MODEL [other options of check]" >&2
  exit 2
fi
directory=$1 time_limit=$2
shift 2
mkdir -p -- "$directory"
status=0
splitvote check "$@" --checkpoint "$directory" --time-limit "$time_limit" --threads "${SLURM_CPUS_PER_TASK:-1}" \
  --save "$directory/violation.txt" --json >"$directory/result.json" || status=$?
# Another job would not help after an error, or at the memory limit.
if ((status == 3)) && grep -q '"reason":"the time limit' "$directory/result.json"; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
