# A Prefect server, PostgreSQL for the history, and one worker. See docs/fleet.md.
#
#   export PREFECT_API_AUTH_STRING=admin:PASSWORD POSTGRES_PASSWORD=ANOTHER
#   docker compose up --detach --build
#
# To have the dashboard too, see docs/dashboard.md.
name: ortwatch

x-no-telemetry: &no-telemetry
  DO_NOT_TRACK: "1"
  ORT_DISABLE_TELEMETRY: "1"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: ortwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the history}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["history:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ortwatch]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  # Our own image, so that the server and the worker have the same Prefect.
  server:
    build: .
    entrypoint: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    init: true
    environment:
      <<: *no-telemetry
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?choose USER:PASSWORD for Prefect}
      PREFECT_SERVER_UI_API_URL: /api
      # The server copies its UI when it starts, by default to a folder that only root can write.
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["server:/var/lib/ortwatch"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 30s
      start_period: 180s
    restart: unless-stopped

  worker:
    build:
      context: .
      args:
        USE_GPU: ${USE_GPU:-false}
    entrypoint: [prefect, worker, start, --pool, "${ORTWATCH_POOL:-ortwatch}", --type, process, --install-policy, never]
    init: true
    environment:
      <<: *no-telemetry
      PREFECT_API_URL: http://server:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?choose USER:PASSWORD for Prefect}
      ORTWATCH_DB: postgresql://ortwatch@postgres/ortwatch
      # Apart from the URL, where some characters would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the history}
      ORTWATCH_NOTIFY: ${ORTWATCH_NOTIFY:-}
      ORTWATCH_DASHBOARD_URL: ${ORTWATCH_DASHBOARD_URL:-}
      PWD: /app  # prefect.yaml reads it, and only a shell would set it.
    volumes:
      - worker:/var/lib/ortwatch
      - ./data/models:/app/data/models:ro
      - ./prefect.yaml:/app/prefect.yaml:ro
    depends_on:
      postgres: {condition: service_healthy}
      server: {condition: service_healthy}
    restart: unless-stopped

  dashboard:
    profiles: [dashboard]
    build: .
    entrypoint: [ortwatch, dashboard, --host, 0.0.0.0]
    init: true
    environment:
      ORTWATCH_DB: postgresql://ortwatch@postgres/ortwatch
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the history}
      # The command refuses to start without it. Compose would ask for a required one even without the profile.
      ORTWATCH_DASHBOARD_PASSWORD: ${ORTWATCH_DASHBOARD_PASSWORD:-}
    ports: ["127.0.0.1:4300:4300"]
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped

volumes:
  history:
  server:
  worker:
