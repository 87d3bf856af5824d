# Prometheus alert rules for taskd. TaskdDown expects the scrape job to be named taskd.
groups:
  - name: taskd
    rules:
      - alert: TaskdDown
        expr: up{job="taskd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: taskd on {{ $labels.instance }} does not answer.
          description: Run `systemctl status taskd` there. If it runs, check the scrape's token.

      - alert: TaskdStoreUnwritable
        expr: taskd_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: taskd on {{ $labels.instance }} cannot write its store, so it accepts no durable task.
          description: /actuator/health/store gives the cause. taskd recovers by itself once that is gone.

      - alert: TaskdNearPendingLimit
        expr: sum without (state) (taskd_tasks_unfinished) > 0.8 * taskd_tasks_unfinished_max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Unfinished tasks on {{ $labels.instance }} are above 80% of taskd.limits.pending.
          description: At the limit, submissions get 429. Find the executor that is behind in /actuator/executors.

      - alert: TaskdRejectingTasks
        # Under the policies defer and caller-runs this counts tasks that still run.
        expr: rate(executor_rejected_tasks_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Executor {{ $labels.name }} on {{ $labels.instance }} keeps overflowing.
          description: /actuator/executors/{{ $labels.name }} advises which keys to change.

      - alert: TaskdQueueWaitIsLong
        expr: executor_queue_wait_seconds > 300 and executor_paused == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait {{ $value | humanizeDuration }} for executor {{ $labels.name }} on {{ $labels.instance }}.
          description: /actuator/threaddump shows what its threads are doing.

      - alert: TaskdExecutorLeftPaused
        expr: executor_paused == 1 and executor_queued_tasks > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Executor {{ $labels.name }} on {{ $labels.instance }} is paused while tasks wait.
          description: Run `taskd resume {{ $labels.name }}`.

      - alert: TaskdTasksFailing
        expr: |
          sum without (outcome) (rate(taskd_tasks_total{outcome=~"FAILED|TIMED_OUT"}[15m]))
            > 0.1 * sum without (outcome) (rate(taskd_tasks_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the tasks of type {{ $labels.type }} fail on {{ $labels.instance }}.
          description: /tasks?type={{ $labels.type }}&state=FAILED lists them with their errors.

      - alert: TaskdScheduleFailing
        expr: taskd_schedule_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last run of schedule {{ $labels.type }} on {{ $labels.instance }} did not succeed.
          description: /actuator/scheduledtasks gives the task and its error.

      - alert: TaskdPluginFailed
        expr: taskd_plugin_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Plugin {{ $labels.plugin }} on {{ $labels.instance }} cannot be loaded.
          description: /actuator/plugins gives the cause.

      - alert: TaskdHostsRestarting
        expr: increase(taskd_host_restarts_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: Hosts of plugin {{ $labels.plugin }} on {{ $labels.instance }} keep being replaced.
          description: Its handlers crash, ignore requests to stop or pass max-memory. The log says which.

      - alert: TaskdReloadRefused
        expr: taskd_config_refused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The configuration on {{ $labels.instance }} has errors, so taskd would not start again.
          description: Run `taskd check` there. The old settings are still in force.

      - alert: TaskdNodeSilent
        expr: max without (instance) (taskd_nodes{state="silent"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node of the taskd cluster has stopped renewing its lease.
          description: /actuator/nodes names it. Its tasks move to the other nodes.
