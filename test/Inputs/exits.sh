# Usage: exits.sh STATUS COMMAND... Runs the command and checks its exit status.
expected=$1
shift
"$@"
actual=$?
[ "$actual" = "$expected" ] || { echo "exit status $actual, not $expected" >&2; exit 1; }
