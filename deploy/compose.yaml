# Three brokers, two sidecars, an agent and the dashboard, on one host. See docs/container.md.
#
#   ./setup.sh && docker compose up -d

x-confined: &confined
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-broker: &broker
  <<: *confined
  image: &broker-image ${BROKER_IMAGE:-nats:2.15.1-alpine}
  entrypoint: [nats-server, --config, /etc/nats/broker.conf]
  environment:
    PASSWORD: ${BROKER_PASSWORD:?run ./setup.sh first}
    SYSTEM_PASSWORD: ${BROKER_SYSTEM_PASSWORD:?run ./setup.sh first}
    ROUTE_PASSWORD: ${BROKER_ROUTE_PASSWORD:?run ./setup.sh first}
    ROUTE_1: nats://route:${BROKER_ROUTE_PASSWORD}@broker-1:6222
    ROUTE_2: nats://route:${BROKER_ROUTE_PASSWORD}@broker-2:6222
    ROUTE_3: nats://route:${BROKER_ROUTE_PASSWORD}@broker-3:6222
  networks: [brokers]
  depends_on:
    volumes: { condition: service_completed_successfully }
  stop_grace_period: 30s
  # It passes once this broker has caught up with the others.
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
    <<: &checks { interval: 2s, timeout: 5s, retries: 5, start_period: 2m }

x-client: &client
  <<: *confined
  image: ${FENCEPOST_IMAGE:-fencepost}
  environment: &connection
    NATS_URL: nats://broker-1:4222,nats://broker-2:4222,nats://broker-3:4222
    NATS_USER: fencepost
    NATS_PASSWORD: ${BROKER_PASSWORD}
  networks: [brokers]

x-sidecar: &sidecar
  <<: *client
  command: [sidecar, --config, /etc/fencepost/sidecar.toml, --log-format, json]
  volumes: ["./sidecar.toml:/etc/fencepost/sidecar.toml:ro"]
  secrets: [agent-token, submitter-token]
  networks: [brokers, agents]
  depends_on:
    init: { condition: service_completed_successfully }
  # Ten seconds more than the drain timeout.
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, fencepost, probe, "http://127.0.0.1:7411/readyz"]
    <<: *checks

services:
  # A new volume belongs to root. This hands each to the brokers' user, and exits.
  volumes:
    <<: *confined
    image: *broker-image
    entrypoint: [chown, "65532:65532", /data/1, /data/2, /data/3]
    user: "0:0"
    cap_add: [CHOWN]
    network_mode: none
    restart: "no"
    volumes: ["broker-1:/data/1", "broker-2:/data/2", "broker-3:/data/3"]

  broker-1:
    <<: *broker
    command: [--name, broker-1]
    volumes: ["broker-1:/data", "./broker.conf:/etc/nats/broker.conf:ro"]
  broker-2:
    <<: *broker
    command: [--name, broker-2]
    volumes: ["broker-2:/data", "./broker.conf:/etc/nats/broker.conf:ro"]
  broker-3:
    <<: *broker
    command: [--name, broker-3]
    volumes: ["broker-3:/data", "./broker.conf:/etc/nats/broker.conf:ro"]

  # It runs at each `up`, and leaves alone any setting that is not named here.
  init:
    <<: *client
    command: [init, --replicas, "3"]
    restart: "no"
    depends_on:
      broker-1: { condition: service_healthy }
      broker-2: { condition: service_healthy }
      broker-3: { condition: service_healthy }

  sidecar-1:
    <<: *sidecar
    ports: ["127.0.0.1:${SIDECAR_1_PORT:-7411}:7411"]
  sidecar-2:
    <<: *sidecar
    ports: ["127.0.0.1:${SIDECAR_2_PORT:-7413}:7411"]

  # It has no way to the brokers, and no password for them.
  agent:
    <<: *confined
    image: ${AGENT_IMAGE:-fencepost-agent}
    environment:
      FENCEPOST_URL: http://sidecar-1:7411,http://sidecar-2:7411
      FENCEPOST_TOKEN: ${AGENT_TOKEN:?run ./setup.sh first}
    networks: [agents]
    depends_on:
      sidecar-1: { condition: service_healthy }
      sidecar-2: { condition: service_healthy }
    stop_grace_period: 40s

  dashboard:
    <<: *client
    command:
      [dashboard, --listen, "0.0.0.0:7412", --token-file, /run/secrets/dashboard-token, --log-format, json]
    secrets: [dashboard-token]
    networks: [brokers, people]
    ports: ["127.0.0.1:${DASHBOARD_PORT:-7412}:7412"]
    depends_on:
      init: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, fencepost, probe, "http://127.0.0.1:7412/readyz"]
      <<: *checks

  # For operators: `docker compose run --rm cli doctor`. Its working directory is ./files.
  cli:
    <<: *client
    profiles: [tools]
    user: ${CLI_USER:?run ./setup.sh first}
    restart: "no"
    environment:
      <<: *connection
      NATS_SYSTEM_PASSWORD: ${BROKER_SYSTEM_PASSWORD}
    working_dir: /files
    volumes: ["./files:/files"]
    tmpfs: [/tmp]

networks:
  brokers: { internal: true }
  agents: {}
  people: {}

volumes:
  broker-1: {}
  broker-2: {}
  broker-3: {}

secrets:
  agent-token: { file: ./secrets/agent-token }
  submitter-token: { file: ./secrets/submitter-token }
  dashboard-token: { file: ./secrets/dashboard-token }
