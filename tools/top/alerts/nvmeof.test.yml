# SPDX-License-Identifier: GPL-2.0
# For "promtool test rules". Each alert is silent, fires and ends, beside a case that never fires.
# A series has a value for each minute.
rule_files: [nvmeof.rules.yml]
evaluation_interval: 1m
tests:
  - name: a fence of the usual length is no stall
    input_series:
      - series: 'nvmeof_disk_waiting_oldest_seconds{disk="nvme0n1",wwid="uuid.1",reason="ana"}'
        values: 0 5 65 0
      - series: 'nvmeof_disk_waiting_oldest_seconds{disk="nvme0n2",wwid="uuid.2",reason="fence"}'
        values: 0 0 16 0
    alert_rule_test:
      - {alertname: NvmeofIoStalled, eval_time: 1m}
      - alertname: NvmeofIoStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, disk: nvme0n1, wwid: uuid.1, reason: ana}
            exp_annotations:
              summary: 'I/O on nvme0n1 (uuid.1) is stalled: ana'
              description: 'Run: nvmeof-top why nvme0n1'
      - {alertname: NvmeofIoStalled, eval_time: 3m}

  - name: a moment without a path is no outage
    input_series:
      - series: 'nvmeof_disk_usable_paths{disk="nvme0n1",wwid="uuid.1"}'
        values: 2 0 0 1
      - series: 'nvmeof_disk_usable_paths{disk="nvme0n2",wwid="uuid.2"}'
        values: 1 1 0 1
    alert_rule_test:
      - {alertname: NvmeofNoUsablePath, eval_time: 1m}
      - alertname: NvmeofNoUsablePath
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, disk: nvme0n1, wwid: uuid.1}
            exp_annotations:
              summary: 'nvme0n1 (uuid.1) has no usable path'
              description: 'Run: nvmeof-top why nvme0n1'
      - {alertname: NvmeofNoUsablePath, eval_time: 3m}

  - name: old errors do not count
    input_series:
      - series: 'nvmeof_path_errors_total{controller="nvme0",path="nvme0c0n1",wwid="uuid.1"}'
        values: 0 0 1x20
      - series: 'nvmeof_path_errors_total{controller="nvme1",path="nvme0c1n1",wwid="uuid.1"}'
        values: 7x22
    alert_rule_test:
      - {alertname: NvmeofIoFailed, eval_time: 1m}
      - alertname: NvmeofIoFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, controller: nvme0, path: nvme0c0n1, wwid: uuid.1}
            exp_annotations:
              summary: 'I/O has failed on nvme0c0n1 (uuid.1)'
              description: 'Run: nvmeof-top history nvme0c0n1'
      - {alertname: NvmeofIoFailed, eval_time: 15m}

  - name: one slow I/O among millions counts
    input_series:
      - series: 'nvmeof_disk_latency_seconds_count{disk="nvme0n1",wwid="uuid.1"}'
        values: 0 1000000 2000001+1000000x20
      - series: 'nvmeof_disk_latency_seconds_bucket{disk="nvme0n1",wwid="uuid.1",le="4.294967296"}'
        values: 0+1000000x22
      - series: 'nvmeof_disk_latency_seconds_count{disk="nvme0n2",wwid="uuid.2"}'
        values: 9+1000000x22
      - series: 'nvmeof_disk_latency_seconds_bucket{disk="nvme0n2",wwid="uuid.2",le="4.294967296"}'
        values: 4+1000000x22
    alert_rule_test:
      - {alertname: NvmeofIoWasSlow, eval_time: 1m}
      - alertname: NvmeofIoWasSlow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, disk: nvme0n1, wwid: uuid.1}
            exp_annotations:
              summary: 'I/O on nvme0n1 (uuid.1) has taken more than 4.3 s'
              description: 'Run: nvmeof-top history nvme0n1'
      - {alertname: NvmeofIoWasSlow, eval_time: 15m}

  - name: a quick reconnect is no outage
    input_series:
      - series: 'nvmeof_controller_state{controller="nvme0",state="live"}'
        values: 1 0 0 0 1
      - series: 'nvmeof_controller_state{controller="nvme1",state="live"}'
        values: 1 0 1 0 1
      - series: 'nvmeof_controller_state{controller="nvme1",state="dead"}'
        values: 0x4
    alert_rule_test:
      - {alertname: NvmeofControllerDown, eval_time: 2m}
      - alertname: NvmeofControllerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, controller: nvme0, state: live}
            exp_annotations:
              summary: 'nvme0 is not connected'
              description: 'Run: nvmeof-top history nvme0'
      - {alertname: NvmeofControllerDown, eval_time: 4m}

  - name: four losses in half an hour count, and three do not
    input_series:
      - series: 'nvmeof_controller_resets_total{controller="nvme0"}'
        values: 0x30 1 2 3 4x40
      - series: 'nvmeof_controller_resets_total{controller="nvme1"}'
        values: 0x30 1 2 3x40
    alert_rule_test:
      - {alertname: NvmeofControllerFlapping, eval_time: 30m}
      - alertname: NvmeofControllerFlapping
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, controller: nvme0}
            exp_annotations:
              summary: 'nvme0 keeps losing its connection'
              description: 'Run: nvmeof-top check nvme0'
      - {alertname: NvmeofControllerFlapping, eval_time: 70m}

  - name: one ailment may follow another, and a standby has none
    input_series:
      - series: 'nvmeof_path_state{controller="nvme0",path="nvme0c0n1",wwid="uuid.1",state="silent"}'
        values: 1 1 1 0 0 0 0
      - series: 'nvmeof_path_state{controller="nvme0",path="nvme0c0n1",wwid="uuid.1",state="demoted"}'
        values: 0 0 0 1 1 1 0
      - series: 'nvmeof_path_state{controller="nvme1",path="nvme0c1n1",wwid="uuid.1",state="inaccessible"}'
        values: 1x6
    alert_rule_test:
      - {alertname: NvmeofPathUnwell, eval_time: 4m}
      - alertname: NvmeofPathUnwell
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, controller: nvme0, path: nvme0c0n1, wwid: uuid.1}
            exp_annotations:
              summary: 'nvme0c0n1 (uuid.1) is connected, but not fit for I/O'
              description: 'Run: nvmeof-top why nvme0c0n1'
      - {alertname: NvmeofPathUnwell, eval_time: 6m}

  - name: the second path has time to connect
    input_series:
      - series: 'nvmeof_disk_paths{disk="nvme0n1",wwid="uuid.1"}'
        values: 1x10 2
      - series: 'nvmeof_disk_paths{disk="nvme0n2",wwid="uuid.2"}'
        values: 1 2x10
    alert_rule_test:
      - {alertname: NvmeofSinglePath, eval_time: 9m}
      - alertname: NvmeofSinglePath
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, disk: nvme0n1, wwid: uuid.1}
            exp_annotations:
              summary: 'nvme0n1 (uuid.1) has only one path'
              description: 'Connect to a second address of the target.'
      - {alertname: NvmeofSinglePath, eval_time: 11m}

  - name: maintenance may take some hours
    input_series:
      - series: 'nvmeof_path_state{controller="nvme0",path="nvme0c0n1",wwid="uuid.1",state="drained"}'
        values: 1x240 0
      - series: 'nvmeof_path_state{controller="nvme1",path="nvme0c1n1",wwid="uuid.1",state="drained"}'
        values: 0x241
    alert_rule_test:
      - {alertname: NvmeofPathLeftDrained, eval_time: 239m}
      - alertname: NvmeofPathLeftDrained
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, controller: nvme0, path: nvme0c0n1, wwid: uuid.1, state: drained}
            exp_annotations:
              summary: 'nvme0c0n1 (uuid.1) has been drained for 4 hours'
              description: 'Run: nvmeof-top check nvme0c0n1'
      - {alertname: NvmeofPathLeftDrained, eval_time: 241m}

  - name: the timer that auto gives is enough
    input_series:
      - series: 'nvmeof_controller_fence_seconds{controller="nvme0"}'
        values: 0.005x5 11
      - series: 'nvmeof_controller_fence_needed_seconds{controller="nvme0"}'
        values: 11x6
      - series: 'nvmeof_controller_fence_seconds{controller="nvme1"}'
        values: 16x6
      - series: 'nvmeof_controller_fence_needed_seconds{controller="nvme1"}'
        values: 16x6
    alert_rule_test:
      - {alertname: NvmeofFenceTooShort, eval_time: 4m}
      - alertname: NvmeofFenceTooShort
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, controller: nvme0}
            exp_annotations:
              summary: 'The fence of nvme0 is off, or shorter than the target needs'
              description: 'Run: nvmeof-top check nvme0'
      - {alertname: NvmeofFenceTooShort, eval_time: 6m}
