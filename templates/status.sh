# shellcheck shell=bash
# Reports progress in the one file that labform reads through the guest agent. Its first line is `running ID STAGE`,
# `failed ID STAGE` or `done ID`, and the end of the log follows.

# report_to STATUS_FILE LOG_FILE ID. From here on all output goes to the log, and the script's exit is its verdict.
report_to() {
  declare -gr status_file=$1 log_file=$2 status_id=$3
  declare -gi refresher=0
  declare -g current_stage=starting
  mkdir -p "$(dirname "$status_file")"
  : >"$log_file"
  exec </dev/null >>"$log_file" 2>&1
  trap 'report_exit $?' EXIT
  # A shutdown is no verdict.
  trap 'trap - EXIT; exit 143' TERM
}

stage() {
  stop_refreshing
  current_stage=$1
  echo "== $1"
  write_status "running $status_id $1"
  while sleep 2; do write_status "running $status_id $1" || true; done &
  refresher=$!
}

# Runs a command until it succeeds, with pauses of a minute in all.
retry() {
  local -i pause
  for pause in 2 4 8 16 30; do
    "$@" && return
    echo "Trying again in $pause s."
    sleep "$pause"
  done
  "$@"
}

fail() {
  echo "$1"
  exit 1
}

write_status() {
  local -r new="$status_file.$BASHPID"
  { echo "$1" && tail --bytes=16384 "$log_file" | tail --lines=40; } >"$new" && mv --force "$new" "$status_file"
}

# A `mv` that the loop has begun must not replace a later status, so its file goes too.
stop_refreshing() {
  if ((refresher)); then
    { kill -KILL "$refresher" && wait "$refresher"; } 2>/dev/null || true
    rm -f "$status_file.$refresher"
    refresher=0
  fi
}

report_exit() {
  stop_refreshing
  if (($1 == 0)); then
    sync
    write_status "done $status_id"
    sync
  else
    write_status "failed $status_id $current_stage"
    # Without a guest agent, only the console can tell.
    timeout 5 tee /dev/tty1 /dev/console <"$status_file" >/dev/null 2>&1 || true
  fi
}
