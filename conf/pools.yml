# taskd's configuration. Save this file and the running daemon applies all of it within a second, or none of
# it if something is wrong. `taskd check` shows every setting in force and where it came from.
# docs/configuration.md lists all keys.

# The default executor, applicationTaskExecutor, under the keys that Spring Boot uses.
#
# A new task gets a new thread while there are fewer than core-size. After that it is queued. Only when the
# queue is full does the pool grow towards max-size, and when that is reached too, the task is rejected (429).
spring:
  task:
    execution:
      thread-name-prefix: custom-thread-   # the name in logs and in `top -H`
      pool:
        core-size: 5
        max-size: 10
        queue-capacity: 20
        keep-alive: 60s                    # an idle thread ends after this

taskd:
  # More executors, so that one kind of work cannot hold up another. Each takes the keys of `pool` above.
  # Choose one for a single task with: curl -d 500 'localhost:8080/tasks?type=sleep&executor=io'
  executors:
    io:
      core-size: 4
      max-size: 32
      queue-capacity: 1000
      growth: threads-first                # add threads before queueing: right for work that mostly waits
      rejection-policy: defer              # when full, keep the task and offer it again later
    compute:
      preset: cpu                          # one thread more than there are cores

  # Rules for every type, unless it has its own.
  # task-defaults:
  #   timeout: 10m
  #   retry: {max-attempts: 3}

  # Every handler of every plugin is already a type that tasks can be submitted under. Here a type gets
  # rules of its own, or a new type is made from a handler and its settings.
  tasks:
    crunch:
      handler: spin                        # from the demo plugin: busy for as many ms as the payload says
      executor: compute
      timeout: 1m

    # A command, with no shell. The payload is its standard input, and its output the result.
    # count-words:
    #   handler: exec
    #   settings:
    #     command: [wc, --words]
    #   concurrency: 4                     # at most four at once

    # A nightly job that is tried three times, and calls a webhook if it still fails.
    # backup:
    #   handler: exec
    #   settings:
    #     command: [pg_dump, --file, /var/backups/taskd/shop.sql, shop]
    #   cron: "0 0 3 * * *"                # second, minute, hour, day, month, weekday; try `taskd cron`
    #   timeout: 1h
    #   retry: {max-attempts: 3, delay: 1m}
    #   on-failure: page-ops
    # page-ops:
    #   handler: http
    #   settings:
    #     url: "${PAGER_URL}"              # from the environment; ${NAME:default} gives a default
    #   executor: io
    #   rate-limit: 10/m

  # With no token, only this machine's root, the daemon's user and the group `taskd` may submit. Once there
  # is one, everybody needs one, unless trust-local is true.
  # security:
  #   trust-local: true
  #   tokens:
  #     shop: {secret-file: /etc/taskd/shop.token, role: submit, types: [count-words]}

# These take effect at the next start.
# server:
#   port: 8080
#   address: 127.0.0.1
