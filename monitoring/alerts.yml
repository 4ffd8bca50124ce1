# Prometheus alert rules for epochd. They need no metrics-labels. EpochdDown expects the scrape job
# to be named epochd. Set the hour of EpochdBackupIsStale to what your jobs can afford to lose.
groups:
  - name: epochd
    rules:
      - alert: EpochdDown
        expr: up{job="epochd"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "epochd on {{ $labels.instance }} does not answer"
          description: "Its workers cannot save. See `systemctl status epochd` there."

      - alert: EpochdUnhealthy
        expr: epochd_healthy == 0 unless epochd_archive_outage == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No job can start or commit on {{ $labels.instance }}"
          description: "`epochctl status` there says why."

      - alert: EpochdArchiveOutage
        expr: epochd_archive_outage == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use the archive"
          description: "What it holds is not archived. `epochctl status` there says why."

      - alert: EpochdArchiveLags
        expr: epochd_archive_lag_seconds > 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The archive is {{ $value | humanizeDuration }} behind a job that {{ $labels.instance }} keeps"
          description: "The loss of its nodes would cost that work. `epochctl ls JOB` shows what is archived."

      - alert: EpochdNodeIsAvoided
        expr: epochd_slow_nodes > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A node is too slow to take copies from {{ $labels.instance }}"
          description: "`epochctl nodes` there names it. Check its disk."

      - alert: EpochdBackupIsStale
        expr: epochd_longest_unsaved_seconds > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A job on {{ $labels.instance }} has run for {{ $value | humanizeDuration }} without a checkpoint"
          description: "A failure would lose that work. `epochctl jobs` names the job."

      - alert: EpochdCrashLoop
        expr: epochd_jobs_in_crash_loop > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} of the jobs that {{ $labels.instance }} keeps fail again and again with no progress"
          description: "`epochctl jobs` names them, and `epochctl report JOB` gives the causes."

      # Longer than repair-after and a large copy, so that what mends itself is not reported.
      - alert: EpochdTooFewCopies
        expr: epochd_jobs_short_of_copies > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} of the jobs that {{ $labels.instance }} keeps lack copies of their newest checkpoint"
          description: "One more failure could lose it. See `epochctl nodes` and `epochctl jobs`."

      # The first term finds a job that trains on, and the second one that dies of each failure.
      # The errors left out are what any restart of a job causes.
      - alert: EpochdSavesAreFailing
        expr: >
          epochd_jobs_failing_to_save > 0
          or
          sum without (error) (
            increase(epochd_failed_saves_total{error!~"PeerLost|Fenced|Interrupted"}[30m])
          ) > 2.5
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Saves keep failing on {{ $labels.instance }}"
          description: "`journalctl -u epochd -p warning` there names the jobs and the causes."

      # Saves are refused once the reserve is all that is free.
      - alert: EpochdDiskIsLow
        expr: (epochd_disk_free_bytes - epochd_disk_reserve_bytes) / (epochd_disk_size_bytes > 0) < 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Less than a tenth of the disk of {{ $labels.instance }} is left for saves"
          description: "`epochctl jobs` shows what fills it."

      - alert: EpochdRanksAreStalled
        expr: epochd_stalled_ranks > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} of the ranks that {{ $labels.instance }} coordinates make no progress"
          description: "They are alive, and may hang in a collective. `epochctl jobs` names the job."

      - alert: EpochdFoundDamage
        expr: increase(epochd_damaged_parts_total[6h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A checkpoint was damaged on the disk of {{ $labels.instance }}"
          description: "It is replaced if another copy is sound. Check the disk, and run `epochctl verify`."

      - alert: EpochdReloadFailed
        expr: epochd_config_last_reload_successful == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "epochd on {{ $labels.instance }} has a bad configuration file"
          description: "It runs on the old settings, and would not start again. Its log names the line."
