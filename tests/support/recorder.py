"""Shell functions for lab tests of the recorder."""

# `soon COMMAND` repeats it until it succeeds, for a bounded time.
# `start LOG ARGUMENT...` runs kvmscope in the background, as $recorder, until it records.
# `state` prints what it may not leave behind; bpf_prog_ names stand for the loaded programs.
HELPERS = """
    soon() { for _ in {1..300}; do "$@" && return; sleep 0.2; done; false; }
    start() {
        trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
        kvmscope "${@:2}" 2>"$1" & recorder=$!
        soon grep -qs Ctrl-C "$1"
    }
    state() {
        cat /proc/mounts
        grep -o 'bpf_prog_[0-9a-f]\\{16\\}' /proc/kallsyms || true
        (cd /proc/1/root/sys/kernel/tracing; grep -H '' events/enable current_tracer kprobe_events
         ls instances)
    }
    # The kernel frees a program a little after its last descriptor.
    state_returns() {
        for _ in {1..20}; do state >after; grep -qvxFf before after || return 0; sleep 0.5; done
        diff before after
    }
    export -f soon start state state_returns
"""
