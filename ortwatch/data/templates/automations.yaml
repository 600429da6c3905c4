# Tells you when a night passes with no run, which no run can tell you itself. It needs only the Prefect server.
# Make a notification block in Prefect's UI, put its id below, then:
#   prefect automation create --from-file automations.yaml
name: ortwatch missed a night
trigger:
  type: event
  posture: Proactive
  match_related:
    prefect.resource.role: deployment
    prefect.resource.name: nightly*
  for_each: ["related:deployment:prefect.resource.id"]
  # Each run that reaches a verdict starts the clock again.
  after: [prefect.flow-run.Completed, prefect.flow-run.Failed]
  expect: [prefect.flow-run.Completed, prefect.flow-run.Failed]
  threshold: 1
  within: 93600  # 26 hours
actions:
  - type: send-notification
    block_document_id: YOUR-BLOCK-ID
    subject: ortwatch missed a night
    body: No nightly run has finished in 26 hours. Check that its worker is running.
