#!/usr/bin/env bash
# Runs one campaign as a Slurm job array, and merges its parts when they have ended.
#
#   campaign.sh PARTS FOLDER MODEL --seed S --runs N [other options of fuzz]
#
# The nodes need splitvote on PATH, and FOLDER on a file system that they share. The result is
# FOLDER/result.txt and result.json, with a failure's script and page beside them. Slurm takes the
# account, the partition and the time limit from SBATCH_ACCOUNT, SBATCH_PARTITION and SBATCH_TIMELIMIT.
# CPUS is the cores for each part, 1 by default.
set -euo pipefail

# Slurm runs a copy of this script for each job, with the job's role first.
case ${1-} in
--part)
  part=$SLURM_ARRAY_TASK_ID parts=$2 folder=$3
  shift 3
  status=0
  splitvote fuzz "$@" --part "$part/$parts" --threads "${SLURM_CPUS_PER_TASK:-1}" --json \
    >"$folder/draft-$part" || status=$?
  # A violation or a limit is a result too. A part that was killed leaves none, and merge names it.
  [[ $status == [013] ]] || exit "$status"
  mv "$folder/draft-$part" "$folder/part-$part.json"
  ;;
--merge)
  cd "$2"
  splitvote merge part-*.json --json >result.json || true
  splitvote merge part-*.json --save failure.txt --report result.html >result.txt 2>&1
  ;;
*)
  if (($# < 3)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 PARTS FOLDER MODEL --seed S --runs N [other options of fuzz]" >&2
    exit 2
  fi
  parts=$1
  mkdir -- "$2"
  folder=$(realpath -- "$2")
  shift 2
  logs=${folder//%/%%}
  array=$(sbatch --parsable --job-name splitvote --array "1-$parts" --cpus-per-task "${CPUS:-1}" \
    --output "$logs/part-%a.log" "$0" --part "$parts" "$folder" "$@")
  merge=$(sbatch --parsable --job-name splitvote-merge --dependency "afterany:${array%%;*}" \
    --output "$logs/merge.log" "$0" --merge "$folder")
  echo "Job ${array%%;*} runs the parts, and job ${merge%%;*} then writes $folder/result.txt."
  ;;
esac
