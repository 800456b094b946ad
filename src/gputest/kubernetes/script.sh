# Runs samples one after the other. The lines that begin with the mark are for cudaimg, which reads the log.
mark=$1 seconds=$2
[ -e /dev/nvidiactl ] || [ -e /dev/dxg ] || echo "$mark no device"

# preload NAME OCTAL_ESCAPES
preload() {
  printf "$2" >"/tmp/$1" || exit
  export LD_PRELOAD="/tmp/$1${LD_PRELOAD:+:$LD_PRELOAD}"
}

# sample NUMBER FOLDER PROGRAM ARGUMENT...
sample() {
  number=$1 folder=$2
  shift 2
  echo "$mark begin"
  {
    read -r began _ </proc/uptime
    { cd "$folder" && exec timeout -k 5 "$seconds" "$@"; } </dev/null 2>&1 &
    wait $!
    status=$?
    # A leftover process would keep the pipe open. `timeout` leads a process group.
    kill -KILL -$! 2>/dev/null
    read -r ended _ </proc/uptime
    printf '\n%s\n' "$mark end $number $status $began $ended"
  # A kubelet hands out only the last 10 MiB of a log.
  } | tail -c 200000 | tail -n 2000
}
