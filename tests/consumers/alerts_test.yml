# For `promtool test rules`. In each group one series must fire, and the others must not.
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
