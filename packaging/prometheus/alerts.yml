groups:
  - name: kvmscope
    rules:
      - alert: KvmscopeDown
        expr: up{job="kvmscope"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: kvmscope on {{ $labels.instance }} does not answer.
          description: See `journalctl -u kvmscope` there.

      - alert: KvmscopeLosesEvents
        expr: rate(kvmscope_lost_events_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.collector }} collector on {{ $labels.instance }} loses events.
          description: Its figures are too low. `kvmscope doctor` tells whether BPF can be used.

      - alert: VcpuWaitsForCpu
        expr: rate(kvmscope_vcpu_seconds_total{state="steal"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            vCPU {{ $labels.vcpu }} of {{ $labels.vm }} waits for a CPU
            {{ $value | humanizePercentage }} of the time.
          description: "`kvmscope vcpu live -p {{ $labels.vm_pid }}` shows who takes it."

      - alert: VcpuThrottled
        expr: rate(kvmscope_vcpu_seconds_total{state="throttled"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            vCPU {{ $labels.vcpu }} of {{ $labels.vm }} is held back by its CPU quota
            {{ $value | humanizePercentage }} of the time.
          description: Raise cpu.max of its cgroup, or give the VM fewer vCPUs.

      - alert: VcpuBusyWithExits
        expr: sum without (state) (rate(kvmscope_vcpu_seconds_total{state=~"kvm|vmm"}[5m])) > 0.3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            vCPU {{ $labels.vcpu }} of {{ $labels.vm }} spends
            {{ $value | humanizePercentage }} of its time on exits.
          description: "`kvmscope stat live -p {{ $labels.vm_pid }}` shows their reasons."
