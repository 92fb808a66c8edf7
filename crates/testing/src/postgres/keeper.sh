# Runs the commands that come in on stdin, and answers each with its exit status. When stdin closes, as it does
# however the test process ends, it stops the server and removes the folder.
bin=$1 folder=$2 template=$3
trap : HUP INT TERM PIPE

stop() { "$bin/pg_ctl" stop --wait --pgdata "$folder/data" --mode "$1" --timeout "$2"; }

while read -r action port; do
  case $action in
    init)
      "$bin/initdb" --pgdata "$folder/data" --username postgres --pwfile "$folder/password" --auth scram-sha-256 \
        --encoding UTF8 --locale C --no-sync --wal-segsize 1
      ;;
    copy) cp -Rp "$template/data" "$folder/data" ;;
    backup)
      "$bin/pg_basebackup" --pgdata "$folder/data" --write-recovery-conf --checkpoint fast --no-sync \
        --dbname "host=$template port=$port user=postgres dbname=postgres application_name=standby"
      ;;
    promote) "$bin/pg_ctl" promote --wait --pgdata "$folder/data" ;;
    start) "$bin/pg_ctl" start --wait --pgdata "$folder/data" --log "$folder/log" ;;
    reload) "$bin/pg_ctl" reload --pgdata "$folder/data" ;;
    # A fast shutdown waits for replication clients to acknowledge the whole log.
    stop) stop fast 5 || stop immediate 60 || test ! -e "$folder/data/postmaster.pid" ;;
  esac </dev/null >>"$folder/log" 2>&1
  echo $?
done

stop immediate 60 >/dev/null 2>&1
rm -rf "$folder"
