"""The lab's host itself."""


def test_it_survives_patching_the_code_that_its_other_cpus_run(lab):
    """Each turn rewrites the scheduler in dozens of places; see lab/kvmlab/text_poke.py."""
    lab.run("""
        trap 'kill $(jobs -p); echo 0 >/proc/sys/kernel/sched_schedstats' EXIT
        for cpu in 1 2; do taskset -c $cpu perf bench sched pipe -T -l 1000000000 >/dev/null & done
        taskset -pc 0 $$
        while ((SECONDS < 8)); do
            for state in 1 0; do echo $state >/proc/sys/kernel/sched_schedstats; done
            ((++turns))
        done
        echo $turns""")
