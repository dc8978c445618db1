# shellcheck shell=bash
# What the soak does to its host. It needs the functions of tests/support/serving.py.

REUSED_PID=20000
LAST_CPU=/sys/devices/system/cpu/cpu2/online

# watch NAME ARGUMENT...: a live view, which writes /run/NAME.json.
watch() {
	kvmscope "${@:2}" --json -d 2 >"/run/$1.json" 2>"$1.log" &
	echo $! >"$1.pid"
	await has_begun "$1"
}

# watch_screen NAME ARGUMENT...: the same on a terminal, which has no totals to keep.
watch_screen() {
	sleep infinity | TERM=xterm script -qec \
		"stty rows 40 cols 120; echo \$\$ >$1.pid; exec kvmscope ${*:2} -d 2 2>$1.log" \
		/dev/null >"/run/$1.screen" &
	await test -s "/run/$1.screen"
}

has_begun() { [[ -s /run/$1.json ]] || is_gone "$(<"$1.pid")"; }

refreshes() { wc -l </run/top.json; }
has_refreshed_since() { (($(refreshes) > $1)); }
await_refresh() { await has_refreshed_since "$(refreshes)"; }

# The kernel patches its own code when the first VM without an APIC starts, and when the last ends.
# The emulator can crash on that, so one such VM stays.
start_anchor() {
	finished_vm --name anchor --count 1
	# shellcheck disable=SC2154 # finished_vm sets it
	echo "$vm" >anchor.pid
}

# counted_vm NAME COUNT SERVER...: a VM of known exits on two vCPUs, which asks for the pid of the
# one before it. It is killed once each server has been scraped, into SERVER.metrics.
counted_vm() {
	local server
	echo $((REUSED_PID - 1)) >/proc/sys/kernel/ns_last_pid
	finished_vm --name "$1" --count "$2" --vcpus 2 --thread-names
	for server in "${@:3}"; do
		get "$server" /metrics >"$server.metrics"
	done
	kill -KILL "$vm"
	wait "$vm" 2>/dev/null || true
	echo "$vm"
}

# VMs that are gone at once, one that is killed in mid-run, and processes that are no VMs.
churn() {
	local _
	tinyvm --name killed --count 0 --exit none &
	for _ in 1 2 3; do
		tinyvm --name brief --count 20 --exit out
	done
	for _ in {1..20}; do
		/busybox/true
	done
	kill -KILL $!
	wait $! 2>/dev/null || true
}

# ask_for_dump SERVER FOLDER COPY
ask_for_dump() {
	local before
	before=$(dump_count "$1")
	kill -USR2 "$(<"$1.pid")"
	await has_dumped_since "$1" "$before"
	cp "$(printf '%s\n' "$2"/flight.* | tail -n 1)" "$3"
}

dump_count() { grep -c '; wrote ' "$1.log" || true; }
has_dumped_since() { (($(dump_count "$1") > $2)); }

flip_cpu() {
	echo $((1 - $(<$LAST_CPU))) >$LAST_CPU
}

# disturb_guest reboot|kill: prints what it did, or nothing while the guest is still booting.
disturb_guest() {
	local ready=/run/guests/linux/share/jobs/ready
	[[ -e $ready ]] || return 0
	if [[ $1 == reboot ]]; then
		guest-run linux '(sleep 1; reboot -f) &'
		rm $ready
	else
		stop-guest linux
	fi
	echo "$1"
}

# usage NAME...: prints "NAME KIB DESCRIPTORS" for each. The memory is its own, and no file's.
usage() {
	local name pid fds key value
	for name; do
		pid=$(<"$name.pid")
		! is_gone "$pid" || { echo "$name has ended: $(<"$name.log")" >&2 && return 1; }
		fds=("/proc/$pid/fd/"*)
		while read -r key value _; do
			[[ $key != RssAnon: ]] || echo "$name $value ${#fds[@]}"
		done <<<"$(<"/proc/$pid/status")"
	done
}
