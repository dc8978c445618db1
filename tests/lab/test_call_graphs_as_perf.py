import re

from support.tool import as_json

ROW = re.compile(r"^ +([\d.]+)% +[\d.]+% +(\d+) +(\S+) +\[[k.]\] (\S+) *$", re.M)


def test_a_host_profile_has_the_top_symbols_and_counts_of_perf(lab):
    ours, theirs = lab.run("""
        kvmscope --host --no-guest record -g -F 500 -o profile \\
            sh -c 'for load in burn urandom; do timeout 1 /build/lab/guestload $load; done; true'
        options='-i profile --stdio -n --sort dso,sym -g none'
        kvmscope --host report $options
        echo ---
        perf report $options""").stdout.split("\n---\n")
    ours, theirs = ({(dso, symbol): (int(samples), children)
                     for children, samples, dso, symbol in ROW.findall(text)}
                    for text in (ours, theirs))
    top = sorted(theirs, key=theirs.get, reverse=True)[:4]
    for function in [*top, ("guestload", "burn_three_quarters"), ("[kernel.kallsyms]", "vfs_read")]:
        assert ours[function] == theirs[function], function

    rows = as_json("report", "--host", "-i", lab / "profile", "-s", "sym", "-g", "folded,0,callee",
                   "-S", "vfs_read")["events"][0]["rows"]
    assert rows[0]["call_graph"][0]["next"][0]["name"] == "ksys_read"
