"""What tests/cli/test_output_files.py cannot try: VMs, a full disk, and other users' folders."""
from support.tool import as_json

# The shared folder is 9p, which has no nameless files. The host's /tmp has them.
HELPERS = r"""
    printf '%s\n' 'ffffffff81000000 T _text' 'ffffffff82000000 T _etext' >/tmp/kallsyms.$$
    plain="--kallsyms /tmp/kallsyms.$$ --no-guest-memory"
    state() { stat -c '%n %i %s %a %u %Y' ./*; cat ./* | md5sum; }
    fails() { "$@" && exit 9 || test $? = 1; }
"""


def test_failed_recordings_replace_nothing(lab):
    said = lab.run(HELPERS + """
        echo earlier >perf.data.guest
        kvmscope stat record $plain tinyvm --count 50
        before=$(state)
        fails kvmscope record $plain --vm typo sleep 0.2
        fails kvmscope record $plain --vm db slep 1
        kvmscope stat record $plain true
        fails kvmscope vcpu record $plain true
        fails kvmscope kmem record $plain -o perf.data.guest slep
        test "$(state)" = "$before" """).stderr
    for cause in ("no VM named 'typo' ran", "cannot run slep", "no sample was recorded"):
        assert cause in said
    assert (lab / "perf.data.guest.old").read_text() == "earlier\n"
    assert as_json("stat", "report", "-i", lab / "perf.data.guest")["count"] >= 50


def test_a_full_disk_a_signal_and_other_users_folders(lab):
    said = lab.run(HELPERS + """
        kvmscope stat record $plain -o x.data tinyvm --count 3000
        input=$PWD/x.data

        mkdir signal; (cd signal; echo earlier >out; before=$(state); mkfifo /tmp/in.$$
        kvmscope export -i /tmp/in.$$ --format trace -o out & export=$!
        exec 3>/tmp/in.$$; kvmscope inject -i $input >&3
        until compgen -G 'kvmscope-*' >/dev/null; do kill -0 $export; sleep 0.1; done
        kill $export; wait $export || test $? = 143
        rm /tmp/in.$$; test "$(state)" = "$before")

        disk=$(mktemp -d); mount -t tmpfs -o size=192k,mode=1777 none $disk; cd $disk
        trap 'cd /; umount $disk; rmdir $disk' EXIT
        echo earlier >out; echo older >out.old; chown 65534 out; before=$(state)
        fails kvmscope export -i $input --format trace -o out
        fails kvmscope inject -i $input -o out
        fails setpriv --reuid 65533 kvmscope export -i - -o out --format html <$input
        test "$(state)" = "$before"

        echo precious >target; rm out.old; ln -s target out.old
        kvmscope export -i $input --format folded -e kvm:kvm_exit -o out
        test "$(cat target) $(cat out.old) $(stat -c '%u %a' out)" = 'precious earlier 0 600'

        mount -o remount,ro $disk
        fails kvmscope export -i $input -o page.html""").stderr
    assert said.count("No space left") == 2 and "Read-only file system" in said
    assert "cannot replace out: Operation not permitted" in said
