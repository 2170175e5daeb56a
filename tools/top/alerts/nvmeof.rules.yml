# SPDX-License-Identifier: GPL-2.0
# Prometheus alert rules for the metrics of "nvmeof-top -o prometheus".
# They assume that the metrics are renewed and scraped at least once a minute.
groups:
  - name: nvmeof
    rules:
      # With default timers a fence lasts up to 16 s, and needs nobody's help.
      - alert: NvmeofIoStalled
        expr: nvmeof_disk_waiting_oldest_seconds > 20
        labels:
          severity: critical
        annotations:
          summary: 'I/O on {{ $labels.disk }} ({{ $labels.wwid }}) is stalled: {{ $labels.reason }}'
          description: 'Run: nvmeof-top why {{ $labels.disk }}'

      - alert: NvmeofNoUsablePath
        expr: nvmeof_disk_usable_paths == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.disk }} ({{ $labels.wwid }}) has no usable path'
          description: 'Run: nvmeof-top why {{ $labels.disk }}'

      - alert: NvmeofIoFailed
        expr: increase(nvmeof_path_errors_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: 'I/O has failed on {{ $labels.path }} ({{ $labels.wwid }})'
          description: 'Run: nvmeof-top history {{ $labels.path }}'

      # This catches a stall that began and ended between two scrapes. The subtraction comes first,
      # because increase() extrapolates two large counters differently.
      - alert: NvmeofIoWasSlow
        expr: >-
          increase((nvmeof_disk_latency_seconds_count - ignoring (le)
          nvmeof_disk_latency_seconds_bucket{le="4.294967296"})[10m:1m]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'I/O on {{ $labels.disk }} ({{ $labels.wwid }}) has taken more than 4.3 s'
          description: 'Run: nvmeof-top history {{ $labels.disk }}'

      - alert: NvmeofControllerDown
        expr: nvmeof_controller_state{state="live"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.controller }} is not connected'
          description: 'Run: nvmeof-top history {{ $labels.controller }}'

      - alert: NvmeofControllerFlapping
        expr: increase(nvmeof_controller_resets_total[30m]) > 3.5
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.controller }} keeps losing its connection'
          description: 'Run: nvmeof-top check {{ $labels.controller }}'

      - alert: NvmeofPathUnwell
        expr: >-
          sum without (state)
          (nvmeof_path_state{state=~"demoted|silent|too-small|persistent-loss|change|identifying"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.path }} ({{ $labels.wwid }}) is connected, but not fit for I/O'
          description: 'Run: nvmeof-top why {{ $labels.path }}'

      # A controller that stays down is deleted in the end, which ends NvmeofControllerDown.
      - alert: NvmeofSinglePath
        expr: nvmeof_disk_paths == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.disk }} ({{ $labels.wwid }}) has only one path'
          description: 'Connect to a second address of the target.'

      - alert: NvmeofPathLeftDrained
        expr: nvmeof_path_state{state="drained"} == 1
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.path }} ({{ $labels.wwid }}) has been drained for 4 hours'
          description: 'Run: nvmeof-top check {{ $labels.path }}'

      - alert: NvmeofFenceTooShort
        expr: nvmeof_controller_fence_seconds < nvmeof_controller_fence_needed_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The fence of {{ $labels.controller }} is off, or shorter than the target needs'
          description: 'Run: nvmeof-top check {{ $labels.controller }}'
