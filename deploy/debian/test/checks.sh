# shellcheck shell=sh
# The assertions of the deployment tests. The first that fails ends the test.

fail() {
	echo "FAIL $*" >&2
	exit 1
}

# check CLAIM COMMAND... requires the command to succeed, and shows its output if it does not.
check() {
	claim=$1
	shift
	output=$("$@" 2>&1) || fail "$claim: $output"
	echo "ok   $claim"
}

# within SECONDS COMMAND... repeats the command until it succeeds.
within() (
	deadline=$(($(date +%s) + $1))
	shift
	until output=$("$@" 2>&1); do
		[ "$(date +%s)" -lt $deadline ] || { echo "timed out: $output" && exit 1; }
		sleep 1
	done
)

# exits STATUS COMMAND... requires one status, so that a missing program does not pass for a refusal.
exits() (
	want=$1 got=0
	shift
	"$@" || got=$?
	[ "$got" = "$want" ] || { echo "exit status $got, not $want" && exit 1; }
)

# prints PATTERN COMMAND... requires a matching line of output, whatever the status.
prints() (
	pattern=$1
	shift
	output=$("$@" 2>&1) || true
	echo "$output"
	echo "$output" | grep -Eq -- "$pattern"
)
