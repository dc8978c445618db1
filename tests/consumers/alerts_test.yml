# For `promtool test rules`. For each alert one series must fire, and the others must not.
rule_files:
  - ../../packaging/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="kvmscope", instance="a"}', values: 1x9 0x20 }
      - { series: 'up{job="kvmscope", instance="b"}', values: 1x17 0 0 1x10 }
      - { series: 'up{job="node", instance="c"}', values: 0x30 }
    alert_rule_test:
      - alertname: KvmscopeDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, job: kvmscope, instance: a }
            exp_annotations:
              summary: kvmscope on a does not answer.
              description: See `journalctl -u kvmscope` there.

  - interval: 1m
    input_series:
      - { series: 'kvmscope_lost_events_total{instance="a", collector="exits"}', values: 0+5x30 }
      - { series: 'kvmscope_lost_events_total{instance="a", collector="vcpu"}', values: 0x17 900x12 }
    alert_rule_test:
      - alertname: KvmscopeLosesEvents
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, collector: exits }
            exp_annotations:
              summary: The exits collector on a loses events.
              description: Its figures are too low. `kvmscope doctor` tells whether BPF can be used.

  - interval: 1m
    input_series:
      - series: kvmscope_vcpu_seconds_total{vm="web", vm_pid="7", vcpu="0", state="steal"}
        values: 0+15x30
      - series: kvmscope_vcpu_seconds_total{vm="web", vm_pid="7", vcpu="0", state="kvm"}
        values: 0+15x30
      - series: kvmscope_vcpu_seconds_total{vm="web", vm_pid="7", vcpu="1", state="steal"}
        values: 0+3x30
      - series: kvmscope_vcpu_seconds_total{vm="web", vm_pid="7", vcpu="1", state="throttled"}
        values: 0+30x30
      - series: kvmscope_vcpu_seconds_total{vm="web", vm_pid="8", vcpu="0", state="kvm"}
        values: 0+12x30
      - series: kvmscope_vcpu_seconds_total{vm="web", vm_pid="8", vcpu="0", state="vmm"}
        values: 0+12x30
    alert_rule_test:
      - alertname: VcpuWaitsForCpu
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", vcpu: "0", state: steal }
            exp_annotations:
              summary: vCPU 0 of web waits for a CPU 25% of the time.
              description: "`kvmscope vcpu live -p 7` shows who takes it."
      - alertname: VcpuThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", vcpu: "1", state: throttled }
            exp_annotations:
              summary: vCPU 1 of web is held back by its CPU quota 50% of the time.
              description: Raise cpu.max of its cgroup, or give the VM fewer vCPUs.
      - alertname: VcpuBusyWithExits
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "8", vcpu: "0" }
            exp_annotations:
              summary: vCPU 0 of web spends 40% of its time on exits.
              description: "`kvmscope stat live -p 8` shows their reasons."

  - interval: 1m
    input_series:
      - series: kvmscope_worker_up{instance="a", worker="flight"}
        values: 1x5 0x25
      - series: kvmscope_worker_up{instance="a", worker="profiler"}
        values: 1x17 0 0 1x10
      - series: kvmscope_lost_dumps_total{instance="a"}
        values: 0x15 1x15
      - series: kvmscope_lost_dumps_total{instance="b"}
        values: 3x30
      - series: kvmscope_longest_stall_seconds{vm="web", vm_pid="7"}
        values: 0x19 3 0x10
      - series: kvmscope_longest_stall_seconds{vm="db", vm_pid="8"}
        values: 0.2x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="disk"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="disk"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="backend"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="backend"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="host-swap"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="host-swap"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="guest-memory"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="guest-memory"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="balloon"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="balloon"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="migration"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="migration"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="polling"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="polling"}
        values: 0+3x30
      - series: kvmscope_cause_seconds_total{vm="web", vm_pid="7", cause="paused"}
        values: 0+45x30
      - series: kvmscope_cause_seconds_total{vm="db", vm_pid="8", cause="paused"}
        values: 0+3x30
    alert_rule_test:
      - alertname: KvmscopeWorkerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, worker: flight }
            exp_annotations:
              summary: The flight worker on a does not run.
              description: The metrics go on without it. See `journalctl -u kvmscope` there.
      - alertname: KvmscopeLosesDumps
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The flight recorder on a could not write a dump.
              description: Its disk may be full. See `journalctl -u kvmscope` there.
      - alertname: VmStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7" }
            exp_annotations:
              summary: A vCPU of web stalled for 3s.
              description: If the flight recorder runs there, `kvmscope why -i DUMP` names the cause.
      - alertname: VmWaitsForDisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", cause: disk }
            exp_annotations:
              summary: web waits for a disk 75% of the time.
              description: "`kvmscope why -p 7` names the disk."
      - alertname: VmBackendSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", cause: backend }
            exp_annotations:
              summary: A device thread of web is starved or saturated 75% of the time.
              description: "`kvmscope why -p 7` names the thread."
      - alertname: VmSwappedByHost
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", cause: host-swap }
            exp_annotations:
              summary: web loses 75% of its time to the host's swap.
              description: "`kvmscope why -p 7` names the limit that causes it."
      - alertname: VmShortOfMemory
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", cause: guest-memory }
            exp_annotations:
              summary: The tasks of web wait for memory 75% of the time.
              description: "`kvmscope why -p 7` shows what its kernel does about it."
      - alertname: VmSlowedByPaging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", cause: balloon }
            exp_annotations:
              summary: web loses 75% of its time to the cause balloon.
              description: "`kvmscope why -p 7` shows the faults and what to do."
      - alertname: VmSlowedByMigration
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, vm: web, vm_pid: "7", cause: migration }
            exp_annotations:
              summary: A migration costs web 75% of its time.
              description: "`kvmscope why -p 7` shows whether it is throttled."
      - alertname: VmPollsTooLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info, vm: web, vm_pid: "7", cause: polling }
            exp_annotations:
              summary: web spends 75% of its time on halt polling.
              description: "`kvmscope why -p 7` shows what that saves."
      - alertname: VmPaused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info, vm: web, vm_pid: "7", cause: paused }
            exp_annotations:
              summary: web is paused 75% of the time.
              description: "`kvmscope why -p 7` says where to look."
