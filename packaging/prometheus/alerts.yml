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

      - alert: KvmscopeWorkerDown
        expr: kvmscope_worker_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The {{ $labels.worker }} worker on {{ $labels.instance }} does not run.
          description: The metrics go on without it. See `journalctl -u kvmscope` there.

      - alert: KvmscopeLosesDumps
        expr: increase(kvmscope_lost_dumps_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            The flight recorder on {{ $labels.instance }} could not write a dump.
          description: Its disk may be full. See `journalctl -u kvmscope` there.

      - alert: VmStalled
        expr: kvmscope_longest_stall_seconds > 1
        labels:
          severity: warning
        annotations:
          summary: >-
            A vCPU of {{ $labels.vm }} stalled for {{ $value | humanizeDuration }}.
          description: If the flight recorder runs there, `kvmscope why -i DUMP` names the cause.

      - alert: VmWaitsForDisk
        expr: rate(kvmscope_cause_seconds_total{cause="disk"}[5m]) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.vm }} waits for a disk {{ $value | humanizePercentage }} of the time.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` names the disk."

      - alert: VmBackendSlow
        expr: rate(kvmscope_cause_seconds_total{cause="backend"}[5m]) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            A device thread of {{ $labels.vm }} is starved or saturated
            {{ $value | humanizePercentage }} of the time.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` names the thread."

      - alert: VmSwappedByHost
        expr: rate(kvmscope_cause_seconds_total{cause="host-swap"}[5m]) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.vm }} loses
            {{ $value | humanizePercentage }} of its time to the host's swap.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` names the limit that causes it."

      - alert: VmShortOfMemory
        expr: rate(kvmscope_cause_seconds_total{cause="guest-memory"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The tasks of {{ $labels.vm }} wait for memory
            {{ $value | humanizePercentage }} of the time.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` shows what its kernel does about it."

      - alert: VmSlowedByPaging
        expr: rate(kvmscope_cause_seconds_total{cause=~"first-touch|balloon"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.vm }} loses
            {{ $value | humanizePercentage }} of its time to the cause {{ $labels.cause }}.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` shows the faults and what to do."

      - alert: VmSlowedByMigration
        expr: rate(kvmscope_cause_seconds_total{cause="migration"}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            A migration costs {{ $labels.vm }} {{ $value | humanizePercentage }} of its time.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` shows whether it is throttled."

      - alert: VmPollsTooLong
        expr: rate(kvmscope_cause_seconds_total{cause="polling"}[5m]) > 0.1
        for: 10m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its time on halt polling.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` shows what that saves."

      - alert: VmPaused
        expr: rate(kvmscope_cause_seconds_total{cause="paused"}[5m]) > 0.5
        for: 10m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.vm }} is paused {{ $value | humanizePercentage }} of the time.
          description: "`kvmscope why -p {{ $labels.vm_pid }}` says where to look."
