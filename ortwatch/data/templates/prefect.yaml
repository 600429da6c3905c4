# Two deployments of ortwatch's flow. In this folder:
#   prefect worker start --pool ortwatch --type process --install-policy never --limit 1
#   prefect deploy --all
# Deployments store their parameters. Give a history's password to the worker, in ORTWATCH_DB.
name: ortwatch
# The flow is installed, so nothing is fetched. With no step at all, Prefect would look for this folder to copy it.
pull:
  - prefect.deployments.steps.set_working_directory: {directory: .}

definitions:
  work_pool: &work_pool
    name: ortwatch
    job_variables:
      # Relative paths start here, on the worker. Without it they would start in a temporary folder.
      working_dir: @FOLDER@
  parameters: &parameters
    suites: @SUITES@
    # For an image, docker:NAME or podman:NAME.
    target: @TARGET@@OPTIONS@

deployments:
  - name: nightly
    entrypoint: ortwatch.flows.run.check_build
    work_pool: *work_pool
    parameters: *parameters
    schedules:
      - cron: "0 3 * * *"
        timezone: @ZONE@

  - name: on-rebuild
    entrypoint: ortwatch.flows.run.check_build
    work_pool: *work_pool
    parameters:
      <<: *parameters
      # The repositories that an event may name besides the target's own, such as registry.example/team/*
      allow: []
    triggers:
      - expect: [ortwatch.image.rebuilt]
        parameters:
          event: "{{ event.id }} {{ event.payload | tojson }}"
