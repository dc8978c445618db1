"""The vCPU budget on an arm64 host."""
from support.scenes import Play, Scene


def test_a_host_process_on_a_vcpus_cpu(lab):
    play = Play(lab, before="export CPUS=1", scenes=dict(hog=Scene("""
        taskset -c 1 sha1sum /dev/zero &
        tinyvm --exit none --count 0 --thread-names --name web & vm=$!""")))
    for view in play.views("hog"):
        web = view.vcpu("web")
        assert web["steal"] > 0.3 and web["guest"] > 0.3, view
        assert view.culprit(web) == "sha1sum"
