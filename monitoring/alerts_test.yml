# promtool test rules alerts_test.yml
# In each test, node a is in trouble, and node b only looks like it.
rule_files: [alerts.yml]

tests:
  - name: a daemon that stays down, and one that restarts
    interval: 1m
    input_series:
      - series: 'up{job="epochd", instance="a"}'
        values: 1 0x10
      - series: 'up{job="epochd", instance="b"}'
        values: 1 1 1 1 1 0 0 1x5
      - series: 'up{job="other", instance="b"}'
        values: 0x11
    alert_rule_test:
      - {eval_time: 5m, alertname: EpochdDown}
      - eval_time: 6m
        alertname: EpochdDown
        exp_alerts:
          - exp_labels: {job: epochd, instance: a, severity: critical}
            exp_annotations:
              summary: "epochd on a does not answer"
              description: "Its workers cannot save. See `systemctl status epochd` there."

  - name: a catalog that stays away
    interval: 1m
    input_series:
      - series: 'epochd_healthy{instance="a"}'
        values: 1 0x10
      - series: 'epochd_healthy{instance="b"}'
        values: 1 1 1 1 1 0 0 1x5
    alert_rule_test:
      - {eval_time: 5m, alertname: EpochdUnhealthy}
      - eval_time: 6m
        alertname: EpochdUnhealthy
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "No job can start or commit on a"
              description: "`epochctl status` there says why."

  - name: an archive that stays away
    interval: 1m
    input_series:
      - series: 'epochd_archive_outage{instance="a"}'
        values: 0 1x10
      - series: 'epochd_healthy{instance="a"}'
        values: 1 0x10
      - series: 'epochd_archive_outage{instance="b"}'
        values: 0 0 0 0 0 1 1 0x5
    alert_rule_test:
      - {eval_time: 5m, alertname: EpochdArchiveOutage}
      - {eval_time: 6m, alertname: EpochdUnhealthy}
      - eval_time: 6m
        alertname: EpochdArchiveOutage
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "a cannot use the archive"
              description: "What it holds is not archived. `epochctl status` there says why."

  - name: an archive that stays behind, and one that is behind only during each upload
    interval: 1m
    input_series:
      - series: 'epochd_archive_lag_seconds{instance="a"}'
        values: 3660+60x20
      - series: 'epochd_archive_lag_seconds{instance="b"}'
        values: 7200+60x10 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: EpochdArchiveLags}
      - eval_time: 15m
        alertname: EpochdArchiveLags
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "The archive is 1h 16m 0s behind a job that a keeps"
              description: "The loss of its nodes would cost that work. `epochctl ls JOB` shows what is archived."

  - name: a node that is avoided
    interval: 1m
    input_series:
      - series: 'epochd_slow_nodes{instance="a"}'
        values: 0 1x10
    alert_rule_test:
      - {eval_time: 5m, alertname: EpochdNodeIsAvoided}
      - eval_time: 6m
        alertname: EpochdNodeIsAvoided
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "A node is too slow to take copies from a"
              description: "`epochctl nodes` there names it. Check its disk."

  - name: a job that stops saving, until it saves again
    interval: 1m
    input_series:
      - series: 'epochd_longest_unsaved_seconds{instance="a"}'
        values: 0+60x70 0
      - series: 'epochd_longest_unsaved_seconds{instance="b"}'
        values: 0+60x62 0+60x10
    alert_rule_test:
      - {eval_time: 65m, alertname: EpochdBackupIsStale}
      - eval_time: 66m
        alertname: EpochdBackupIsStale
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "A job on a has run for 1h 6m 0s without a checkpoint"
              description: "A failure would lose that work. `epochctl jobs` names the job."
      - {eval_time: 71m, alertname: EpochdBackupIsStale}

  - name: copies that are not remade, and some that are
    interval: 1m
    input_series:
      - series: 'epochd_jobs_short_of_copies{instance="a"}'
        values: 0 2x20
      - series: 'epochd_jobs_short_of_copies{instance="b"}'
        values: 0 3x10 0x10
    alert_rule_test:
      - {eval_time: 15m, alertname: EpochdTooFewCopies}
      - eval_time: 16m
        alertname: EpochdTooFewCopies
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "2 of the jobs that a keeps lack copies of their newest checkpoint"
              description: "One more failure could lose it. See `epochctl nodes` and `epochctl jobs`."

  - name: a job that trains on while its saves fail
    interval: 1m
    input_series:
      - series: 'epochd_jobs_failing_to_save{instance="a"}'
        values: 0 1x15
      - series: 'epochd_jobs_failing_to_save{instance="b"}'
        values: 0 1x5 0x10
    alert_rule_test:
      - {eval_time: 10m, alertname: EpochdSavesAreFailing}
      - eval_time: 11m
        alertname: EpochdSavesAreFailing
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "Saves keep failing on a"
              description: "`journalctl -u epochd -p warning` there names the jobs and the causes."

  - name: a job that dies of each failed save, and one that is preempted
    interval: 1m
    input_series:
      - series: 'epochd_failed_saves_total{instance="a", error="NoSpace"}'
        values: 0x40 1x3 2x30
      - series: 'epochd_failed_saves_total{instance="a", error="Unavailable"}'
        values: 0x49 1x60
      - series: 'epochd_failed_saves_total{instance="b", error="NoSpace"}'
        values: 0x40 1x3 2x30
      - series: 'epochd_failed_saves_total{instance="b", error="PeerLost"}'
        values: 0+1x80
    alert_rule_test:
      - {eval_time: 59m, alertname: EpochdSavesAreFailing}
      - eval_time: 60m
        alertname: EpochdSavesAreFailing
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "Saves keep failing on a"
              description: "`journalctl -u epochd -p warning` there names the jobs and the causes."
      - {eval_time: 80m, alertname: EpochdSavesAreFailing}

  - name: a disk that nears its reserve, and one that is not measured yet
    interval: 1m
    input_series:
      - series: 'epochd_disk_size_bytes{instance="a"}'
        values: 1000x20
      - series: 'epochd_disk_reserve_bytes{instance="a"}'
        values: 50x20
      - series: 'epochd_disk_free_bytes{instance="a"}'
        values: 151x4 149x15
      - series: 'epochd_disk_size_bytes{instance="b"}'
        values: 0x20
      - series: 'epochd_disk_reserve_bytes{instance="b"}'
        values: 50x20
      - series: 'epochd_disk_free_bytes{instance="b"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: EpochdDiskIsLow}
      - eval_time: 15m
        alertname: EpochdDiskIsLow
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "Less than a tenth of the disk of a is left for saves"
              description: "`epochctl jobs` shows what fills it."

  - name: stalled ranks
    interval: 1m
    input_series:
      - series: 'epochd_stalled_ranks{instance="a"}'
        values: 0 4x10
      - series: 'epochd_stalled_ranks{instance="b"}'
        values: 0 1 1 0x8
    alert_rule_test:
      - {eval_time: 5m, alertname: EpochdRanksAreStalled}
      - eval_time: 6m
        alertname: EpochdRanksAreStalled
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "4 of the ranks that a coordinates make no progress"
              description: "They are alive, and may hang in a collective. `epochctl jobs` names the job."

  - name: new damage, and a counter that a restart resets
    interval: 1m
    input_series:
      - series: 'epochd_damaged_parts_total{instance="a"}'
        values: 0x4 1x400
      - series: 'epochd_damaged_parts_total{instance="b"}'
        values: 7x3 0x400
    alert_rule_test:
      - {eval_time: 4m, alertname: EpochdFoundDamage}
      - eval_time: 5m
        alertname: EpochdFoundDamage
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "A checkpoint was damaged on the disk of a"
              description: "It is replaced if another copy is sound. Check the disk, and run `epochctl verify`."
      - {eval_time: 370m, alertname: EpochdFoundDamage}

  - name: a bad file that is left, and one that is mended
    interval: 1m
    input_series:
      - series: 'epochd_config_last_reload_successful{instance="a"}'
        values: 1 0x15
      - series: 'epochd_config_last_reload_successful{instance="b"}'
        values: 1 0 0 1x13
    alert_rule_test:
      - {eval_time: 10m, alertname: EpochdReloadFailed}
      - eval_time: 11m
        alertname: EpochdReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "epochd on a has a bad configuration file"
              description: "It runs on the old settings, and would not start again. Its log names the line."

  - name: a job that keeps failing, and one that soon saves
    interval: 30s
    input_series:
      - series: 'epochd_jobs_in_crash_loop{instance="a"}'
        values: 0 1x10
      - series: 'epochd_jobs_in_crash_loop{instance="b"}'
        values: 0 0 1 0x8
    alert_rule_test:
      - {eval_time: 1m, alertname: EpochdCrashLoop}
      - eval_time: 2m
        alertname: EpochdCrashLoop
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: "1 of the jobs that a keeps fail again and again with no progress"
              description: "`epochctl jobs` names them, and `epochctl report JOB` gives the causes."
